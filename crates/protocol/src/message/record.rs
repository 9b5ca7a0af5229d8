//! The message record: what a broker stores, and what a pull returns end to end.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use bytes::{Buf, BufMut, TryGetError};

const MAGIC_V1: u32 = 0xDAA3_20A7;
/// Differs from version 1 in a two-byte topic length, which only 5.x Java clients read.
const MAGIC_V2: u32 = 0xDAA3_20AB;
const V1_TOPIC_BYTES_MAX: usize = 127;
/// Everything but the two IP addresses, the topic with its length, the body and the properties.
const FIXED_BYTES: usize = 82;

/// The bits of a message's `sys_flag`.
pub mod sys_flag {
    /// The producer compressed the body.
    pub const COMPRESSED: i32 = 0x01;
    /// The topic allows several tags.
    pub const MULTI_TAGS: i32 = 0x02;
    /// The two bits that hold the transaction state.
    pub const TRANSACTION_MASK: i32 = 0x0C;
    /// A half message.
    pub const TRANSACTION_PREPARED: i32 = 0x04;
    /// A committed transaction.
    pub const TRANSACTION_COMMIT: i32 = 0x08;
    /// A transaction that was rolled back.
    pub const TRANSACTION_ROLLBACK: i32 = 0x0C;
    pub(super) const BORN_HOST_V6: i32 = 0x10;
    pub(super) const STORE_HOST_V6: i32 = 0x20;
}

/// A message's position in its queue, counted from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueOffset(pub u64);

/// A message's handle: unique in its broker, and the same after a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PhysicalOffset(pub u64);

impl fmt::Display for QueueOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for PhysicalOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The CRC-32 of a body, computed once and reused for every checksum that covers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BodyCrc(pub u32);

impl BodyCrc {
    /// Checksums `body`.
    pub fn of(body: &[u8]) -> Self {
        Self(crc32fast::hash(body))
    }

    /// The value on the wire, where Java keeps the sign bit clear.
    pub fn masked(self) -> u32 {
        self.0 & 0x7FFF_FFFF
    }
}

/// Bytes that are not a record or a batch entry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// A field reaches past the end of the input.
    #[error("a message is cut short: a field needs {needed} bytes and {left} are left")]
    CutShort {
        /// The field's length.
        needed: usize,
        /// What the input still held.
        left: usize,
    },
    /// The second word is neither version's magic number.
    #[error("a message has the unknown magic number {0:#010x}")]
    Magic(u32),
    /// The size field disagrees with the fields that follow.
    #[error("a message declares {declared} bytes but its fields take {actual}")]
    Size {
        /// The size field.
        declared: usize,
        /// The length of the fields.
        actual: usize,
    },
    /// The topic or the properties are not text.
    #[error("a message's topic or properties are not UTF-8")]
    NotUtf8,
}

impl From<TryGetError> for RecordError {
    fn from(error: TryGetError) -> Self {
        Self::CutShort { needed: error.requested, left: error.available }
    }
}

/// One stored message, borrowing its body, topic and properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The queue within the topic.
    pub queue_id: u32,
    /// The application's own flag.
    pub flag: i32,
    /// The position in that queue.
    pub queue_offset: QueueOffset,
    /// The handle that retries, transactions and look-ups use.
    pub physical_offset: PhysicalOffset,
    /// See [`sys_flag`]. The bits that mark IPv6 hosts are derived from the hosts.
    pub sys_flag: i32,
    /// When the producer made the message, since the Unix epoch.
    pub born_time_ms: i64,
    /// The producer's end of its connection.
    pub born_host: SocketAddr,
    /// When the broker stored the message, since the Unix epoch.
    pub store_time_ms: i64,
    /// The broker address that the producer was given.
    pub store_host: SocketAddr,
    /// How often consumers have handed the message back.
    pub reconsume_count: i32,
    /// The half message that this one commits, or 0.
    pub prepared_offset: PhysicalOffset,
    /// The body as sent, compressed or not.
    pub body: &'a [u8],
    /// The topic, at most 255 bytes.
    pub topic: &'a str,
    /// See [`properties`](super::properties); at most [`PROPERTIES_BYTES_MAX`](super::PROPERTIES_BYTES_MAX).
    pub properties: &'a str,
}

