//! When each request is due, and when a run is over.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

/// tokio's timer has steps of a millisecond and rounds up, so the end of a wait is spent polling.
const POLLED: Duration = Duration::from_millis(2);

pub(super) struct Schedule {
    started: Instant,
    end: Option<Instant>,
    count: u64,
    rate: Option<u32>,
    issued: Cell<u64>,
    /// Held by the caller that waits for the next due time.
    turn: Mutex<()>,
}

impl Schedule {
    pub(super) fn start(duration: Option<Duration>, count: Option<u64>, rate: Option<u32>) -> Self {
        let started = Instant::now();
        let due_in_time = duration.zip(rate).map(|(duration, rate)| {
            (duration.as_nanos() * u128::from(rate)).div_ceil(1_000_000_000)
        });
        Self {
            started,
            end: duration.map(|duration| started + duration),
            count: count
                .unwrap_or(u64::MAX)
                .min(due_in_time.map_or(u64::MAX, |count| count as u64)),
            rate,
            issued: Cell::new(0),
            turn: Mutex::new(()),
        }
    }

    pub(super) fn started(&self) -> Instant {
        self.started
    }

    /// For a caller that has been free since `free_since`: waits until the next request is due, and
    /// returns its number and that time. `None` ends the run.
    #[inline]
    pub(super) async fn next(&self, free_since: Instant) -> Option<(u64, Instant)> {
        if self.end.is_some_and(|end| free_since >= end) {
            return None;
        }
        let Some(rate) = self.rate else { return Some((self.issue()?, free_since)) };
        let _turn = self.turn.lock().await;
        let number = self.issue()?;
        let due = self.started + Duration::from_secs(number) / rate;
        wait_until(due).await;
        Some((number, due))
    }

    /// The share of the run that is over.
    pub(super) fn progress(&self) -> f64 {
        let of_time = |end: Instant| self.started.elapsed().div_duration_f64(end - self.started);
        (self.issued.get() as f64 / self.count as f64).max(self.end.map_or(0.0, of_time))
    }

    /// The requests that a fixed rate has made due, but for which no caller was free.
    pub(super) fn unsent(&self) -> u64 {
        let due = self.started.elapsed().as_secs_f64() * f64::from(self.rate.unwrap_or(0));
        (due as u64).min(self.count).saturating_sub(self.issued.get())
    }

    #[inline]
    fn issue(&self) -> Option<u64> {
        let number = self.issued.get();
        (number < self.count).then(|| self.issued.replace(number + 1))
    }
}

async fn wait_until(due: Instant) {
    if due.saturating_duration_since(Instant::now()) > POLLED {
        tokio::time::sleep_until((due - POLLED).into()).await;
    }
    while Instant::now() < due {
        // The first lets the runtime serve the sockets, the second lets other programs have the core.
        tokio::task::yield_now().await;
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_late_caller_gets_the_time_at_which_its_request_was_due() {
        let schedule = Schedule::start(None, Some(3), Some(1000));
        let late = schedule.started + Duration::from_secs(60);
        for number in 0..3 {
            let due = schedule.started + Duration::from_millis(number);
            assert_eq!(schedule.next(late).await, Some((number, due)));
            assert!(Instant::now() >= due, "no request goes out early");
        }
        assert_eq!(schedule.next(late).await, None);
    }

    #[tokio::test]
    async fn requests_that_were_due_when_time_ran_out_are_counted() {
        let duration = Duration::from_millis(10);
        let schedule = Schedule::start(Some(duration), None, Some(1000));
        assert!(schedule.next(schedule.started).await.is_some());
        wait_until(schedule.started + duration * 2).await;
        assert_eq!(schedule.next(Instant::now()).await, None);
        assert_eq!(schedule.unsent(), 9);
    }
}
