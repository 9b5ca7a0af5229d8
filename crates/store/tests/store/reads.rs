//! Pulls and look-ups, from the tail, from indexes in memory and from index files.

use fastrand::Rng;
use kerolox_protocol::message::properties::{self, KEYS, TAGS, UNIQUE_KEY};
use kerolox_protocol::message::{PhysicalOffset, QueueOffset, Record};
use kerolox_store::{
    Blocking, Filter, Flush, KeyKind, KeyQuery, Limits, Prepared, QueueNumber, ReadError, TagHash,
};

use crate::fixture::*;

const QUEUES: u32 = 3;
const FIRST: QueueNumber = QueueNumber(0);

/// Runs `check` on a store of many segments and what each queue was sent, live and after both kinds of restart.
fn with_history(check: impl Fn(&Rig, &[Vec<Message>])) {
    let (rig, mut rng) = (Rig::new(Flush::Sync, 24 << 10, QUEUES), Rng::with_seed(1));
    let mut sent = vec![Vec::new(); QUEUES as usize];
    for batch in 0..40 {
        rig.commit(|sequencer| {
            for n in 0..rng.u32(1..20) {
                // The last queue skips whole segments.
                let queue = rng.u32(..if batch % 15 == 3 { QUEUES } else { QUEUES - 1 });
                let (tag, keys) =
                    (["a", "b", "c", ""][rng.usize(..4)], format!("all k{} all", rng.u8(..9)));
                let properties =
                    props(&[(TAGS, tag), (KEYS, &keys), (UNIQUE_KEY, &format!("{batch}-{n}"))]);
                sent[queue as usize].push(append(
                    sequencer,
                    queue,
                    &"x".repeat(rng.usize(..400)),
                    &properties,
                ));
            }
        });
        let time = rig.sequencer().unwrap().store_time_ms();
        while batch % 4 == 0 && rig.sequencer().unwrap().store_time_ms() < time + 2 {}
    }
    assert!(rig.stats().segments > 5);
    check(&rig, &sent);
    check(&Rig::from(rig.disk.after_kill()).unwrap(), &sent);
    check(&Rig::from(rig.stop()).unwrap(), &sent);
}

fn size(message: &Message) -> usize {
    record(&message.body, &message.properties).encoded_len()
}

#[test]
fn a_pull_returns_the_matches_before_its_next_offset_within_its_limits() {
    with_history(|rig, sent| {
        let mut rng = Rng::with_seed(2);
        for _ in 0..400 {
            let queue = rng.u32(..QUEUES);
            let all = &sent[queue as usize];
            let from = rng.usize(..all.len());
            let limits = Limits {
                messages: rng.u32(1..40),
                bytes: rng.usize(..12_000),
                entries: rng.u32(1..150),
            };
            let (by_tag, by_key) = (rng.bool(), rng.bool());
            let hashes = ["a", "c"].map(TagHash::of);
            let has_key = |all: &[u8]| all.windows(2).any(|it| it == b"k1" || it == b"k2");
            let filter =
                Filter { tags: by_tag.then_some(&hashes), properties: by_key.then_some(&has_key) };
            let tag_fits = |it: &Message| {
                !by_tag || matches!(properties::get(&it.properties, TAGS), Some("a" | "c"))
            };
            let mut out = b"kept".to_vec();
            let pulled = rig
                .read(
                    QueueNumber(queue),
                    QueueOffset(from as u64),
                    limits,
                    filter,
                    Blocking::Yes,
                    &mut out,
                )
                .unwrap();

            let (next, records) = (pulled.next.0 as usize, out.strip_prefix(b"kept").unwrap());
            let fits =
                |it: &&Message| tag_fits(it) && (!by_key || has_key(it.properties.as_bytes()));
            let expected: Vec<_> = all[from..next].iter().filter(fits).cloned().collect();
            assert_eq!(decode(records), expected);
            assert_eq!(
                (pulled.count as usize, pulled.bounds.max.0 as usize),
                (expected.len(), all.len())
            );
            assert!(
                next > from
                    && next - from <= limits.entries as usize
                    && pulled.count <= limits.messages
            );
            assert!(records.len() <= limits.bytes || pulled.count == 1);
            let stopped_for_a_reason = next == all.len()
                || next - from == limits.entries as usize
                || pulled.count == limits.messages
                || (pulled.count > 0 && records.len() + size(&all[next]) > limits.bytes);
            assert!(stopped_for_a_reason, "{from} {limits:?} {pulled:?}");
        }
    });
}

