//! What a send stores, and what it is refused for.

use kerolox_broker::BrokerConfig;
use kerolox_protocol::message::{BODY_BYTES_MAX, PROPERTIES_BYTES_MAX};
use kerolox_protocol::requests::send::{SendMessage, Sent};
use kerolox_protocol::requests::topic::CreateTopic;
use kerolox_protocol::{Bytes, Encoding};

use crate::fixture::*;

fn queue_counts(node: &Node, name: &str) -> Option<(u32, u32, u32)> {
    let topic = node.broker.topics().into_iter().find(|topic| topic.topic_name == name)?;
    Some((topic.read_queue_nums, topic.write_queue_nums, topic.perm))
}

#[test]
fn a_message_comes_back_as_it_was_sent_in_either_encoding() {
    let node = Node::start();
    let mut wire = node.connect();
    for (offset, encoding) in [(0, Encoding::Json), (1, Encoding::Binary)] {
        wire.encoding = encoding;
        let request = SendMessage { flag: -7, sys_flag: 0x301, ..message([0, 255, 1, 2]) };
        let request = request.to(TOPIC, 2).with("UNIQ_KEY", "7f01ab").with("note", "消息 \"a\\b\"");
        let before = now_ms();
        let sent = wire.ok(&request);
        assert_eq!((sent.queue_id, sent.queue_offset, sent.trace_on), (2, offset, true));
        assert_eq!(sent.transaction_id.as_deref(), Some("7f01ab"));
        assert_eq!(sent.ids.0[0].store_host, node.address);

        let got = wire.pull(&pull(offset).of(TOPIC, 2)).remove(0);
        let record = got.record();
        assert_eq!((record.topic, record.queue_id, record.body), (TOPIC, 2, &request.body[..]));
        assert_eq!((record.flag, record.sys_flag, got.handle()), (-7, 0x301, handle(&sent)));
        assert_eq!((record.born_host, record.store_host), (wire.address(), node.address));
        assert_eq!(record.born_time_ms, request.born_time_ms);
        assert!((before..=now_ms()).contains(&record.store_time_ms));
        let stamps =
            "MSG_REGION\x01DefaultRegion\x02TRACE_ON\x01true\x02CLUSTER\x01DefaultCluster\x02";
        assert_eq!(record.properties, format!("{}{stamps}", request.properties.unwrap()));
    }
}

#[test]
fn a_forwarded_message_gets_this_brokers_stamps_once_and_a_unique_key() {
    let node = Node::start();
    let mut wire = node.connect();
    // 4.x clients leave the last separator out.
    let properties = Some("CLUSTER\x01elsewhere\x02a\x01b".into());
    wire.ok(&SendMessage { properties, ..message("m") });
    let got = wire.await_message(TOPIC, 0);
    assert_eq!(got.record().properties.matches("CLUSTER").count(), 1);
    assert_eq!((got.property("CLUSTER"), got.property("a")), (Some("DefaultCluster"), Some("b")));
    assert_eq!(got.property("UNIQ_KEY").map(str::len), Some(32));
}

#[test]
fn a_batch_is_stored_as_messages_with_their_own_properties() {
    let node = Node::start();
    let mut wire = node.connect();
    wire.ok(&message("before"));
    let entries = [1, 2, 3].map(|flag| {
        SendMessage { flag, ..message(format!("entry {flag}")) }.with("UNIQ_KEY", flag)
    });
    let sent = wire.ok(&batch(&entries).with("UNIQ_KEY", "of the batch"));
    assert_eq!((sent.queue_offset, sent.ids.0.len()), (1, 3));
    let got = wire.pull(&pull(1));
    assert_eq!(got.len(), 3);
    for ((got, id), flag) in got.iter().zip(&sent.ids.0).zip(1..) {
        assert_eq!((got.text(), got.record().flag), (format!("entry {flag}"), flag));
        assert_eq!(got.record().physical_offset, id.offset);
        assert_eq!(got.property("UNIQ_KEY"), Some(&*flag.to_string()));
        assert_eq!(got.property("TRACE_ON"), Some("true"));
    }
}

