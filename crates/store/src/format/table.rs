//! Arrays on disk, each on pages of its own.

use std::io;
use std::marker::PhantomData;
use std::ops::Range;

use smallvec::SmallVec;

use super::Fixed;
use super::pages::{self, PAGE_BYTES, PAYLOAD_BYTES, Pages};

/// Where an array lies in a file.
#[derive(Clone, Copy)]
pub(crate) struct Table<T> {
    first_page: usize,
    length: usize,
    item: PhantomData<T>,
}

impl<T: Fixed> Table<T> {
    const PER_PAGE: usize = PAYLOAD_BYTES / T::BYTES;

    pub(crate) fn first(length: u32) -> Self {
        Self { first_page: 0, length: length as usize, item: PhantomData }
    }

    /// The table that follows this one.
    pub(crate) fn then<U>(&self, length: u32) -> Table<U> {
        Table { first_page: self.end_page(), length: length as usize, item: PhantomData }
    }

    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Where the pages that hold `range` lie in the file.
    pub(crate) fn positions(&self, range: Range<usize>) -> Range<u64> {
        let pages = Self::pages(&range);
        let position = |page| ((self.first_page + page) * PAGE_BYTES) as u64;
        position(pages.start)..position(pages.end)
    }

    /// Appends the table to `out`, which holds the tables before it.
    pub(crate) fn encode(&self, salt: u32, mut items: impl Iterator<Item = T>, out: &mut Vec<u8>) {
        for page in self.first_page..self.end_page() {
            items.by_ref().take(Self::PER_PAGE).for_each(|item| item.put(out));
            out.resize(page * PAGE_BYTES + PAYLOAD_BYTES, 0);
            pages::crc(salt, page, &out[page * PAGE_BYTES..]).put(out);
        }
    }

    /// Appends the items in `range`. A bad page is `InvalidData`.
    pub(crate) fn read(
        &self,
        pages: &Pages,
        range: Range<usize>,
        out: &mut impl Extend<T>,
    ) -> io::Result<()> {
        if range.start > range.end || range.end > self.length {
            return Err(pages::past_the_end());
        }
        let Range { start, end } = Self::pages(&range);
        let mut first = start * Self::PER_PAGE;
        pages.read(self.first_page + start..self.first_page + end, |bytes| {
            let wanted = range.start.saturating_sub(first)..Self::PER_PAGE.min(range.end - first);
            out.extend(T::get_all(&bytes[wanted.start * T::BYTES..wanted.end * T::BYTES]));
            first += Self::PER_PAGE;
        })
    }

    pub(crate) fn get(&self, pages: &Pages, at: usize) -> io::Result<T> {
        let mut found = SmallVec::<[T; 1]>::new();
        self.read(pages, at..at + 1, &mut found)?;
        Ok(found.pop().expect("the range holds one item"))
    }

    fn pages(range: &Range<usize>) -> Range<usize> {
        range.start / Self::PER_PAGE..range.end.div_ceil(Self::PER_PAGE)
    }

    pub(crate) fn end_page(&self) -> usize {
        self.first_page + self.length.div_ceil(Self::PER_PAGE)
    }
}
