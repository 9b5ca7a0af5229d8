//! Why bytes are not a frame, or a frame cannot be sent.

use super::FIELDS_MAX;

/// A frame that cannot be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// The frame is over the size limit.
    #[error("a frame of {bytes} bytes is over the limit of {bytes_max}")]
    TooLarge {
        /// Its size, length word included.
        bytes: usize,
        /// The limit.
        bytes_max: usize,
    },
    /// The length word leaves no room for the header's length.
    #[error("a frame of {0} bytes is too short to hold a header")]
    TooShort(usize),
    /// The header's length reaches past the frame.
    #[error("a header of {header_bytes} bytes does not fit its frame of {frame_bytes}")]
    HeaderPastEnd {
        /// The declared length of the header.
        header_bytes: usize,
        /// The declared length of the frame.
        frame_bytes: usize,
    },
    /// The encoding byte is neither JSON nor binary.
    #[error("unknown header encoding {0}")]
    UnknownEncoding(u8),
    /// The JSON header does not parse.
    #[error("broken JSON header: {0}")]
    Json(String),
    /// A length inside the binary header reaches past it.
    #[error("the binary header is cut short")]
    BinaryCutShort,
    /// The binary header has 16 bits for this value.
    #[error("{0} does not fit the binary header; use JSON")]
    BinaryOverflow(&'static str),
    /// A name, value or remark is not text.
    #[error("the header is not UTF-8")]
    NotUtf8,
    /// The header has more fields than any real request.
    #[error("a header has more than {FIELDS_MAX} fields")]
    TooManyFields,
    /// The peer speaks another protocol.
    #[error("the peer speaks {0}, not the RocketMQ remoting protocol")]
    Foreign(&'static str),
}

pub(super) fn check_size(bytes: usize, bytes_max: usize) -> Result<(), FrameError> {
    if bytes <= bytes_max { Ok(()) } else { Err(FrameError::TooLarge { bytes, bytes_max }) }
}

/// Names the protocol whose greeting was mistaken for a length.
#[cold]
pub(super) fn foreign(first: &[u8; 4]) -> Option<FrameError> {
    Some(FrameError::Foreign(match first {
        b"PRI " => "HTTP/2 (as the gRPC clients of RocketMQ 5 do)",
        b"GET " | b"HEAD" | b"POST" | b"PUT " | b"DELE" | b"OPTI" | b"PATC" | b"CONN" | b"HTTP" => {
            "HTTP"
        }
        [0x16, 0x03, ..] => "TLS",
        b"PROX" | b"\r\n\r\n" => "the PROXY protocol",
        _ => return None,
    }))
}