#[test]
fn bodies_up_to_the_limit_round_trip_alone_and_in_a_batch() {
    let node = Node::start();
    let mut wire = node.connect();
    let body = |bytes| [b"0123456".repeat(bytes / 7), vec![b'x'; bytes % 7]].concat();
    let framing = batch(&[message(""), message("")]).body.len();
    for bytes in [BODY_BYTES_MAX - 1, BODY_BYTES_MAX, BODY_BYTES_MAX + 1] {
        let parts = [body(bytes), body(bytes - framing - 9), body(9)].map(message);
        let start = wire.end_of(TOPIC) as usize;
        for request in [&parts[0], &batch(&parts[1..])] {
            assert_eq!(request.body.len(), bytes);
            if bytes <= BODY_BYTES_MAX {
                wire.ok(request);
            } else {
                wire.refused(request, 13, "4194305 bytes is over the limit of 4194304");
            }
        }
        let stored = wire.read_queue(TOPIC, 0).split_off(start);
        let expected = if bytes <= BODY_BYTES_MAX { &parts[..] } else { &[] };
        assert!(stored.iter().map(|it| it.record().body).eq(expected.iter().map(|it| &it.body)));
    }
}

#[test]
fn properties_may_fill_their_limit_with_the_brokers_own() {
    let node = Node::start();
    let mut wire = node.connect();
    let padded = |bytes| message("m").with("pad", "x".repeat(bytes));
    wire.ok(&padded(1));
    let room = PROPERTIES_BYTES_MAX + 1 - wire.await_message(TOPIC, 0).record().properties.len();
    wire.refused(&padded(room + 1), 13, "32768 bytes");
    wire.ok(&padded(room));
    assert_eq!(wire.await_message(TOPIC, 1).record().properties.len(), PROPERTIES_BYTES_MAX);
}

/// Each with its code and a part of its remark.
fn bad_sends() -> Vec<(SendMessage, i32, &'static str)> {
    let (good, long) = (|| message("m"), "x".repeat(PROPERTIES_BYTES_MAX));
    let pair = batch(&[good(), good()]);
    let cut = |bytes: Bytes| SendMessage { body: bytes, ..pair.clone() };
    vec![
        (message(""), 1, "body is empty"),
        (batch(&[]), 1, "body is empty"),
        (good().to(TOPIC, QUEUES), 29, "no queue 4"),
        (good().to(TOPIC, i32::MAX), 29, "no queue 2147483647"),
        (good().to("a b", 0), 29, "contains ' '"),
        (good().to("../up", 0), 29, "contains '.'"),
        (good().to(&"t".repeat(128), 0), 29, "longer than 127"),
        (good().to("%RETRY%", 0), 29, "group name \"\" is empty"),
        (good().to("SCHEDULE_TOPIC_XXXX", 0), 16, "only the broker"),
        (good().to("RMQ_SYS_TRANS_HALF_TOPIC", 0), 16, "only the broker"),
        (SendMessage { default_topic: TOPIC.into(), ..good().to("new", 0) }, 17, "\"new\""),
        (good().with("pad", &long), 13, "properties take"),
        (good().with("DELAY", "soon"), 13, "DELAY must be a whole number"),
        (good().with("TIMER_DELAY_SEC", "1.5"), 13, "TIMER_DELAY_SEC"),
        (good().with("TIMER_DELAY_SEC", i64::MAX), 13, "over the limit"),
        (good().with("TIMER_DELAY_MS", 3 * 24 * 3_600_000 + 1), 13, "over the limit"),
        (good().with("TIMER_DELIVER_MS", i64::MAX), 13, "over the limit"),
        (half("m").with("DELAY", "soon"), 13, "DELAY"),
        (pair.clone().with("DELAY", 1), 13, "batch cannot be delayed"),
        (batch(&[good(), good().with("TIMER_DELAY_MS", 5000)]), 13, "batch cannot be delayed"),
        (batch(&[good(), half("m")]), 13, "transactional"),
        (batch(&[good(), good().with("pad", &long[9..])]), 13, "properties take"),
        (pair.clone().to("%RETRY%billing", 0), 13, "retry topic"),
        (cut(pair.body.slice(..pair.body.len() - 1)), 13, "entry 2 of the batch"),
        (cut([&pair.body[..], b"\0"].concat().into()), 13, "entry 3 of the batch"),
    ]
}

#[test]
fn a_refused_send_names_its_cause_and_leaves_no_gap() {
    let node = Node::start();
    let mut wire = node.connect();
    let mut expected = Vec::new();
    for (request, code, cause) in bad_sends() {
        wire.refused(&request, code, cause);
        assert_eq!(wire.ok(&message(cause)).queue_offset, expected.len() as i64);
        expected.push(cause);
    }
    let node = node.restart();
    let stored: Vec<_> = node.connect().read_queue(TOPIC, 0).iter().map(Delivered::text).collect();
    assert_eq!(stored, expected);
}

