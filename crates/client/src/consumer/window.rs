//! The messages of one queue that have been pulled and not acknowledged, and so the offset that is
//! safe to commit.

use std::collections::VecDeque;

const ACKNOWLEDGED: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Window {
    /// The pulls that have an unacknowledged message, oldest first.
    pulls: VecDeque<Pull>,
    /// Never reused, so that a message from before a restart of the window counts for nothing.
    last_number: u64,
    next_offset: u64,
    messages: usize,
    bytes: usize,
}

struct Pull {
    number: u64,
    offsets: Vec<u64>,
    left: usize,
    /// Its messages share one buffer, which stays until the last of them goes.
    bytes: usize,
}

/// One message in a window.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pull: u64,
    index: usize,
}

impl Window {
    /// Forgets every message, and goes on from `offset`.
    pub(super) fn restart(&mut self, offset: u64) {
        *self = Self { last_number: self.last_number, next_offset: offset, ..Self::default() };
    }

    /// Adds what a pull brought, in ascending order, and returns each message's place. Offsets that
    /// a filter left out need no acknowledgement.
    pub(super) fn add(
        &mut self,
        offsets: Vec<u64>,
        bytes: usize,
        next_offset: u64,
    ) -> impl Iterator<Item = Place> + use<> {
        self.last_number += 1;
        self.next_offset = next_offset;
        let (number, left) = (self.last_number, offsets.len());
        if left > 0 {
            self.pulls.push_back(Pull { number, offsets, left, bytes });
            self.messages += left;
            self.bytes += bytes;
        }
        (0..left).map(move |index| Place { pull: number, index })
    }

    #[inline]
    pub(super) fn acknowledge(&mut self, place: Place) {
        let Some(at) = self.find(place) else { return };
        let pull = &mut self.pulls[at];
        pull.offsets[place.index] = ACKNOWLEDGED;
        pull.left -= 1;
        self.messages -= 1;
        if pull.left == 0 {
            self.bytes -= pull.bytes;
            self.pulls.remove(at);
        }
    }

    /// Whether the message at `place` awaits its acknowledgement.
    pub(super) fn holds(&self, place: Place) -> bool {
        self.find(place).is_some()
    }

    /// The first offset that is not acknowledged.
    pub(super) fn position(&self) -> u64 {
        let oldest = self.pulls.front().and_then(|pull| pull.offsets.iter().min());
        oldest.copied().unwrap_or(self.next_offset)
    }

    pub(super) fn next_offset(&self) -> u64 {
        self.next_offset
    }

    pub(super) fn messages(&self) -> usize {
        self.messages
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    fn find(&self, place: Place) -> Option<usize> {
        let at = match self.pulls.front()?.number == place.pull {
            true => 0,
            false => self.pulls.binary_search_by_key(&place.pull, |pull| pull.number).ok()?,
        };
        (self.pulls[at].offsets[place.index] != ACKNOWLEDGED).then_some(at)
    }
}
