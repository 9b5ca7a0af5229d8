//! A counter with a day's history.

use std::ops::Add;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

/// The time between samples. Histories count time in these slots, from the broker's start.
pub(crate) const SLOT: Duration = Duration::from_secs(10);

/// A stretch of time up to the present. It starts at a multiple of `step`, so it is up to one step longer.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    slots: u64,
    step: u64,
}

impl Window {
    pub(crate) const TEN_SECONDS: Self = Self { slots: 1, step: 1 };
    pub(crate) const MINUTE: Self = Self { slots: 6, step: 1 };
    pub(crate) const TEN_MINUTES: Self = Self { slots: 60, step: 30 };
    pub(crate) const HOUR: Self = Self { slots: 360, step: 30 };
    pub(crate) const DAY: Self = Self { slots: 8640, step: 360 };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) requests: u64,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

/// What was counted in a [`Window`].
pub(crate) struct Growth {
    pub(crate) tally: Tally,
    seconds: f64,
}

#[derive(Default)]
pub(crate) struct Meter {
    requests: AtomicU64,
    /// Beyond one for each request, which spares a lone message an atomic operation.
    further_messages: AtomicU64,
    bytes: AtomicU64,
    /// The total at the start of a slot, oldest first. A meter that stands still adds none.
    history: Mutex<Vec<(u64, Tally)>>,
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            messages: self.messages + other.messages,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl Growth {
    pub(crate) fn per_second(&self, amount: impl Fn(Tally) -> u64) -> f64 {
        amount(self.tally) as f64 / self.seconds
    }
}

impl Meter {
    /// Counts one request, of at least one message.
    #[inline]
    pub(crate) fn count(&self, messages: usize, bytes: usize) {
        self.requests.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
        if messages > 1 {
            self.further_messages.fetch_add(messages as u64 - 1, Relaxed);
        }
    }

    /// For a meter that follows the sum of others.
    pub(super) fn raise_to(&self, total: Tally) {
        self.requests.fetch_max(total.requests, Relaxed);
        self.further_messages.fetch_max(total.messages - total.requests, Relaxed);
        self.bytes.fetch_max(total.bytes, Relaxed);
    }

    pub(crate) fn total(&self) -> Tally {
        let requests = self.requests.load(Relaxed);
        let messages = requests + self.further_messages.load(Relaxed);
        Tally { requests, messages, bytes: self.bytes.load(Relaxed) }
    }

    /// Notes the total at the start of `slot`, and forgets the samples at which no window can start.
    pub(super) fn sample(&self, slot: u64) {
        let (mut history, total) = (self.history.lock(), self.total());
        if history.last().map(|(_, last)| *last).unwrap_or_default() == total {
            return;
        }
        history.reserve_exact(1);
        history.push((slot, total));
        history.dedup_by(|later, earlier| {
            let windows = [Window::MINUTE, Window::HOUR, Window::DAY];
            let finest = windows.into_iter().find(|it| slot - later.0 < it.slots + it.step);
            let replaces =
                finest.is_none_or(|it| earlier.0.div_ceil(it.step) == later.0.div_ceil(it.step));
            if replaces {
                *earlier = *later;
            }
            replaces
        });
    }

    pub(crate) fn growth(&self, window: Window, uptime: Duration) -> Growth {
        let from = slot_at(uptime).saturating_sub(window.slots) / window.step * window.step;
        let history = self.history.lock();
        let then = history.iter().rfind(|(slot, _)| *slot <= from).map(|it| it.1);
        let (then, now) = (then.unwrap_or_default(), self.total());
        Growth {
            tally: Tally {
                requests: now.requests - then.requests,
                messages: now.messages - then.messages,
                bytes: now.bytes - then.bytes,
            },
            seconds: (uptime.as_secs_f64() - (from * SLOT.as_secs()) as f64).max(1.0),
        }
    }
}

pub(super) fn slot_at(uptime: Duration) -> u64 {
    uptime.as_secs() / SLOT.as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOWS: [Window; 5] =
        [Window::TEN_SECONDS, Window::MINUTE, Window::TEN_MINUTES, Window::HOUR, Window::DAY];

    #[test]
    fn a_thinned_history_answers_like_a_full_one_and_stays_short() {
        for quiet_in_100 in [0, 60, 99] {
            let (meter, mut random) = (Meter::default(), fastrand::Rng::with_seed(quiet_in_100));
            let mut totals = vec![0];
            for slot in 1..2 * Window::DAY.slots {
                if random.u64(..100) >= quiet_in_100 {
                    meter.count(random.usize(1..5), 1);
                }
                meter.sample(slot);
                totals.push(meter.total().messages);
                for window in WINDOWS {
                    let growth = meter.growth(window, SLOT * slot as u32);
                    let slots = growth.seconds as u64 / SLOT.as_secs();
                    assert!((window.slots.min(slot)..window.slots + window.step).contains(&slots));
                    let expected = totals[slot as usize] - totals[(slot - slots) as usize];
                    assert_eq!(growth.tally.messages, expected, "at slot {slot}");
                }
                assert!(meter.history.lock().len() < 50);
            }
        }
    }

    #[test]
    fn a_rate_falls_to_zero_when_the_traffic_has_left_its_window() {
        let meter = Meter::default();
        meter.count(600, 6000);
        meter.sample(1);
        let rate = |seconds| {
            meter.growth(Window::MINUTE, Duration::from_secs(seconds)).per_second(|it| it.messages)
        };
        assert_eq!([rate(20), rate(60), rate(70)], [30.0, 10.0, 0.0]);
    }
}
