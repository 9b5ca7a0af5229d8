//! Finding messages by number, time and key, and the store's totals. Without a `Blocking` argument, these may block.

use std::io;
use std::ops::RangeInclusive;

use kerolox_protocol::message::{PhysicalOffset, QueueOffset, Record, properties};

use super::records::Reader;
use crate::format::batch::NO_QUEUE;
use crate::index::{Entry, TopicHash, partition_point};
use crate::segment::Segment;
use crate::{Blocking, KeyKind, QueueNumber, ReadError, Space, Store};

/// A search for the messages of a topic that have a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyQuery<'a> {
    /// The topic in their records.
    pub topic: &'a str,
    /// Which property holds the key.
    pub kind: KeyKind,
    /// The key.
    pub key: &'a str,
    /// Their store times.
    pub time_ms: RangeInclusive<i64>,
    /// The most messages to return.
    pub messages_max: u32,
    /// The most bytes to return, though the first message is returned whatever its size.
    pub bytes_max: usize,
}

/// The store's totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    /// The oldest message, or `next_physical_offset` if there is none.
    pub first_physical_offset: PhysicalOffset,
    /// One past the newest message.
    pub next_physical_offset: PhysicalOffset,
    /// The length of the log.
    pub log_bytes: u64,
    /// The number of segments.
    pub segments: usize,
    /// The number of queues.
    pub queues: u32,
    /// The store time of the oldest message.
    pub earliest_store_time_ms: Option<i64>,
    /// The store time of the newest message.
    pub latest_store_time_ms: Option<i64>,
}

impl KeyQuery<'_> {
    fn matches(&self, record: &Record) -> bool {
        let value = |name| properties::get(record.properties, name);
        record.topic == self.topic
            && match self.kind {
                KeyKind::Key => value(properties::KEYS)
                    .is_some_and(|all| properties::keys(all).any(|k| k == self.key)),
                KeyKind::Unique => value(properties::UNIQUE_KEY) == Some(self.key),
                KeyKind::Tag => value(properties::TAGS) == Some(self.key),
            }
    }
}

impl Store {
    /// Appends the record that has this physical offset to `out` and returns its queue, if there is one.
    pub fn message(
        &self,
        offset: PhysicalOffset,
        blocking: Blocking,
        out: &mut Vec<u8>,
    ) -> Result<Option<QueueNumber>, ReadError> {
        if offset.0 >= self.0.segments.published.read().next_message {
            return Ok(None);
        }
        self.despite_retention(|| {
            let reader = Reader::new(&self.0, blocking);
            let after =
                reader.segments.partition_point(|segment| segment.header.first_message <= offset.0);
            let Some(segment) = reader.segments[..after].last() else { return Ok(None) };
            let (queue, entry) =
                reader.numbered(segment, (offset.0 - segment.header.first_message) as u32)?;
            if entry.seal.is_lost() {
                return Ok(None);
            }
            reader.records(segment, &[entry], out)?;
            Ok(Some(queue))
        })
    }

    /// The store time of the message at `offset`, if there is one.
    pub fn store_time_ms(
        &self,
        queue: QueueNumber,
        offset: QueueOffset,
    ) -> Result<Option<i64>, ReadError> {
        self.despite_retention(|| {
            let (reader, bounds) = Reader::of_queue(&self.0, queue, Blocking::Yes);
            let time = || reader.at(queue, offset.0).map(|(_, entry)| entry.time_ms);
            (bounds.min..bounds.max).contains(&offset).then(time).transpose()
        })
    }

    /// The first message stored at or after `time_ms`, or the queue's end.
    pub fn first_offset_from(
        &self,
        queue: QueueNumber,
        time_ms: i64,
    ) -> Result<QueueOffset, ReadError> {
        self.offset_after(queue, |stored| stored < time_ms)
    }

    /// The last message stored at or before `time_ms`, if there is one.
    pub fn last_offset_until(
        &self,
        queue: QueueNumber,
        time_ms: i64,
    ) -> Result<Option<QueueOffset>, ReadError> {
        let after = self.offset_after(queue, |stored| stored <= time_ms)?;
        Ok((after > self.bounds(queue).min).then(|| QueueOffset(after.0 - 1)))
    }

    fn offset_after(
        &self,
        queue: QueueNumber,
        is_before: impl Fn(i64) -> bool,
    ) -> Result<QueueOffset, ReadError> {
        self.despite_retention(|| {
            let (reader, bounds) = Reader::of_queue(&self.0, queue, Blocking::Yes);
            let is_before =
                |offset| reader.at(queue, offset).map(|(_, entry)| is_before(entry.time_ms));
            partition_point(bounds.min.0..bounds.max.0, is_before).map(QueueOffset)
        })
    }

