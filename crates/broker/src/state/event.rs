//! The changes that are kept in the log, beside messages.

use kerolox_store::Sequencer;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Stored with postcard, which goes by position: add variants at the end, and change no field.
/// Settings are stored as JSON, so that they can grow.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event<'a> {
    TopicSet {
        config: &'a [u8],
        queues: Vec<u32>,
    },
    /// Also ends the offsets and locks of its queues.
    TopicDeleted {
        topic: &'a str,
    },
    GroupSet {
        config: &'a [u8],
        first_newer_queue: u32,
    },
    GroupDeleted {
        group: &'a str,
        with_offsets: bool,
    },
    OffsetCommitted {
        group: &'a str,
        queue: u32,
        offset: u64,
    },
    LockChanged {
        group: &'a str,
        queue: u32,
        owner: Option<&'a str>,
    },
    /// Timers and transactions go by the physical offset of their hidden message.
    TimerSet {
        due_ms: i64,
        offset: u64,
    },
    TimerFired {
        due_ms: i64,
        offset: u64,
    },
    /// A transaction has begun, or has been checked.
    Undecided {
        offset: u64,
        check_at_ms: i64,
        checks: u32,
    },
    /// A commit.
    Decided {
        offset: u64,
    },
    /// Retention has copied a hidden message forward. It changes nothing if the timer has fired meanwhile.
    TimerMoved {
        due_ms: i64,
        offset: u64,
        to: u64,
    },
    /// Likewise, for a transaction.
    HalfMoved {
        offset: u64,
        to: u64,
    },
    /// A transaction has ended without a commit.
    Aborted {
        offset: u64,
    },
}

impl Event<'_> {
    pub(crate) fn append(&self, sequencer: &mut Sequencer) {
        sequencer.event(&self.encode(SmallVec::<[u8; 128]>::new()));
    }

    pub(super) fn encode<T: Extend<u8>>(&self, out: T) -> T {
        postcard::to_extend(self, out).expect("an event can be encoded")
    }
}