impl<'a> Record<'a> {
    /// A record without properties that was born and stored at `host`. Its numbers and times are all 0.
    #[inline]
    pub fn new(topic: &'a str, body: &'a [u8], host: SocketAddr) -> Self {
        Self {
            queue_id: 0,
            flag: 0,
            queue_offset: QueueOffset(0),
            physical_offset: PhysicalOffset(0),
            sys_flag: 0,
            born_time_ms: 0,
            born_host: host,
            store_time_ms: 0,
            store_host: host,
            reconsume_count: 0,
            prepared_offset: PhysicalOffset(0),
            body,
            topic,
            properties: "",
        }
    }

    /// The number of bytes that [`encode`](Self::encode) appends.
    pub fn encoded_len(&self) -> usize {
        let topic_length_bytes = if self.needs_v2() { 2 } else { 1 };
        self.body_start()
            + self.body.len()
            + topic_length_bytes
            + self.topic.len()
            + 2
            + self.properties.len()
    }

    /// Where the body starts in the encoded record.
    pub fn body_start(&self) -> usize {
        let ip_bytes = |host| if is_v6(host) { 16 } else { 4 };
        FIXED_BYTES - 2 + ip_bytes(self.born_host) + ip_bytes(self.store_host)
    }

    /// Appends the record to `out`.
    ///
    /// # Panics
    /// If the properties are longer than a record can say.
    pub fn encode(&self, body_crc: BodyCrc, out: &mut Vec<u8>) {
        self.encode_around(self.body, body_crc, out);
    }

    /// Like [`encode`](Self::encode), but leaves out the body, which belongs at [`body_start`](Self::body_start).
    pub fn encode_without_body(&self, body_crc: BodyCrc, out: &mut Vec<u8>) {
        self.encode_around(&[], body_crc, out);
    }

    fn encode_around(&self, body: &[u8], body_crc: BodyCrc, out: &mut Vec<u8>) {
        assert!(
            self.properties.len() <= super::PROPERTIES_BYTES_MAX,
            "properties too long for a record"
        );
        let size = self.encoded_len();
        let host_bits = if is_v6(self.born_host) { sys_flag::BORN_HOST_V6 } else { 0 }
            | if is_v6(self.store_host) { sys_flag::STORE_HOST_V6 } else { 0 };
        out.reserve(size - self.body.len() + body.len());
        out.put_u32(size as u32);
        out.put_u32(if self.needs_v2() { MAGIC_V2 } else { MAGIC_V1 });
        out.put_u32(body_crc.masked());
        out.put_u32(self.queue_id);
        out.put_i32(self.flag);
        out.put_u64(self.queue_offset.0);
        out.put_u64(self.physical_offset.0);
        out.put_i32(without_host_bits(self.sys_flag) | host_bits);
        out.put_i64(self.born_time_ms);
        put_host(self.born_host, out);
        out.put_i64(self.store_time_ms);
        put_host(self.store_host, out);
        out.put_i32(self.reconsume_count);
        out.put_u64(self.prepared_offset.0);
        out.put_u32(self.body.len() as u32);
        out.put_slice(body);
        if self.needs_v2() {
            out.put_u16(self.topic.len() as u16);
        } else {
            out.put_u8(self.topic.len() as u8);
        }
        out.put_slice(self.topic.as_bytes());
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties.as_bytes());
    }

    /// Reads the record at the start of `bytes` and advances past it. The body's CRC is not checked.
    pub fn decode(bytes: &mut &'a [u8]) -> Result<Self, RecordError> {
        let before = bytes.len();
        let declared = bytes.try_get_u32()? as usize;
        let topic_length_bytes = match bytes.try_get_u32()? {
            MAGIC_V1 => 1,
            MAGIC_V2 => 2,
            other => return Err(RecordError::Magic(other)),
        };
        let _body_crc = bytes.try_get_u32()?;
        let queue_id = bytes.try_get_u32()?;
        let flag = bytes.try_get_i32()?;
        let queue_offset = QueueOffset(bytes.try_get_u64()?);
        let physical_offset = PhysicalOffset(bytes.try_get_u64()?);
        let flags = bytes.try_get_i32()?;
        let record = Self {
            queue_id,
            flag,
            queue_offset,
            physical_offset,
            sys_flag: without_host_bits(flags),
            born_time_ms: bytes.try_get_i64()?,
            born_host: take_host(bytes, flags & sys_flag::BORN_HOST_V6 != 0)?,
            store_time_ms: bytes.try_get_i64()?,
            store_host: take_host(bytes, flags & sys_flag::STORE_HOST_V6 != 0)?,
            reconsume_count: bytes.try_get_i32()?,
            prepared_offset: PhysicalOffset(bytes.try_get_u64()?),
            body: take_prefixed(bytes, 4)?,
            topic: take_text(bytes, topic_length_bytes)?,
            properties: take_text(bytes, 2)?,
        };
        check_size(declared, before - bytes.len())?;
        Ok(record)
    }

    /// The records of a pull or query reply.
    pub fn decode_all(body: &'a [u8]) -> impl Iterator<Item = Result<Self, RecordError>> {
        super::decode_each(body, Self::decode)
    }

    fn needs_v2(&self) -> bool {
        self.topic.len() > V1_TOPIC_BYTES_MAX
    }
}

