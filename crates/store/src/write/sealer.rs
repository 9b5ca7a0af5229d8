//! Writes the index and checkpoint of a sealed segment off the write path, as soon as the disk has space.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::apply::Sealing;
use crate::disk;
use crate::segment::Segments;

const RETRY: Duration = Duration::from_millis(500);

pub(super) struct Sealer {
    segments: Arc<Segments>,
    work: Mutex<Work>,
    changed: Condvar,
}

#[derive(Default)]
struct Work {
    owed: VecDeque<Sealing>,
    writing: bool,
    lacks_space: bool,
    stopped: bool,
}

impl Sealer {
    pub(super) fn new(segments: Arc<Segments>, owed: VecDeque<Sealing>) -> Self {
        let work = Mutex::new(Work { owed, ..Work::default() });
        Self { segments, work, changed: Condvar::new() }
    }

    pub(super) fn push(&self, sealing: Sealing) {
        self.work.lock().owed.push_back(sealing);
        self.changed.notify_all();
    }

    pub(super) fn lacks_space(&self) -> bool {
        self.work.lock().lacks_space
    }

    /// Writes what is owed, or waits for the thread that is doing so. False if the disk is full.
    pub(super) fn catch_up(&self) -> io::Result<bool> {
        let mut work = self.work.lock();
        self.changed.wait_while(&mut work, |work| work.writing && !work.stopped);
        while !work.writing
            && let Some(mut sealing) = work.owed.pop_front()
        {
            work.writing = true;
            let result = MutexGuard::unlocked(&mut work, || sealing.write(&self.segments));
            (work.writing, work.lacks_space) = (false, result.as_ref().is_err_and(disk::is_full));
            self.changed.notify_all();
            if let Err(error) = result {
                work.owed.push_front(sealing);
                return if work.lacks_space { Ok(false) } else { Err(error) };
            }
        }
        Ok(!work.writing)
    }

    /// Catches up whenever something is owed, and once more when stopped.
    pub(super) fn run(&self) -> io::Result<()> {
        loop {
            let mut work = self.work.lock();
            if work.lacks_space {
                self.changed.wait_while_for(&mut work, |work| !work.stopped, RETRY);
            }
            self.changed.wait_while(&mut work, |work| !work.stopped && work.owed.is_empty());
            let stopped = work.stopped;
            drop(work);
            self.catch_up()?;
            if stopped {
                return Ok(());
            }
        }
    }

    pub(super) fn stop(&self) {
        self.work.lock().stopped = true;
        self.changed.notify_all();
    }
}