#[test]
fn a_pull_outside_a_queue_names_the_nearer_bound() {
    let rig = Rig::new(Flush::Sync, 16 << 10, 1);
    rig.send(0, "only");
    for (queue, from, next) in [(0, 1, 1), (0, u64::MAX, 1), (7, 3, 0)] {
        let (queue, from, mut out) = (QueueNumber(queue), QueueOffset(from), Vec::new());
        let pulled =
            rig.read(queue, from, NO_LIMITS, Filter::default(), Blocking::No, &mut out).unwrap();
        assert_eq!((pulled.count, pulled.next.0, out.len()), (0, next, 0));
    }
}

#[test]
fn a_read_that_may_not_block_gets_the_tail_but_not_cold_data() {
    let rig = Rig::new(Flush::Sync, 256 << 10, 1);
    let sent: Vec<_> = (0..10).map(|_| rig.send(0, &"x".repeat(5_000))).collect();
    rig.disk.set(|faults| faults.cold_from = Some(0));
    let read = |from, blocking| {
        let mut out = Vec::new();
        let result =
            rig.read(FIRST, QueueOffset(from), NO_LIMITS, Filter::default(), blocking, &mut out);
        (result, decode(&out))
    };

    assert_eq!(read(9, Blocking::No).1, sent[9..]);
    assert!(
        matches!(read(0, Blocking::No), (Err(ReadError::WouldBlock), found) if found.is_empty())
    );
    assert!(matches!(
        rig.message(PhysicalOffset(1), Blocking::No, &mut vec![]),
        Err(ReadError::WouldBlock)
    ));
    assert_eq!(read(0, Blocking::Yes).1, sent);

    rig.disk.set(|faults| faults.cold_from = Some(20_000));
    assert!(rig.message(PhysicalOffset(1), Blocking::No, &mut vec![]).is_ok());
    assert!(
        matches!(read(0, Blocking::No), (Err(ReadError::WouldBlock), found) if found.is_empty()),
        "a read does not end early where memory does"
    );
}

#[test]
fn a_queue_takes_one_read_per_batch_and_other_tags_take_none() {
    let rig = Rig::new(Flush::Sync, 1 << 20, 8);
    for _ in 0..4 {
        rig.commit(|sequencer| {
            (0..64).for_each(|n| drop(append(sequencer, n % 8, "x", &props(&[(TAGS, "a")]))))
        });
    }
    let rig = Rig::from(rig.disk.after_kill()).unwrap();
    let reads_for = |tag| {
        let (before, tags) = (rig.disk.reads(), [TagHash::of(tag)]);
        let filter = Filter { tags: Some(&tags), properties: None };
        let pulled =
            rig.read(FIRST, QueueOffset(0), NO_LIMITS, filter, Blocking::No, &mut vec![]).unwrap();
        (pulled.count, pulled.next.0, rig.disk.reads() - before)
    };
    assert_eq!([reads_for("a"), reads_for("b")], [(32, 32, 4), (0, 32, 0)]);
}

#[test]
fn a_physical_offset_finds_its_message_and_queue_or_nothing() {
    with_history(|rig, sent| {
        for (queue, message) in
            (0..).zip(sent).flat_map(|(queue, all)| all.iter().map(move |it| (queue, it)))
        {
            let mut out = Vec::new();
            let found =
                rig.message(message.stamp.physical_offset, Blocking::Yes, &mut out).unwrap();
            assert_eq!((found, decode(&out)), (Some(QueueNumber(queue)), vec![message.clone()]));
        }
        for absent in [0, sent.concat().len() as u64 + 1, u64::MAX] {
            assert_eq!(
                rig.message(PhysicalOffset(absent), Blocking::No, &mut vec![]).unwrap(),
                None
            );
        }
    });
}

