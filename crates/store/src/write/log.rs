//! Group commit: one thread at a time has the turn to write, and takes whatever gathered during the last write.

use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use super::progress::Progress;
use super::sequencer::{Pending, Sequencer, Turn};
use super::syncer::Syncer;
use super::tail::Tail;
use super::writer::Writer;
use crate::apply::{Applier, Sealing};
use crate::disk::File;
use crate::segment::Segments;
use crate::{Flush, Options, Ticket, WriteError};

/// How often the log thread looks for writes that nobody flushed.
const TICK: Duration = Duration::from_millis(500);
/// After this many ticks without a write, buffers and the tail are freed.
const IDLE_TICKS: u32 = 6;

pub(crate) struct Log {
    pending: Mutex<Pending>,
    log_thread: Condvar,
    backlog_bytes: AtomicUsize,
    /// Locked only by the thread that has the turn. It is gone once the log thread has ended.
    writer: Mutex<Option<Writer>>,
    pub(super) syncer: Syncer,
    pub(crate) tail: RwLock<Tail>,
    pub(crate) progress: Progress,
}

impl Log {
    pub(crate) fn start(
        segments: Arc<Segments>,
        applier: Applier,
        file: Arc<dyn File>,
        options: Options,
    ) -> io::Result<(Arc<Self>, Threads)> {
        let published = segments.published.read();
        let pending = Pending::new(
            published.ends.clone(),
            applier.next_batch,
            published.next_message,
            applier.time_ms,
        );
        drop(published);
        let applied = applier.next_batch - 1;
        // The writer waits when sealing falls behind, which bounds memory and the next recovery.
        let (sealer, sealings) = mpsc::sync_channel(0);
        let log = Arc::new(Self {
            pending: Mutex::new(pending),
            log_thread: Condvar::new(),
            backlog_bytes: AtomicUsize::new(0),
            syncer: Syncer::new(file.clone(), applied),
            writer: Mutex::new(Some(Writer::new(
                segments.clone(),
                applier,
                file,
                sealer,
                &options,
            ))),
            tail: RwLock::new(Tail::new(options.tail_bytes)),
            progress: Progress::new(applied),
        });
        let mut threads = Threads { log: log.clone(), handles: Vec::new() };
        threads.spawn("store-log", Self::run)?;
        threads.spawn("store-seal", move |_| {
            sealings.into_iter().try_for_each(|it: Sealing| it.write(&segments))
        })?;
        if options.flush == Flush::Async {
            threads.spawn("store-sync", |log| log.syncer.run())?;
        }
        Ok((log, threads))
    }

    pub(crate) fn sequencer(&self) -> Result<Sequencer<'_>, WriteError> {
        Sequencer::new(self.pending.lock(), &self.backlog_bytes)
    }

    pub(crate) fn backlog_bytes(&self) -> usize {
        self.backlog_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn flush_through(&self, ticket: Ticket) {
        if ticket > self.progress.applied() {
            self.flush();
        }
    }

    pub(crate) fn flush(&self) {
        let mut pending = self.pending.lock();
        // Whoever has the turn looks for more before giving it up.
        if pending.turn != Turn::Nobody || !pending.has_drafts() {
            return;
        }
        if pending.bytes() <= pending.caller_bytes_max {
            pending.turn = Turn::Caller;
            self.write_next(&mut pending);
            if !pending.has_drafts() && pending.refusal.is_none() {
                pending.turn = Turn::Nobody;
                return;
            }
        }
        pending.turn = Turn::LogThread;
        drop(pending);
        self.log_thread.notify_one();
    }

    /// Stops all writes until the store is opened again.
    pub(crate) fn fail(&self, error: &dyn Display) {
        let cause: Arc<str> =
            format!("the store takes no writes until it is restarted: {error}").into();
        let mut pending = self.pending.lock();
        if self.progress.failure().is_none() {
            pending.refusal = Some(cause.clone());
            drop(pending);
            self.progress.fail(cause.clone());
            tracing::error!("{cause}");
        }
    }

    /// Writes the oldest draft, if there is one, with `pending` unlocked meanwhile.
    fn write_next(&self, pending: &mut MutexGuard<Pending>) -> bool {
        let Some(mut draft) = pending.take() else { return false };
        pending.caller_bytes_max = MutexGuard::unlocked(pending, || {
            let mut writer = self.writer.lock();
            let mut writer = writer.as_mut().filter(|_| self.progress.failure().is_none());
            if let Some(writer) = &mut writer {
                self.guarded(|| writer.commit(self, &mut draft));
            }
            // Whoever sees the acknowledgement must also see the smaller backlog.
            self.backlog_bytes.fetch_sub(draft.bytes, Ordering::Relaxed);
            self.progress.acknowledge(draft.index);
            writer.map_or(0, |writer| writer.nonblocking_bytes_max())
        });
        pending.recycle(draft);
        true
    }

    fn release_buffers(&self, pending: &mut MutexGuard<Pending>) {
        pending.release_buffers();
        MutexGuard::unlocked(pending, || {
            self.writer.lock().iter_mut().for_each(|writer| writer.release_buffers(self))
        });
    }

    /// Turns an error or a panic into a failure, so that nobody waits forever.
    fn guarded<E: Display>(&self, work: impl FnOnce() -> Result<(), E>) {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.fail(&error),
            Err(_) => self.fail(&"a thread panicked while writing"),
        }
    }

    fn run(&self) -> io::Result<()> {
        let (mut idle_ticks, mut seen) = (0, self.progress.applied());
        let mut pending = self.pending.lock();
        loop {
            if pending.turn != Turn::Caller {
                pending.turn = Turn::LogThread;
                if idle_ticks == IDLE_TICKS {
                    self.release_buffers(&mut pending);
                }
                while self.write_next(&mut pending) {}
                if pending.refusal.is_some() {
                    break;
                }
                pending.turn = Turn::Nobody;
            }
            self.log_thread.wait_for(&mut pending, TICK);
            let idle = std::mem::replace(&mut seen, self.progress.applied()) == seen;
            idle_ticks = if idle { idle_ticks.saturating_add(1) } else { 0 };
        }
        drop(pending);
        let writer = self.writer.lock().take();
        writer
            .filter(|_| self.progress.failure().is_none())
            .map_or(Ok(()), |writer| writer.finish(self))
    }
}

/// The store's threads. Dropping this stops them, after they have finished what was sequenced.
pub(crate) struct Threads {
    log: Arc<Log>,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce(&Log) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let log = self.log.clone();
        self.handles.push(
            thread::Builder::new().name(name.into()).spawn(move || log.guarded(|| work(&log)))?,
        );
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.log.pending.lock().refusal.get_or_insert_with(|| "the store is closed".into());
        self.log.log_thread.notify_one();
        self.log.syncer.stop();
        for handle in self.handles.drain(..) {
            let _panics_became_failures = handle.join();
        }
    }
}