#[test]
fn a_refused_send_creates_no_topic() {
    let node = Node::start();
    let mut wire = node.connect();
    let before = node.broker.topics().len();
    for (mut request, code, cause) in bad_sends() {
        if &*request.topic == TOPIC {
            request.topic = "new".into();
        }
        wire.refused(&request, code, cause);
    }
    // Whatever was written before this is stored when it is answered.
    wire.ok(&message("m"));
    assert_eq!(node.broker.topics().len(), before);
}

#[test]
fn a_first_send_creates_its_topic_before_it_is_answered() {
    let node = Node::start();
    let mut wire = node.connect();
    for (name, asked, made) in [("four", 4, 4), ("capped", 100, 8)] {
        wire.ok(&SendMessage { default_queue_count: asked, ..message("m").to(name, made - 1) });
        assert_eq!(queue_counts(&node, name), Some((made as u32, made as u32, 6)));
    }
    assert_eq!(queue_counts(&node, "TBW102"), Some((8, 8, 7)));
    for name in ["DefaultCluster", "broker-a", "DefaultCluster_REPLY_TOPIC", "RMQ_SYS_TRACE_TOPIC"]
    {
        assert!(queue_counts(&node, name).is_some(), "{name}");
    }
}

#[test]
fn without_automatic_creation_only_a_retry_topic_is_made() {
    let node = Node::with(BrokerConfig { auto_create_topics: false, ..BrokerConfig::default() });
    let mut wire = node.connect();
    assert_eq!(queue_counts(&node, "TBW102"), None);
    wire.refused(&message("m").to("new", 0), 17, "\"new\" does not exist");
    wire.ok(&message("m").to("%RETRY%billing", 0));
    assert_eq!(queue_counts(&node, "%RETRY%billing"), Some((1, 1, 6)));
}

#[test]
fn a_bad_topic_setting_is_refused() {
    let node = Node::start();
    let mut wire = node.connect();
    wire.refused(&topic("a/b", 1), 29, "contains '/'");
    wire.refused(&topic("TBW102", 1), 29, "belongs to the broker");
    wire.refused(&topic("new", -1), 29, "readQueueNums is -1");
    wire.refused(&topic("new", i32::MAX), 29, "over the limit");
    wire.refused(
        &CreateTopic { filter_type: "x".into(), ..topic("new", 1) },
        29,
        "topicFilterType",
    );
    assert_eq!(queue_counts(&node, "new"), None);
}

#[test]
fn fewer_queues_hide_messages_and_more_bring_them_back() {
    let node = Node::start();
    let mut wire = node.connect();
    wire.ok(&message("kept").to(TOPIC, 3));
    wire.ok(&topic(TOPIC, 2));
    wire.refused(&message("m").to(TOPIC, 3), 29, "has 2 queues");
    wire.refused(&pull(0).of(TOPIC, 3), 29, "has 2 queues");
    wire.ok(&topic(TOPIC, 6));
    assert_eq!(wire.bodies(&pull(0).of(TOPIC, 3)), ["kept"]);
    assert_eq!(wire.ok(&message("m").to(TOPIC, 5)).queue_offset, 0);
}

#[test]
fn the_broker_chooses_a_queue_when_asked_to() {
    let node = Node::start();
    let mut wire = node.connect();
    let chosen = wire.ok(&message("any").to(TOPIC, -1)).queue_id;
    assert_eq!(wire.bodies(&pull(0).of(TOPIC, chosen)), ["any"]);
    for (priority, queue_id) in [(2, 2), (99, QUEUES - 1)] {
        assert_eq!(wire.ok(&message("m").with("_SYS_MSG_PRIORITY_", priority)).queue_id, queue_id);
    }
}

#[test]
fn pipelined_sends_are_stored_in_arrival_order() {
    let node = Node::start();
    let mut wire = node.connect();
    let mut bytes = Vec::new();
    // The first of them creates the topic.
    let numbered = |number: i64| message(number.to_string()).to("new", 0);
    let calls: Vec<_> =
        (0..2000).map(|number| wire.encode(&numbered(number), &mut bytes)).collect();
    wire.write(&bytes);
    (2000..2100).for_each(|number| wire.oneway(&numbered(number)));
    for (opaque, number) in calls.into_iter().zip(0..) {
        assert_eq!(wire.finish::<Sent>(opaque).unwrap().queue_offset, number);
    }
    wire.oneway(&message(""));
    assert_eq!(wire.ok(&numbered(2100)).queue_offset, 2100);
    let stored = wire.read_queue("new", 0);
    assert!(stored.iter().map(Delivered::text).eq((0..=2100).map(|number| number.to_string())));
    assert!(wire.unclaimed.is_empty(), "a oneway send was answered");
}
