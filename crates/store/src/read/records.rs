//! From index entries to checked records.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::sync::Arc;

use kerolox_protocol::message::{Outline, Record};

use super::reader::Reader;
use super::windows::Backing;
use crate::ReadError;
use crate::disk::{Blocking, File};
use crate::format::FileKind;
use crate::format::seal::OutlineCheck;
use crate::index::Entry;
use crate::segment::Segment;

/// A read fetches ahead when its records make up at least one part in this many of the file around them.
const PREFETCH_SPARSENESS_MAX: u64 = 64;
/// What a reader that has to wait fetches itself, so that the read-ahead gets in front of it.
const PREFETCH_BYTES: u64 = 512 << 10;
/// Of a record this long, a filter first reads only the two ends.
const LONG_RECORD_BYTES: usize = 16 << 10;
/// Enough for any head, and for the topic and properties of most messages.
const END_BYTES: (usize, usize) = (128, 2 << 10);
/// A long run is read in steps, so that the room for each is still in the CPU's cache.
const STEP_BYTES: usize = 256 << 10;
const UNDECODABLE: &str = "a record cannot be decoded";

impl Reader<'_> {
    /// Appends the records of `entries`, which are in file order. After an error `out` has only whole, checked
    /// records, of the first entries.
    pub(super) fn records(
        &self,
        segment: &Segment,
        entries: &[Entry],
        out: &mut Vec<u8>,
    ) -> Result<(), ReadError> {
        out.reserve(bytes_of(entries));
        let mut source = Source::new(self, segment, entries);
        for run in entries.chunk_by(are_adjacent) {
            if source.in_tail(run, |bytes| out.extend_from_slice(bytes)).is_some() {
                continue;
            }
            let mut checked = out.len();
            let result = source.append(run, out).and_then(|()| {
                run.iter().try_for_each(|entry| {
                    source.check(entry, &out[checked..][..entry.seal.length()])?;
                    checked += entry.seal.length();
                    Ok(())
                })
            });
            out.truncate(checked);
            result?;
        }
        Ok(())
    }

    /// Calls `visit` for each of `entries` until it breaks, with the record if its properties pass the `test`.
    /// Of one that fails, all but the body is checked.
    pub(super) fn sift(
        &self,
        segment: &Segment,
        entries: &[Entry],
        test: &dyn Fn(&[u8]) -> bool,
        buffer: &mut Vec<u8>,
        mut visit: impl FnMut(Option<&[u8]>) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        let mut source = Source::new(self, segment, entries);
        let is_long = |entry: &Entry| entry.seal.length() >= LONG_RECORD_BYTES;
        for run in entries.chunk_by(|a, b| are_adjacent(a, b) && !is_long(a) && !is_long(b)) {
            let length = bytes_of(run);
            buffer.resize(buffer.len().max(length), 0);
            let copy = |bytes: &[u8]| buffer[..length].copy_from_slice(bytes);
            let is_from_file = source.in_tail(run, copy).is_none();
            if is_from_file {
                if is_long(&run[0]) && source.ends_fail(&run[0], test, &mut buffer[..length])? {
                    if visit(None).is_break() {
                        break;
                    }
                    continue;
                }
                source.read(&run[0], 0, &mut buffer[..length])?;
            }
            let mut rest = &buffer[..];
            for entry in run {
                let record;
                (record, rest) = rest.split_at(entry.seal.length());
                let Some(outline) = Outline::of(record) else {
                    source.check(entry, record)?;
                    return Err(self.damage(segment, entry, UNDECODABLE));
                };
                let passes = test(outline.properties);
                if is_from_file && (passes || !source.outlines.passes(entry.seal, record, &outline))
                {
                    source.check(entry, record)?;
                }
                if visit(passes.then_some(record)).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Decodes a record that [`records`](Self::records) returned.
    pub(super) fn decode<'b>(
        &self,
        segment: &Segment,
        entry: &Entry,
        bytes: &'b [u8],
    ) -> Result<Record<'b>, ReadError> {
        let damage = |_| self.damage(segment, entry, UNDECODABLE);
        Record::decode(&mut &*bytes).map_err(damage)
    }

    fn damage(&self, segment: &Segment, entry: &Entry, problem: &'static str) -> ReadError {
        self.store.segments.damage(segment.header.number, entry.position.into(), problem).into()
    }
}

/// Where the records of `entries` come from: the tail, or else the segment's file.
struct Source<'a> {
    reader: &'a Reader<'a>,
    segment: &'a Segment,
    entries: &'a [Entry],
    file: Option<Arc<dyn File>>,
    outlines: OutlineCheck,
}

impl<'a> Source<'a> {
    fn new(reader: &'a Reader, segment: &'a Segment, entries: &'a [Entry]) -> Self {
        Self { reader, segment, entries, file: None, outlines: OutlineCheck::default() }
    }

