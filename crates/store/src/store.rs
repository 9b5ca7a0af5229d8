//! The handle, and the life of a store from open to close. Reads are in `read`, writes in `write`.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use thread_local::ThreadLocal;

use crate::disk::{Directory, Disk};
use crate::read::Windows;
use crate::recovery::{Role, recover};
use crate::segment::Segments;
use crate::write::{Log, Purpose, Threads};
use crate::{Clock, OpenError, Sequencer, State, WriteError};

/// A queue's name inside the store. Numbers are dense, count from 0 and are never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueNumber(pub u32);

impl QueueNumber {
    /// How many queues a store can ever make. It bounds the memory that a batch's header can ask for.
    pub const COUNT_MAX: u32 = 1 << 22;
}

/// A point in the log to wait for. The default is always reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(crate) u64);

/// What an acknowledgement promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flush {
    /// The batch is on disk, and survives a power cut.
    #[default]
    Sync,
    /// The operating system has the batch, so it survives the process. A sync starts within half a second.
    Async,
}

/// How a store runs. Any of it may differ from one start to the next.
#[derive(Clone, Debug)]
pub struct Options {
    /// What an acknowledgement promises.
    pub flush: Flush,
    /// The size at which a segment is sealed, which bounds recovery. More than 1 GiB counts as 1 GiB.
    pub segment_bytes: u64,
    /// How much of the log's end stays in memory while writes go on.
    pub tail_bytes: usize,
    /// Disk space held for writes other than sends. As much again is left free for indexes and checkpoints.
    /// At most a sixteenth of the file system applies.
    pub reserve_bytes: u64,
    /// The source of store times.
    pub clock: Clock,
    /// Start no threads, so that a simulation can be repeated. [`Store::flush`] then writes on its caller's
    /// thread, and [`Store::step`] does all else.
    pub stepped: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            flush: Flush::Sync,
            segment_bytes: 128 << 20,
            tail_bytes: 16 << 20,
            reserve_bytes: 32 << 20,
            clock: Clock::default(),
            stepped: false,
        }
    }
}

/// A cheap handle to an open store. Dropping the last one closes it.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) segments: Arc<Segments>,
    pub(crate) log: Arc<Log>,
    pub(crate) windows: ThreadLocal<RefCell<Windows>>,
    threads: Mutex<Option<Threads>>,
}

impl Store {
    /// Opens or creates the store in `dir`, and brings `state` up to the end of its log.
    pub fn open(
        dir: impl AsRef<Path>,
        options: Options,
        state: impl State,
    ) -> Result<Self, OpenError> {
        Self::open_on(Arc::new(Directory::lock(dir.as_ref())?), options, state)
    }

    /// Like [`open`](Self::open), on any [`Disk`].
    pub fn open_on(
        disk: Arc<dyn Disk>,
        options: Options,
        state: impl State,
    ) -> Result<Self, OpenError> {
        Self::open_as(Role::Standalone, disk, options, Box::new(state))
    }

    pub(crate) fn open_as(
        role: Role,
        disk: Arc<dyn Disk>,
        options: Options,
        state: Box<dyn State>,
    ) -> Result<Self, OpenError> {
        let segments = Arc::new(Segments::new(disk));
        let recovered = recover(&segments, state, role)?;
        let (log, threads) = Log::start(segments.clone(), recovered, role, options)?;
        let (windows, threads) = (ThreadLocal::new(), Mutex::new(Some(threads)));
        Ok(Self(Arc::new(Inner { segments, log, windows, threads })))
    }

    /// Takes the sequencer, a lock that every writer shares and that never waits for the disk.
    ///
    /// Drop it before [`flush`](Self::flush) or a wait. On a full disk it is granted while the reserve lasts.
    pub fn sequencer(&self) -> Result<Sequencer<'_>, WriteError> {
        self.0.log.sequencer(Purpose::Other)
    }

    /// Like [`sequencer`](Self::sequencer), for about `bytes` of new messages, which may not use the reserve.
    pub fn sequencer_for(&self, bytes: usize) -> Result<Sequencer<'_>, WriteError> {
        self.0.log.sequencer(Purpose::Send { bytes })
    }

    /// Like [`sequencer`](Self::sequencer), for copies that let segments go. They may use half of the reserve.
    pub fn sequencer_for_copies(&self) -> Result<Sequencer<'_>, WriteError> {
        self.0.log.sequencer(Purpose::Copy)
    }

    /// Covers all that has been sequenced so far.
    pub fn sequenced(&self) -> Ticket {
        self.0.log.sequenced()
    }

    /// Whether new messages are refused for lack of disk space.
    pub fn is_full(&self) -> bool {
        self.0.log.is_full()
    }

    /// From here on a batch that finds no disk space fails instead of waiting for some. Call it before joining
    /// threads that wait for tickets.
    pub fn stop_waiting_for_space(&self) {
        self.0.log.stop_waiting_for_space();
    }

    /// Does what the threads of a store that is not [`stepped`](Options::stepped) do in half a second.
    pub fn step(&self) {
        self.0.log.step();
    }

    /// Starts writing what has been sequenced, without waiting for the disk. Left alone, that starts within a second.
    ///
    /// With [`Flush::Async`] this thread may write and apply the batch itself, so it must hold no lock that the
    /// [`State`] takes.
    pub fn flush(&self) {
        self.0.log.flush();
    }

    /// The latest ticket that is acknowledged and readable. So is every earlier one, unless the store is a
    /// [`Replica`](crate::Replica) that has lost a leadership since.
    pub fn applied(&self) -> Ticket {
        self.0.log.progress.applied()
    }

    /// If `ticket` is applied, the latest one such that it and all between them are.
    pub fn applied_from(&self, ticket: Ticket) -> Option<Ticket> {
        self.0.log.progress.applied_from(ticket)
    }

    /// False once writes have stopped, and in a [`Replica`](crate::Replica) that is not leading.
    pub fn is_sequencing(&self) -> bool {
        self.0.log.is_sequencing()
    }

    /// The bytes that are sequenced and not yet applied, or in a replica proposed. A [`Sequencer`]'s bytes count once it is dropped.
    pub fn backlog_bytes(&self) -> usize {
        self.0.log.backlog_bytes()
    }

    /// Flushes if need be, and waits until `ticket` is applied. It is safe to cancel.
    pub async fn wait(&self, ticket: Ticket) -> Result<(), WriteError> {
        self.0.log.flush_through(ticket);
        self.0.log.progress.wait(ticket).await
    }

    /// Like [`wait`](Self::wait), for a thread that may block.
    pub fn wait_blocking(&self, ticket: Ticket) -> Result<(), WriteError> {
        self.0.log.flush_through(ticket);
        self.0.log.progress.wait_blocking(ticket)
    }

    /// Refuses new writes, finishes and syncs the others, writes a checkpoint, drops the state and unlocks the
    /// directory. It blocks. An error is the failure that stopped writes, now or earlier.
    pub fn close(&self) -> Result<(), WriteError> {
        self.0.close()
    }
}

impl Inner {
    fn close(&self) -> Result<(), WriteError> {
        // Held throughout, so that a second caller returns only when the store is closed.
        let mut threads = self.threads.lock();
        if let Some(threads) = threads.take() {
            drop(threads);
            if let Err(error) = self.segments.close() {
                self.log.fail(&error);
            }
        }
        self.log.progress.failure().map_or(Ok(()), |cause| Err(WriteError::OutcomeUnknown(cause)))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let _logged_when_it_happened = self.close();
    }
}
