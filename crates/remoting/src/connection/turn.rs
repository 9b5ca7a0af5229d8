//! How much a connection does before it writes and lets others run.
//!
//! Long turns take fewer system calls. Short ones keep others waiting less, and let both ends work at once: a peer
//! that gets all its replies together has nothing to do until then.

use std::cell::Cell;

use super::ConnectionId;

const READ_BYTES: usize = 96 << 10;
const WRITE_BYTES: usize = 512 << 10;
const REPLY_BYTES: u64 = 96 << 10;
/// A turn delivers half of the replies that are awaited, or this many.
const REPLIES_MIN: usize = 64;
/// After this many turns in a row, a connection has its thread to itself.
const LONE_TURNS: u32 = 16;
/// A lone connection's turn ends halfway through the requests that have arrived, if it has this much to write.
const HALF_REQUESTS_MIN: usize = 3;
const HALF_REPLY_BYTES_MIN: u64 = 16 << 10;

pub(super) struct Turn {
    /// What it may still read, deliver and write.
    pub(super) read_bytes: usize,
    pub(super) replies: usize,
    pub(super) write_bytes: usize,
    is_lone: bool,
    requests: usize,
    request_bytes: usize,
}

impl Turn {
    /// For a connection with `awaited` calls under way.
    pub(super) fn begin(connection: ConnectionId, awaited: usize) -> Self {
        thread_local! {
            static STREAK: Cell<Option<(ConnectionId, u32)>> = const { Cell::new(None) };
        }
        let streak = STREAK.get().filter(|(last, _)| *last == connection);
        let turns = streak.map_or(0, |(_, turns)| turns);
        STREAK.set(Some((connection, turns.saturating_add(1))));
        Self {
            read_bytes: READ_BYTES,
            replies: REPLIES_MIN.max(awaited / 2),
            write_bytes: WRITE_BYTES,
            is_lone: turns >= LONE_TURNS,
            requests: 0,
            request_bytes: 0,
        }
    }

    /// Counts a request of `bytes`, behind which `unread_bytes` have arrived. The turn has queued `reply_bytes`.
    #[inline]
    pub(super) fn ends_after(
        &mut self,
        bytes: usize,
        unread_bytes: usize,
        reply_bytes: u64,
    ) -> bool {
        if !self.is_lone {
            return reply_bytes >= REPLY_BYTES;
        }
        self.requests += 1;
        self.request_bytes += bytes;
        let is_halfway =
            self.requests >= HALF_REQUESTS_MIN && self.request_bytes + bytes > unread_bytes;
        reply_bytes >= if is_halfway { HALF_REPLY_BYTES_MIN } else { WRITE_BYTES as u64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `count` requests, which arrived together, are served before the first write.
    fn served(earlier_turns: u32, count: usize, reply_bytes: u64) -> usize {
        let begin = |id| Turn::begin(ConnectionId(id), 0);
        begin(1);
        (0..earlier_turns).for_each(|_| _ = begin(2));
        let mut turn = begin(2);
        let ends =
            |&nth: &usize| turn.ends_after(300, (count - nth) * 301, nth as u64 * reply_bytes);
        (1..=count).find(ends).unwrap_or(count)
    }

    #[test]
    fn a_lone_connection_writes_halfway_and_one_among_others_by_bytes() {
        assert_eq!(served(LONE_TURNS, 8, 8 << 10), 4);
        assert_eq!(served(LONE_TURNS, 64, 8 << 10), 32);
        assert_eq!(served(LONE_TURNS, 8, 256 << 10), 2);
        assert_eq!(served(LONE_TURNS, 8, 500), 8);
        assert_eq!(served(0, 8, 8 << 10), 8);
        assert_eq!(served(0, 64, 8 << 10), 12);
    }
}
