//! The log thread's work in a replica, and the sequencer's life there.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::Notify;

use super::Log;
use crate::apply::Applier;
use crate::format::batch::{BatchHeader, KIND_DATA};
use crate::recovery::Unsettled;
use crate::replica::Parcel;
use crate::replica::backlog::{Backlog, Done, End, Job};
use crate::write::layout::Layout;
use crate::write::sequencer::{Pending, Turn};
use crate::{OpenError, Ticket, WriteError};

pub(super) const NOT_LEADING: &str = "this broker is not the leader";
/// What a follower keeps of its latest entries, for the members that are a little behind when it is elected.
const FOLLOWER_RECENT_BYTES: usize = 1 << 20;
/// How long a full segment holds writes back while its last batches are committed, so that it can be sealed.
const SETTLE_PATIENCE: Duration = Duration::from_millis(100);

impl Backlog {
    pub(super) fn new(applier: &Arc<Mutex<Applier>>, unsettled: Unsettled) -> Self {
        let (mut end, state) = (End::default(), applier.lock());
        (end.applied, end.terms) = (state.next_batch - 1, state.lineage.terms.clone());
        unsettled.batches.iter().for_each(|it| end.terms.note(it.header.index, it.header.term));
        end.last = end.applied + unsettled.batches.len() as u64;
        (end.written, end.committed) = (end.last, end.applied);
        (end.unapplied, end.marks, end.record) =
            (unsettled.batches, unsettled.marks, unsettled.record);
        end.recent_bytes_max = FOLLOWER_RECENT_BYTES;
        Self {
            end: Mutex::new(end),
            settled: Condvar::new(),
            flushed: Notify::new(),
            applier: Arc::downgrade(applier),
        }
    }
}

impl Log {
    pub(crate) fn backlog(&self) -> &Backlog {
        self.replica.as_ref().expect("the store was opened as a replica")
    }

    pub(crate) fn submit(&self, job: Job, done: Done) {
        let mut pending = self.pending.lock();
        let mut end = self.backlog().end.lock();
        let entries = if let Job::Append(entries) = &job { &entries[..] } else { &[] };
        let follows = entries.iter().zip(end.last + 1..).all(|(it, at)| it.position.index == at);
        let gap = || (!follows).then(|| "an entry does not follow the end of the log".into());
        if let Some(refusal) = pending.refusal.clone().or_else(gap) {
            drop((end, pending));
            return done(Err(WriteError::NotStored(refusal)));
        }
        entries.iter().for_each(|entry| end.push(entry));
        end.jobs.push_back((job, done));
        drop(end);
        if pending.turn == Turn::Nobody && !self.stepped {
            pending.turn = Turn::LogThread;
            drop(pending);
            self.log_thread.notify_one();
        }
    }

    /// Does the oldest job, if there is one, with `pending` unlocked meanwhile.
    pub(super) fn run_job(&self, pending: &mut MutexGuard<Pending>) -> bool {
        let Some((job, mut waiting)) = self.backlog().end.lock().next_job() else { return false };
        self.with_writer(pending, |writer| {
            match job {
                Job::Append(entries) => writer.append(self, &entries)?,
                Job::TruncateAfter(index) => writer.truncate_after(self, index)?,
                Job::SaveRecord(record) => writer.save_record(self, record)?,
                Job::Install(base) => writer.install(self, *base)?,
            }
            waiting.drain(..).for_each(|done| done(Ok(())));
            self.apply_committed().map_err(Box::<dyn std::error::Error>::from)
        });
        if let Some(cause) = self.progress.failure() {
            let fail = |done: Done| done(Err(WriteError::OutcomeUnknown(cause.clone())));
            MutexGuard::unlocked(pending, || waiting.into_iter().for_each(fail));
        }
        true
    }

    pub(crate) fn commit(&self, index: u64) {
        let mut end = self.backlog().end.lock();
        end.committed = end.committed.max(index);
        drop(end);
        if self.progress.failure().is_none() {
            self.guarded(|| self.apply_committed());
        }
    }

