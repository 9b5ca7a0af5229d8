//! Lays a draft out as a batch, writes it and applies it. Only the thread whose turn it is comes here.

mod replica;

use std::collections::VecDeque;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::draft::Draft;
use super::layout::Layout;
use super::log::Log;
use super::room::{Allocation, Room};
use super::tail::Tail;
use crate::apply::Applier;
use crate::disk::{self, BLOCK_BYTES, File};
use crate::format::batch::{Batch, BatchHeader};
use crate::format::segment::{Extent, SegmentHeader};
use crate::replica::backlog::Written;
use crate::segment::Segments;
use crate::{Flush, Options, Ticket};

const BLOCK: u64 = BLOCK_BYTES as u64;
const SEGMENT_BYTES_MAX: u64 = 1 << 30;
/// These two bound the memory of a segment's index when messages are small or have many keys.
const SEGMENT_MESSAGES_MAX: u32 = 256 << 10;
const SEGMENT_KEYS_MAX: u32 = 1 << 20;
/// In async mode a smaller batch goes to the page cache, with no wait and no other thread. A larger one costs less
/// CPU written past it.
const CACHED_BYTES_MAX: usize = 512 << 10;
/// A synced write to new blocks also commits the file system's journal. So a batch smaller than this
/// writes zeros after itself, and its successors only overwrite.
const ZEROING_BYTES_MAX: usize = 128 << 10;
/// The zeros make room for this many such batches, within the limits below.
const ZEROED_BATCHES: u64 = 16;
const ZEROED_BYTES: (u64, u64) = (256 << 10, 1 << 20);

pub(super) struct Writer {
    segments: Arc<Segments>,
    /// In a replica, the thread that learns of a commit uses it too.
    applier: Arc<Mutex<Applier>>,
    flush: Flush,
    segment_bytes: u64,
    file: Arc<dyn File>,
    /// The active segment.
    segment: SegmentHeader,
    /// Of all that is written to it, applied or not. Its times are not kept up.
    extent: Extent,
    next_batch: u64,
    /// Up to this length, a replica's full segment does not wait for its batches to be committed.
    overrun_until: u64,
    allocation: Allocation,
    /// The segment should have ended, and the disk had no space for the next.
    overdue: bool,
    /// Every block before this has been written at least once.
    zeroed: u64,
    last_was_cached: bool,
    page_cache_has_room: bool,
    /// The next batch may be written by a caller's thread, which must not seal a segment.
    promised_no_wait: bool,
    layout: Layout,
    /// Holds a batch's header while it is encoded.
    header: Vec<u8>,
}

impl Writer {
    pub(super) fn new(
        segments: Arc<Segments>,
        applier: Arc<Mutex<Applier>>,
        unapplied: &VecDeque<Written>,
        file: Arc<dyn File>,
        options: &Options,
    ) -> io::Result<Self> {
        let segment_bytes = options.segment_bytes.min(SEGMENT_BYTES_MAX);
        let applied = applier.lock();
        let (segment, extent, next_batch) =
            (applied.active.header, applied.active.extent(), applied.next_batch);
        drop(applied);
        let allocation = Allocation::new(
            segments.clone(),
            &*file,
            unapplied.back().map_or(extent.bytes, |last| last.batch().end()),
            options.reserve_bytes,
            segment_bytes,
        )?;
        let mut writer = Self {
            segments,
            applier,
            flush: options.flush,
            segment_bytes,
            file,
            segment,
            extent,
            next_batch,
            overrun_until: 0,
            allocation,
            overdue: false,
            zeroed: 0,
            last_was_cached: false,
            page_cache_has_room: true,
            promised_no_wait: false,
            layout: Layout::default(),
            header: Vec::new(),
        };
        unapplied.iter().for_each(|it| writer.count(&it.batch()));
        Ok(writer)
    }

    pub(super) fn room(&mut self, log: &Log) -> Room {
        self.allocation.room(self.extent.bytes, self.overdue || log.sealer.lacks_space())
    }