#[test]
fn neighbours_are_read_together_within_a_limit() {
    with_history(|rig, sent| {
        let offset = |message: &Message| message.stamp.physical_offset;
        let mut mixed = sent.concat();
        mixed.sort_by_key(offset);
        let every_third: Vec<_> = sent[0].iter().step_by(3).cloned().collect();
        let backwards: Vec<_> = sent[1].iter().rev().cloned().collect();
        for (wanted, together) in
            [(&sent[0], true), (&every_third, true), (&mixed, false), (&backwards, false)]
        {
            let mut offsets: Vec<_> = wanted.iter().map(offset).collect();
            offsets.push(PhysicalOffset(mixed.len() as u64 + 1));
            let (mut found, mut reads) = (Vec::new(), 0);
            while found.len() < wanted.len() {
                let mut out = Vec::new();
                let count = rig.neighbours(&offsets[found.len()..], 4000, &mut out);
                assert!(count > 0 && count == decode(&out).len() && out.len() <= 4000);
                found.extend(decode(&out));
                reads += 1;
            }
            assert_eq!(&found, wanted);
            assert!(!together || reads * 3 < wanted.len(), "{reads} reads for {}", wanted.len());
            assert_eq!(rig.neighbours(&offsets[found.len()..], 4000, &mut vec![]), 0);
        }
    });
}

#[test]
fn times_and_offsets_lead_to_each_other() {
    with_history(|rig, sent| {
        for (queue, all) in (0..).map(QueueNumber).zip(sent) {
            let times: Vec<_> = all.iter().map(|message| message.stamp.store_time_ms).collect();
            let mut probes: Vec<_> =
                times.iter().flat_map(|&time| [time - 1, time, time + 1]).collect();
            probes.sort();
            probes.dedup();
            for probe in probes {
                let first = times.iter().position(|&time| time >= probe).unwrap_or(times.len());
                let last =
                    times.iter().rposition(|&time| time <= probe).map(|at| QueueOffset(at as u64));
                assert_eq!(rig.first_offset_from(queue, probe).unwrap(), QueueOffset(first as u64));
                assert_eq!(rig.last_offset_until(queue, probe).unwrap(), last);
                let time = rig.store_time_ms(queue, QueueOffset(first as u64)).unwrap();
                assert_eq!(time, times.get(first).copied());
            }
        }
    });
}

fn query(kind: KeyKind, key: &str) -> KeyQuery<'_> {
    KeyQuery {
        topic: TOPIC,
        kind,
        key,
        time_ms: 0..=i64::MAX,
        messages_max: u32::MAX,
        bytes_max: usize::MAX,
    }
}

fn found(rig: &Rig, query: &KeyQuery) -> Vec<Message> {
    let mut out = Vec::new();
    assert_eq!(rig.query(query, &mut out).unwrap() as usize, decode(&out).len());
    decode(&out)
}

#[test]
fn a_key_query_finds_each_match_once_newest_first() {
    with_history(|rig, sent| {
        let mut all = sent.concat();
        all.sort_by_key(|message| std::cmp::Reverse(message.stamp.physical_offset));
        let having = |text: &str| {
            all.iter().filter(|it| it.properties.contains(text)).cloned().collect::<Vec<_>>()
        };
        assert_eq!(found(rig, &query(KeyKind::Key, "k3")), having(" k3 "));
        assert_eq!(found(rig, &query(KeyKind::Unique, "7-0")), having("\u{1}7-0\u{2}"));
        assert_eq!(found(rig, &query(KeyKind::Tag, "b")), having("\u{1}b\u{2}"));
        assert_eq!(found(rig, &query(KeyKind::Unique, "k3")), []);

        let every = query(KeyKind::Key, "all");
        assert_eq!(found(rig, &KeyQuery { topic: "other", ..every.clone() }), []);
        assert_eq!(found(rig, &KeyQuery { messages_max: 100, ..every.clone() }), all[..100]);
        assert_eq!(found(rig, &KeyQuery { bytes_max: 0, ..every.clone() }), all[..1]);
        let time_ms = all[250].stamp.store_time_ms..=all[120].stamp.store_time_ms;
        let within: Vec<_> =
            all.iter().filter(|it| time_ms.contains(&it.stamp.store_time_ms)).cloned().collect();
        assert_eq!(found(rig, &KeyQuery { time_ms, ..every }), within);
    });
}

