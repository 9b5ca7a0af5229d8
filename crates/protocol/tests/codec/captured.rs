//! The frames in `tests/captured`, whose README says what they hold.

use kerolox_protocol::message::{BatchEntry, BodyCrc, OffsetId, Record, properties};
use kerolox_protocol::requests::membership::*;
use kerolox_protocol::requests::offset::{QueryConsumerOffset, UpdateConsumerOffset};
use kerolox_protocol::requests::{
    pull::PullMessage, route::GetRoute, send::SendMessage, topic::CreateTopic,
};
use kerolox_protocol::{Encoding, Frame, Language, Payload, Request, RequestCode, ResponseCode};

use crate::decode;

const NOTE: &str = r#"café 消息 🚀 "quoted" back\slash"#;
/// Each capture's files, the suffix of its topic and group, and its client's version.
const CAPTURES: [(&str, &str, i32); 5] = [
    ("java-5.5.1-json", "5-json", 515),
    ("java-5.5.1-binary", "5-binary", 515),
    ("java-4.9.8-json", "4-json", 409),
    ("java-4.9.8-binary", "4-binary", 409),
    ("go-json", "go", 317),
];

fn read(name: &str, kind: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/captured/{name}.{kind}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

struct Capture {
    requests: Vec<Frame>,
    replies: Vec<Frame>,
    topic: String,
    group: String,
    version: i32,
    go: bool,
}

fn captures() -> [Capture; 5] {
    CAPTURES.map(|(name, suffix, version)| Capture {
        requests: decode([&*read(name, "requests")]).unwrap(),
        replies: decode([&*read(name, "replies")]).unwrap(),
        topic: format!("Captured-{suffix}"),
        group: format!("readers-{suffix}"),
        version,
        go: suffix == "go",
    })
}

impl Capture {
    fn request<R: Request>(&self, at: usize) -> R {
        assert!(R::CODES.contains(&RequestCode(self.requests[at].head.code)));
        R::from_frame(&self.requests[at]).unwrap()
    }

    fn call<R: Request>(&self, at: usize) -> (R, R::Reply) {
        let opaque = self.requests[at].head.opaque;
        let reply = self.replies.iter().find(|reply| reply.head.opaque == opaque).unwrap();
        assert!(reply.head.is_response() && R::Reply::is_reply(reply.response_code()));
        (self.request(at), R::Reply::from_frame(reply).unwrap())
    }
}

#[test]
fn a_stream_split_at_any_byte_gives_the_same_frames() {
    for (name, ..) in CAPTURES {
        for bytes in [read(name, "requests"), read(name, "replies")] {
            let whole = decode([&*bytes]).unwrap();
            assert!(whole.len() >= 9);
            assert_eq!(decode(bytes.chunks(1)).unwrap(), whole);
            for at in 0..bytes.len() {
                assert!(decode([&bytes[..at], &bytes[at..]]).unwrap() == whole, "{name} at {at}");
            }
        }
    }
}

#[test]
fn heads_are_read_and_every_frame_survives_both_encodings() {
    for capture in captures() {
        let language = if capture.go { Language::GO } else { Language::JAVA };
        let encoding =
            if capture.topic.ends_with("binary") { Encoding::Binary } else { Encoding::Json };
        for (at, Frame { head, .. }) in capture.requests.iter().enumerate() {
            assert_eq!(
                (head.language, head.version, head.encoding),
                (language, capture.version, encoding)
            );
            assert_eq!((head.is_response(), head.is_oneway()), (false, at == 9 && !capture.go));
        }
        for mut frame in capture.requests.into_iter().chain(capture.replies) {
            for encoding in [Encoding::Json, Encoding::Binary] {
                frame.head.encoding = encoding;
                assert_eq!(decode([&*frame.to_bytes().unwrap()]).unwrap(), [frame.clone()]);
            }
        }
    }
}

#[test]
fn topics_and_routes() {
    for capture in captures() {
        assert_eq!(capture.request::<GetRoute>(0).topic, capture.topic);
        assert_eq!(capture.replies[0].response_code(), ResponseCode::TOPIC_NOT_EXIST);
        assert!(capture.replies[0].remark.contains(&capture.topic));

        let (create, ()) = capture.call::<CreateTopic>(1);
        assert_eq!((create.read_queue_count, create.write_queue_count, create.perm), (1, 1, 6));
        assert_eq!(
            (&*create.topic, create.attributes, create.ordered),
            (&*capture.topic, None, false)
        );

        let route = capture.call::<GetRoute>(2).1.parse().unwrap();
        assert_eq!(route.broker_datas[0].broker_addrs[&0], "127.0.0.1:10911");
        assert_eq!(
            (&*route.queue_datas[0].broker_name, route.queue_datas[0].perm),
            ("broker-a", 6)
        );
    }
}

#[test]
fn a_send_and_a_batch() {
    for capture in captures() {
        let (send, sent) = capture.call::<SendMessage>(3);
        assert_eq!((&*send.producer_group, &*send.topic), ("writers", &*capture.topic));
        assert_eq!(
            (send.queue_id, send.flag, send.batch, &*send.body),
            (0, 7, false, &b"hello"[..])
        );
        let pairs = send.properties.unwrap();
        let values = ["TAGS", "KEYS", "note"].map(|name| properties::get(&pairs, name).unwrap());
        assert_eq!(values, ["TagA", "key-1 key-2", NOTE]);
        assert_eq!(sent.transaction_id.as_deref(), properties::get(&pairs, "UNIQ_KEY"));
        assert_eq!((sent.queue_offset, sent.ids.0.len(), sent.trace_on), (0, 1, true));

        let (batch, sent) = capture.call::<SendMessage>(4);
        let entries: Vec<_> = BatchEntry::decode_all(&batch.body).map(Result::unwrap).collect();
        let seen =
            entries.iter().map(|entry| (entry.body, properties::get(entry.properties, "KEYS")));
        assert!(seen.eq([(&b"first"[..], Some("batch-1")), (b"second", Some("batch-2"))]));
        assert_eq!((batch.batch, sent.queue_offset, sent.ids.0.len()), (true, 1, 2));
        let mut encoded = Vec::new();
        entries.iter().for_each(|entry| entry.encode(&mut encoded));
        assert_eq!(encoded, batch.body);
    }
}

#[test]
fn a_pull_brings_records_that_encode_to_the_same_bytes() {
    for capture in captures() {
        let (pull, pulled) = capture.call::<PullMessage>(8);
        assert_eq!((&*pull.group, &*pull.topic), (&*capture.group, &*capture.topic));
        assert_eq!((pull.queue_offset, pull.messages_max, pull.sys_flag), (0, 32, 2));
        assert_eq!(
            (pull.hold_ms, pull.expression),
            (if capture.go { 20_000 } else { 15_000 }, None)
        );
        assert_eq!((pulled.next_offset, pulled.min_offset, pulled.max_offset), (3, 0, 3));

        let records: Vec<_> = Record::decode_all(&pulled.records).map(Result::unwrap).collect();
        let seen = records.iter().map(|record| (record.queue_offset.0, record.body));
        assert!(seen.eq([(0, &b"hello"[..]), (1, b"first"), (2, b"second")]));
        assert_eq!(properties::get(records[0].properties, "note"), Some(NOTE));
        let ids = records
            .iter()
            .map(|at| OffsetId { store_host: at.store_host, offset: at.physical_offset });
        assert!(ids.eq([3, 4].into_iter().flat_map(|at| capture.call::<SendMessage>(at).1.ids.0)));

        let mut encoded = Vec::new();
        records.iter().for_each(|record| record.encode(BodyCrc::of(record.body), &mut encoded));
        assert_eq!(encoded, pulled.records);
    }
}

#[test]
fn membership_and_offsets() {
    for capture in captures() {
        let client_id = if capture.go { "@capture" } else { "127.0.0.1@capture" };
        let heartbeat = capture.call::<Heartbeat>(5).0.client.parse().unwrap();
        let consumer = &heartbeat.consumer_data_set[0];
        assert_eq!((&*heartbeat.client_id, &consumer.group_name), (client_id, &capture.group));
        assert_eq!(consumer.message_model, MessageModel::Clustering);
        let subscription =
            consumer.subscription_data_set.iter().find(|to| to.topic == capture.topic);
        assert_eq!(subscription.unwrap().sub_string, "TagA || TagB");

        let (_, members) = capture.call::<GetConsumerList>(6);
        assert_eq!(members.parse().unwrap().consumer_id_list, [client_id]);
        let (query, found) = capture.call::<QueryConsumerOffset>(7);
        assert_eq!(
            (&*query.group, query.zero_if_not_found, found.offset),
            (&*capture.group, None, 0)
        );
        assert_eq!(capture.request::<UpdateConsumerOffset>(9).offset, 3);
        if !capture.go {
            let (leave, ()) = capture.call::<UnregisterClient>(10);
            assert_eq!((&*leave.client_id, leave.producer_group), (client_id, None));
        }
    }
}
