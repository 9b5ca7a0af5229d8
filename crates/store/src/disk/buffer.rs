//! Memory that a disk can write from directly.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::Deref;

use memmap2::MmapMut;

use super::BLOCK_BYTES;
use super::real::system;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Bytes that start on a block, and never move.
pub(crate) struct Buffer {
    map: MmapMut,
    /// Where the bytes start in `map`.
    start: usize,
    length: usize,
    capacity: usize,
    is_huge: bool,
}

impl Buffer {
    /// Takes memory only as it fills.
    pub(crate) fn new(capacity: usize) -> Self {
        let capacity = capacity.next_multiple_of(BLOCK_BYTES);
        Self { map: map(capacity), start: 0, length: 0, capacity, is_huge: false }
    }

    /// Takes huge pages at once, where the system has them. A disk gets a write in as many pieces as it has pages,
    /// and on a virtual machine the pieces cost nearly as much as the bytes.
    pub(crate) fn huge(capacity: usize) -> Self {
        let mut buffer = Self::untouched_huge(capacity);
        let pages = buffer.map[buffer.start..][..buffer.capacity].chunks_mut(HUGE_PAGE_BYTES);
        pages.for_each(|page| page[0] = 1);
        buffer
    }

    /// Takes no memory.
    #[cfg(target_os = "linux")]
    pub(super) fn zeros(length: usize) -> Self {
        Self { length, ..Self::untouched_huge(length.next_multiple_of(HUGE_PAGE_BYTES)) }
    }

    /// What is left after the last whole huge page gets small ones.
    fn untouched_huge(capacity: usize) -> Self {
        let capacity = capacity.next_multiple_of(BLOCK_BYTES);
        // The kernel need not align a mapping.
        let map = map(capacity + HUGE_PAGE_BYTES);
        let start = map.as_ptr().align_offset(HUGE_PAGE_BYTES);
        system::use_huge_pages(&map, start..start + capacity);
        Self { map, start, length: 0, capacity, is_huge: true }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn is_huge(&self) -> bool {
        self.is_huge
    }

    pub(crate) fn clear(&mut self) {
        self.length = 0;
    }

    /// # Panics
    /// Past the capacity.
    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.grow(bytes.len()).copy_from_slice(bytes);
    }

    /// Cuts it to `length`, or fills it with zeros up to there.
    pub(crate) fn resize(&mut self, length: usize) {
        self.grow(length.saturating_sub(self.length)).fill(0);
        self.length = length;
    }

    /// Fills its last block with zeros.
    pub(crate) fn pad(&mut self) {
        self.resize(self.length.next_multiple_of(BLOCK_BYTES));
    }

    #[inline]
    fn grow(&mut self, bytes: usize) -> &mut [u8] {
        self.length += bytes;
        &mut self.map[self.start..][..self.capacity][self.length - bytes..self.length]
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.map[self.start..][..self.length]
    }
}

fn map(bytes: usize) -> MmapMut {
    let layout = Layout::from_size_align(bytes, BLOCK_BYTES).expect("a batch fits in memory");
    MmapMut::map_anon(bytes).unwrap_or_else(|_| handle_alloc_error(layout))
}
