//! Races, crowds, and peers that do not keep up.

use std::collections::BTreeMap;
use std::io::Write;
use std::thread;

use kerolox_broker::BrokerConfig;
use kerolox_protocol::requests::pull::Pulled;
use kerolox_protocol::requests::send::Sent;
use kerolox_protocol::{Encoding, ResponseCode};
use kerolox_remoting::{Connection, Settings};
use kerolox_store::{Flush, Options};

use crate::fixture::*;

fn unsynced_node(options: Options) -> Node {
    Node::with_store(Options { flush: Flush::Async, ..options }, BrokerConfig::default())
}

/// A pull asks to be held for longer than a test waits, so a lost wake-up fails.
#[test]
fn a_pull_that_races_a_send_is_always_woken() {
    const LANES: i32 = 20;
    const ROUNDS: i64 = 100_000 / LANES as i64;
    let node = unsynced_node(Options::default());
    // One after the other, so they are on different I/O threads.
    let (mut consumer, mut producer) = (node.connect(), node.connect());
    (consumer.encoding, producer.encoding) = (Encoding::Binary, Encoding::Binary);
    producer.ok(&topic(TOPIC, LANES));
    for round in 0..ROUNDS {
        let (mut pulls, mut sends) = (Vec::new(), Vec::new());
        let calls: Vec<_> = (0..LANES)
            .map(|queue_id| {
                let held = consumer.encode(&pull(round).of(TOPIC, queue_id).held(), &mut pulls);
                (held, producer.encode(&message("m").to(TOPIC, queue_id), &mut sends))
            })
            .collect();
        let mut writes = [(&mut consumer, pulls), (&mut producer, sends)];
        writes.rotate_left(round as usize % 2);
        writes.into_iter().for_each(|(wire, bytes)| wire.write(&bytes));
        for (held, send) in calls {
            let pulled: Pulled = consumer.finish(held).unwrap();
            assert_eq!((pulled.status, pulled.next_offset), (ResponseCode::SUCCESS, round + 1));
            assert_eq!(producer.response(send).head.code, 0);
        }
    }
}

/// A body that its first eight bytes determine.
fn body(seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    let bits = random.u32(..15);
    let mut filling = vec![0; random.usize(..1 << bits)];
    random.fill(&mut filling);
    [&seed.to_be_bytes()[..], &filling].concat()
}

/// The seed of a message that is intact.
fn seed_of(message: &Delivered) -> u64 {
    let seed = u64::from_be_bytes(*message.record().body.first_chunk().unwrap());
    assert!(message.record().body == body(seed), "the body of {seed} has changed");
    assert_eq!(message.property("seed"), Some(&*seed.to_string()));
    seed
}

/// One connection's requests, and how far they have been written.
struct Script {
    wire: Wire,
    bytes: Vec<u8>,
    written: usize,
    /// The opaque and seed of each send that is whole.
    sends: Vec<(i32, u64)>,
    pulls: Vec<i32>,
    aborts: bool,
}

impl Script {
    fn new(node: &Node, number: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(number);
        let (mut wire, mut bytes) = (node.connect(), Vec::new());
        wire.encoding = if random.bool() { Encoding::Json } else { Encoding::Binary };
        let send =
            |seed: u64| message(body(seed)).to(TOPIC, seed as i32 % QUEUES).with("seed", seed);
        let (mut sends, mut pulls) = (Vec::new(), Vec::new());
        for seed in number * 100..number * 100 + 12 {
            sends.push((wire.encode(&send(seed), &mut bytes), seed));
            if random.u8(..3) == 0 {
                let request = pull(random.i64(0..300)).of(TOPIC, random.i32(0..QUEUES));
                pulls.push(wire.encode(&request, &mut bytes));
            }
        }
        let aborts = number.is_multiple_of(5);
        if aborts {
            let start = bytes.len();
            wire.encode(&send(number * 100 + 99), &mut bytes);
            bytes.truncate(random.usize(start + 1..bytes.len()));
        }
        Self { wire, bytes, written: 0, sends, pulls, aborts }
    }
}

/// Writes random pieces of random scripts, and returns the seed that each acknowledged place holds.
fn play(mut scripts: Vec<Script>, seed: u64) -> Vec<((i32, i64), u64)> {
    let (mut random, mut finished) = (fastrand::Rng::with_seed(seed), Vec::new());
    while !scripts.is_empty() {
        let (place, bits) = (random.usize(..scripts.len()), random.u32(..12));
        let script = &mut scripts[place];
        let end = script.bytes.len().min(script.written + random.usize(1..=1 << bits));
        script.wire.write(&script.bytes[script.written..end]);
        script.written = end;
        if end == script.bytes.len() {
            finished.extend(Some(scripts.swap_remove(place)).filter(|script| !script.aborts));
        }
    }
    let mut acknowledged = Vec::new();
    for Script { mut wire, sends, pulls, .. } in finished {
        for (opaque, seed) in sends {
            let sent: Sent = wire.finish(opaque).unwrap();
            acknowledged.push(((sent.queue_id, sent.queue_offset), seed));
        }
        for opaque in pulls {
            Delivered::all(&wire.finish(opaque).unwrap()).iter().for_each(|it| _ = seed_of(it));
        }
    }
    acknowledged
}

