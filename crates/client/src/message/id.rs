//! The id that a producer gives a message.
//!
//! Java's look-up by id reads bytes 10 to 13 as the milliseconds since the month began, and searches
//! from then on. The rest is a random number for the process, and a counter.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

const DAY_MS: i64 = 24 * 3600 * 1000;

pub(super) fn new(now_ms: i64) -> const_hex::Buffer<16> {
    static PROCESS: LazyLock<u64> = LazyLock::new(|| {
        use std::hash::{BuildHasher, RandomState};
        RandomState::new().hash_one(std::process::id())
    });
    static COUNTER: AtomicU32 = AtomicU32::new(0);

    let count = COUNTER.fetch_add(1, Ordering::Relaxed);
    let id = u128::from(*PROCESS) << 64
        | u128::from(count >> 16) << 48
        | u128::from(ms_of_month(now_ms)) << 16
        | u128::from(count & 0xFFFF);
    let mut text = const_hex::Buffer::new();
    text.format_upper(&id.to_be_bytes());
    text
}

/// In UTC, and right until February 2100.
fn ms_of_month(unix_ms: i64) -> u32 {
    // Years that start in March end with their leap day, and their months repeat every 153 days.
    const MARCH_1968_TO_1970_DAYS: i64 = 671;
    let day_of_cycle = (unix_ms / DAY_MS + MARCH_1968_TO_1970_DAYS) % (4 * 365 + 1);
    let day_of_year = day_of_cycle - (day_of_cycle / 365).min(3) * 365;
    let day_of_month = (day_of_year * 5 + 2) % 153 / 5;
    (day_of_month * DAY_MS + unix_ms % DAY_MS) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_month_starts_at_zero() {
        let mut day = 0;
        for year in 1970..2100 {
            let february = if year % 4 == 0 { 29 } else { 28 };
            for length in [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] {
                assert_eq!(ms_of_month(day * DAY_MS), 0);
                day += length;
                assert_eq!(i64::from(ms_of_month(day * DAY_MS - 1)), length * DAY_MS - 1);
            }
        }
    }

    #[test]
    fn ids_of_one_millisecond_differ() {
        let ids: std::collections::HashSet<_> =
            (0..70_000).map(|_| new(0x1234).as_str().to_owned()).collect();
        assert_eq!(ids.len(), 70_000);
        assert!(ids.iter().all(|id| id.len() == 32 && &id[20..28] == "00001234"));
    }
}
