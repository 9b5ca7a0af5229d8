//! Lays a draft out as a batch, writes it and applies it. Only the thread whose turn it is comes here.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use super::log::Log;
use super::sequencer::Draft;
use crate::apply::{Applier, Sealing};
use crate::disk::{BLOCK_BYTES, File};
use crate::format::Fixed;
use crate::format::batch::{Batch, BatchHeader, Seal};
use crate::format::segment::Extent;
use crate::segment::Segments;
use crate::{Flush, Options};

const BLOCK: u64 = BLOCK_BYTES as u64;
const SEGMENT_BYTES_MAX: u64 = 1 << 30;
/// These two bound the memory of a segment's index when messages are small or have many keys.
const SEGMENT_MESSAGES_MAX: u32 = 256 << 10;
const SEGMENT_KEYS_MAX: u32 = 1 << 20;
/// A file grows by its own size, within these limits.
const GROWTH_BYTES: (u64, u64) = (1 << 20, 16 << 20);
/// In async mode a smaller batch goes to the page cache. A larger one costs less CPU written past it.
const CACHED_BYTES_MAX: usize = 64 << 10;
/// A synced write to new blocks also commits the file system's journal. So a batch smaller than this
/// writes zeros after itself, and its successors only overwrite.
const ZEROING_BYTES_MAX: usize = 128 << 10;
/// The zeros make room for this many such batches, within the limits below.
const ZEROED_BATCHES: u64 = 16;
const ZEROED_BYTES: (u64, u64) = (256 << 10, 1 << 20);

pub(super) struct Writer {
    segments: Arc<Segments>,
    applier: Applier,
    sealer: SyncSender<Sealing>,
    flush: Flush,
    segment_bytes: u64,
    file: Arc<dyn File>,
    /// Of the active segment.
    extent: Extent,
    allocated: u64,
    /// Every block before this has been written at least once.
    zeroed: u64,
    last_was_cached: bool,
    page_cache_has_room: bool,
    /// A draft's messages in the order of their records: the queue, and below it the ordinal.
    order: Vec<u64>,
    directory: Vec<u8>,
}

impl Writer {
    pub(super) fn new(
        segments: Arc<Segments>,
        applier: Applier,
        file: Arc<dyn File>,
        sealer: SyncSender<Sealing>,
        options: &Options,
    ) -> Self {
        let extent = applier.active.extent();
        Self {
            segments,
            applier,
            sealer,
            flush: options.flush,
            segment_bytes: options.segment_bytes.min(SEGMENT_BYTES_MAX),
            file,
            extent,
            allocated: extent.bytes,
            zeroed: 0,
            last_was_cached: false,
            page_cache_has_room: true,
            order: Vec::new(),
            directory: Vec::new(),
        }
    }

    /// The largest next batch that [`commit`](Self::commit) handles without waiting for the disk.
    pub(super) fn nonblocking_bytes_max(&self) -> usize {
        if self.flush == Flush::Sync || !self.page_cache_has_room || self.is_full() {
            return 0;
        }
        CACHED_BYTES_MAX.min(self.allocated.saturating_sub(self.extent.bytes + 2 * BLOCK) as usize)
    }

    pub(super) fn commit(&mut self, log: &Log, draft: &mut Draft) -> Result<(), Box<dyn Error>> {
        if self.is_full() {
            self.roll(log)?;
        }
        let header = self.describe(draft, log.syncer.synced());
        let cached = self.flush == Flush::Async && draft.bytes <= CACHED_BYTES_MAX;
        let position = self.place(log, draft.bytes, cached)?;
        self.assemble(log, draft, &header, position, cached);
        if !log.progress.attempt(header.index) {
            return Err("writes have stopped".into());
        }
        self.write(log, &header, position, cached)?;
        self.applier.apply(&Batch { header, position, directory: &self.directory })?;
        self.extent = self.applier.active.extent();
        Ok(())
    }

    /// Seals the active segment. The next one's header is the mark of a clean stop: it vouches for every batch.
    pub(super) fn finish(mut self, log: &Log) -> io::Result<()> {
        if self.has_batches() { self.roll(log) } else { Ok(()) }
    }

    pub(super) fn release_buffers(&mut self, log: &Log) {
        log.tail.write().release();
        (self.order, self.directory) = Default::default();
    }

    fn has_batches(&self) -> bool {
        self.applier.next_batch > self.applier.active.header.first_batch
    }

    fn is_full(&self) -> bool {
        let Extent { bytes, messages, keys, .. } = self.extent;
        self.has_batches()
            && (bytes >= self.segment_bytes
                || messages >= SEGMENT_MESSAGES_MAX
                || keys >= SEGMENT_KEYS_MAX)
    }

