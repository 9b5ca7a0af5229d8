//! A batch while it is gathered.

use std::ops::Range;

use kerolox_protocol::Bytes;
use kerolox_protocol::message::BodyCrc;

use crate::format::batch::{Key, Row};

pub(super) struct DraftMessage {
    /// Complete but for its seal.
    pub(super) row: Row,
    /// Within the draft's records.
    pub(super) record: Range<usize>,
    /// Within the record.
    pub(super) body: Range<usize>,
    /// A long body that was not copied. The draft's records lack it, and `body` is empty.
    pub(super) shared_body: Option<Bytes>,
    pub(super) body_crc: BodyCrc,
}

impl DraftMessage {
    /// The head of its record, the body, and the rest.
    #[inline]
    pub(super) fn parts<'a>(&'a self, records: &'a [u8]) -> [&'a [u8]; 3] {
        let (record, body) = (&records[self.record.clone()], &self.body);
        let copied = &record[body.clone()];
        [&record[..body.start], self.shared_body.as_deref().unwrap_or(copied), &record[body.end..]]
    }
}

/// A batch that is not written yet, with its messages in arrival order.
#[derive(Default)]
pub(super) struct Draft {
    /// Its ticket, and in a standalone store its index too.
    pub(super) index: u64,
    pub(super) first_message: u64,
    pub(super) queues: u32,
    pub(super) messages: Vec<DraftMessage>,
    pub(super) records: Vec<u8>,
    pub(super) keys: Vec<Key>,
    pub(super) events: Vec<u8>,
    /// Its length once written, or 0 while it holds nothing.
    pub(super) bytes: usize,
}

impl Draft {
    /// Call it outside the sequencer's lock, since freeing a long body takes a system call.
    pub(super) fn release_bodies(&mut self) {
        self.messages.clear();
    }

    /// Empties it, and keeps its buffers.
    pub(super) fn clear(&mut self) {
        self.bytes = 0;
        self.messages.clear();
        self.records.clear();
        self.keys.clear();
        self.events.clear();
    }
}
