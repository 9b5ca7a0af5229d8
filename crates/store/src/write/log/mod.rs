//! Group commit: one thread at a time has the turn to write, and takes whatever gathered during the last write.

mod replica;

use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use super::progress::Progress;
use super::room::{Purpose, Room};
use super::sealer::Sealer;
use super::sequencer::{Pending, Sequencer, Turn};
use super::syncer::Syncer;
use super::tail::Tail;
use super::writer::Writer;
use crate::recovery::{Recovered, Role};
use crate::replica::backlog::Backlog;
use crate::segment::Segments;
use crate::{Flush, Options, Ticket, WriteError};

/// How often the log thread looks for writes that nobody flushed, and measures the disk.
const TICK: Duration = Duration::from_millis(500);
/// After this many ticks without a write, buffers and the tail are freed.
const IDLE_TICKS: u32 = 6;

pub(crate) const CLOSED: &str = "the store is closed";

pub(crate) struct Log {
    pending: Mutex<Pending>,
    log_thread: Condvar,
    backlog_bytes: AtomicUsize,
    /// Locked only by the thread that has the turn. It is gone once the log thread has ended.
    writer: Mutex<Option<Writer>>,
    replica: Option<Backlog>,
    tail_bytes: usize,
    stepped: bool,
    waits_for_space: AtomicBool,
    pub(super) syncer: Syncer,
    pub(super) sealer: Sealer,
    pub(crate) tail: RwLock<Tail>,
    pub(crate) progress: Progress,
}

impl Log {
    pub(crate) fn start(
        segments: Arc<Segments>,
        Recovered { applier, file, owed, unsettled }: Recovered,
        role: Role,
        options: Options,
    ) -> io::Result<(Arc<Self>, Threads)> {
        // A replica's tickets are not indexes, which whoever drives it gives out.
        let applied = if role == Role::Replica { 0 } else { applier.next_batch - 1 };
        let (ends, next_message) = applier.numbers();
        let mut pending = Pending::new(ends, applied + 1, next_message, applier.time_ms);
        pending.clock = options.clock.clone();
        pending.pause = (role == Role::Replica).then(|| replica::NOT_LEADING.into());
        let applier = Arc::new(Mutex::new(applier));
        let writer = Writer::new(
            segments.clone(),
            applier.clone(),
            &unsettled.batches,
            file.clone(),
            &options,
        )?;
        let log = Arc::new(Self {
            pending: Mutex::new(pending),
            log_thread: Condvar::new(),
            backlog_bytes: AtomicUsize::new(0),
            replica: (role == Role::Replica).then(|| Backlog::new(&applier, unsettled)),
            tail_bytes: options.tail_bytes,
            stepped: options.stepped,
            waits_for_space: AtomicBool::new(!options.stepped),
            syncer: Syncer::new(segments.clone(), file, applied),
            sealer: Sealer::new(segments, owed),
            writer: Mutex::new(Some(writer)),
            tail: RwLock::new(Tail::new(options.tail_bytes)),
            progress: Progress::new(applied),
        });
        log.with_writer(&mut log.pending.lock(), |_| Ok::<_, io::Error>(()));
        let mut threads = Threads { log: log.clone(), handles: Vec::new() };
        if !options.stepped {
            threads.spawn("store-log", Self::run)?;
            threads.spawn("store-seal", |log| log.sealer.run())?;
            if options.flush == Flush::Async {
                threads.spawn("store-sync", |log| log.syncer.run())?;
            }
        }
        Ok((log, threads))
    }

