//! The one judge of every run. It knows only what clients sent and were told.

use std::collections::BTreeMap;

use kerolox_protocol::requests::send::Sent;
use kerolox_protocol::{Refusal, ResponseCode};

use crate::node::{Contents, Delivered, QUEUES};

pub type Verdict = Result<(), String>;
/// How often a run came to each situation.
pub type Tally = BTreeMap<&'static str, u64>;

macro_rules! require {
    ($holds:expr, $($problem:tt)+) => {
        if !$holds {
            return Err(format!($($problem)+));
        }
    };
}
pub(crate) use require;

/// What a client may count on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// It was refused as not stored, or never asked for.
    Never,
    Maybe,
    /// It was acknowledged in async mode, and no sync is known to have followed.
    UntilPowerCut,
    Always,
}

impl Promise {
    fn holds(self) -> bool {
        self >= Self::UntilPowerCut
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Delayed { due_ms: i64 },
    Half,
}

struct Message {
    kind: Kind,
    queue: usize,
    body: Vec<u8>,
    stored: Promise,
    receipt: Option<Sent>,
    committed: Promise,
    rolled_back: Promise,
    /// A decision failed. The broker may take the transaction for decided until it restarts.
    is_in_doubt: bool,
    is_delivered: bool,
}

#[derive(Default)]
struct Queue {
    /// By offset, from 0: each message's number, and how sure it is to stay.
    seen: Vec<(usize, Delivered, Promise)>,
    /// The group's offsets, oldest first.
    commits: Vec<(u64, Promise)>,
}

pub struct Checker {
    messages: Vec<Message>,
    queues: [Queue; QUEUES],
    newest_expired: u64,
    /// What an acknowledgement means in this life.
    pub acknowledged: Promise,
    /// Retention may have deleted what was stored before this time.
    pub expirable_before_ms: i64,
}

impl Checker {
    pub fn new() -> Self {
        Self {
            messages: Vec::new(),
            queues: Default::default(),
            newest_expired: 0,
            acknowledged: Promise::Always,
            expirable_before_ms: 0,
        }
    }

    /// Turns what was promised until a power cut into `outcome`.
    pub fn settle(&mut self, outcome: Promise) {
        let of_messages = self
            .messages
            .iter_mut()
            .flat_map(|it| [&mut it.stored, &mut it.committed, &mut it.rolled_back]);
        let of_queues = self.queues.iter_mut().flat_map(|Queue { seen, commits }| {
            seen.iter_mut().map(|it| &mut it.2).chain(commits.iter_mut().map(|it| &mut it.1))
        });
        of_messages
            .chain(of_queues)
            .filter(|it| **it == Promise::UntilPowerCut)
            .for_each(|it| *it = outcome);
    }

    fn promise<T>(&self, answer: &Result<T, Refusal>) -> Promise {
        match answer {
            Ok(_) => self.acknowledged,
            Err(refusal) if refusal.code == ResponseCode::SERVICE_NOT_AVAILABLE => Promise::Never,
            Err(_) => Promise::Maybe,
        }
    }

    /// Returns the number and the body of a new message.
    pub fn compose(&mut self, kind: Kind, queue: usize, length: usize) -> (usize, Vec<u8>) {
        let id = self.messages.len();
        let body = [&id.to_le_bytes()[..], &vec![id as u8 | 1; length]].concat();
        self.messages.push(Message {
            kind,
            queue,
            body: body.clone(),
            stored: Promise::Never,
            receipt: None,
            committed: Promise::Never,
            rolled_back: Promise::Never,
            is_in_doubt: false,
            is_delivered: false,
        });
        (id, body)
    }

    pub fn sent(&mut self, id: usize, answer: Result<Sent, Refusal>) {
        (self.messages[id].stored, self.messages[id].receipt) =
            (self.promise(&answer), answer.ok());
    }

    /// The half messages that must be there. The offsets of one that may be lost may be another's.
    pub fn halves(&self) -> Vec<(usize, Sent)> {
        let halves = self
            .messages
            .iter()
            .enumerate()
            .filter(|(_, it)| it.kind == Kind::Half && it.stored.holds());
        halves.filter_map(|(id, it)| Some((id, it.receipt.clone()?))).collect()
    }

    /// Whether a message after `physical_offset` is known to have expired.
    pub fn has_expired(&self, physical_offset: u64) -> bool {
        physical_offset < self.newest_expired
    }

    pub fn is_decided(&self, id: usize) -> bool {
        self.messages[id].committed.holds() || self.messages[id].rolled_back.holds()
    }

    pub fn decided(&mut self, id: usize, commit: bool, answer: &Result<(), Refusal>) -> Verdict {
        let (promise, was_decided) = (self.promise(answer), self.is_decided(id));
        let it = &mut self.messages[id];
        match answer {
            Ok(()) => {
                // Repeating a decision is accepted, and delivers nothing more.
                let contrary = if commit { &mut it.rolled_back } else { &mut it.committed };
                require!(
                    !contrary.holds() && (commit || !it.is_delivered),
                    "transaction {id} was decided both ways"
                );
                *contrary = Promise::Never;
            }
            Err(refusal) if refusal.remark.starts_with("the transaction at") => {
                let may_be_decided =
                    it.is_in_doubt || it.committed.max(it.rolled_back) > Promise::Never;
                require!(may_be_decided, "transaction {id} is lost: {refusal}");
                return Ok(());
            }
            Err(_) if was_decided => return Ok(()),
            Err(_) => it.is_in_doubt = true,
        }
        let decision = if commit { &mut it.committed } else { &mut it.rolled_back };
        *decision = promise.max(*decision);
        Ok(())
    }