    /// What no batch prompts: sealing on request, and noticing that disk space has come or gone.
    pub(super) fn upkeep(&mut self, log: &Log) -> io::Result<()> {
        if self.overdue || (self.has_batches() && self.is_seal_wanted()) {
            self.roll(log)?;
        }
        self.allocation.refresh(&*self.file, self.extent.bytes)
    }

    /// The largest next batch that [`commit`](Self::commit) handles without waiting for the disk.
    pub(super) fn nonblocking_bytes_max(&mut self) -> usize {
        self.promised_no_wait =
            self.flush == Flush::Async && self.page_cache_has_room && !self.is_full();
        if !self.promised_no_wait {
            return 0;
        }
        CACHED_BYTES_MAX.min(self.allocation.spare(self.extent.bytes + BLOCK) as usize)
    }

    pub(super) fn commit(&mut self, log: &Log, draft: &mut Draft) -> Result<(), Box<dyn Error>> {
        if !self.promised_no_wait && self.is_full() {
            self.roll(log)?;
        }
        let header = BatchHeader { synced: log.syncer.synced(), ..self.layout.describe(draft) };
        let cached = self.flush == Flush::Async && draft.bytes <= CACHED_BYTES_MAX;
        let position = self.place(log, draft.bytes, cached)?;
        self.assemble(log, draft, &header, position, cached);
        if !log.progress.attempt(header.index) {
            return Err("writes have stopped".into());
        }
        self.write(log, header.index, position, draft.bytes, cached)?;
        let mut applier = self.applier.lock();
        let batch = Batch { header, position, directory: &self.layout.directory };
        applier.apply(&batch, Ticket(header.index))?;
        (self.extent, self.next_batch) = (applier.active.extent(), applier.next_batch);
        Ok(())
    }

    /// Moves past a batch that is applied later.
    fn count(&mut self, batch: &Batch) {
        let (extent, header) = (&mut self.extent, &batch.header);
        (extent.bytes, extent.queues) = (batch.end(), header.queues);
        extent.messages += header.messages;
        extent.keys += header.keys;
        self.next_batch += 1;
    }

    fn next_message(&self) -> u64 {
        self.segment.first_message + u64::from(self.extent.messages)
    }

    /// Whether all that is written is applied, as it must be when a segment ends.
    fn is_settled(&self) -> bool {
        self.applier.lock().next_batch == self.next_batch
    }

    /// Seals the active segment. The next one's header is the mark of a clean stop: it vouches for every batch.
    /// On a full disk the segment keeps its reserve instead.
    pub(super) fn finish(mut self, log: &Log) -> io::Result<()> {
        log.syncer.sync()?;
        if self.has_batches()
            && self.is_settled()
            && log.sealer.catch_up()?
            && self.allocation.for_next_segment()?.is_some()
        {
            self.start_segment(log, 0)?;
        }
        if self.has_batches() { Ok(()) } else { self.file.truncate(self.extent.bytes) }
    }

    pub(super) fn release_buffers(&mut self, log: &Log) {
        log.tail.write().release();
        self.layout = Layout::default();
    }

    fn has_batches(&self) -> bool {
        self.next_batch > self.segment.first_batch
    }

    fn is_full(&self) -> bool {
        let Extent { bytes, messages, keys, .. } = self.extent;
        self.has_batches()
            && (bytes >= self.segment_bytes
                || messages >= SEGMENT_MESSAGES_MAX
                || keys >= SEGMENT_KEYS_MAX
                || self.is_seal_wanted())
    }

    fn is_seal_wanted(&self) -> bool {
        self.segments.seal_wanted.load(Ordering::Relaxed) == self.segment.number
    }

    /// Waits while sealing is behind, which bounds memory and the next recovery. On a full disk the segment goes on.
    fn roll(&mut self, log: &Log) -> io::Result<()> {
        if !self.is_settled() {
            return Ok(());
        }
        self.overdue = true;
        if let Some(size) = self.allocation.for_next_segment()?
            && log.sealer.catch_up()?
        {
            log.syncer.sync().map_err(io::Error::other)?;
            self.start_segment(log, size)?;
        }
        Ok(())
    }