    /// Writes wait while `copy` runs.
    fn in_tail(&self, run: &[Entry], copy: impl FnOnce(&[u8])) -> Option<()> {
        let tail = self.reader.store.log.tail.read();
        tail.get(self.segment.header.number, run[0].position.into(), bytes_of(run)).map(copy)
    }

    /// Whether the two ends of a long record are enough to show that it fails the `test`.
    fn ends_fail(
        &mut self,
        entry: &Entry,
        test: &dyn Fn(&[u8]) -> bool,
        record: &mut [u8],
    ) -> Result<bool, ReadError> {
        let last = record.len() - END_BYTES.1;
        self.read(entry, 0, &mut record[..END_BYTES.0])?;
        self.read(entry, last, &mut record[last..])?;
        Ok(Outline::of(record).is_some_and(|outline| {
            outline.body.end >= last
                && self.outlines.passes(entry.seal, record, &outline)
                && !test(outline.properties)
        }))
    }

    /// Appends the bytes of `run` from the file.
    fn append(&mut self, run: &[Entry], out: &mut Vec<u8>) -> Result<(), ReadError> {
        let (Reader { store, blocking, .. }, segment) = (self.reader, self.segment);
        let (start, length) = (u64::from(run[0].position), bytes_of(run));
        // The threads that may wait are many, and it is the disk that they wait for.
        if *blocking == Blocking::No {
            let applied = Applied { segment, file: self.file()? };
            let mut windows = store.windows.get_or_default().borrow_mut();
            if windows.copy(&applied, start..start + length as u64, out) {
                return Ok(());
            }
        }
        for skip in (0..length).step_by(STEP_BYTES) {
            let end = out.len();
            out.resize(end + STEP_BYTES.min(length - skip), 0);
            self.read(&run[0], skip, &mut out[end..])?;
        }
        Ok(())
    }

    fn file(&mut self) -> Result<&dyn File, ReadError> {
        let file = self.file.take().map_or_else(|| self.open(), Ok)?;
        Ok(&**self.file.insert(file))
    }

    /// Fills `buffer` from `skip` bytes into the record of `entry`.
    fn read(&mut self, entry: &Entry, skip: usize, buffer: &mut [u8]) -> Result<(), ReadError> {
        let blocking = self.reader.blocking;
        self.file()?.read(buffer, u64::from(entry.position) + skip as u64, blocking).map_err(
            |error| match error.kind() {
                ErrorKind::UnexpectedEof => {
                    self.reader.damage(self.segment, entry, "the file ends too early")
                }
                _ => error.into(),
            },
        )
    }

    /// Opens the segment, and has the disk fetch the entries side by side and what follows them in the background.
    fn open(&self) -> Result<Arc<dyn File>, ReadError> {
        let Reader { store, blocking, .. } = *self.reader;
        let file = store.segments.file(self.segment.header.number, FileKind::Log, blocking)?;
        let [first, .., last] = self.entries else { return Ok(file) };
        let (start, end) = (u64::from(first.position), end_of(last));
        if end.wrapping_sub(start) <= bytes_of(self.entries) as u64 * PREFETCH_SPARSENESS_MAX {
            if blocking == Blocking::Yes {
                file.prefetch(start..end + PREFETCH_BYTES);
            }
            file.read_ahead(end, blocking);
        }
        Ok(file)
    }

    #[inline]
    fn check(&self, entry: &Entry, record: &[u8]) -> Result<(), ReadError> {
        if entry.seal.matches(record) {
            return Ok(());
        }
        Err(self.reader.damage(self.segment, entry, "a record fails its checksum"))
    }
}

/// The part of a segment's file that is applied, and so never changes.
struct Applied<'a> {
    segment: &'a Segment,
    file: &'a dyn File,
}

impl Backing for Applied<'_> {
    fn segment(&self) -> u64 {
        self.segment.header.number
    }

    fn fill(&self, buffer: &mut [u8], position: u64) -> bool {
        position + buffer.len() as u64 <= self.segment.extent().bytes
            && self.file.read(buffer, position, Blocking::No).is_ok()
    }
}

fn are_adjacent(first: &Entry, second: &Entry) -> bool {
    end_of(first) == u64::from(second.position)
}

fn end_of(entry: &Entry) -> u64 {
    u64::from(entry.position) + entry.seal.length() as u64
}

fn bytes_of(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| entry.seal.length()).sum()
}

/// How many of the first `entries` have records, which together take no more than `bytes`.
pub(super) fn fitting(entries: &[Entry], mut bytes: usize) -> usize {
    let fits = |entry: &&Entry| {
        let left = bytes.checked_sub(entry.seal.length()).filter(|_| !entry.seal.is_lost());
        left.map(|left| bytes = left).is_some()
    };
    entries.iter().take_while(fits).count()
}
