//! Where a message goes: into its queue, or out of sight until a time or a decision.

use std::time::Duration;

use kerolox_protocol::message::{PROPERTIES_BYTES_MAX, PhysicalOffset, Record, properties};
use kerolox_protocol::{Refusal, ResponseCode};
use kerolox_store::{Blocking, Labels, Prepared, QueueNumber, ReadError, Sequencer, Stamp};

use crate::BrokerConfig;
use crate::broker::Core;
use crate::clock::later;
use crate::state::Event;

/// Holds messages until they are due. Their records name their real topic and queue.
pub(crate) const TIMER_QUEUE: QueueNumber = QueueNumber(0);
/// Holds half messages, likewise.
pub(crate) const HALF_QUEUE: QueueNumber = QueueNumber(1);
pub(crate) const HIDDEN_QUEUES: u32 = 2;

/// What `queue` holds, if it is one of the broker's own and belongs to no topic.
pub fn hidden_queue_name(queue: QueueNumber) -> Option<&'static str> {
    match queue {
        TIMER_QUEUE => Some("the delayed messages"),
        HALF_QUEUE => Some("the half messages of transactions"),
        _ => None,
    }
}

/// The properties that ask for a delay.
pub(crate) const DELAY_PROPERTIES: [&str; 4] = [
    properties::DELAY_LEVEL,
    properties::DELAY_SECONDS,
    properties::DELAY_MS,
    properties::DELIVER_AT_MS,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    Queue(QueueNumber),
    Timer { due_ms: i64 },
    Half { check_at_ms: i64 },
}

/// A message that is ready for the sequencer.
pub(crate) struct Placed<'a> {
    pub(crate) prepared: Prepared<'a>,
    placement: Placement,
}

impl Placement {
    /// The place of a message for `queue`, given the delay that its properties ask for, if any.
    pub(crate) fn by_delay(
        queue: QueueNumber,
        text: &str,
        config: &BrokerConfig,
    ) -> Result<Self, Refusal> {
        let mut found = DELAY_PROPERTIES.map(|name| (name, None));
        for (name, value) in properties::iter(text) {
            if let Some(slot) = found.iter_mut().find(|slot| slot.0 == name) {
                slot.1 = Some(value);
            }
        }
        let [level, seconds, ms, at_ms] = found;
        let number = |(name, value): (&str, Option<&str>)| {
            let not_a_number = |value: &str| {
                illegal(format!(
                    "the property {name} must be a whole number, not {:?}",
                    value.chars().take(64).collect::<String>()
                ))
            };
            value.map(|value| value.parse::<i64>().map_err(|_| not_a_number(value))).transpose()
        };
        if let Some(level) = number(level)?.filter(|level| *level > 0) {
            return Ok(Self::by_level(queue, level as usize, config));
        }
        let now = config.clock.now_ms();
        let delay_ms = match (seconds.1, ms.1) {
            (Some(_), _) => number(seconds)?.map(|seconds| seconds.saturating_mul(1000)),
            (_, Some(_)) => number(ms)?,
            _ => number(at_ms)?.map(|at_ms| at_ms.saturating_sub(now)),
        };
        let Some(delay) = delay_ms.filter(|ms| *ms > 0).map(|ms| Duration::from_millis(ms as u64))
        else {
            return Ok(Self::Queue(queue));
        };
        if delay > config.delay_max {
            return Err(illegal(format!(
                "a delay of {delay:?} is over the limit of {:?}",
                config.delay_max
            )));
        }
        Ok(Self::Timer { due_ms: later(now, delay) })
    }

    /// A level past the last counts as the last.
    pub(crate) fn by_level(queue: QueueNumber, level: usize, config: &BrokerConfig) -> Self {
        match config.delay_levels[..level.min(config.delay_levels.len())].last() {
            Some(delay) => Self::Timer { due_ms: later(config.clock.now_ms(), *delay) },
            None => Self::Queue(queue),
        }
    }