#[test]
fn tags_that_share_a_hash_are_told_apart_by_their_properties() {
    let mut seen = std::collections::HashMap::new();
    let twins = (0..)
        .map(|n: u32| n.to_string())
        .find_map(|key| Some([seen.insert(TagHash::of(&key), key.clone())?, key]));
    let twins = twins.unwrap();
    let rig = Rig::new(Flush::Sync, 16 << 10, 1);
    let sent =
        twins.each_ref().map(|tag| rig.commit(|it| append(it, 0, "x", &props(&[(TAGS, tag)]))));
    let exact = |all: &[u8]| properties::get(str::from_utf8(all).unwrap(), TAGS) == Some(&twins[1]);
    let filter = Filter { tags: Some(&[TagHash::of(&twins[1])]), properties: Some(&exact) };
    let mut out = Vec::new();
    rig.read(FIRST, QueueOffset(0), NO_LIMITS, filter, Blocking::No, &mut out).unwrap();
    assert_eq!(decode(&out), sent[1..]);
}

#[test]
fn an_unindexed_message_is_read_but_not_found() {
    let (rig, properties) = (Rig::new(Flush::Sync, 16 << 10, 1), props(&[(KEYS, "key")]));
    let born_host = "[::1]:5000".parse().unwrap();
    rig.commit(|it| {
        it.message(FIRST, &Prepared::unindexed(Record { born_host, ..record("half", &properties) }))
    });
    let rig = Rig::from(rig.stop()).unwrap();
    assert_eq!(bodies(&rig, 0), ["half"]);
    assert_eq!(found(&rig, &query(KeyKind::Key, "key")), []);
}

#[test]
fn totals_cover_every_segment() {
    with_history(|rig, sent| {
        let (stats, all) = (rig.stats(), sent.concat());
        let times = all.iter().map(|message| message.stamp.store_time_ms);
        assert_eq!(
            (stats.first_physical_offset.0, stats.next_physical_offset.0),
            (1, all.len() as u64 + 1)
        );
        assert_eq!(
            (stats.earliest_store_time_ms, stats.latest_store_time_ms),
            (times.clone().min(), times.max())
        );
        assert_eq!(stats.queues, QUEUES);
        assert!(stats.log_bytes > all.iter().map(size).sum::<usize>() as u64);
        let within =
            |queue, bytes| rig.starts_within(QueueNumber(queue), bytes, Blocking::Yes).unwrap();
        assert_eq!(
            [within(2, stats.log_bytes), within(2, stats.log_bytes / 2), within(9, 0)],
            [true, false, true]
        );
    });
}

#[test]
fn a_property_filter_tests_a_bounded_number_of_bytes_and_reports_its_progress() {
    let rig = Rig::new(Flush::Sync, 4 << 20, 1);
    for kib in [700, 700, 700, 3000, 700] {
        rig.send(0, &"x".repeat(kib << 10));
    }
    let filter = Filter { tags: None, properties: Some(&|_| false) };
    let next = |from| {
        let (queue, from) = (QueueNumber(0), QueueOffset(from));
        rig.read(queue, from, NO_LIMITS, filter, Blocking::Yes, &mut vec![]).unwrap().next.0
    };
    assert_eq!([0, 2, 3, 4].map(next), [2, 3, 4, 5]);
}

