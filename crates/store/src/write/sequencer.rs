//! Gives messages their numbers, and gathers them into batches for the writer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kerolox_protocol::message::{PhysicalOffset, QueueOffset, Record};
use parking_lot::MutexGuard;

use super::Prepared;
use super::draft::{Draft, DraftMessage};
use super::room::{Purpose, Room};
use crate::format::Fixed;
use crate::format::batch::{BatchHeader, Key, Row, put_event};
use crate::{Clock, QueueNumber, Ticket, WriteError};

/// A batch this large takes no further guard's writes. Two that end a little later fit a chunk of the tail.
const BATCH_BYTES: usize = 1792 << 10;
/// With the largest segment, this keeps positions within 32 bits.
const BATCH_BYTES_MAX: usize = 1 << 30;

/// The numbers that a message was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Its position in its queue.
    pub queue_offset: QueueOffset,
    /// Its number in the store, counted from 1.
    pub physical_offset: PhysicalOffset,
    /// Never less than an earlier message's.
    pub store_time_ms: i64,
}

/// Who writes the next batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Turn {
    #[default]
    Nobody,
    Caller,
    LogThread,
}

/// The end of the log as it will be when every draft is written.
#[derive(Default)]
pub(super) struct Pending {
    ends: Vec<u64>,
    next_batch: u64,
    next_message: u64,
    time_ms: i64,
    open: Draft,
    full: VecDeque<Draft>,
    spare: Option<Draft>,
    /// The bytes of all drafts, the one being written included.
    bytes: usize,
    pub(super) turn: Turn,
    /// The largest batch that a caller may write itself.
    pub(super) caller_bytes_max: usize,
    pub(super) room: Room,
    pub(super) clock: Clock,
    /// Why nothing more is taken.
    pub(super) refusal: Option<Arc<str>>,
    /// Why a replica takes nothing until it leads.
    pub(super) pause: Option<Arc<str>>,
}

impl Pending {
    pub(super) fn new(ends: Vec<u64>, next_batch: u64, next_message: u64, time_ms: i64) -> Self {
        Self { ends, next_batch, next_message, time_ms, ..Self::default() }
    }

    /// Ends a pause, at the end of a log that others have added to. Tickets go on counting.
    pub(super) fn resume(&mut self, ends: Vec<u64>, next_message: u64, time_ms: i64) {
        (self.ends, self.next_message, self.time_ms) = (ends, next_message, time_ms);
        self.pause = None;
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn ticket(&self) -> Ticket {
        Ticket(self.next_batch - 1)
    }

    pub(super) fn has_drafts(&self) -> bool {
        self.open.bytes > 0 || !self.full.is_empty()
    }

    pub(super) fn take(&mut self) -> Option<Draft> {
        self.full.pop_front().or_else(|| (self.open.bytes > 0).then(|| self.take_open()))
    }

    pub(super) fn take_full(&mut self) -> Option<Draft> {
        self.full.pop_front()
    }

    /// Takes back a written draft, to reuse its buffers.
    pub(super) fn recycle(&mut self, mut draft: Draft) {
        self.bytes -= draft.bytes;
        draft.clear();
        self.spare = Some(draft);
    }

    pub(super) fn release_buffers(&mut self) {
        self.spare = None;
        if self.open.bytes == 0 {
            self.open = Draft::default();
        }
    }

    fn take_open(&mut self) -> Draft {
        self.open.queues = self.ends.len() as u32;
        std::mem::replace(&mut self.open, self.spare.take().unwrap_or_default())
    }

    /// Makes room for `bytes` more in the open draft, and numbers it if it was empty.
    pub(super) fn grow(&mut self, mut bytes: usize) {
        assert!(
            self.open.bytes + bytes <= BATCH_BYTES_MAX,
            "more than 1 GiB under one sequencer guard"
        );
        if self.open.bytes == 0 {
            (self.open.index, self.open.first_message) = (self.next_batch, self.next_message);
            self.next_batch += 1;
            bytes += BatchHeader::STORED_BYTES;
        }
        self.open.bytes += bytes;
        self.bytes += bytes;
    }
}

/// The right to append. All that one guard appends is in one batch, so it is stored whole or not at all.
///
/// One guard may append up to 1 GiB.
pub struct Sequencer<'a> {
    pending: MutexGuard<'a, Pending>,
    backlog_bytes: &'a AtomicUsize,
    bytes_before: usize,
    clock_was_read: bool,
}

