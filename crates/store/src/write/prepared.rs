//! The work on a message that needs no lock.

use kerolox_protocol::Bytes;
use kerolox_protocol::message::{BodyCrc, PROPERTIES_BYTES_MAX, Record, properties};
use smallvec::SmallVec;

use crate::format::seal::Seal;
use crate::index::{KeyKind, TagHash, TopicHash};

/// A shorter body may lie in a buffer that it shares with others, which holding it would keep from being reused.
const SHARED_BODY_BYTES_MIN: usize = 64 << 10;

/// The properties that a message is indexed by. One that it lacks is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Labels<'a> {
    /// `TAGS`.
    pub tag: &'a str,
    /// `UNIQ_KEY`.
    pub unique_key: &'a str,
    /// `KEYS`.
    pub keys: &'a str,
}

impl<'a> Labels<'a> {
    /// Keeps the property, if it is a label.
    #[inline]
    pub fn note(&mut self, name: &str, value: &'a str) {
        match name {
            properties::TAGS => self.tag = value,
            properties::UNIQUE_KEY => self.unique_key = value,
            properties::KEYS => self.keys = value,
            _ => {}
        }
    }
}

/// A message with its body checksummed and its tag and keys hashed. Up to 14 keys take no allocation.
pub struct Prepared<'a> {
    pub(super) record: Record<'a>,
    pub(super) body_crc: BodyCrc,
    pub(super) shared_body: Option<&'a Bytes>,
    pub(super) tag: TagHash,
    pub(super) keys: SmallVec<[u32; 16]>,
}

impl<'a> Prepared<'a> {
    /// Prepares `record`. The sequencer replaces its queue offset, physical offset and store time.
    ///
    /// # Panics
    /// If its topic or properties are longer than a record can say, or it takes 16 MiB or more.
    pub fn new(record: Record<'a>) -> Self {
        let mut labels = Labels::default();
        properties::iter(record.properties).for_each(|(name, value)| labels.note(name, value));
        Self::labelled(record, labels)
    }

    /// Like [`new`](Self::new), for a caller that has found the record's labels already.
    #[inline]
    pub fn labelled(record: Record<'a>, Labels { tag, unique_key, keys }: Labels) -> Self {
        let mut prepared = Self::unindexed(record);
        prepared.tag = TagHash::of(tag);
        let topic = TopicHash::of(record.topic);
        for (kind, key) in [(KeyKind::Tag, tag), (KeyKind::Unique, unique_key)] {
            if !key.is_empty() {
                prepared.keys.push(topic.key(kind, key));
            }
        }
        prepared.keys.extend(properties::keys(keys).map(|key| topic.key(KeyKind::Key, key)));
        prepared
    }

    /// Like [`new`](Self::new), for a message that no key query may find and that counts as having no tag.
    #[inline]
    pub fn unindexed(record: Record<'a>) -> Self {
        // Checked here so that nothing panics halfway through a batch.
        assert!(record.topic.len() <= u8::MAX.into(), "topic too long for a record");
        assert!(
            record.properties.len() <= PROPERTIES_BYTES_MAX,
            "properties too long for a record"
        );
        assert!(record.encoded_len() <= Seal::RECORD_BYTES_MAX, "record too long for the store");
        Self {
            record,
            body_crc: BodyCrc::of(record.body),
            shared_body: None,
            tag: TagHash::of(""),
            keys: SmallVec::new(),
        }
    }

    /// Lets the store hold on to `bytes` until the batch is written, if they are the record's body and long. That
    /// saves a copy, which every other writer would wait for.
    #[inline]
    pub fn share_body(&mut self, bytes: &'a Bytes) {
        if bytes.len() >= SHARED_BODY_BYTES_MIN && std::ptr::eq(&**bytes, self.record.body) {
            self.shared_body = Some(bytes);
        }
    }

    /// The record as it was given.
    pub fn record(&self) -> &Record<'a> {
        &self.record
    }
}