    /// Checks and checksums `record`, with `text` as its properties.
    pub(crate) fn prepare<'a>(
        self,
        record: Record<'a>,
        text: &'a mut String,
    ) -> Result<Placed<'a>, Refusal> {
        self.prepare_with(record, text, None)
    }

    /// Like [`prepare`](Self::prepare), and faster if the `labels` in `text` are known.
    #[inline(always)]
    pub(crate) fn prepare_with<'a>(
        self,
        record: Record<'a>,
        text: &'a mut String,
        labels: Option<Labels>,
    ) -> Result<Placed<'a>, Refusal> {
        let hidden = !matches!(self, Self::Queue(_));
        if hidden {
            let real = [properties::REAL_TOPIC, properties::REAL_QUEUE_ID];
            if properties::iter(text).any(|(name, _)| real.contains(&name)) {
                *text = properties::without(text, &real);
            }
            properties::push(text, properties::REAL_TOPIC, record.topic);
            properties::push(text, properties::REAL_QUEUE_ID, &record.queue_id.to_string());
        }
        if text.len() > PROPERTIES_BYTES_MAX {
            let bytes = text.len();
            return Err(illegal(format!(
                "the properties take {bytes} bytes with the broker's own, over the limit of {PROPERTIES_BYTES_MAX}"
            )));
        }
        let record = Record { properties: text, ..record };
        Ok(Placed {
            prepared: match labels {
                _ if hidden => Prepared::unindexed(record),
                Some(labels) => Prepared::labelled(record, labels),
                None => Prepared::new(record),
            },
            placement: self,
        })
    }
}

impl Placed<'_> {
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.prepared.record().encoded_len()
    }

    #[inline]
    pub(crate) fn append(&self, sequencer: &mut Sequencer) -> Stamp {
        let offset = sequencer.next_physical_offset().0;
        let queue = match self.placement {
            Placement::Queue(queue) => queue,
            Placement::Timer { due_ms } => {
                Event::TimerSet { due_ms, offset }.append(sequencer);
                TIMER_QUEUE
            }
            Placement::Half { check_at_ms } => {
                Event::Undecided { offset, check_at_ms, checks: 0 }.append(sequencer);
                HALF_QUEUE
            }
        };
        sequencer.message(queue, &self.prepared)
    }
}

impl Core {
    /// The message that has this physical offset, read into `buffer`, and the queue that it is in.
    pub(crate) fn message<'a>(
        &self,
        offset: i64,
        blocking: Blocking,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<(Record<'a>, QueueNumber)>, ReadError> {
        let Ok(offset) = u64::try_from(offset) else { return Ok(None) };
        let mut stored_at = offset;
        let queue = loop {
            buffer.clear();
            if let Some(queue) = self.store.message(PhysicalOffset(stored_at), blocking, buffer)? {
                break queue;
            }
            // A half message outlives its segment, and its producer knows only its first offset.
            match self.applied.ledger.lock().transactions.get(&offset).and_then(|it| it.moved_to) {
                Some(moved_to) if moved_to != stored_at => stored_at = moved_to,
                _ => return Ok(None),
            }
        };
        Ok(Some((decode(buffer)?, queue)).filter(|(record, _)| record.physical_offset.0 == offset))
    }

    /// The hidden message that is at `stored_at`, which may be a copy with the numbers of its original.
    pub(crate) fn held<'a>(
        &self,
        stored_at: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<Record<'a>>, ReadError> {
        buffer.clear();
        let found = self.store.message(PhysicalOffset(stored_at), Blocking::Yes, buffer)?;
        found.map(|_| decode(buffer)).transpose()
    }

    /// The queue of a message that was held back, unless its topic has been deleted since.
    pub(crate) fn destination(&self, record: &Record) -> Option<(u32, QueueNumber)> {
        let catalog = self.catalog.read();
        let queues = catalog.topic(record.topic).map_or(&[][..], |topic| &topic.queues);
        // A topic that was deleted and made again may have fewer queues.
        let Some(queue_id) = record.queue_id.checked_rem(queues.len() as u32) else {
            tracing::warn!(
                "dropped the held message {}: its topic {:?} was deleted",
                record.physical_offset,
                record.topic
            );
            return None;
        };
        Some((queue_id, queues[queue_id as usize]))
    }
}

fn decode(mut bytes: &[u8]) -> Result<Record<'_>, ReadError> {
    Record::decode(&mut bytes).map_err(|error| ReadError::Io(std::io::Error::other(error)))
}

pub(crate) fn illegal(remark: impl Into<String>) -> Refusal {
    Refusal::new(ResponseCode::MESSAGE_ILLEGAL, remark)
}