    /// The log must be synced, so that only the last segment can have a torn tail.
    fn start_segment(&mut self, log: &Log, size: u64) -> io::Result<()> {
        let header = self.applier.lock().next_header();
        let file = match self.segments.create(&header, size) {
            Err(error) if disk::is_full(&error) => return Ok(()),
            file => file?,
        };
        log.sealer.push(self.applier.lock().roll(header));
        self.continue_in(log, file, size);
        Ok(())
    }

    /// Follows the applier to its new segment, whose `file` has this `size`.
    fn continue_in(&mut self, log: &Log, file: Arc<dyn File>, size: u64) {
        let active = self.applier.lock().active.clone();
        log.syncer.follow(file.clone());
        (self.file, self.segment, self.extent) = (file, active.header, active.extent());
        (self.next_batch, self.overrun_until) = (self.segment.first_batch, 0);
        (self.allocation.size, self.zeroed, self.overdue) = (size, 0, false);
    }

    /// Chooses where a batch starts, and grows the file to hold it.
    ///
    /// It shares a block with the last batch only if that block is still in the tail, and both are written the
    /// same way: mixing the two ways in one block would make the kernel wait for the disk.
    fn place(&mut self, log: &Log, length: usize, cached: bool) -> io::Result<u64> {
        let end = self.extent.bytes;
        let shares_block = std::mem::replace(&mut self.last_was_cached, cached) == cached
            && log.tail.read().has_room(self.segment.number, end, length);
        let position = if shares_block { end } else { end.next_multiple_of(BLOCK) };
        while !self.allocation.cover(&*self.file, position + length as u64)? {
            log.wait_for_space()?;
        }
        Ok(position)
    }

    fn assemble(
        &mut self,
        log: &Log,
        draft: &Draft,
        header: &BatchHeader,
        position: u64,
        cached: bool,
    ) {
        let mut out =
            Tail::buffer_at(&log.tail, self.segment.number, position, draft.bytes, cached);
        out.push(self.encode(header));
        self.layout.put(draft, |part| out.push(part));
        if !cached {
            out.pad();
        }
    }

    fn encode(&mut self, header: &BatchHeader) -> &[u8] {
        self.header.clear();
        header.encode(self.segment.salt, &mut self.header);
        &self.header
    }

    /// Writes `length` bytes from the tail, which end with the batch `index`.
    fn write(
        &mut self,
        log: &Log,
        index: u64,
        position: u64,
        length: usize,
        cached: bool,
    ) -> io::Result<()> {
        let (start, end) = (position, position + length as u64);
        let (start, end) = if cached {
            (start, end)
        } else {
            (start - start % BLOCK, end.next_multiple_of(BLOCK))
        };
        // Only this thread ever takes the write lock, so readers do not wait behind this one.
        let tail = log.tail.read();
        let bytes =
            tail.get(self.segment.number, start, (end - start) as usize).expect("just assembled");
        match self.flush {
            Flush::Sync => {
                let zero_bytes = self.zeros_after(end, length);
                let write = || self.file.write_blocks(bytes, zero_bytes, start, true);
                self.segments.vitals.time_sync(write)?;
                log.syncer.wrote_durably(index);
            }
            Flush::Async => {
                if cached {
                    self.file.write(bytes, start)
                } else {
                    self.file.write_blocks(bytes, 0, start, false)
                }?;
                self.page_cache_has_room =
                    log.syncer.wrote(index, start..if cached { end } else { start });
            }
        }
        Ok(())
    }

    fn zeros_after(&mut self, end: u64, batch_bytes: usize) -> usize {
        if end <= self.zeroed || batch_bytes > ZEROING_BYTES_MAX {
            return 0;
        }
        let wanted = (batch_bytes as u64 * ZEROED_BATCHES).clamp(ZEROED_BYTES.0, ZEROED_BYTES.1);
        self.zeroed = (end + wanted.next_multiple_of(BLOCK)).min(self.allocation.size);
        (self.zeroed - end) as usize
    }
}