    /// Applies what is both written and committed.
    fn apply_committed(&self) -> Result<(), OpenError> {
        let backlog = self.backlog();
        let Some(applier) = backlog.applier.upgrade() else { return Ok(()) };
        let mut applier = applier.lock();
        let next = || {
            let End { unapplied, committed, .. } = &mut *backlog.end.lock();
            unapplied.pop_front_if(|it| it.header.index <= *committed)
        };
        let mut reached = None;
        while let Some(written) = next() {
            if written.header.index != applier.next_batch {
                return Err(OpenError::State("an earlier batch could not be applied".into()));
            }
            applier.apply(&written.batch(), written.ticket.unwrap_or_default())?;
            reached = reached.max(Some(written.ticket.unwrap_or_default()));
            let mut end = backlog.end.lock();
            end.applied = written.header.index;
            end.marks.pass(&written.batch());
        }
        drop(applier);
        if let Some(Ticket(ticket)) = reached {
            backlog.settled.notify_one();
            self.progress.acknowledge(ticket);
        }
        Ok(())
    }

    /// Waits a little for all that is written to be applied. No longer, since that may take a further batch.
    pub(in crate::write) fn wait_until_settled(&self) {
        if !self.stepped {
            let Backlog { end, settled, .. } = self.backlog();
            settled.wait_while_for(&mut end.lock(), |it| it.applied < it.written, SETTLE_PATIENCE);
        }
    }

    pub(crate) fn lead(&self) -> bool {
        let Some(applier) = self.backlog().applier.upgrade() else { return false };
        let applier = applier.lock();
        let mut pending = self.pending.lock();
        let (ends, next_message) = applier.numbers();
        let mut end = self.backlog().end.lock();
        let unwritten = end.recent.iter().filter(|it| it.position.index > end.written);
        let written = end.unapplied.iter().map(|it| it.header.kind);
        let mut kinds = written.chain(unwritten.map(|it| it.parcel.header.kind));
        if pending.refusal.is_some() || pending.has_drafts() || kinds.any(|it| it == KIND_DATA) {
            return false;
        }
        drop(kinds);
        end.recent_bytes_max = self.tail_bytes;
        drop(end);
        pending.resume(ends, next_message, applier.time_ms);
        // An empty batch, so that "all that is sequenced" does not end with a ticket that has failed.
        if pending.ticket() > self.progress.applied() {
            pending.grow(0);
            self.backlog_bytes.fetch_add(BatchHeader::STORED_BYTES, Ordering::Relaxed);
        }
        true
    }

    pub(crate) fn is_sequencing(&self) -> bool {
        let pending = self.pending.lock();
        pending.refusal.is_none() && pending.pause.is_none()
    }

    pub(crate) fn next_proposal(&self, only_full: bool) -> Option<Parcel> {
        let mut pending = self.pending.lock();
        let mut draft = if only_full { pending.take_full() } else { pending.take() }?;
        let may_go = self.progress.attempt(draft.index);
        drop(pending);
        let mut layout = Layout::default();
        let mut parcel = Parcel::build(layout.describe(&mut draft), |out| {
            layout.put(&draft, |part| out.extend_from_slice(part))
        });
        draft.release_bodies();
        parcel.ticket = Some(Ticket(draft.index));
        self.backlog_bytes.fetch_sub(draft.bytes, Ordering::Relaxed);
        self.pending.lock().recycle(draft);
        may_go.then_some(parcel)
    }

    pub(crate) fn stop_sequencing(&self, cause: Arc<str>) {
        self.pending.lock().pause = Some(cause);
    }

    pub(crate) fn resign(&self, cause: Arc<str>) {
        let mut pending = self.pending.lock();
        pending.pause = Some(cause.clone());
        while let Some(draft) = pending.take() {
            self.backlog_bytes.fetch_sub(draft.bytes, Ordering::Relaxed);
            pending.recycle(draft);
        }
        self.backlog().end.lock().recent_bytes_max = FOLLOWER_RECENT_BYTES;
        self.progress.give_up(pending.ticket(), cause);
    }
}
