//! Hashes of tags and keys. They are stored, so they are part of the format and take no random seed.

/// The hash of a message's tag. Different tags can share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TagHash(pub(crate) u32);

impl TagHash {
    /// Hashes `tag`. A message without a tag has the hash of the empty string.
    pub fn of(tag: &str) -> Self {
        Self(hash(0, tag) as u32)
    }
}

/// What a message can be looked up by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// A word of `KEYS`.
    Key = 1,
    /// `UNIQ_KEY`.
    Unique = 2,
    /// `TAGS`.
    Tag = 3,
}

/// The seed for the hashes of one topic's keys.
#[derive(Clone, Copy)]
pub(crate) struct TopicHash(u64);

impl TopicHash {
    pub(crate) fn of(topic: &str) -> Self {
        Self(hash(0, topic))
    }

    pub(crate) fn key(self, kind: KeyKind, key: &str) -> u32 {
        hash(self.0 ^ kind as u64, key) as u32
    }
}

fn hash(seed: u64, text: &str) -> u64 {
    let (words, rest) = text.as_bytes().as_chunks::<8>();
    let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let state = words.iter().fold(mix(seed), |state, word| mix(state ^ u64::from_le_bytes(*word)));
    mix(mix(state ^ last) ^ text.len() as u64)
}

/// Multiplies by 2^64 over the golden ratio, and folds the halves of the product.
fn mix(value: u64) -> u64 {
    let product = u128::from(value) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}
