//! One life of a broker without threads, and a client that reaches it through a pipe.

use std::sync::Arc;

use kerolox_broker::{Broker, BrokerConfig, StoreHost};
use kerolox_protocol::message::{Record, sys_flag};
use kerolox_protocol::requests::offset::{QueryConsumerOffset, UpdateConsumerOffset};
use kerolox_protocol::requests::pull::PullMessage;
use kerolox_protocol::requests::send::{SendMessage, Sent};
use kerolox_protocol::requests::transaction::EndTransaction;
use kerolox_protocol::{Refusal, Request, ResponseCode};
use kerolox_remoting::{
    Addresses, CallError, Client, Dial, Dialing, Peer, Router, Server, Settings, Stream,
};
use kerolox_store::{OpenError, Options};

use crate::fake_disk::FakeDisk;

/// Queue `n` is queue `n % 2` of topic `n / 2`.
pub const QUEUES: usize = 3;
const TOPICS: [&str; 2] = ["orders", "payments"];
const GROUP: &str = "group";

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

/// What the checker sees of a delivered message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivered {
    pub offset: u64,
    pub physical_offset: u64,
    pub store_time_ms: i64,
    pub body: Vec<u8>,
}

/// A queue's bounds, and its messages from some offset on.
#[derive(Default)]
pub struct Contents {
    pub min: u64,
    pub max: u64,
    pub messages: Vec<Delivered>,
}

struct Pipe(Server, Router);

impl Dial for Pipe {
    fn dial(&self, _: &str) -> Dialing {
        let (near, far) = tokio::io::duplex(64 << 10);
        let address = ([127, 0, 0, 1], 10911).into();
        let addresses = Addresses { local: address, peer: address };
        self.0.serve_stream(far, addresses, self.1.clone());
        Box::pin(async move { Ok((Box::new(near) as Box<dyn Stream>, addresses)) })
    }
}

pub struct Node {
    pub broker: Broker,
    peer: Peer,
    _client: Client,
}

impl Node {
    pub fn open(
        disk: &FakeDisk,
        options: Options,
        config: BrokerConfig,
    ) -> Result<Self, OpenError> {
        let broker =
            Broker::open_on(Arc::new(disk.clone()), Options { stepped: true, ..options }, config)?;
        let server = Server::new(Settings { io_threads: 0, ..Settings::default() });
        let client = Client::builder()
            .dial(Pipe(server, broker.router(StoreHost::Reached { port: 10911 })))
            .build();
        Ok(Self { broker, peer: client.peer("broker"), _client: client })
    }

    /// Calls that are begun together share a batch.
    fn call<R: Request + Sync + Send>(
        &self,
        request: R,
    ) -> impl Future<Output = Result<R::Reply, Refusal>> + use<R> {
        let peer = self.peer.clone();
        async move {
            peer.call(&request).await.map_err(|error| match error {
                CallError::Refused { refusal, .. } => refusal,
                error => panic!("{error}"),
            })
        }
    }

    pub fn send(
        &self,
        queue: usize,
        body: Vec<u8>,
        properties: String,
    ) -> impl Future<Output = Result<Sent, Refusal>> + use<> {
        self.call(SendMessage {
            default_queue_count: 2,
            queue_id: queue as i32 % 2,
            born_time_ms: 1,
            properties: Some(properties.into()),
            ..SendMessage::new(GROUP.into(), TOPICS[queue / 2].into(), body.into())
        })
    }

    pub async fn decide(&self, half: &Sent, commit: bool) -> Result<(), Refusal> {
        self.call(EndTransaction {
            producer_group: GROUP.into(),
            queue_offset: half.queue_offset,
            physical_offset: half.ids.0[0].offset.0 as i64,
            decision: if commit {
                sys_flag::TRANSACTION_COMMIT
            } else {
                sys_flag::TRANSACTION_ROLLBACK
            },
            from_check: false,
            message_id: None,
            transaction_id: None,
            topic: None,
        })
        .await
    }

    pub async fn commit_offset(&self, queue: usize, offset: u64) -> Result<(), Refusal> {
        let (topic, queue_id) = (TOPICS[queue / 2].into(), queue as i32 % 2);
        self.call(UpdateConsumerOffset {
            group: GROUP.into(),
            topic,
            queue_id,
            offset: offset as i64,
        })
        .await
    }

    pub async fn committed_offset(&self, queue: usize) -> Option<u64> {
        let (topic, queue_id) = (TOPICS[queue / 2].into(), queue as i32 % 2);
        let query = QueryConsumerOffset {
            group: GROUP.into(),
            topic,
            queue_id,
            zero_if_not_found: Some(false),
        };
        self.call(query).await.ok().map(|found| found.offset as u64)
    }

    /// A topic that does not exist counts as empty.
    pub async fn read(&self, queue: usize, mut from: u64) -> Result<Contents, Refusal> {
        let mut messages = Vec::new();
        loop {
            let pull = self.call(PullMessage {
                queue_id: queue as i32 % 2,
                queue_offset: from as i64,
                messages_max: 1024,
                expression_type: None,
                ..PullMessage::new(GROUP.into(), TOPICS[queue / 2].into())
            });
            let pulled = match pull.await {
                Err(refusal) if refusal.code == ResponseCode::TOPIC_NOT_EXIST => {
                    return Ok(Contents::default());
                }
                pulled => pulled?,
            };
            messages.extend(Record::decode_all(&pulled.records).map(Result::unwrap).map(
                |record| Delivered {
                    offset: record.queue_offset.0,
                    physical_offset: record.physical_offset.0,
                    store_time_ms: record.store_time_ms,
                    body: record.body.into(),
                },
            ));
            from = pulled.next_offset as u64;
            if from == pulled.max_offset as u64 {
                return Ok(Contents { min: pulled.min_offset as u64, max: from, messages });
            }
        }
    }
}
