//! A real process, killed again and again under load.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kerolox_protocol::message::Record;
use kerolox_protocol::requests::offset::{QueryConsumerOffset, UpdateConsumerOffset};
use kerolox_protocol::requests::pull::PullMessage;
use kerolox_protocol::requests::send::SendMessage;
use kerolox_remoting::{CallError, Client, Peer};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::fixture::PATIENCE;
use crate::process::{BOTH, Process};

const KILLS: usize = 200;
const QUEUES: usize = 4;
const SENDERS: usize = 32;

/// What the broker has acknowledged.
#[derive(Default)]
struct Promises {
    /// The number in the message at each queue and offset.
    messages: HashMap<(usize, usize), u64>,
    /// Each sender commits as a group of its own.
    commits: HashMap<usize, i64>,
}

/// Every message differs in its length and in all of its bytes.
fn body(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat(1 + (number * 37 % 300) as usize)
}

/// Sends and commits until the connection breaks, adding a permit to `acknowledged` for each send.
async fn load(
    broker: Peer,
    sender: usize,
    numbers: Arc<AtomicU64>,
    acknowledged: Arc<Semaphore>,
) -> Promises {
    let (mut promises, queue) = (Promises::default(), sender % QUEUES);
    let ended: Result<(), CallError> = async {
        loop {
            let number = numbers.fetch_add(1, Ordering::Relaxed);
            let sent = broker.call(&message(queue, number)).await?;
            promises.messages.insert((queue, sent.queue_offset as usize), number);
            acknowledged.add_permits(1);
            if number.is_multiple_of(4) {
                let (group, offset) = (format!("g{sender}").into(), sent.queue_offset);
                broker
                    .call(&UpdateConsumerOffset {
                        group,
                        topic: "kills".into(),
                        queue_id: queue as i32,
                        offset,
                    })
                    .await?;
                promises.commits.insert(sender, offset);
            }
        }
    }
    .await;
    assert!(matches!(ended, Err(CallError::Lost { .. } | CallError::NotSent { .. })), "{ended:?}");
    promises
}

fn message(queue: usize, number: u64) -> SendMessage {
    SendMessage {
        default_queue_count: QUEUES as i32,
        queue_id: queue as i32,
        ..SendMessage::new("p".into(), "kills".into(), body(number).into())
    }
}

/// Appends the numbers of the messages that `queue` holds beyond those in `read`.
async fn read_on(broker: &Peer, queue: usize, read: &mut Vec<u64>) {
    loop {
        let pull = PullMessage {
            queue_id: queue as i32,
            queue_offset: read.len() as i64,
            messages_max: 1024,
            expression: None,
            expression_type: None,
            ..PullMessage::new("reader".into(), "kills".into())
        };
        let pulled = broker.call(&pull).await.unwrap();
        for record in Record::decode_all(&pulled.records).map(Result::unwrap) {
            let number = u64::from_be_bytes(*record.body.first_chunk().unwrap());
            assert_eq!(
                (record.queue_offset.0, record.body),
                (read.len() as u64, &body(number)[..])
            );
            read.push(number);
        }
        if pulled.records.is_empty() {
            return assert_eq!(
                read.len() as i64,
                pulled.max_offset,
                "a message that was read is gone"
            );
        }
    }
}

async fn check(broker: &Peer, promises: &Promises, queues: &mut [Vec<u64>; QUEUES]) {
    for (queue, read) in queues.iter_mut().enumerate() {
        read_on(broker, queue, read).await;
    }
    for (&(queue, offset), number) in &promises.messages {
        assert_eq!(queues[queue].get(offset), Some(number), "queue {queue}, offset {offset}");
    }
    for (sender, &committed) in &promises.commits {
        let query = QueryConsumerOffset {
            group: format!("g{sender}").into(),
            topic: "kills".into(),
            queue_id: (sender % QUEUES) as i32,
            zero_if_not_found: Some(false),
        };
        assert!(
            broker.call(&query).await.unwrap().offset >= committed,
            "the commit of sender {sender}"
        );
    }
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_to_kills_under_load_in_either_flush_mode() {
    let data = tempfile::tempdir().unwrap();
    let numbers = Arc::new(AtomicU64::new(0));
    let (mut promises, mut queues) = (Promises::default(), Default::default());
    for round in 0..=KILLS {
        // Small segments, so that kills also land in rolls and checkpoints.
        let arguments = ["--flush", ["sync", "async"][round % 2], "--segment-bytes", "1MiB"];
        let mut process = Process::spawn(data.path(), &arguments);
        let [_, address] = process.ready(BOTH);
        let client = Client::new();
        let broker = client
            .peer(address)
            .with_timeout(PATIENCE)
            .connection()
            .await
            .unwrap()
            .peer()
            .with_timeout(PATIENCE);
        if round > 0 {
            check(&broker, &promises, &mut queues).await;
            promises.messages.clear();
        }
        if round == KILLS {
            let mut from_the_start = Default::default();
            check(&broker, &promises, &mut from_the_start).await;
            assert!(from_the_start == queues, "earlier messages have changed");
            break;
        }

        let acknowledged = Arc::new(Semaphore::new(0));
        let senders: JoinSet<_> = (0..SENDERS)
            .map(|sender| load(broker.clone(), sender, numbers.clone(), acknowledged.clone()))
            .collect();
        let enough = acknowledged.acquire_many(1 + round as u32 * 53 % 200);
        tokio::time::timeout(PATIENCE, enough).await.unwrap().unwrap().forget();
        // Kills it.
        drop(process);
        for made in senders.join_all().await {
            promises.commits.extend(made.commits);
            for (place, number) in made.messages {
                assert_eq!(
                    promises.messages.insert(place, number),
                    None,
                    "two messages got one offset"
                );
            }
        }
    }
    let stored = queues.concat();
    assert!(stored.len() > 10_000, "only {} messages were stored", stored.len());
    assert_eq!(
        stored.iter().collect::<HashSet<_>>().len(),
        stored.len(),
        "a message was stored twice"
    );
}
