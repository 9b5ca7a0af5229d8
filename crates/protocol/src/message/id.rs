//! The id that a broker gives a stored message.

use std::fmt;
use std::net::SocketAddr;

use bytes::{Buf, BufMut};

use super::record::{PhysicalOffset, put_host, take_host};

/// An IPv6 address, a port and an offset.
const BYTES_MAX: usize = 28;

/// Where a message is stored. Clients parse its text form, which is upper-case hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetId {
    /// The broker's address.
    pub store_host: SocketAddr,
    /// The message's handle on that broker.
    pub offset: PhysicalOffset,
}

impl OffsetId {
    /// Reads the text form, in either letter case.
    pub fn parse(text: &str) -> Option<Self> {
        let mut raw = [0; BYTES_MAX];
        let raw =
            raw.get_mut(..text.len() / 2).filter(|raw| matches!(raw.len(), 16 | BYTES_MAX))?;
        const_hex::decode_to_slice(text, raw).ok()?;
        let mut rest = &*raw;
        let store_host = take_host(&mut rest, raw.len() == BYTES_MAX).ok()?;
        Some(Self { store_host, offset: PhysicalOffset(rest.try_get_u64().ok()?) })
    }

    /// Lends the text form to `use_text` without allocating.
    pub fn with_text<T>(&self, use_text: impl FnOnce(&str) -> T) -> T {
        let mut raw = [0; BYTES_MAX];
        let mut rest = &mut raw[..];
        put_host(self.store_host, &mut rest);
        rest.put_u64(self.offset.0);
        let length = BYTES_MAX - rest.len();
        use_text(&const_hex::Buffer::<BYTES_MAX>::new().format_upper(&raw)[..length * 2])
    }
}

impl fmt::Display for OffsetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.write_str(text))
    }
}