    /// One past the last offset that was read in `queue`.
    pub fn end_of(&self, queue: usize) -> u64 {
        self.queues[queue].seen.len() as u64
    }

    /// Even a refused commit stays in the broker's memory, and may be saved later.
    pub fn offset_committed(&mut self, queue: usize, offset: u64, answer: &Result<(), Refusal>) {
        let promise = self.promise(answer).max(Promise::Maybe);
        self.queues[queue].commits.push((offset, promise));
    }

    /// Judges the group's offset after a start. Call it after [`recovered`](Self::recovered).
    pub fn offset_recovered(&mut self, queue: usize, found: Option<u64>) -> Verdict {
        let (end, commits) = (self.end_of(queue), &mut self.queues[queue].commits);
        let promised = commits.iter().rposition(|it| it.1.holds());
        let possible = &commits[promised.unwrap_or(0)..];
        let is_possible =
            found.map_or(promised.is_none(), |found| possible.iter().any(|it| it.0 == found));
        require!(
            is_possible,
            "the offset in queue {queue} is lost: {found:?} is not among {possible:?}"
        );
        require!(found <= Some(end), "the offset {found:?} lies past the end of queue {queue}");
        *commits = found.map(|found| (found, Promise::Always)).into_iter().collect();
        Ok(())
    }

    /// Judges all that `queue` holds after a start, when it is all on disk.
    pub fn recovered(&mut self, queue: usize, contents: &Contents) -> Verdict {
        let seen = &mut self.queues[queue].seen;
        for (id, _, promise) in seen.drain(seen.len().min(contents.max as usize)..) {
            require!(!promise.holds(), "message {id}, which was read from queue {queue}, is lost");
            self.messages[id].is_delivered = false;
        }
        require!(
            contents.messages.len() as u64 == contents.max - contents.min,
            "queue {queue} has a hole"
        );
        self.read(queue, contents)?;
        self.queues[queue].seen.iter_mut().for_each(|it| it.2 = Promise::Always);
        Ok(())
    }

    /// Judges what was read from `queue`, up to its end.
    pub fn read(&mut self, queue: usize, contents: &Contents) -> Verdict {
        let Some(expired) = self.queues[queue].seen.get(..contents.min as usize) else {
            return Err(format!(
                "the start of queue {queue} is lost: it expired before it was there"
            ));
        };
        if let Some((id, newest, _)) = expired.last() {
            require!(
                newest.store_time_ms < self.expirable_before_ms,
                "message {id} is lost: it expired early"
            );
            self.newest_expired = self.newest_expired.max(newest.physical_offset);
        }
        for found in &contents.messages {
            match self.queues[queue].seen.get(found.offset as usize) {
                Some((_, before, _)) => require!(
                    before == found,
                    "offset {} of queue {queue} has had two messages",
                    found.offset
                ),
                None => self.first_delivery(queue, found)?,
            }
        }
        require!(self.end_of(queue) == contents.max, "queue {queue} does not end where it says");
        for (id, it) in self.messages.iter().enumerate().filter(|(_, it)| it.queue == queue) {
            let is_owed = (it.kind == Kind::Plain && it.stored.holds()) || it.committed.holds();
            require!(it.is_delivered || !is_owed, "the acknowledged message {id} is lost");
        }
        Ok(())
    }

    fn first_delivery(&mut self, queue: usize, found: &Delivered) -> Verdict {
        let id = found.body.first_chunk().map_or(usize::MAX, |id| usize::from_le_bytes(*id));
        let sent = self.messages.get(id).filter(|it| it.body == found.body && it.queue == queue);
        let Some(it) = sent.filter(|it| it.stored > Promise::Never) else {
            return Err(format!(
                "offset {} of queue {queue} holds a message that was refused or never sent",
                found.offset
            ));
        };
        let seen = &self.queues[queue].seen;
        require!(
            found.offset == seen.len() as u64,
            "queue {queue} skips to offset {}",
            found.offset
        );
        require!(!it.is_delivered, "message {id} was delivered twice");
        let mut earlier = seen.iter().rev().map(|seen| (self.messages[seen.0].kind, seen.0));
        let is_in_order = match it.kind {
            Kind::Plain => {
                let told =
                    it.receipt.as_ref().map(|it| (it.queue_offset as u64, it.ids.0[0].offset.0));
                let is_as_told =
                    told.is_none_or(|told| told == (found.offset, found.physical_offset));
                require!(is_as_told, "message {id} is not where its producer was told");
                earlier.find(|it| it.0 == Kind::Plain).is_none_or(|last| last.1 < id)
            }
            Kind::Delayed { due_ms } => {
                require!(found.store_time_ms >= due_ms, "message {id} was delivered early");
                earlier.all(|(kind, other)| !matches!(kind, Kind::Delayed { due_ms: its } if (its, other) > (due_ms, id)))
            }
            Kind::Half => {
                require!(
                    it.committed > Promise::Never,
                    "message {id} was delivered without a commit"
                );
                true
            }
        };
        require!(is_in_order, "message {id} is out of order in queue {queue}");
        self.messages[id].is_delivered = true;
        self.queues[queue].seen.push((id, found.clone(), self.acknowledged));
        Ok(())
    }

    /// Judges a run in which every timer has had its time.
    pub fn finish(&self, tally: &mut Tally) -> Verdict {
        for (id, it) in self.messages.iter().enumerate() {
            let is_owed = it.kind != Kind::Half && it.stored.holds();
            require!(it.is_delivered || !is_owed, "the delayed message {id} is lost");
        }
        let all = || self.queues.iter().flat_map(|queue| &queue.seen);
        tally.insert("deliveries", all().count() as u64);
        tally.insert("sum of their physical offsets", all().map(|it| it.1.physical_offset).sum());
        Ok(())
    }
}
