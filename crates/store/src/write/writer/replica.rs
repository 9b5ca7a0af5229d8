//! Writes batches that are not committed yet, takes them back, and starts a log anew from another member's base.

use std::error::Error;
use std::io;

use super::{SEGMENT_BYTES_MAX, Writer};
use crate::disk;
use crate::format::batch::{Batch, BatchHeader, KIND_DATA};
use crate::format::checkpoint::Checkpoint;
use crate::format::segment::SegmentHeader;
use crate::format::{FileKind, member};
use crate::replica::Entry;
use crate::replica::backlog::{Written, bytes_of};
use crate::write::log::Log;
use crate::write::tail::Tail;

/// A segment that could not be sealed takes this much more before it holds writes back again.
const OVERRUN_BYTES: u64 = 4 << 20;

/// Repeats `work` until the disk has space for it.
fn with_space<T>(log: &Log, mut work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match work() {
            Err(error) if disk::is_full(&error) => log.wait_for_space()?,
            result => return result,
        }
    }
}

impl Writer {
    /// Stores `entries` with one synced write.
    pub(in crate::write) fn append(
        &mut self,
        log: &Log,
        entries: &[Entry],
    ) -> Result<(), Box<dyn Error>> {
        if self.is_full() {
            if self.extent.bytes >= self.overrun_until {
                log.wait_until_settled();
                self.overrun_until = self.extent.bytes + OVERRUN_BYTES;
            }
            self.roll(log)?;
        }
        if self.extent.bytes > 2 * SEGMENT_BYTES_MAX {
            return Err("a segment has grown to 2 GiB without being sealed".into());
        }
        // A batch that is not committed may be truncated, so no header may vouch for it.
        let synced = log.backlog().end.lock().committed.min(self.next_batch - 1);
        let length = bytes_of(entries);
        let start = self.place(log, length, false)?;

        let (mut position, mut written) = (start, Vec::new());
        let mut out = Tail::buffer_at(&log.tail, self.segment.number, start, length, false);
        for Entry { position: at, parcel } in entries {
            let mut header =
                BatchHeader { index: at.index, term: at.term, synced, ..parcel.header };
            if header.kind != KIND_DATA {
                (header.first_message, header.queues) = (self.next_message(), self.extent.queues);
            }
            if (header.index, header.first_message) != (self.next_batch, self.next_message()) {
                return Err("a batch does not continue the one before it".into());
            }
            out.push(self.encode(&header));
            out.push(parcel.body());
            let (directory, ticket) = (parcel.directory(), parcel.ticket);
            self.count(&Batch { header, position, directory: &directory });
            written.push(Written { header, position, directory, ticket });
            position = self.extent.bytes;
        }
        out.pad();
        drop(out);
        self.write(log, self.next_batch - 1, start, length, false)?;

        let mut end = log.backlog().end.lock();
        end.unapplied.extend(written);
        end.written = self.next_batch - 1;
        let bytes_max = end.recent_bytes_max;
        end.trim_recent(bytes_max);
        Ok(())
    }

    pub(in crate::write) fn truncate_after(
        &mut self,
        log: &Log,
        index: u64,
    ) -> Result<(), Box<dyn Error>> {
        let applier = self.applier.clone();
        let (applier, mut end) = (applier.lock(), log.backlog().end.lock());
        if index >= end.last {
            return Ok(());
        }
        if index < end.committed {
            return Err("a committed batch was to be truncated".into());
        }
        end.cut_after(index);
        (self.extent, self.next_batch) = (applier.active.extent(), applier.next_batch);
        end.unapplied.iter().for_each(|it| self.count(&it.batch()));
        drop((end, applier));

        // The next batch starts on a new block, since the tail no longer holds the last.
        log.tail.write().release();
        self.file.truncate(self.extent.bytes)?;
        self.file.sync()?;
        (self.allocation.size, self.zeroed) = (self.extent.bytes, 0);
        Ok(self.allocation.refresh(&*self.file, self.extent.bytes)?)
    }

    pub(in crate::write) fn save_record(&mut self, log: &Log, record: Vec<u8>) -> io::Result<()> {
        with_space(log, || member::write(&*self.segments.disk, &record))?;
        log.backlog().end.lock().record = Some(record);
        Ok(())
    }

    /// The base's file decides between the old log and the new. Its segment is ready before that, under a name
    /// that recovery deletes without the base and completes with it.
    pub(in crate::write) fn install(
        &mut self,
        log: &Log,
        mut base: Checkpoint,
    ) -> Result<(), Box<dyn Error>> {
        if base.segment.first_batch <= log.backlog().end.lock().committed + 1 {
            return Err("a base was to replace committed batches".into());
        }
        while !log.sealer.catch_up()? {
            log.wait_for_space()?;
        }
        let (segments, number) = (self.segments.clone(), self.segment.number + 1);
        let header =
            SegmentHeader::new(number, base.segment.first_batch, base.segment.first_message);
        (base.segment, base.sealed) = (header, Vec::new());
        // Retention may run between the attempts, and make the space.
        let _no_retention = with_space(log, || {
            let closed = segments.closed.lock();
            segments.prepare(&header, 0)?;
            segments.disk.sync().map_err(io::Error::other)?;
            base.write_as(FileKind::Base, &*segments.disk).map(|()| closed)
        })?;
        let file = segments.complete(number)?;

        let (first, terms) = (segments.first(), base.lineage.terms.clone());
        let mut applier = self.applier.lock();
        applier.restart(base)?;
        let mut end = log.backlog().end.lock();
        end.cut_after(header.first_batch - 1);
        end.unapplied.clear();
        (end.committed, end.applied, end.terms) = (end.last, end.last, terms);
        drop((end, applier));
        log.tail.write().release();
        segments.delete(first..number);
        self.continue_in(log, file, 0);
        Ok(self.allocation.refresh(&*self.file, self.extent.bytes)?)
    }
}
