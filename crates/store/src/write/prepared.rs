//! The work on a message that needs no lock.

use kerolox_protocol::message::{BodyCrc, PROPERTIES_BYTES_MAX, Record, properties};
use smallvec::SmallVec;

use crate::format::batch::Seal;
use crate::index::{KeyKind, TagHash, TopicHash};

/// A message with its body checksummed and its tag and keys hashed. Up to 14 keys take no allocation.
pub struct Prepared<'a> {
    pub(super) record: Record<'a>,
    pub(super) body_crc: BodyCrc,
    pub(super) tag: TagHash,
    pub(super) keys: SmallVec<[u32; 16]>,
}

impl<'a> Prepared<'a> {
    /// Prepares `record`. The sequencer replaces its queue offset, physical offset and store time.
    ///
    /// # Panics
    /// If its topic or properties are longer than a record can say, or it takes 16 MiB or more.
    pub fn new(record: Record<'a>) -> Self {
        let mut prepared = Self::unindexed(record);
        let [mut tag, mut unique, mut keys] = [""; 3];
        for (name, value) in properties::iter(record.properties) {
            match name {
                properties::TAGS => tag = value,
                properties::UNIQUE_KEY => unique = value,
                properties::KEYS => keys = value,
                _ => {}
            }
        }
        prepared.tag = TagHash::of(tag);
        let topic = TopicHash::of(record.topic);
        for (kind, key) in [(KeyKind::Tag, tag), (KeyKind::Unique, unique)] {
            if !key.is_empty() {
                prepared.keys.push(topic.key(kind, key));
            }
        }
        prepared.keys.extend(properties::keys(keys).map(|key| topic.key(KeyKind::Key, key)));
        prepared
    }

    /// Like [`new`](Self::new), for a message that no key query may find and that counts as having no tag.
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
            tag: TagHash::of(""),
            keys: SmallVec::new(),
        }
    }

    /// The record as it was given.
    pub fn record(&self) -> &Record<'a> {
        &self.record
    }
}
