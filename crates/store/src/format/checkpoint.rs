//! A checkpoint: everything that the batches before a segment add up to.

use std::io;

use super::segment::{Extent, SegmentHeader};
use super::{FileKind, Fixed, VERSION, crc_after, fixed, take};
use crate::disk::{self, Disk};

fixed! {
    /// An earlier segment, so that opening a store need not read its files.
    struct Sealed {
        header: SegmentHeader,
        extent: Extent,
    }
}

fixed! {
    struct Preamble {
        version: u32,
        segment: SegmentHeader,
        time_ms: i64,
        queues: u32,
        sealed: u32,
    }
}

pub(crate) struct Checkpoint {
    /// The segment at whose start it stands.
    pub(crate) segment: SegmentHeader,
    /// The latest store time.
    pub(crate) time_ms: i64,
    /// Every queue's next offset.
    pub(crate) ends: Vec<u64>,
    pub(crate) sealed: Vec<Sealed>,
    pub(crate) snapshot: Vec<u8>,
}

impl Checkpoint {
    pub(crate) fn write(&self, disk: &dyn Disk) -> io::Result<()> {
        self.write_as(FileKind::Checkpoint, disk)
    }

    pub(crate) fn write_as(&self, kind: FileKind, disk: &dyn Disk) -> io::Result<()> {
        let (queues, sealed) = (self.ends.len() as u32, self.sealed.len() as u32);
        let mut head = Vec::new();
        Preamble { version: VERSION, segment: self.segment, time_ms: self.time_ms, queues, sealed }
            .put(&mut head);
        self.ends.iter().for_each(|end| end.put(&mut head));
        self.sealed.iter().for_each(|sealed| sealed.put(&mut head));
        let crc = crc_after(crc32fast::hash(&head), &self.snapshot).to_le_bytes();
        disk::replace(disk, &kind.name(self.segment.number), &[&head, &self.snapshot, &crc])?;
        disk.sync()
    }

    /// The checkpoint or base at the start of `segment`, or `None` if it is missing or damaged.
    pub(crate) fn read(disk: &dyn Disk, segment: &SegmentHeader) -> io::Result<Option<Self>> {
        Ok(Self::read_numbered(disk, segment.number)?.filter(|it| it.segment == *segment))
    }

    /// Like [`read`](Self::read), when the segment's header is not known.
    pub(crate) fn read_numbered(disk: &dyn Disk, number: u64) -> io::Result<Option<Self>> {
        // In this order, because retention may be renaming the one to the other.
        for kind in [FileKind::Checkpoint, FileKind::Base] {
            let found =
                disk::read_whole(disk, &kind.name(number))?.and_then(|bytes| Self::decode(&bytes));
            if let Some(checkpoint) = found.filter(|it| it.segment.number == number) {
                return Ok(Some(checkpoint));
            }
        }
        Ok(None)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut rest, crc) = bytes.split_last_chunk::<4>()?;
        if crc32fast::hash(rest) != u32::get(crc) {
            return None;
        }
        let preamble =
            take::<Preamble>(&mut rest).filter(|preamble| preamble.version == VERSION)?;
        Some(Self {
            segment: preamble.segment,
            time_ms: preamble.time_ms,
            ends: (0..preamble.queues).map(|_| take(&mut rest)).collect::<Option<_>>()?,
            sealed: (0..preamble.sealed).map(|_| take(&mut rest)).collect::<Option<_>>()?,
            snapshot: rest.to_vec(),
        })
    }
}
