//! The bytes that have been read and are not frames yet.
//!
//! Frames are slices of the buffer they were read into. Buffers come from a pool and return to it
//! when the socket has no more, so an idle connection holds none.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{BufMut, BytesMut};
use kerolox_protocol::{Frame, FrameError};
use parking_lot::Mutex;
use tokio::io::AsyncRead;

use crate::CloseReason;
use crate::side::Side;

const BUFFER_BYTES: usize = 64 << 10;
/// The least of a buffer that is worth a read while its start is still in use.
const ROOM_MIN_BYTES: usize = 16 << 10;
const POOLED_MAX: usize = 32;
/// A frame larger than a buffer gets its own, of at most this many times what has arrived: a
/// declared length reserves nothing, and little is copied twice.
const GROWTH: usize = 32;
/// Bounds the time for which a large frame keeps the thread from other connections.
const READ_BYTES_MAX: usize = 256 << 10;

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
}

impl Inbox {
    #[inline]
    pub(super) fn next_frame(&mut self, side: &Side) -> Result<Option<Frame>, FrameError> {
        Frame::decode(&mut self.buffer, side.settings.frame_bytes_max)
    }

    /// Reads once, after `next_frame` has run dry. The end of the stream is an error.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context,
        stream: Pin<&mut impl AsyncRead>,
        side: &Side,
    ) -> Poll<Result<usize, CloseReason>> {
        self.make_room(side)?;
        tokio_util::io::poll_read_buf(stream, cx, &mut (&mut self.buffer).limit(READ_BYTES_MAX))
            .map(|read| match read? {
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

    pub(super) fn discard(&mut self) {
        self.buffer.clear();
    }

    fn make_room(&mut self, side: &Side) -> Result<(), FrameError> {
        let (held, capacity) = (self.buffer.len(), self.buffer.capacity());
        let length = Frame::length(&self.buffer, side.settings.frame_bytes_max)?;
        let wanted = length.map_or(0, |length| length.min(held * GROWTH)).max(ROOM_MIN_BYTES);
        if capacity > held && (capacity >= wanted || capacity > BUFFER_BYTES) {
            return Ok(());
        }
        if wanted <= BUFFER_BYTES {
            self.move_to(side.read_buffers.take(wanted), true, side);
        } else {
            self.move_to(BytesMut::with_capacity(wanted), false, side);
        }
        Ok(())
    }

    fn move_to(&mut self, mut buffer: BytesMut, pooled: bool, side: &Side) {
        buffer.extend_from_slice(&self.buffer);
        let old = std::mem::replace(&mut self.buffer, buffer);
        if std::mem::replace(&mut self.pooled, pooled) {
            side.read_buffers.give(old);
        }
    }
}
