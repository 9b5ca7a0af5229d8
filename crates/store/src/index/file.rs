//! The index of a sealed segment: four tables, read in place.

use std::io;
use std::ops::Range;

use super::{Entry, Index, MemoryIndex, Place, Span, inconsistent, partition_point};
use crate::disk::{Blocking, File};
use crate::format::batch::Key;
use crate::format::pages::{PAGE_BYTES, PageCache, Pages};
use crate::format::segment::{Extent, SegmentHeader};
use crate::format::table::Table;

/// A reader that has had to wait for entries fetches this many more of its queue.
const PREFETCHED_ENTRIES: usize = 8192;

struct Layout {
    /// By queue.
    spans: Table<Span>,
    /// By queue and offset.
    entries: Table<Entry>,
    /// By ordinal.
    places: Table<Place>,
    /// By hash and ordinal.
    keys: Table<Key>,
}

impl Layout {
    fn new(extent: &Extent) -> Self {
        let spans = Table::first(extent.queues);
        let entries = spans.then(extent.messages);
        let places = entries.then(extent.messages);
        Self { keys: places.then(extent.keys), spans, entries, places }
    }
}

pub(crate) struct FileIndex<'a> {
    pages: Pages<'a>,
    layout: Layout,
}

impl<'a> FileIndex<'a> {
    pub(crate) fn new(
        file: &'a dyn File,
        segment: &'a SegmentHeader,
        extent: &Extent,
        cache: &'a PageCache,
        blocking: Blocking,
    ) -> Self {
        let layout = Layout::new(extent);
        Self {
            pages: Pages { file, segment, count: layout.keys.end_page(), cache, blocking },
            layout,
        }
    }

    /// The bytes of the file that answers as `index` does.
    pub(crate) fn encode(index: &MemoryIndex, salt: u32) -> Vec<u8> {
        let layout = Layout::new(&index.extent);
        let mut out = Vec::with_capacity(layout.keys.end_page() * PAGE_BYTES);
        let spans = index.queues.iter().scan(0, |slot, queue| {
            let count = queue.entries.len() as u32;
            Some(Span { first: queue.first, count, slot: std::mem::replace(slot, *slot + count) })
        });
        layout.spans.encode(salt, spans, &mut out);
        layout.entries.encode(
            salt,
            index.queues.iter().flat_map(|queue| &queue.entries).copied(),
            &mut out,
        );
        layout.places.encode(salt, index.places.iter().copied(), &mut out);
        let mut keys = index.keys.clone();
        // Stable, so equal hashes stay in the order of their ordinals.
        radsort::sort_by_key(&mut keys, |key| key.hash);
        layout.keys.encode(salt, keys.into_iter(), &mut out);
        out
    }

    /// Every queue's next offset at the start of the segment.
    pub(crate) fn starts(&self) -> io::Result<Vec<u64>> {
        let mut spans = Vec::new();
        self.layout.spans.read(&self.pages, 0..self.layout.spans.len(), &mut spans)?;
        Ok(spans.iter().map(|span| span.first).collect())
    }

    /// The first key in `range` whose hash is `hash` or more.
    fn first_key(&self, range: Range<u64>, hash: u64) -> io::Result<u64> {
        partition_point(range, |at| {
            Ok(u64::from(self.layout.keys.get(&self.pages, at as usize)?.hash) < hash)
        })
    }
}

impl Index for FileIndex<'_> {
    fn span(&self, queue: u32) -> io::Result<Span> {
        if queue as usize >= self.layout.spans.len() {
            return Ok(Span::default());
        }
        self.layout.spans.get(&self.pages, queue as usize)
    }

    fn entries(
        &self,
        _: u32,
        span: Span,
        range: Range<u32>,
        out: &mut Vec<Entry>,
    ) -> io::Result<()> {
        let end = span.slot.checked_add(span.count);
        if range.is_empty() || range.end > span.count || end.is_none() {
            return Err(inconsistent());
        }
        let slots = (span.slot + range.start) as usize..(span.slot + range.end) as usize;
        if self.pages.blocking == Blocking::Yes && slots.len() > 1 {
            let end = (slots.end + PREFETCHED_ENTRIES).min((span.slot + span.count) as usize);
            self.pages.file.prefetch(self.layout.entries.positions(slots.start..end));
        }
        out.reserve(slots.len().min(PREFETCHED_ENTRIES));
        self.layout.entries.read(&self.pages, slots, out)
    }

    fn places(&self, ordinals: Range<u32>, out: &mut Vec<Place>) -> io::Result<()> {
        let slots = ordinals.start as usize..ordinals.end as usize;
        self.layout.places.read(&self.pages, slots, out)
    }

    fn keyed(&self, hash: u32) -> io::Result<Vec<u32>> {
        // The second search retraces the first, so it finds its pages in memory.
        let all = 0..self.layout.keys.len() as u64;
        let start = self.first_key(all.clone(), hash.into())? as usize;
        let end = self.first_key(all, u64::from(hash) + 1)? as usize;
        let mut keys = Vec::new();
        self.layout.keys.read(&self.pages, start..end, &mut keys)?;
        Ok(keys.iter().map(|key| key.ordinal).collect())
    }
}
