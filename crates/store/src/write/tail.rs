//! The end of the log in memory. Batches are assembled here, written from here, and read from here.

use std::collections::VecDeque;

use parking_lot::{MappedRwLockWriteGuard, RwLock, RwLockWriteGuard};

use crate::disk::Buffer;

/// Two huge pages, and room for what goes with bodies that would fill them exactly.
const CHUNK_BYTES: usize = (4 << 20) + (64 << 10);
/// A batch this long gets huge pages if it goes past the page cache, unless it is the first after a pause.
const HUGE_BATCH_BYTES: usize = 32 << 10;

/// An image of part of a segment, starting on a block both in the file and in memory.
struct Chunk {
    segment: u64,
    position: u64,
    buffer: Buffer,
}

impl Chunk {
    fn index_of(&self, position: u64) -> usize {
        (position - self.position) as usize
    }
}

pub(crate) struct Tail {
    /// Oldest first.
    chunks: VecDeque<Chunk>,
    bytes_max: usize,
}

impl Tail {
    pub(super) fn new(bytes_max: usize) -> Self {
        Self { chunks: VecDeque::new(), bytes_max }
    }

    /// The bytes at `position` of `segment`, if they are all in one chunk.
    pub(crate) fn get(&self, segment: u64, position: u64, length: usize) -> Option<&[u8]> {
        let after = self
            .chunks
            .partition_point(|chunk| (chunk.segment, chunk.position) <= (segment, position));
        let chunk =
            self.chunks.get(after.checked_sub(1)?).filter(|chunk| chunk.segment == segment)?;
        chunk.buffer.get(chunk.index_of(position)..)?.get(..length)
    }

    /// Whether the newest chunk can take `length` bytes at `position`.
    pub(super) fn has_room(&self, segment: u64, position: u64, length: usize) -> bool {
        self.chunks.back().is_some_and(|chunk| {
            chunk.segment == segment && chunk.index_of(position) + length <= chunk.buffer.capacity()
        })
    }

    /// The buffer to append `length` bytes to, so that they lie at `position`. Without room, that must be on a block.
    pub(super) fn buffer_at(
        tail: &RwLock<Self>,
        segment: u64,
        position: u64,
        length: usize,
        cached: bool,
    ) -> MappedRwLockWriteGuard<'_, Buffer> {
        let mut tail = tail.write();
        if !tail.has_room(segment, position, length) {
            let capacity = length.max(CHUNK_BYTES.min(tail.bytes_max));
            let is_flood = length >= HUGE_BATCH_BYTES && !tail.chunks.is_empty();
            let is_huge = is_flood && !cached && capacity >= CHUNK_BYTES;
            // The kernel may have to move memory to find huge pages, and readers must not wait for that.
            let allocate = || if is_huge { Buffer::huge(capacity) } else { Buffer::new(capacity) };
            let buffer = tail
                .make_room(capacity, is_huge)
                .unwrap_or_else(|| RwLockWriteGuard::unlocked(&mut tail, allocate));
            tail.chunks.push_back(Chunk { segment, position, buffer });
        }
        RwLockWriteGuard::map(tail, |tail| {
            let chunk = tail.chunks.back_mut().expect("there is a chunk with room");
            chunk.buffer.resize(chunk.index_of(position));
            &mut chunk.buffer
        })
    }

    pub(super) fn release(&mut self) {
        self.chunks.clear();
    }

    /// Drops the oldest chunks while the tail is full, and returns one of their buffers, emptied, if it will do.
    fn make_room(&mut self, capacity: usize, is_huge: bool) -> Option<Buffer> {
        let (mut held, mut free) = (self.held_bytes(), None);
        while held >= self.bytes_max
            && let Some(Chunk { mut buffer, .. }) = self.chunks.pop_front()
        {
            held -= buffer.capacity();
            if buffer.capacity() >= capacity && (buffer.is_huge() || !is_huge) {
                buffer.clear();
                free = Some(buffer);
            }
        }
        free
    }

    fn held_bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.buffer.capacity()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::BLOCK_BYTES;

    const BYTES_MAX: usize = 16 << 20;

    /// Adds a batch of each length, and says for each whether it got huge pages.
    fn fill(lengths: &[usize], cached: bool) -> Vec<bool> {
        let (tail, mut position) = (RwLock::new(Tail::new(BYTES_MAX)), 0);
        let add = |(&length, number): (&usize, u8)| {
            let (batch, mut buffer) =
                (vec![number; length], Tail::buffer_at(&tail, 1, position, length, cached));
            buffer.push(&batch);
            let is_huge = buffer.is_huge();
            drop(buffer);
            let tail = tail.read();
            assert!(tail.get(1, position, length) == Some(&batch), "batch {number}");
            assert!(tail.held_bytes() < BYTES_MAX + length.max(CHUNK_BYTES), "batch {number}");
            position += length as u64;
            is_huge
        };
        lengths.iter().zip(1..).map(add).collect()
    }

    #[test]
    fn a_flood_past_the_page_cache_gets_huge_pages_within_the_limit() {
        let lengths = [vec![1 << 20; 40], vec![5 << 20; 12]].concat();
        assert_eq!(fill(&lengths, false), [vec![false; 4], vec![true; 48]].concat());
        assert_eq!(fill(&lengths, true), [false; 52]);
        assert_eq!(fill(&[CHUNK_BYTES, 4096], false), [false; 2]);
    }

    #[test]
    fn batches_of_round_bodies_fill_it() {
        for length in [1 << 20, 2 << 20, 4 << 20].map(|body| body + BLOCK_BYTES) {
            let (tail, positions) =
                (RwLock::new(Tail::new(BYTES_MAX)), (0..32 << 20).step_by(length));
            for position in positions.clone() {
                Tail::buffer_at(&tail, 1, position, length, false).push(&vec![0; length]);
            }
            let held = positions.filter(|at| tail.read().get(1, *at, length).is_some()).count();
            assert!(held * length > BYTES_MAX, "{held} of {length} bytes");
        }
    }
}