/// Where the parts of an encoded record lie, found without decoding it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline<'a> {
    /// What the record says of its body. See [`BodyCrc::masked`].
    pub masked_body_crc: u32,
    /// Within the record.
    pub body: Range<usize>,
    /// Not checked to be text.
    pub properties: &'a [u8],
}

impl<'a> Outline<'a> {
    /// The outline of exactly one `record`, unless a length in it reaches past its end. It reads nothing of the body.
    #[inline]
    pub fn of(record: &'a [u8]) -> Option<Self> {
        let word = |at: usize| Some(u32::from_be_bytes(*record.get(at..)?.first_chunk()?));
        let (magic, masked_body_crc, flags) = (word(4)?, word(8)?, word(36)? as i32);
        let ip_bytes = |bit| if flags & bit == 0 { 4 } else { 16 };
        let start =
            FIXED_BYTES - 2 + ip_bytes(sys_flag::BORN_HOST_V6) + ip_bytes(sys_flag::STORE_HOST_V6);
        let body = start..start.checked_add(word(start - 4)? as usize)?;
        // The first of two bytes is 0 in the length of any topic.
        let topic = record.get(body.end..)?.get(usize::from(magic == MAGIC_V2)..)?;
        let properties = topic.get(1 + usize::from(*topic.first()?) + 2..)?;
        Some(Self { masked_body_crc, body, properties })
    }
}

fn without_host_bits(flags: i32) -> i32 {
    flags & !(sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6)
}

/// The C++ client misreads IPv6 records, so an IPv4-mapped address counts as IPv4.
fn is_v6(host: SocketAddr) -> bool {
    host.ip().to_canonical().is_ipv6()
}

pub(super) fn put_host(host: SocketAddr, out: &mut impl BufMut) {
    match host.ip().to_canonical() {
        IpAddr::V4(ip) => out.put_u32(ip.to_bits()),
        IpAddr::V6(ip) => out.put_u128(ip.to_bits()),
    }
    out.put_u32(host.port().into());
}

#[inline]
pub(super) fn take_host(bytes: &mut &[u8], v6: bool) -> Result<SocketAddr, RecordError> {
    let ip = if v6 {
        IpAddr::V6(bytes.try_get_u128()?.into())
    } else {
        IpAddr::V4(bytes.try_get_u32()?.into())
    };
    Ok(SocketAddr::new(ip, bytes.try_get_u32()? as u16))
}

#[inline]
pub(super) fn take_prefixed<'a>(
    bytes: &mut &'a [u8],
    length_bytes: usize,
) -> Result<&'a [u8], RecordError> {
    // A read of a variable width goes through memory, and stalls.
    let needed = match length_bytes {
        1 => bytes.try_get_u8()?.into(),
        2 => bytes.try_get_u16()?.into(),
        _ => bytes.try_get_u32()? as usize,
    };
    let left = bytes.len();
    bytes.split_off(..needed).ok_or(RecordError::CutShort { needed, left })
}

#[inline]
pub(super) fn take_text<'a>(
    bytes: &mut &'a [u8],
    length_bytes: usize,
) -> Result<&'a str, RecordError> {
    str::from_utf8(take_prefixed(bytes, length_bytes)?).map_err(|_| RecordError::NotUtf8)
}

pub(super) fn check_size(declared: usize, actual: usize) -> Result<(), RecordError> {
    if declared == actual { Ok(()) } else { Err(RecordError::Size { declared, actual }) }
}
