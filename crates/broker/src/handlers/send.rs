//! Sends. One is checked, checksummed and sequenced on the I/O thread that read it, so a connection's
//! sends are stored in the order they came. A refused send stores nothing.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kerolox_protocol::message::{BatchEntry, OffsetId, Record, properties, sys_flag};
use kerolox_protocol::requests::send::{OffsetIds, SendMessage, Sent};
use kerolox_protocol::requests::topic::{TopicFilterType, perm};
use kerolox_protocol::{Refusal, ResponseCode, Text, names};
use kerolox_remoting::Responder;
use kerolox_store::{Labels, QueueNumber, Ticket};

use crate::StoreHost;
use crate::broker::Core;
use crate::clock::later;
use crate::placement::{DELAY_PROPERTIES, Placed, Placement, illegal};
use crate::state::Topic;

const REGION: &str = "DefaultRegion";
/// The lane bounds requests, but a batch of tiny messages grows tenfold in the log.
const BACKLOG_BYTES_MAX: usize = 256 << 20;
/// What the broker adds to every message.
const STAMPS: [&str; 3] = [properties::REGION, properties::TRACE_ON, properties::CLUSTER];

thread_local! {
    /// The properties of the message being stored.
    static PROPERTIES: RefCell<String> = const { RefCell::new(String::new()) };
}

#[inline]
pub(super) fn send(
    core: &Arc<Core>,
    host: StoreHost,
    request: SendMessage,
    from: SocketAddr,
    responder: Responder<Sent>,
) {
    match store(core, host.for_client(responder.connection()), &request, from) {
        Ok((ticket, sent)) => core.acknowledge_send(ticket, responder, sent),
        Err(refusal) => {
            let bytes_max = core.config.body_bytes_max;
            core.observed.oversized.note(&request, from, bytes_max);
            responder.reply(Err(refusal));
        }
    }
}

#[inline]
fn store(
    core: &Core,
    store_host: SocketAddr,
    request: &SendMessage,
    from: SocketAddr,
) -> Result<(Ticket, Sent), Refusal> {
    check(core, request)?;
    let mut record = Record {
        flag: request.flag,
        sys_flag: request.sys_flag & !sys_flag::TRANSACTION_MASK,
        born_time_ms: request.born_time_ms,
        born_host: from,
        reconsume_count: request.reconsume_count.unwrap_or(0),
        properties: request.properties.as_deref().unwrap_or_default(),
        ..Record::new(&request.topic, &request.body, store_host)
    };
    let marks = Marks::find(record.properties);
    let known = core.catalog.read().topic(&request.topic).cloned();
    let topic = match known {
        Some(topic) if !request.topic.starts_with(names::RETRY_PREFIX) => topic,
        known => create_what_is_missing(core, request, record, &marks, known)?,
    };
    let queue = choose_queue(core, &topic, request, &marks, &mut record)?;

    let (ticket, mut sent) = if request.batch {
        store_batch(core, record, queue, append)?
    } else {
        PROPERTIES.with_borrow_mut(|text| {
            store_one::<false, _>(core, request, record, &marks, queue, text, append)
        })?
    };
    topic.sent.count(sent.ids.0.len(), request.body.len());
    sent.transaction_id =
        request.properties.as_ref().zip(marks.unique_key()).map(|(all, key)| all.slice_ref(key));
    Ok((ticket, sent))
}

/// Makes the send's topic, and the group of a retry topic. It tries the send on a draft first, so
/// that a refused one creates nothing.
#[cold]
fn create_what_is_missing(
    core: &Core,
    request: &SendMessage,
    mut record: Record,
    marks: &Marks,
    known: Option<Arc<Topic>>,
) -> Result<Arc<Topic>, Refusal> {
    let config = match &known {
        Some(topic) => topic.config.clone(),
        None => core.config_for_send(
            &request.topic,
            &request.default_topic,
            request.default_queue_count,
        )?,
    };
    core.room_for_topics(&core.catalog.read(), &[&request.topic])?;
    let queues =
        vec![QueueNumber::default(); config.read_queue_nums.max(config.write_queue_nums) as usize];
    let draft = Topic { config, queues, sent: Arc::default() };
    let queue = choose_queue(core, &draft, request, marks, &mut record)?;
    let fits = |core: &Core, _: &Record, messages: &[Placed]| {
        core.sequencer_for(messages.iter().map(Placed::bytes).sum()).map(drop)
    };
    if request.batch {
        store_batch(core, record, queue, fits)?;
    } else {
        store_one::<true, _>(core, request, record, marks, queue, &mut String::new(), fits)?;
    }
    if let Some(group) = request.topic.strip_prefix(names::RETRY_PREFIX) {
        core.group(group)?;
    }
    known.map_or_else(|| core.topic_or_new(draft.config), Ok)
}