    /// Whether the message at offset 0 of `queue` is retained and lies in the last `bytes` of the log.
    /// That holds for a queue that never had a message, too.
    pub fn starts_within(
        &self,
        queue: QueueNumber,
        bytes: u64,
        blocking: Blocking,
    ) -> Result<bool, ReadError> {
        self.despite_retention(|| {
            let (reader, bounds) = Reader::of_queue(&self.0, queue, blocking);
            if bounds.min.0 > 0 || bounds.max.0 == 0 {
                return Ok(bounds.min.0 == 0);
            }
            let (at, entry) = reader.at(queue, 0)?;
            let from_its_segment: u64 =
                reader.segments[at..].iter().map(|segment| segment.extent().bytes).sum();
            Ok(from_its_segment - u64::from(entry.position) <= bytes)
        })
    }

    /// Appends the records that `query` finds to `out`, newest first, and returns their number.
    pub fn query(&self, query: &KeyQuery, out: &mut Vec<u8>) -> Result<u32, ReadError> {
        let start = out.len();
        self.despite_retention(|| self.search(query, out).inspect_err(|_| out.truncate(start)))
    }

    fn search(&self, query: &KeyQuery, out: &mut Vec<u8>) -> Result<u32, ReadError> {
        let reader = Reader::new(&self.0, Blocking::Yes);
        let hash = TopicHash::of(query.topic).key(query.kind, query.key);
        let (from, until) = (*query.time_ms.start(), *query.time_ms.end());
        let (mut count, out_max) = (0, out.len().saturating_add(query.bytes_max));
        for segment in reader.segments.iter().rev() {
            let extent = segment.extent();
            if count == query.messages_max || extent.keys == 0 || extent.first_time_ms > until {
                continue;
            }
            if extent.last_time_ms < from {
                break;
            }
            let mut ordinals =
                self.0.segments.ask(segment, Blocking::Yes, |index| index.keyed(hash))?;
            // A message may repeat a key.
            ordinals.dedup();
            let entry =
                |at: u64| reader.numbered(segment, ordinals[at as usize]).map(|(_, entry)| entry);
            let in_time = partition_point(0..ordinals.len() as u64, |at| {
                entry(at).map(|it| it.time_ms <= until)
            })?;
            for at in (0..in_time).rev() {
                let (entry, start) = (entry(at)?, out.len());
                let too_long = count > 0 && start + entry.seal.length() > out_max;
                if count == query.messages_max || too_long || entry.time_ms < from {
                    return Ok(count);
                }
                if entry.seal.is_lost() {
                    continue;
                }
                reader.records(segment, &[entry], out)?;
                if query.matches(&reader.decode(segment, &entry, &out[start..])?) {
                    count += 1;
                } else {
                    out.truncate(start);
                }
            }
        }
        Ok(count)
    }

    /// The totals. It does not block.
    pub fn stats(&self) -> Stats {
        let published = self.0.segments.published.read();
        let (segments, next, queues) =
            (published.segments.clone(), published.next_message, published.ends.len());
        drop(published);
        let extents = || segments.iter().map(|segment| segment.extent());
        Stats {
            first_physical_offset: PhysicalOffset(segments[0].header.first_message),
            next_physical_offset: PhysicalOffset(next),
            log_bytes: extents().map(|extent| extent.bytes).sum(),
            segments: segments.len(),
            queues: queues as u32,
            earliest_store_time_ms: extents().find(|it| it.messages > 0).map(|it| it.first_time_ms),
            latest_store_time_ms: extents().rfind(|it| it.messages > 0).map(|it| it.last_time_ms),
        }
    }

    /// The size of the file system that holds the store.
    pub fn space(&self) -> io::Result<Space> {
        self.0.segments.disk.space()
    }
}

impl Reader<'_> {
    /// The segment, as a position in the list, and the entry of a message that exists.
    fn at(&self, queue: QueueNumber, offset: u64) -> Result<(usize, Entry), ReadError> {
        let (at, mut entries) = (self.find(queue, offset)?, Vec::new());
        self.entries(&self.segments[at], queue, offset..offset + 1, &mut entries)?;
        Ok((at, entries[0]))
    }

    fn numbered(&self, segment: &Segment, ordinal: u32) -> Result<(QueueNumber, Entry), ReadError> {
        self.store.segments.ask(segment, self.blocking, |index| {
            let (place, mut entries) = (index.place(ordinal)?, Vec::new());
            if place.queue == NO_QUEUE {
                return Ok((QueueNumber(NO_QUEUE), Entry::default()));
            }
            index.entries(
                place.queue,
                index.span(place.queue)?,
                place.nth..place.nth + 1,
                &mut entries,
            )?;
            Ok((QueueNumber(place.queue), entries[0]))
        })
    }
}
