//! The body of a batch send.

use bytes::{Buf, BufMut};

use super::record::{RecordError, check_size, take_prefixed, take_text};

/// Size, magic, CRC, flag and the two lengths.
const FIXED_BYTES: usize = 22;

/// One message of a batch. Its topic, queue and born time come from the request's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchEntry<'a> {
    /// The application's own flag.
    pub flag: i32,
    /// The body, never compressed.
    pub body: &'a [u8],
    /// See [`properties`](super::properties).
    pub properties: &'a str,
}

impl<'a> BatchEntry<'a> {
    /// Appends the entry to a batch body.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32((FIXED_BYTES + self.body.len() + self.properties.len()) as u32);
        out.put_u64(0);
        out.put_i32(self.flag);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties.as_bytes());
    }

    /// The entries of a batch body.
    pub fn decode_all(body: &'a [u8]) -> impl Iterator<Item = Result<Self, RecordError>> {
        super::decode_each(body, |bytes| {
            let before = bytes.len();
            let declared = bytes.try_get_u32()? as usize;
            let _unset_magic_and_crc = bytes.try_get_u64()?;
            let entry = Self {
                flag: bytes.try_get_i32()?,
                body: take_prefixed(bytes, 4)?,
                properties: take_text(bytes, 2)?,
            };
            check_size(declared, before - bytes.len())?;
            Ok(entry)
        })
    }
}
