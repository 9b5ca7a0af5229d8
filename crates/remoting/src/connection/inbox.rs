//! The bytes that have been read and are not frames yet.
//!
//! Frames are slices of the buffer they were read into. Buffers come from a pool and return to it
//! when the socket has no more, so an idle connection holds none. What it does hold beyond a small
//! allowance counts against the server's budget.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use kerolox_protocol::{Frame, FrameError};
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio::time::Instant;

use super::pace::Pace;
use crate::CloseReason;
use crate::memory::{Claim, STALL_GRACE};
use crate::settings::after;
use crate::side::{Role, Side};

const BUFFER_BYTES: usize = 64 << 10;
/// The least of a buffer that is worth a read while its start is still in use.
const ROOM_MIN_BYTES: usize = 16 << 10;
const POOLED_MAX: usize = 32;
/// A frame larger than a buffer gets its own, of at most this many times what has arrived: a
/// declared length reserves nothing.
const GROWTH: usize = 32;
/// Bounds the time for which a large frame keeps the thread from other connections.
const READ_BYTES_MAX: usize = 256 << 10;
/// What a connection may hold without asking the budget, so that small requests never wait for it.
const ALLOWANCE_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct ReadBuffers(Mutex<Vec<BytesMut>>);

impl ReadBuffers {
    fn take(&self, room: usize) -> BytesMut {
        let mut pool = self.0.lock();
        let usable = pool
            .iter_mut()
            .rposition(|buffer| buffer.try_reclaim(BUFFER_BYTES) || buffer.capacity() >= room);
        usable.map_or_else(|| BytesMut::with_capacity(BUFFER_BYTES), |at| pool.remove(at))
    }

    fn give(&self, mut buffer: BytesMut) {
        buffer.clear();
        let mut pool = self.0.lock();
        if pool.len() == POOLED_MAX {
            pool.remove(0);
        }
        pool.push(buffer);
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    buffer: BytesMut,
    pooled: bool,
    claim: Claim,
    /// A request of the peer's has passed the gates, so the budget favours it.
    pub(super) trusted: bool,
    /// A frame has been taken out, and what was granted for it has not been given back.
    frame_ended: bool,
    /// The last attempt to read had to wait for the budget.
    waiting: bool,
    /// Set while a frame is unfinished and this end wants more of it.
    pace: Option<Pace>,
}

impl Inbox {
    #[inline]
    pub(super) fn next_frame(&mut self, side: &Side) -> Result<Option<Frame>, FrameError> {
        let frame = Frame::decode(&mut self.buffer, side.settings.frame_bytes_max);
        self.frame_ended |= matches!(frame, Ok(Some(_)));
        frame
    }

    pub(super) fn len(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Reads once, after `next_frame` has run dry. The end of the stream is an error.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context,
        stream: Pin<&mut impl AsyncRead>,
        side: &Side,
    ) -> Poll<Result<usize, CloseReason>> {
        let room = self.poll_room(cx, side);
        self.waiting = room.is_pending();
        let mut room = (&mut self.buffer).limit(ready!(room)?);
        tokio_util::io::poll_read_buf(stream, cx, &mut room).map(|read| match read? {
            0 if self.buffer.is_empty() => Err(CloseReason::Remote),
            0 => Err(CloseReason::CutShort(self.buffer.len())),
            bytes => Ok(bytes),
        })
    }

    /// Returns the buffer to the pool, unless it holds too much to be worth copying out.
    pub(super) fn rest(&mut self, side: &Side) {
        let held = self.buffer.len();
        if held == 0 || (self.pooled && held <= BUFFER_BYTES / 8) {
            self.move_to(BytesMut::with_capacity(held), false, side);
        }
    }

    /// Tells the budget what the connection keeps between turns. `parked_bytes` are those of a
    /// request that has been taken out and waits for its lane.
    pub(super) fn account(&mut self, parked_bytes: usize, side: &Side) {
        if parked_bytes == 0 {
            self.end_frame(side);
        }
        let bytes = parked_bytes + if self.pooled { BUFFER_BYTES } else { self.buffer.capacity() };
        self.claim.hold(&side.arriving, if bytes > ALLOWANCE_BYTES { bytes } else { 0 });
    }

    /// Forgets what it holds, and gives up its part of the budget.
    pub(super) fn discard(&mut self, side: &Side) {
        self.buffer.clear();
        self.rest(side);
        self.frame_ended = true;
        self.account(0, side);
    }

