//! Compressed bodies.

use std::io::{self, Read, Write};

use kerolox_protocol::message::sys_flag;

const CODEC_MASK: i32 = 0x700;
const LZ4: i32 = 0x100;
const ZSTD: i32 = 0x200;
const ZLIB: i32 = 0x300;

/// A way to compress bodies. The Go and C++ clients read only `Zlib`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// What every client reads.
    Zlib,
    /// The fastest.
    Lz4,
    /// As small as zlib, and faster.
    Zstd,
}

impl Codec {
    /// The compressed body, and the `sys_flag` bits that say so.
    pub(crate) fn compress(self, body: &[u8]) -> io::Result<(Vec<u8>, i32)> {
        let (compressed, bits) = match self {
            Self::Zlib => {
                let mut out = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
                out.write_all(body)?;
                (out.finish()?, ZLIB)
            }
            Self::Lz4 => {
                let mut out = lz4_flex::frame::FrameEncoder::new(Vec::new());
                out.write_all(body)?;
                (out.finish()?, LZ4)
            }
            Self::Zstd => (zstd::bulk::compress(body, zstd::DEFAULT_COMPRESSION_LEVEL)?, ZSTD),
        };
        Ok((compressed, bits | sys_flag::COMPRESSED))
    }
}

/// The body of a message whose `flags` say that it is compressed.
pub(crate) fn decompress(body: &[u8], flags: i32, bytes_max: usize) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = match flags & CODEC_MASK {
        // Go names no codec.
        0 | ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(body)),
        LZ4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        ZSTD => Box::new(zstd::Decoder::with_buffer(body)?),
        other => return Err(io::Error::other(format!("the codec {} is unknown", other >> 8))),
    };
    let mut plain = Vec::new();
    reader.take((bytes_max as u64).saturating_add(1)).read_to_end(&mut plain)?;
    if plain.len() > bytes_max {
        return Err(io::Error::other(format!("it holds more than the limit of {bytes_max} bytes")));
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODECS: [Codec; 3] = [Codec::Zlib, Codec::Lz4, Codec::Zstd];

    #[test]
    fn a_body_may_fill_the_limit_but_not_pass_it() {
        for codec in CODECS {
            let (packed, flags) = codec.compress(&[7; 100_000]).unwrap();
            assert_eq!(decompress(&packed, flags, 100_000).unwrap(), [7; 100_000]);
            let error = decompress(&packed, flags, 99_999).unwrap_err();
            assert!(error.to_string().contains("limit of 99999 bytes"), "{codec:?}: {error}");
        }
    }

    #[test]
    fn a_body_that_is_cut_short_is_an_error() {
        let body: Vec<u8> = (0..20_000u32).flat_map(u32::to_le_bytes).collect();
        for codec in CODECS {
            let (packed, flags) = codec.compress(&body).unwrap();
            assert!(decompress(&packed[..packed.len() / 2], flags, 1 << 20).is_err(), "{codec:?}");
        }
    }
}