#[test]
fn a_filter_believes_only_intact_properties_and_returns_only_intact_records() {
    // The longer body makes the store look at a record's ends first, and the longer value lies outside them.
    for (body_bytes, value_bytes) in [(100, 1), (20_000, 1), (20_000, 5_000)] {
        let rig = Rig::new(Flush::Sync, 1 << 20, 1);
        let sent = rig.commit(|it| {
            ["a", "b", "c", "d", "e", "f"].map(|name| {
                let body = format!("{}body-{name}", "x".repeat(body_bytes));
                let value = format!("value-{name}{}", "y".repeat(value_bytes));
                append(it, 0, &body, &props(&[("name", &value)]))
            })
        });
        let image = rig.stop();
        let read = |damaged: &str| {
            let mut image = image.clone();
            let log = image.get_mut("0000000001.log").unwrap();
            let at = memchr::memmem::find(log, damaged.as_bytes()).unwrap();
            log[at] ^= 1;
            let test = |all: &[u8]| memchr::memmem::find(all, b"value-f").is_some();
            let (filter, mut out) = (Filter { tags: None, properties: Some(&test) }, Vec::new());
            let rig = Rig::from(image).unwrap();
            let pulled =
                rig.read(FIRST, QueueOffset(0), NO_LIMITS, filter, Blocking::Yes, &mut out);
            pulled.map(|_| decode(&out))
        };
        for unwanted in ["body-a", "body-b", "body-c", "body-d", "body-e"] {
            assert_eq!(read(unwanted).unwrap(), sent[5..]);
        }
        for damaged in ["value-a", "value-f", "body-f"] {
            assert!(matches!(read(damaged), Err(ReadError::Damaged(_))), "{damaged}");
        }
    }
}

#[test]
fn the_next_pull_of_a_sealed_segment_finds_its_entries_in_memory() {
    let rig = Rig::new(Flush::Sync, 1 << 20, 1);
    rig.commit(|it| (0..64).for_each(|_| drop(append(it, 0, "x", ""))));
    let rig = Rig::from(rig.stop()).unwrap();
    let reads_from = |from| {
        let (before, limits) = (rig.disk.reads(), Limits { messages: 32, ..NO_LIMITS });
        rig.read(FIRST, QueueOffset(from), limits, Filter::default(), Blocking::Yes, &mut vec![])
            .unwrap();
        rig.disk.reads() - before
    };
    assert_eq!([0, 32].map(reads_from), [2, 1]);
}

/// Adds `rounds` batches of one message for each of 40 queues.
fn interleave(rig: &Rig, rounds: usize, sent: &mut [Vec<Message>; 40]) {
    for _ in 0..rounds {
        rig.commit(|sequencer| {
            for (queue, sent) in (0..).zip(&mut *sent) {
                let body = format!("{queue}/{}/{}", sent.len(), "x".repeat(500));
                sent.push(append(sequencer, queue, &body, ""));
            }
        });
    }
}

fn read_cached(rig: &Rig, queue: u32) -> Result<Vec<Message>, ReadError> {
    let (queue, mut out) = (QueueNumber(queue), Vec::new());
    rig.read(queue, QueueOffset(0), NO_LIMITS, Filter::default(), Blocking::No, &mut out)?;
    Ok(decode(&out))
}

#[test]
fn interleaved_queues_share_their_reads_while_the_segment_grows() {
    let (rig, mut sent) = (Rig::new(Flush::Sync, 8 << 20, 40), [const { Vec::new() }; 40]);
    for _ in 0..4 {
        interleave(&rig, 8, &mut sent);
        let before = rig.disk.reads();
        (0..40)
            .for_each(|queue| assert!(read_cached(&rig, queue).unwrap() == sent[queue as usize]));
        assert!(rig.disk.reads() - before < 300, "{} reads", rig.disk.reads() - before);
    }
}

#[test]
fn a_record_that_was_read_with_its_neighbours_is_checked_too() {
    let (rig, mut sent) = (Rig::new(Flush::Sync, 8 << 20, 40), [const { Vec::new() }; 40]);
    interleave(&rig, 32, &mut sent);
    let mut image = rig.stop();
    let log = image.get_mut("0000000001.log").unwrap();
    let at = memchr::memmem::find(log, b"39/0/x").unwrap();
    log[at] ^= 1;
    let rig = Rig::from(image).unwrap();
    assert!(read_all(&rig, 0) == sent[0]);
    (0..39).for_each(|queue| assert!(read_cached(&rig, queue).unwrap() == sent[queue as usize]));

    let before = rig.disk.reads();
    assert!(matches!(read_cached(&rig, 39), Err(ReadError::Damaged(_))));
    assert_eq!(rig.disk.reads(), before);
}