    /// Notes how far the current frame has come. Only time spent `reading` counts against the peer.
    pub(super) fn keep_pace(&mut self, now: Instant, reading: bool, side: &Side) {
        let held = self.buffer.len();
        if held == 0 || !reading || side.role == Role::Client {
            self.pace = None;
        } else {
            self.end_frame(side);
            self.pace.get_or_insert(Pace::new(now, held)).update(now, held, self.buffer.capacity());
        }
    }

    /// When to call `check`.
    pub(super) fn check_at(&self, now: Instant, side: &Side) -> Option<Instant> {
        let timeout = after(self.pace?.moved_at(), side.settings.frame_timeout);
        let stalled = self.stalled_at().map(|at| if at > now { at } else { now + STALL_GRACE });
        Some(stalled.map_or(timeout, |stalled| stalled.min(timeout)))
    }

    /// Gives up on a frame that has stopped arriving.
    pub(super) fn check(&self, now: Instant, side: &Side) -> Result<(), CloseReason> {
        let timeout = side.settings.frame_timeout;
        if self.pace.is_some_and(|pace| now >= after(pace.moved_at(), timeout)) {
            let length = Frame::length(&self.buffer, usize::MAX)?.filter(|_| self.waiting);
            return Err(length.map_or(CloseReason::FrameTimeout(timeout), CloseReason::Crowded));
        }
        if self.stalled_at().is_some_and(|at| now >= at) && self.crowds(side) {
            return Err(CloseReason::Stalled(self.buffer.len()));
        }
        Ok(())
    }

    /// Whether it holds some of a budget that others are short of.
    pub(super) fn crowds(&self, side: &Side) -> bool {
        self.is_budgeted() && side.arriving.is_short()
    }

    fn is_budgeted(&self) -> bool {
        let kept = if self.pooled { self.buffer.len() } else { self.buffer.capacity() };
        kept > ALLOWANCE_BYTES
    }

    fn stalled_at(&self) -> Option<Instant> {
        self.pace.filter(|_| self.is_budgeted() && !self.waiting).map(|pace| pace.stalled_at())
    }

    #[inline]
    fn end_frame(&mut self, side: &Side) {
        if std::mem::take(&mut self.frame_ended) {
            self.claim.end_frame(&side.arriving);
            self.pace = None;
        }
    }

    /// Makes room in the buffer, and says how much may be read.
    fn poll_room(&mut self, cx: &Context, side: &Side) -> Poll<Result<usize, CloseReason>> {
        self.end_frame(side);
        let (held, capacity) = (self.buffer.len(), self.buffer.capacity());
        let length = Frame::length(&self.buffer, side.settings.frame_bytes_max)?.unwrap_or(0);
        if !self.pooled && capacity > held {
            return Poll::Ready(Ok(READ_BYTES_MAX));
        }
        let wanted = next_capacity(held, length);
        // A frame that has asked the budget goes on asking, so that it leaves the line.
        let roomy = side.arriving.has_room(self.trusted) && !self.claim.has_asked();
        if held < ALLOWANCE_BYTES || (roomy && wanted <= BUFFER_BYTES) {
            let wanted = wanted.clamp(ROOM_MIN_BYTES, BUFFER_BYTES);
            if !self.pooled || capacity < wanted {
                self.move_to(side.read_buffers.take(wanted), true, side);
            }
            return Poll::Ready(Ok(if roomy { READ_BYTES_MAX } else { ALLOWANCE_BYTES - held }));
        }
        let favoured = self.trusted || length <= BUFFER_BYTES;
        ready!(self.claim.poll_grow(&side.arriving, (wanted, length), favoured, cx.waker()))?;
        self.move_to(BytesMut::with_capacity(wanted), false, side);
        self.pace = None;
        Poll::Ready(Ok(READ_BYTES_MAX))
    }

    fn move_to(&mut self, mut buffer: BytesMut, pooled: bool, side: &Side) {
        buffer.extend_from_slice(&self.buffer);
        let old = std::mem::replace(&mut self.buffer, buffer);
        if std::mem::replace(&mut self.pooled, pooled) {
            side.read_buffers.give(old);
        }
    }
}

/// The last step to a frame's `length` is the largest, so that little is copied.
fn next_capacity(held: usize, mut length: usize) -> usize {
    while length > held.max(1) * GROWTH {
        length = length.div_ceil(GROWTH);
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_grows_within_its_bound_and_little_is_copied() {
        for length in [4097, 131_072, 131_073, (4 << 20) + 300, 16 << 20] {
            let (mut held, mut copied) = (4, 0);
            while held < length {
                let next = next_capacity(held, length);
                assert!((held + 1..=held * GROWTH).contains(&next), "{next} after {held}");
                (held, copied) = (next, copied + held);
            }
            assert!(held == length && copied < length / 16, "{copied} copied for {length}");
        }
    }
}