#[inline]
pub(super) fn check(core: &Core, request: &SendMessage) -> Result<(), Refusal> {
    let (bytes, limit) = (request.body.len(), core.config.body_bytes_max);
    if bytes > limit {
        Err(illegal(format!("a body of {bytes} bytes is over the limit of {limit}")))
    } else if bytes == 0 {
        Err(Refusal::new(ResponseCode::SYSTEM_ERROR, "the message's body is empty"))
    } else if names::is_closed_to_producers(&request.topic) {
        Err(Refusal::new(
            ResponseCode::NO_PERMISSION,
            format!("only the broker writes to the topic {:?}", request.topic),
        ))
    } else {
        Ok(())
    }
}

/// What a message's properties ask of the broker, found in one pass.
#[derive(Default)]
struct Marks<'a> {
    labels: Labels<'a>,
    priority: Option<&'a str>,
    delayed: bool,
    transactional: bool,
    /// It has been through a broker before.
    stamped: bool,
}

impl<'a> Marks<'a> {
    #[inline]
    fn find(text: &'a str) -> Self {
        let mut marks = Self::default();
        for (name, value) in properties::iter(text) {
            marks.labels.note(name, value);
            match name {
                properties::PRIORITY => marks.priority = Some(value),
                properties::TRANSACTIONAL => {
                    marks.transactional = value.eq_ignore_ascii_case("true")
                }
                _ if DELAY_PROPERTIES.contains(&name) => marks.delayed = true,
                _ => marks.stamped |= STAMPS.contains(&name),
            }
        }
        marks
    }

    fn unique_key(&self) -> Option<&'a str> {
        Some(self.labels.unique_key).filter(|key| !key.is_empty())
    }

    /// Puts `given` and the broker's own properties into `text`.
    #[inline]
    fn stamp(&self, core: &Core, given: &str, text: &mut String) {
        if self.stamped {
            *text = properties::without(given, &STAMPS);
        } else {
            given.clone_into(text);
        }
        for (name, value) in STAMPS.into_iter().zip([REGION, "true", &core.config.cluster]) {
            properties::push(text, name, value);
        }
    }
}

#[inline]
fn choose_queue(
    core: &Core,
    topic: &Topic,
    request: &SendMessage,
    marks: &Marks,
    record: &mut Record,
) -> Result<QueueNumber, Refusal> {
    let config = &topic.config;
    // Other producers leave a drained broker when their route changes; these have nowhere else to go.
    if config.order && core.applied.permission() & perm::WRITE == 0 {
        return Err(Refusal::new(ResponseCode::NO_PERMISSION, "this broker takes no writes"));
    }
    let last = config.write_queue_nums.saturating_sub(1) as i32;
    let id = match marks.priority.and_then(|priority| priority.parse::<i32>().ok()) {
        Some(priority) if priority >= 0 => priority.min(last),
        _ if request.queue_id < 0 => fastrand::i32(0..=last),
        _ => request.queue_id,
    };
    record.queue_id = id as u32;
    if config.topic_filter_type == TopicFilterType::MultiTag {
        record.sys_flag |= sys_flag::MULTI_TAGS;
    }
    topic.queue_below(id, config.read_queue_nums.max(config.write_queue_nums))
}

