//! A message that a broker has stored. It is a view of the reply that brought it.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use kerolox_protocol::message::{OffsetId, Record, RecordError, properties, sys_flag};
use kerolox_protocol::{Bytes, Text, names};

use super::{Message, decompress, from_unix_ms, is_reserved};
use crate::{Error, Queue};

/// A stored message. Clones are cheap.
///
/// It shares one buffer with the messages that it came with, so copy what you keep for long.
#[derive(Clone)]
pub struct Received {
    reply: Arc<Reply>,
    offset: u64,
    /// Places in the reply. The other fields are read from the record when they are asked for.
    record: u32,
    body: Range<u32>,
    is_compressed: bool,
    /// Those that did not go through a broker.
    local_retries: u32,
    decompressed: Option<Arc<Bytes>>,
}

struct Reply {
    records: Bytes,
    broker: Text,
}

impl Received {
    /// The messages in a reply from `broker` that `keep` accepts. Each still needs
    /// [`decompress`](Self::decompress).
    pub(crate) fn decode_all(
        records: Bytes,
        broker: &Text,
        mut keep: impl FnMut(&Record) -> bool,
    ) -> Result<Vec<Self>, RecordError> {
        let reply = Arc::new(Reply { records, broker: broker.clone() });
        let (mut rest, mut messages) = (&reply.records[..], Vec::new());
        while !rest.is_empty() {
            let before = rest.len();
            let record = Record::decode(&mut rest)?;
            if messages.is_empty() {
                messages.reserve(before / (before - rest.len()));
            }
            if keep(&record) {
                let body = (record.body.as_ptr().addr() - reply.records.as_ptr().addr()) as u32;
                messages.push(Self {
                    reply: reply.clone(),
                    offset: record.queue_offset.0,
                    record: (reply.records.len() - before) as u32,
                    body: body..body + record.body.len() as u32,
                    is_compressed: record.sys_flag & sys_flag::COMPRESSED != 0,
                    local_retries: 0,
                    decompressed: None,
                });
            }
        }
        Ok(messages)
    }

    /// Undoes the producer's compression, if there was any.
    #[inline]
    pub(crate) fn decompress(&mut self, bytes_max: usize) -> Result<(), Error> {
        if self.is_compressed {
            let plain = decompress(self.body(), self.record().sys_flag, bytes_max);
            let plain = plain.map_err(|problem| Error::BadBody {
                queue: self.queue().into(),
                offset: self.offset,
                problem: problem.to_string(),
            })?;
            (self.decompressed, self.is_compressed) = (Some(Arc::new(plain.into())), false);
        }
        Ok(())
    }

    pub(crate) fn retried(self) -> Self {
        Self { local_retries: self.local_retries.saturating_add(1), ..self }
    }

    /// The body, decompressed.
    #[inline]
    pub fn body(&self) -> &[u8] {
        match &self.decompressed {
            Some(plain) => plain,
            None => &self.reply.records[self.body.start as usize..self.body.end as usize],
        }
    }

    /// The body as a value of its own, without copying it.
    pub fn body_bytes(&self) -> Bytes {
        self.decompressed.as_deref().unwrap_or(&self.reply.records).slice_ref(self.body())
    }

    /// The topic. For a message that is being retried, it is the one that it was first sent to.
    pub fn topic(&self) -> &str {
        match self.record().topic {
            topic if topic.starts_with(names::RETRY_PREFIX) => self.original_topic(),
            topic => topic,
        }
    }

    /// The topic that the message was first sent to, also if it is a dead letter by now.
    pub fn original_topic(&self) -> &str {
        self.property(properties::RETRY_TOPIC).unwrap_or(self.record().topic)
    }

    /// The queue that holds the message.
    pub fn queue(&self) -> Queue {
        let record = self.record();
        Queue { topic: record.topic.into(), broker: self.reply.broker.clone(), id: record.queue_id }
    }

    /// Its place in that queue.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The id that its producer gave it, which retries keep. Failing that, its [offset id](Self::offset_id).
    pub fn id(&self) -> String {
        let given = self.property(properties::UNIQUE_KEY);
        given.map_or_else(|| self.offset_id().to_string(), String::from)
    }

    /// The id that says where this copy is stored.
    pub fn offset_id(&self) -> OffsetId {
        let record = self.record();
        OffsetId { store_host: record.store_host, offset: record.physical_offset }
    }

    /// The tag.
    pub fn tag(&self) -> Option<&str> {
        self.property(properties::TAGS)
    }

    /// The keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        properties::keys(self.property(properties::KEYS).unwrap_or_default())
    }

    /// The value of any property, RocketMQ's own included.
    pub fn property(&self, name: &str) -> Option<&str> {
        properties::get(self.record().properties, name)
    }

    /// The application's properties.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.all_properties().filter(|(name, _)| !is_reserved(name))
    }

    /// Every property, RocketMQ's own included.
    pub fn all_properties(&self) -> impl Iterator<Item = (&str, &str)> {
        properties::iter(self.record().properties)
    }

    /// The number that only the application interprets.
    pub fn flag(&self) -> i32 {
        self.record().flag
    }

    /// How often consumers have failed at the message.
    pub fn retries(&self) -> u32 {
        self.local_retries.saturating_add(self.record().reconsume_count.max(0) as u32)
    }

    /// When the producer sent it, by the producer's clock.
    pub fn sent_at(&self) -> SystemTime {
        from_unix_ms(self.record().born_time_ms)
    }

    /// The producer's address.
    pub fn sent_from(&self) -> SocketAddr {
        self.record().born_host
    }

    /// When the broker stored it.
    pub fn stored_at(&self) -> SystemTime {
        from_unix_ms(self.record().store_time_ms)
    }

    /// A copy to send again, to the [original topic](Self::original_topic). It has the same id, body,
    /// tag, keys, flag and application's properties.
    pub fn to_message(&self) -> Message {
        let copy = Message::new(self.original_topic(), self.body_bytes());
        self.all_properties()
            .filter(|(name, _)| {
                !is_reserved(name) || [properties::TAGS, properties::KEYS].contains(name)
            })
            .fold(copy, |copy, (name, value)| copy.set(name, value))
            .with_id(self.id())
            .with_flag(self.flag())
    }

    fn record(&self) -> Record<'_> {
        Record::decode(&mut &self.reply.records[self.record as usize..])
            .expect("the record was decoded when it arrived")
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Received")
            .field("queue", &self.queue())
            .field("offset", &self.offset)
            .field("properties", &self.all_properties().collect::<Vec<_>>())
            .field("body_bytes", &self.body().len())
            .finish()
    }
}
