//! How a send ends.

use std::fmt;
use std::time::Duration;

use kerolox_protocol::Text;
use kerolox_protocol::message::OffsetId;

use crate::{Error, Queue};

/// Where a message was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The id that consumers see.
    pub id: Text,
    /// The id that says where it is stored.
    pub offset_id: OffsetId,
    /// Its queue.
    pub queue: Queue,
    /// Its place in that queue. A delayed or transactional message gets another when it is delivered.
    pub offset: u64,
}

/// What became of a message whose send failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    /// No broker has it. Sending it again is safe.
    No,
    /// A broker may have it. Sending it again may store it twice.
    Maybe,
    /// A broker has it, but could not get it to disk or to a replica in time. Consumers get it
    /// unless that broker fails. For a batch, the receipt is that of the first message.
    NotDurably(Box<Receipt>),
}

/// A send that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct SendError {
    /// Whether the message was stored all the same.
    pub stored: Stored,
    /// Why each attempt failed, the last one last. There is at least one.
    pub attempts: Vec<Error>,
    /// The time that all of them took.
    pub elapsed: Duration,
}

impl SendError {
    /// False if sending the message again cannot store it twice.
    pub fn may_be_stored(&self) -> bool {
        self.stored != Stored::No
    }

    /// Why the last attempt failed.
    pub fn cause(&self) -> &Error {
        self.attempts.last().expect("a send fails for a reason")
    }
}

/// A failure before anything was sent.
impl From<Error> for SendError {
    fn from(error: Error) -> Self {
        Self { stored: Stored::No, attempts: vec![error], elapsed: Duration::ZERO }
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.stored {
            Stored::No => "the message was not stored",
            Stored::Maybe => "the message may or may not have been stored",
            Stored::NotDurably(_) => "the message was stored, but not durably",
        })?;
        if let [only] = &self.attempts[..] {
            return write!(f, ": {only}");
        }
        write!(f, ", after {} attempts in {:.0?}", self.attempts.len(), self.elapsed)?;
        (1..).zip(&self.attempts).try_for_each(|(number, error)| write!(f, "; ({number}) {error}"))
    }
}
