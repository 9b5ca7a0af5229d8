//! Pieces of the log that a thread has read whole, for queues whose records lie between each other's.
//!
//! Each short run of records would cost a system call. Consumers read their queues side by side, so one window serves
//! them all. Where they do not, windows are wasted, so a thread loads only as many as earlier ones have paid for.

use std::ops::Range;

use foldhash::HashMap;

const WINDOW_BYTES: usize = 32 << 10;
const WINDOWS_MAX: usize = 64;
/// Costs are counted in bytes copied from the page cache. This is that of a system call.
const CALL_COST: usize = 4 << 10;
const WINDOW_COST: usize = CALL_COST + WINDOW_BYTES;
/// Copying out of a window is this many times cheaper.
const WARM_COPY_SPEEDUP: usize = 4;
/// A longer run is cheaper to read by itself.
const RUN_BYTES_MAX: usize = CALL_COST * WARM_COPY_SPEEDUP;
/// A run that no window holds earns this part of what one would have saved, so that a thread keeps trying.
const TRIAL_SHARE: usize = 32;

/// A segment, and the number of a window in its file.
type Place = (u64, u64);

struct Window {
    place: Option<Place>,
    bytes: Box<[u8]>,
}

/// A segment's file, as far as windows need it.
pub(super) trait Backing {
    fn segment(&self) -> u64;
    /// Fills `buffer`, unless that would wait or fail, or take bytes that may still change.
    fn fill(&self, buffer: &mut [u8], position: u64) -> bool;
}

#[derive(Default)]
pub(crate) struct Windows {
    ring: Vec<Window>,
    oldest: usize,
    slots: HashMap<Place, usize>,
    /// What windows have saved, less what they have cost.
    credit: usize,
}

impl Windows {
    /// Appends the bytes at `range`, or returns false and leaves `out` as it was.
    pub(super) fn copy(
        &mut self,
        file: &impl Backing,
        range: Range<u64>,
        out: &mut Vec<u8>,
    ) -> bool {
        let (start, length) = (out.len(), (range.end - range.start) as usize);
        if length > RUN_BYTES_MAX {
            return false;
        }
        let saving = CALL_COST + length - length / WARM_COPY_SPEEDUP;
        let mut at = range.start;
        while at < range.end {
            let Some(window) = self.window(file, at / WINDOW_BYTES as u64) else {
                out.truncate(start);
                self.earn(saving / TRIAL_SHARE);
                return false;
            };
            let part = &window[at as usize % WINDOW_BYTES..];
            let part = &part[..part.len().min((range.end - at) as usize)];
            out.extend_from_slice(part);
            at += part.len() as u64;
        }
        self.earn(saving);
        true
    }

    fn earn(&mut self, saving: usize) {
        self.credit = (self.credit + saving).min(WINDOW_COST * WINDOWS_MAX);
    }

    #[inline]
    fn window(&mut self, file: &impl Backing, number: u64) -> Option<&[u8]> {
        let place = (file.segment(), number);
        let slot = self.slots.get(&place).copied().or_else(|| self.load(file, place))?;
        Some(&self.ring[slot].bytes)
    }

    fn load(&mut self, file: &impl Backing, place: Place) -> Option<usize> {
        self.credit = self.credit.checked_sub(WINDOW_COST)?;
        let slot = self.oldest;
        if slot == self.ring.len() {
            self.ring.push(Window { place: None, bytes: vec![0; WINDOW_BYTES].into() });
        }
        let window = &mut self.ring[slot];
        if let Some(old) = window.place.take() {
            self.slots.remove(&old);
        }
        file.fill(&mut window.bytes, place.1 * WINDOW_BYTES as u64).then(|| {
            window.place = Some(place);
            self.slots.insert(place, slot);
            self.oldest = (slot + 1) % WINDOWS_MAX;
            slot
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const RECORD_BYTES: u64 = 1000;

    /// An endless file, of which every third window cannot be read if it is `patchy`.
    #[derive(Default)]
    struct Fake {
        segment: u64,
        patchy: bool,
        fills: Cell<usize>,
    }

    impl Fake {
        fn byte(&self, position: u64) -> u8 {
            (position % 251 + self.segment) as u8
        }

        /// How many of the records at `positions` the windows serve.
        fn served(&self, windows: &mut Windows, positions: impl Iterator<Item = u64>) -> usize {
            let is_served = |&start: &u64| {
                let (range, mut out) = (start..start + RECORD_BYTES, vec![7]);
                let is_served = windows.copy(self, range.clone(), &mut out);
                let expected = range.filter(|_| is_served).map(|at| self.byte(at));
                assert!(out.into_iter().eq([7].into_iter().chain(expected)), "at {start}");
                is_served
            };
            positions.filter(is_served).count()
        }
    }

    impl Backing for Fake {
        fn segment(&self) -> u64 {
            self.segment
        }

        fn fill(&self, buffer: &mut [u8], position: u64) -> bool {
            self.fills.set(self.fills.get() + 1);
            buffer.iter_mut().zip(position..).for_each(|(byte, at)| *byte = self.byte(at));
            !(self.patchy && (position / WINDOW_BYTES as u64).is_multiple_of(3))
        }
    }

    /// The records of `queues`, which were written in turn, in the order of one pull of 32 from each.
    fn pulls(queues: u64) -> impl Iterator<Item = u64> {
        (0..queues).flat_map(move |queue| (0..32).map(move |n| (n * queues + queue) * RECORD_BYTES))
    }

    #[test]
    fn queues_that_are_read_side_by_side_share_windows() {
        let (file, windows) = (Fake::default(), &mut Windows::default());
        let served = file.served(windows, pulls(250));
        assert!(served > 7000 && file.fills.get() < 300, "{served} from {:?}", file.fills);
        assert_eq!((windows.ring.len(), windows.slots.len()), (WINDOWS_MAX, WINDOWS_MAX));
    }

    #[test]
    fn scattered_reads_waste_little() {
        let file = Fake::default();
        file.served(&mut Windows::default(), (0..5000).map(|n| n * WINDOW_BYTES as u64));
        let direct_cost = 5000 * (CALL_COST + RECORD_BYTES as usize);
        assert!((1..direct_cost / 25).contains(&(file.fills.get() * WINDOW_COST)));
    }

    #[test]
    fn a_window_serves_neither_another_segment_nor_after_a_failed_read() {
        let windows = &mut Windows::default();
        let in_turn = || (0..1500).map(|n| n * RECORD_BYTES);
        assert!(Fake::default().served(windows, in_turn()) > 1000);
        let patchy = Fake { segment: 1, patchy: true, ..Fake::default() };
        assert!((1..1000).contains(&patchy.served(windows, in_turn())));
        assert_eq!(patchy.served(windows, [0].into_iter()), 0);
    }
}