    /// The sync comes first, so that only the last segment can have a torn tail.
    fn roll(&mut self, log: &Log) -> io::Result<()> {
        log.syncer.sync()?;
        let header = self.applier.next_header();
        self.file = self.segments.create(&header)?;
        log.syncer.follow(self.file.clone());
        self.sealer
            .send(self.applier.roll(header))
            .map_err(|_| io::Error::other("the sealing thread has stopped"))?;
        self.extent = self.applier.active.extent();
        (self.allocated, self.zeroed) = (self.extent.bytes, 0);
        Ok(())
    }

    /// Seals the records, groups them by queue so that a pull reads few runs, and fills the directory.
    fn describe(&mut self, draft: &mut Draft, synced: u64) -> BatchHeader {
        self.order.clear();
        for message in &mut draft.messages {
            let record = &draft.records[message.record.clone()];
            message.row.seal = Seal::new(record, message.body.clone(), message.body_crc);
            self.order.push(u64::from(message.row.queue) << 32 | u64::from(message.row.ordinal));
        }
        self.order.sort_unstable();
        self.directory.clear();
        self.order
            .iter()
            .for_each(|&at| draft.messages[at as u32 as usize].row.put(&mut self.directory));
        draft.keys.iter().for_each(|key| key.put(&mut self.directory));
        self.directory.extend_from_slice(&draft.events);
        BatchHeader {
            index: draft.index,
            first_message: draft.first_message,
            synced,
            queues: draft.queues,
            messages: draft.messages.len() as u32,
            keys: draft.keys.len() as u32,
            event_bytes: draft.events.len() as u32,
            record_bytes: draft.records.len() as u32,
            directory_crc: crc32fast::hash(&self.directory),
            ..BatchHeader::data()
        }
    }

    /// Chooses where a batch starts, and grows the file to hold it.
    ///
    /// It shares a block with the last batch only if that block is still in the tail, and both are written the
    /// same way: mixing the two ways in one block would make the kernel wait for the disk.
    fn place(&mut self, log: &Log, length: usize, cached: bool) -> io::Result<u64> {
        let end = self.extent.bytes;
        let shares_block = std::mem::replace(&mut self.last_was_cached, cached) == cached
            && log.tail.read().has_room(self.applier.active.header.number, end, length);
        let position = if shares_block { end } else { end.next_multiple_of(BLOCK) };
        let needed = position + length as u64 + 2 * BLOCK;
        if needed > self.allocated {
            let ample =
                self.segment_bytes.min(needed + needed.clamp(GROWTH_BYTES.0, GROWTH_BYTES.1));
            let size = needed.max(ample).next_multiple_of(BLOCK);
            self.file.allocate(self.allocated..size)?;
            self.allocated = size;
        }
        Ok(position)
    }

    fn assemble(
        &self,
        log: &Log,
        draft: &Draft,
        header: &BatchHeader,
        position: u64,
        cached: bool,
    ) {
        let segment = &self.applier.active.header;
        let mut tail = log.tail.write();
        let out = tail.buffer_at(segment.number, position, draft.bytes);
        header.encode(segment.salt, out);
        out.extend_from_slice(&self.directory);
        for &at in &self.order {
            out.extend_from_slice(
                &draft.records[draft.messages[at as u32 as usize].record.clone()],
            );
        }
        if !cached {
            let end = position + draft.bytes as u64;
            out.resize(out.len() + (end.next_multiple_of(BLOCK) - end) as usize, 0);
        }
    }

    fn write(
        &mut self,
        log: &Log,
        header: &BatchHeader,
        position: u64,
        cached: bool,
    ) -> io::Result<()> {
        let length = header.batch_bytes();
        let (start, end) = (position, position + length as u64);
        let (start, end) = if cached {
            (start, end)
        } else {
            (start - start % BLOCK, end.next_multiple_of(BLOCK))
        };
        // Only this thread ever takes the write lock, so readers do not wait behind this one.
        let tail = log.tail.read();
        let bytes = tail
            .get(self.applier.active.header.number, start, (end - start) as usize)
            .expect("just assembled");
        match self.flush {
            Flush::Sync => {
                let zero_bytes = self.zeros_after(end, length);
                self.file.write_blocks(bytes, zero_bytes, start, true)?;
                log.syncer.wrote_durably(header.index);
            }
            Flush::Async => {
                if cached {
                    self.file.write(bytes, start)
                } else {
                    self.file.write_blocks(bytes, 0, start, false)
                }?;
                self.page_cache_has_room =
                    log.syncer.wrote(header.index, if cached { length } else { 0 });
            }
        }
        Ok(())
    }

    fn zeros_after(&mut self, end: u64, batch_bytes: usize) -> usize {
        if end <= self.zeroed || batch_bytes > ZEROING_BYTES_MAX {
            return 0;
        }
        let wanted = (batch_bytes as u64 * ZEROED_BATCHES).clamp(ZEROED_BYTES.0, ZEROED_BYTES.1);
        self.zeroed = (end + wanted.next_multiple_of(BLOCK)).min(self.allocated);
        (self.zeroed - end) as usize
    }
}
