//! What a run counts, and how it is shown.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use hdrhistogram::Histogram;
use indicatif::{HumanBytes, HumanCount};
use kerolox_remoting::{CallError, ResponseCode};
use serde::Serialize;

use super::Done;

/// The result of a run. Rates and latencies are those of successful requests only.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// From the first request to the last reply.
    pub seconds: f64,
    /// Requests that the server answered with success.
    pub succeeded: u64,
    /// `succeeded` over `seconds`.
    pub requests_per_second: f64,
    /// Messages stored, or returned by pulls.
    pub messages: u64,
    /// `messages` over `seconds`.
    pub messages_per_second: f64,
    /// The bytes of those messages' bodies.
    pub body_bytes: u64,
    /// `None` if no request succeeded.
    pub latency_ms: Option<Latency>,
    /// Requests that the server answered with an error, by response code.
    pub refused: BTreeMap<i32, Refused>,
    /// Requests without a readable answer.
    pub failed: u64,
    /// What happened to the first of those.
    pub first_failure: Option<String>,
    /// Requests that a fixed rate made due, but that were still waiting when the run ended.
    pub unsent: u64,
    /// What a consumer received of the messages sent, if there was one.
    pub delivered: Option<Delivered>,
}

/// Percentiles of the time from when a request was due until its reply, in milliseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// The slowest.
    pub max: f64,
}

/// The refusals with one response code.
#[derive(Clone, Debug, Serialize)]
pub struct Refused {
    /// How many there were.
    pub count: u64,
    /// The reason that the server gave for the first.
    pub first_remark: String,
}

/// What a consumer received.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Delivered {
    /// Messages of this run, each counted once.
    pub messages: u64,
    /// From the first send until the first of them arrived.
    pub first_seconds: f64,
    /// From the first send until the last of them arrived.
    pub seconds: f64,
    /// What went wrong with the first pull that failed.
    pub first_failure: Option<String>,
}

pub(super) struct Tally {
    latency_ns: Histogram<u64>,
    moved: Done,
    refused: BTreeMap<i32, Refused>,
    failed: u64,
    first_failure: Option<String>,
    last_reply: Option<Instant>,
}

impl Default for Tally {
    fn default() -> Self {
        const DAY_NS: u64 = 24 * 3600 * 1_000_000_000;
        Self {
            latency_ns: Histogram::new_with_max(DAY_NS, 3).expect("the bounds are valid"),
            moved: Done::default(),
            refused: BTreeMap::new(),
            failed: 0,
            first_failure: None,
            last_reply: None,
        }
    }
}

impl Tally {
    #[inline]
    pub(super) fn succeed(&mut self, done: Done, due: Instant, now: Instant) {
        self.latency_ns.saturating_record((now - due).as_nanos() as u64);
        self.moved.messages += done.messages;
        self.moved.body_bytes += done.body_bytes;
        self.last_reply = Some(now);
    }

    #[cold]
    pub(super) fn fail(&mut self, error: CallError, now: Instant) {
        self.last_reply = Some(now);
        if let CallError::Refused { refusal, .. } = error {
            let first = Refused { count: 0, first_remark: refusal.remark };
            self.refused.entry(refusal.code.0).or_insert(first).count += 1;
        } else {
            self.failed += 1;
            self.first_failure.get_or_insert_with(|| error.to_string());
        }
    }

    /// The requests that succeeded, and those that did not.
    pub(super) fn counts(&self) -> (u64, u64) {
        let refused: u64 = self.refused.values().map(|refused| refused.count).sum();
        (self.latency_ns.len(), refused + self.failed)
    }

    pub(super) fn report(self, started: Instant, unsent: u64) -> Report {
        let seconds = (self.last_reply.unwrap_or_else(Instant::now) - started).as_secs_f64();
        let succeeded = self.latency_ns.len();
        let at = |quantile| self.latency_ns.value_at_quantile(quantile) as f64 / 1e6;
        Report {
            seconds,
            succeeded,
            requests_per_second: succeeded as f64 / seconds,
            messages: self.moved.messages,
            messages_per_second: self.moved.messages as f64 / seconds,
            body_bytes: self.moved.body_bytes,
            latency_ms: (succeeded > 0).then(|| Latency {
                p50: at(0.5),
                p90: at(0.9),
                p99: at(0.99),
                p999: at(0.999),
                max: at(1.0),
            }),
            refused: self.refused,
            failed: self.failed,
            first_failure: self.first_failure,
            unsent,
            delivered: None,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timed = |count: u64, seconds: f64| {
            let rate = HumanCount((count as f64 / seconds).round() as u64);
            format!("{} in {seconds:.2} s, {rate}/s", HumanCount(count))
        };
        write!(f, "succeeded  {}", timed(self.succeeded, self.seconds))?;
        if self.messages > 0 {
            let bandwidth = HumanBytes((self.body_bytes as f64 / self.seconds) as u64);
            let messages = timed(self.messages, self.seconds);
            write!(f, "\nmessages   {messages}, {bandwidth}/s of bodies")?;
        }
        if let Some(Latency { p50, p90, p99, p999, max }) = self.latency_ms {
            write!(f, "\nlatency    p50 {p50:.3}  p90 {p90:.3}  p99 {p99:.3}")?;
            write!(f, "  p99.9 {p999:.3}  max {max:.3} ms")?;
        }
        for (code, Refused { count, first_remark }) in &self.refused {
            let (count, code) = (HumanCount(*count), ResponseCode(*code));
            write!(f, "\nrefused    {count} with {code}; the first: {first_remark:?}")?;
        }
        if let Some(failure) = &self.first_failure {
            write!(f, "\nfailed     {}; the first: {failure}", HumanCount(self.failed))?;
        }
        if self.unsent > 0 {
            let unsent = HumanCount(self.unsent);
            write!(
                f,
                "\nunsent     {unsent} were due, but every request in flight was unanswered"
            )?;
        }
        if let Some(delivered) = &self.delivered {
            write!(f, "\ndelivered  {}", timed(delivered.messages, delivered.seconds))?;
            if delivered.messages < self.messages {
                write!(f, "; {} did not arrive", HumanCount(self.messages - delivered.messages))?;
            }
            if let Some(failure) = &delivered.first_failure {
                write!(f, "; a pull failed: {failure}")?;
            }
        }
        Ok(())
    }
}