    pub(crate) fn sequencer(&self, purpose: Purpose) -> Result<Sequencer<'_>, WriteError> {
        Sequencer::new(self.pending.lock(), &self.backlog_bytes, purpose)
    }

    pub(crate) fn sequenced(&self) -> Ticket {
        self.pending.lock().ticket()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.pending.lock().room.for_sends == 0
    }

    /// Makes every applied batch durable.
    pub(crate) fn sync(&self) -> io::Result<()> {
        match self.progress.failure() {
            Some(cause) => Err(io::Error::other(&*cause)),
            None => self.syncer.sync().inspect_err(|error| self.fail(error)),
        }
    }

    pub(crate) fn stop_waiting_for_space(&self) {
        self.waits_for_space.store(false, Ordering::Relaxed);
    }

    /// For a batch that even the reserve cannot hold. Its numbers are given out, so nothing may overtake it.
    pub(super) fn wait_for_space(&self) -> io::Result<()> {
        let mut pending = self.pending.lock();
        if !self.waits_for_space.load(Ordering::Relaxed) || pending.refusal.is_some() {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is full"));
        }
        if std::mem::take(&mut pending.room).for_others > 0 {
            tracing::error!("the disk is full and the reserve is spent: writes wait for space");
        }
        self.log_thread.wait_for(&mut pending, TICK);
        Ok(())
    }

    pub(crate) fn step(&self) {
        assert!(self.stepped, "this store has threads");
        self.flush();
        self.with_writer(&mut self.pending.lock(), |writer| {
            self.sealer.catch_up()?;
            writer.upkeep(self)?;
            self.syncer.sync()
        });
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
        if let Some(backlog) = &self.replica {
            backlog.flushed.notify_one();
            while self.stepped && self.run_job(&mut self.pending.lock()) {}
            return;
        }
        let mut pending = self.pending.lock();
        // Whoever has the turn looks for more before giving it up.
        if pending.turn != Turn::Nobody || !pending.has_drafts() {
            return;
        }
        if pending.bytes() <= pending.caller_bytes_max || self.stepped {
            pending.turn = Turn::Caller;
            while self.write_next(&mut pending) && self.stepped {}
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
            self.sealer.stop();
            tracing::error!("{cause}");
        }
    }

    /// Writes the oldest draft, if there is one, with `pending` unlocked meanwhile.
    fn write_next(&self, pending: &mut MutexGuard<Pending>) -> bool {
        if self.replica.is_some() {
            return self.run_job(pending);
        }
        let Some(mut draft) = pending.take() else { return false };
        self.with_writer(pending, |writer| {
            writer.commit(self, &mut draft).map(|()| {
                // Whoever sees the acknowledgement must also see the smaller backlog.
                self.backlog_bytes.fetch_sub(draft.bytes, Ordering::Relaxed);
                self.progress.acknowledge(draft.index);
                draft.release_bodies();
            })
        });
        pending.recycle(draft);
        true
    }

    /// Runs `work` with `pending` unlocked, unless writes have stopped.
    fn with_writer<E: Display>(
        &self,
        pending: &mut MutexGuard<Pending>,
        work: impl FnOnce(&mut Writer) -> Result<(), E>,
    ) {
        (pending.caller_bytes_max, pending.room) = MutexGuard::unlocked(pending, || {
            let mut writer = self.writer.lock();
            let mut writer = writer.as_mut().filter(|_| self.progress.failure().is_none());
            if let Some(writer) = &mut writer {
                self.guarded(|| work(writer));
            }
            self.limits(writer)
        });
    }

    fn limits(&self, writer: Option<&mut Writer>) -> (usize, Room) {
        writer.map(|writer| (writer.nonblocking_bytes_max(), writer.room(self))).unwrap_or_default()
    }

    fn release_buffers(&self, pending: &mut MutexGuard<Pending>) {
        pending.release_buffers();
        self.replica.iter().for_each(|backlog| backlog.end.lock().trim_recent(0));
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
        let (mut idle_ticks, mut seen) = (0, self.syncer.written());
        let mut next_upkeep = Instant::now() + TICK;
        let mut pending = self.pending.lock();
        loop {
            if pending.turn != Turn::Caller {
                pending.turn = Turn::LogThread;
                if idle_ticks == IDLE_TICKS {
                    self.release_buffers(&mut pending);
                }
                if !self.stepped && Instant::now() >= next_upkeep {
                    self.with_writer(&mut pending, |writer| writer.upkeep(self));
                    next_upkeep = Instant::now() + TICK;
                }
                while self.write_next(&mut pending) {}
                if pending.refusal.is_some() {
                    break;
                }
                pending.turn = Turn::Nobody;
            }
            self.log_thread.wait_for(&mut pending, TICK);
            // A follower's log grows while its tickets stand still.
            let idle = std::mem::replace(&mut seen, self.syncer.written()) == seen;
            idle_ticks = if idle { idle_ticks.saturating_add(1) } else { 0 };
        }
        drop(pending);
        if let Some(backlog) = &self.replica {
            backlog.end.lock().is_closed = true;
            self.resign(CLOSED.into());
        }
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
        self.log.pending.lock().refusal.get_or_insert_with(|| CLOSED.into());
        self.log.log_thread.notify_one();
        self.log.syncer.stop();
        let (log, mut handles) = (&self.log, self.handles.drain(..));
        // The log thread comes first, because it leaves work for the sealer. Panics have become failures.
        match handles.next() {
            Some(log_thread) => _ = log_thread.join(),
            None => log.guarded(|| log.run()),
        }
        log.sealer.stop();
        handles.for_each(|handle| _ = handle.join());
        if log.stepped {
            log.guarded(|| log.sealer.run());
        }
    }
}
