//! The thread for what happens by itself. It may block, and waits for each of its writes, so it never
//! takes up the same timer twice.

mod checks;
mod timers;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use kerolox_protocol::Refusal;
use parking_lot::Mutex;

use crate::broker::Core;

/// Offsets reach the log within this time. It also bounds the effect of a change to the system's clock.
const TICK: Duration = Duration::from_millis(500);
const TICKS_PER_EXPIRY: u64 = 10;

pub(crate) fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

/// A time that is at least `delay` after any moment of the millisecond `time_ms`.
pub(crate) fn later(time_ms: i64, delay: Duration) -> i64 {
    time_ms.saturating_add(delay.as_millis().try_into().unwrap_or(i64::MAX)).saturating_add(1)
}

/// Stops when dropped.
pub(crate) struct Thread {
    core: Arc<Core>,
    stopping: Arc<AtomicBool>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl Thread {
    pub(crate) fn start(core: Arc<Core>) -> io::Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let shared = (core.clone(), stopping.clone());
        let handle = std::thread::Builder::new()
            .name("broker-clock".into())
            .spawn(move || run(&shared.0, &shared.1))?;
        Ok(Self { core, stopping, handle: Mutex::new(Some(handle)) })
    }

    pub(crate) fn stop(&self) {
        let ledger = self.core.applied.ledger.lock();
        self.stopping.store(true, Ordering::Relaxed);
        self.core.applied.earlier_timer.notify_one();
        drop(ledger);
        if let Some(handle) = self.handle.lock().take() {
            _ = handle.join();
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.stop();
    }
}

fn run(core: &Core, stopping: &AtomicBool) {
    let (mut ticks, mut next_tick) = (0, Instant::now() + TICK);
    let mut timers = timers::Timers::default();
    loop {
        // The store has logged any failure to write, and the work stays due.
        let fired = timers.fire_due(core);
        if Instant::now() >= next_tick {
            (ticks, next_tick) = (ticks + 1, Instant::now() + TICK);
            _ = tick(core, ticks);
        }

        let mut ledger = core.applied.ledger.lock();
        if stopping.load(Ordering::Relaxed) {
            break;
        }
        let next_due_ms =
            timers.pending(&ledger.timers).next().filter(|_| fired.is_ok()).map(|timer| timer.0);
        let until_due = next_due_ms.map_or(TICK, |due_ms| {
            Duration::from_millis(due_ms.saturating_sub(now_ms()).max(0) as u64)
        });
        core.applied
            .earlier_timer
            .wait_until(&mut ledger, next_tick.min(Instant::now() + until_due.min(TICK)));
    }
    _ = core.save_offsets();
}

fn tick(core: &Core, ticks: u64) -> Result<(), Refusal> {
    core.traffic.sample(&core.catalog.read());
    if ticks.is_multiple_of(TICKS_PER_EXPIRY) {
        core.expire_members();
        core.locks.lock().expire(Instant::now(), &mut core.sequencer()?);
    }
    core.save_offsets()?;
    checks::check_due(core)?;
    core.settle()
}