#[test]
fn two_hundred_connections_mix_split_and_aborted_frames() {
    let options = Options { segment_bytes: 256 << 10, tail_bytes: 64 << 10, ..Options::default() };
    let node = Node::with_store(options, BrokerConfig::default());
    let players = [0, 1, 2, 3].map(|player| {
        let scripts = (0..50).map(|number| Script::new(&node, player * 50 + number)).collect();
        thread::spawn(move || play(scripts, player))
    });
    let acknowledged: Vec<_> = players.into_iter().flat_map(|it| it.join().unwrap()).collect();
    assert_eq!(acknowledged.len(), 160 * 12);
    eventually("all connections have ended", || node.server().connections().is_empty());

    let node = node.restart();
    let (mut wire, mut stored) = (node.connect(), BTreeMap::new());
    for queue_id in 0..QUEUES {
        let mut latest = BTreeMap::new();
        for (seed, offset) in wire.read_queue(TOPIC, queue_id).iter().map(seed_of).zip(0..) {
            assert_ne!(seed % 100, 99, "half a frame was stored");
            assert!(latest.insert(seed / 100, seed) < Some(seed), "{seed} is out of order");
            stored.insert((queue_id, offset), seed);
        }
    }
    for (place, seed) in acknowledged {
        assert_eq!(stored.get(&place), Some(&seed), "at {place:?}");
    }
}

const LARGE_BYTES: usize = 1 << 20;
const PULLS: usize = 80;

/// Starts many pulls of the first message, and reads nothing.
fn start_pulls(node: &Node) -> (Wire, Vec<i32>, Connection) {
    let (mut wire, mut bytes) = (node.connect(), Vec::new());
    wire.ok(&commit(0));
    let connections = node.server().connections();
    let connection = connections.into_iter().find(|it| it.peer_address() == wire.address());
    let calls = (0..PULLS).map(|_| wire.encode(&pull(0).held(), &mut bytes)).collect();
    wire.stream.write_all(&bytes).unwrap();
    (wire, calls, connection.unwrap())
}

/// Others are served meanwhile, few replies wait in memory, and all arrive once the peer reads.
fn check_stalled(node: &Node, (mut wire, calls, connection): (Wire, Vec<i32>, Connection)) {
    // Each thread that reads for the peer may have one reply under way.
    let budget = Settings::default().high_watermark_bytes + 12 * LARGE_BYTES;
    let within_budget = || {
        let unwritten = connection.unwritten_bytes();
        assert!(unwritten <= budget, "{unwritten} bytes wait for one peer");
    };
    eventually("the peer's connection is full", || !connection.has_room());
    let mut other = node.connect();
    for _ in 0..20 {
        assert_eq!(other.pull(&pull(0)).len(), 1);
        other.ok(&message("m").to(TOPIC, 1));
        within_budget();
    }
    for opaque in calls {
        assert!(wire.finish::<Pulled>(opaque).unwrap().records.len() > LARGE_BYTES);
        within_budget();
    }
}

#[test]
fn a_peer_that_does_not_read_its_pulls_costs_little_memory() {
    let node = unsynced_node(Options::default());
    node.connect().ok(&message(vec![7; LARGE_BYTES]));
    check_stalled(&node, start_pulls(&node));
}

#[test]
fn nor_does_one_whose_held_pulls_wake_together() {
    let node = unsynced_node(Options::default());
    let mut stalled = start_pulls(&node);
    stalled.0.ok(&commit(0));
    node.connect().ok(&message(vec![7; LARGE_BYTES]));
    check_stalled(&node, stalled);
}

#[test]
fn nor_does_one_whose_pulls_wait_for_the_disk() {
    let node = unsynced_node(Options { segment_bytes: 1024, ..Options::default() });
    let mut wire = node.connect();
    wire.ok(&message(vec![7; LARGE_BYTES]));
    (0..4).for_each(|_| _ = wire.ok(&message([0; 2000]).to(TOPIC, 1)));
    // The message's segment is sealed, and after this nothing of it is open.
    let node = node.restart();
    check_stalled(&node, start_pulls(&node));
}
