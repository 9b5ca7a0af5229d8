//! How far the log has come, and the waiting for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::{Ticket, WriteError};

/// Each ticket gets one verdict: once there is a failure, nothing here moves.
pub(crate) struct Progress {
    applied: AtomicU64,
    fate: Mutex<Fate>,
    threads: Condvar,
    tasks: Notify,
}

struct Fate {
    /// The last batch of which any byte may be in the log.
    attempted: u64,
    failure: Option<Arc<str>>,
}

impl Progress {
    pub(super) fn new(applied: u64) -> Self {
        let fate = Mutex::new(Fate { attempted: applied, failure: None });
        Self { applied: applied.into(), fate, threads: Condvar::new(), tasks: Notify::new() }
    }

    pub(crate) fn applied(&self) -> Ticket {
        Ticket(self.applied.load(Ordering::Acquire))
    }

    pub(crate) fn failure(&self) -> Option<Arc<str>> {
        self.fate.lock().failure.clone()
    }

    /// Whether `batch` may be written. From here on, a failure leaves its outcome unknown.
    pub(super) fn attempt(&self, batch: u64) -> bool {
        let mut fate = self.fate.lock();
        if fate.failure.is_none() {
            fate.attempted = batch;
        }
        fate.failure.is_none()
    }

    /// Releases those who wait for `batch`, unless writes have failed.
    pub(super) fn acknowledge(&self, batch: u64) {
        let fate = self.fate.lock();
        if fate.failure.is_none() {
            self.applied.store(batch, Ordering::Release);
        }
        drop(fate);
        self.wake_waiters();
    }

    pub(super) fn fail(&self, cause: Arc<str>) {
        self.fate.lock().failure.get_or_insert(cause);
        self.wake_waiters();
    }

    fn wake_waiters(&self) {
        self.threads.notify_all();
        self.tasks.notify_waiters();
    }

    pub(crate) async fn wait(&self, ticket: Ticket) -> Result<(), WriteError> {
        loop {
            let changed = self.tasks.notified();
            let verdict = self.verdict(&self.fate.lock(), ticket);
            match verdict {
                Some(verdict) => return verdict,
                None => changed.await,
            }
        }
    }

    pub(crate) fn wait_blocking(&self, ticket: Ticket) -> Result<(), WriteError> {
        let mut fate = self.fate.lock();
        loop {
            match self.verdict(&fate, ticket) {
                Some(verdict) => return verdict,
                None => self.threads.wait(&mut fate),
            }
        }
    }

    fn verdict(&self, fate: &Fate, ticket: Ticket) -> Option<Result<(), WriteError>> {
        if ticket <= self.applied() {
            return Some(Ok(()));
        }
        let error = if ticket.0 <= fate.attempted {
            WriteError::OutcomeUnknown
        } else {
            WriteError::NotStored
        };
        fate.failure.clone().map(|cause| Err(error(cause)))
    }
}