/// A `TRIAL` creates nothing.
#[inline]
fn store_one<const TRIAL: bool, T>(
    core: &Core,
    request: &SendMessage,
    mut record: Record,
    marks: &Marks,
    queue: QueueNumber,
    text: &mut String,
    append: impl FnOnce(&Core, &Record, &[Placed]) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    marks.stamp(core, record.properties, text);
    if marks.unique_key().is_none() {
        properties::push(text, properties::UNIQUE_KEY, &format!("{:032X}", fastrand::u128(..)));
    }
    let retrying_group = record.topic.strip_prefix(names::RETRY_PREFIX);
    if let Some(group) = retrying_group
        && core.has_given_up(group, record.reconsume_count, request.reconsume_count_max)?
    {
        let topic = format!("{}{group}", names::DEAD_LETTER_PREFIX);
        core.room_for_topics(&core.catalog.read(), &[record.topic, &topic])?;
        let queue = if TRIAL { queue } else { core.dead_letters(group)?.1 };
        *text = properties::without(text, &DELAY_PROPERTIES);
        let record = Record { topic: &topic, queue_id: 0, ..record };
        return append(core, &record, &[Placement::Queue(queue).prepare(record, text)?]);
    }
    let mut placement = if marks.delayed {
        Placement::by_delay(queue, text, &core.config)?
    } else {
        Placement::Queue(queue)
    };
    // A committed message keeps its mark when a consumer sends it back.
    if marks.transactional && retrying_group.is_none() {
        record.sys_flag |= sys_flag::TRANSACTION_PREPARED;
        placement = half_placement(core, &request.producer_group, text);
    }
    core.room_for(placement)?;
    let labels = marks.unique_key().map(|_| marks.labels);
    let mut placed = placement.prepare_with(record, text, labels)?;
    placed.prepared.share_body(&request.body);
    append(core, &record, std::slice::from_ref(&placed))
}

fn half_placement(core: &Core, producer_group: &str, text: &mut String) -> Placement {
    if properties::get(text, properties::PRODUCER_GROUP).is_none() {
        properties::push(text, properties::PRODUCER_GROUP, producer_group);
    }
    let immunity = properties::get(text, properties::CHECK_IMMUNITY_SECONDS)
        .and_then(|seconds| seconds.parse().ok())
        // Without a bound, one property would keep a message open for ever.
        .map(|seconds| Duration::from_secs(seconds).min(core.config.delay_max));
    Placement::Half {
        check_at_ms: later(
            core.config.clock.now_ms(),
            immunity.unwrap_or(core.config.transaction_timeout),
        ),
    }
}

fn store_batch<T>(
    core: &Core,
    header: Record,
    queue: QueueNumber,
    append: impl FnOnce(&Core, &Record, &[Placed]) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    if header.topic.starts_with(names::RETRY_PREFIX) {
        return Err(illegal("a batch cannot be sent to a retry topic"));
    }
    if core.store.backlog_bytes() > BACKLOG_BYTES_MAX {
        return Err(Refusal::new(
            ResponseCode::SYSTEM_BUSY,
            "the disk is behind on earlier batches",
        ));
    }
    let check_plain = |marks: &Marks, text| {
        let delayed = marks.delayed
            && Placement::by_delay(queue, text, &core.config)? != Placement::Queue(queue);
        if delayed || marks.transactional {
            Err(illegal("a batch cannot be delayed or transactional"))
        } else {
            Ok(())
        }
    };
    check_plain(&Marks::find(header.properties), header.properties)?;
    let mut entries = Vec::new();
    for entry in BatchEntry::decode_all(header.body) {
        let entry = entry.map_err(|error| {
            illegal(format!("entry {} of the batch is broken: {error}", entries.len() + 1))
        })?;
        let (marks, mut text) = (Marks::find(entry.properties), String::new());
        check_plain(&marks, entry.properties)?;
        marks.stamp(core, entry.properties, &mut text);
        entries.push((Record { flag: entry.flag, body: entry.body, ..header }, text, marks.labels));
    }
    let placed: Result<Vec<_>, _> = entries
        .iter_mut()
        .map(|(record, text, labels)| {
            Placement::Queue(queue).prepare_with(*record, text, Some(*labels))
        })
        .collect();
    append(core, &header, &placed?)
}

#[inline]
fn append(core: &Core, header: &Record, messages: &[Placed]) -> Result<(Ticket, Sent), Refusal> {
    let mut sent = Sent {
        ids: OffsetIds::default(),
        queue_id: header.queue_id as i32,
        queue_offset: 0,
        transaction_id: None,
        region: Some(Text::from_static(REGION)),
        trace_on: true,
        status: ResponseCode::SUCCESS,
    };
    let mut sequencer = core.sequencer_for(messages.iter().map(Placed::bytes).sum())?;
    for message in messages {
        let stamp = message.append(&mut sequencer);
        if sent.ids.0.is_empty() {
            sent.queue_offset = stamp.queue_offset.0 as i64;
        }
        sent.ids.0.push(OffsetId { store_host: header.store_host, offset: stamp.physical_offset });
    }
    Ok((sequencer.ticket(), sent))
}