impl<'a> Sequencer<'a> {
    pub(super) fn new(
        mut pending: MutexGuard<'a, Pending>,
        backlog: &'a AtomicUsize,
        purpose: Purpose,
    ) -> Result<Self, WriteError> {
        if let Some(refusal) = pending.refusal.as_ref().or(pending.pause.as_ref()) {
            return Err(WriteError::NotStored(refusal.clone()));
        }
        if pending.bytes >= pending.room.of(purpose) {
            return Err(WriteError::NotStored("the broker's disk is full".into()));
        }
        if pending.open.bytes >= BATCH_BYTES {
            let full = pending.take_open();
            pending.full.push_back(full);
        }
        Ok(Self {
            bytes_before: pending.bytes,
            pending,
            backlog_bytes: backlog,
            clock_was_read: false,
        })
    }

    /// Adds `count` queues with consecutive numbers, and returns the first. They take messages at once.
    ///
    /// # Panics
    /// If that makes more than [`QueueNumber::COUNT_MAX`].
    pub fn add_queues(&mut self, count: u32) -> QueueNumber {
        let first = self.pending.ends.len() as u32;
        let total = first.saturating_add(count);
        assert!(total <= QueueNumber::COUNT_MAX, "queue numbers are used up");
        self.pending.grow(0);
        self.pending.ends.resize(total as usize, 0);
        QueueNumber(first)
    }

    /// Appends a message to `queue`.
    ///
    /// # Panics
    /// If `queue` did not come from [`add_queues`](Self::add_queues).
    pub fn message(&mut self, queue: QueueNumber, message: &Prepared) -> Stamp {
        self.append(queue, message, true)
    }

    /// Like [`message`](Self::message), for a copy whose record keeps the numbers and the time of its original.
    /// The stamp says where the copy is.
    pub fn copy(&mut self, queue: QueueNumber, message: &Prepared) -> Stamp {
        self.append(queue, message, false)
    }

    #[inline]
    fn append(&mut self, queue: QueueNumber, message: &Prepared, stamped: bool) -> Stamp {
        let (queue_offset, store_time_ms) = (self.next_offset(queue), self.store_time_ms());
        let pending = &mut *self.pending;
        let physical_offset = PhysicalOffset(pending.next_message);
        let record = if stamped {
            Record { queue_offset, physical_offset, store_time_ms, ..message.record }
        } else {
            message.record
        };
        pending.grow(record.encoded_len() + Row::BYTES + message.keys.len() * Key::BYTES);
        pending.ends[queue.0 as usize] += 1;
        pending.next_message += 1;

        let draft = &mut pending.open;
        let (start, ordinal) = (draft.records.len(), draft.messages.len() as u32);
        let copied_bytes = if message.shared_body.is_some() {
            record.encode_without_body(message.body_crc, &mut draft.records);
            0
        } else {
            record.encode(message.body_crc, &mut draft.records);
            record.body.len()
        };
        draft.keys.extend(message.keys.iter().map(|&hash| Key { hash, ordinal }));
        let (queue, time_ms, tag) = (queue.0, store_time_ms, message.tag.0);
        draft.messages.push(DraftMessage {
            row: Row {
                queue,
                queue_offset: queue_offset.0,
                ordinal,
                time_ms,
                tag,
                ..Row::default()
            },
            record: start..draft.records.len(),
            body: record.body_start()..record.body_start() + copied_bytes,
            shared_body: message.shared_body.cloned(),
            body_crc: message.body_crc,
        });
        Stamp { queue_offset, physical_offset, store_time_ms }
    }

    /// Appends an event, which [`State::apply`](crate::State::apply) receives.
    pub fn event(&mut self, event: &[u8]) {
        self.pending.grow(u32::BYTES + event.len());
        put_event(event, &mut self.pending.open.events);
    }

    /// Covers all that has been sequenced so far, by any guard. Take it after the last append.
    pub fn ticket(&self) -> Ticket {
        self.pending.ticket()
    }

    /// The offset that the next message in `queue` gets.
    ///
    /// # Panics
    /// If `queue` did not come from [`add_queues`](Self::add_queues).
    pub fn next_offset(&self, queue: QueueNumber) -> QueueOffset {
        QueueOffset(self.pending.ends[queue.0 as usize])
    }

    /// The number that the next queue gets.
    pub fn next_queue(&self) -> QueueNumber {
        QueueNumber(self.pending.ends.len() as u32)
    }

    /// The physical offset that the next message gets.
    pub fn next_physical_offset(&self) -> PhysicalOffset {
        PhysicalOffset(self.pending.next_message)
    }

    /// The store time of this guard's messages.
    pub fn store_time_ms(&mut self) -> i64 {
        if !std::mem::replace(&mut self.clock_was_read, true) {
            self.pending.time_ms = self.pending.time_ms.max(self.pending.clock.now_ms());
        }
        self.pending.time_ms
    }
}

impl Drop for Sequencer<'_> {
    fn drop(&mut self) {
        self.backlog_bytes.fetch_add(self.pending.bytes - self.bytes_before, Ordering::Relaxed);
    }
}
