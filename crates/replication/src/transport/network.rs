//! Raft's calls to other members.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FuturesOrdered};
use futures_util::{FutureExt, Stream, StreamExt};
use kerolox_remoting::{Bytes, Connection, Peer, Request};
use kerolox_store::Ticket;
use openraft::RaftNetworkFactory;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::link::{Link, Track};
use super::wire::{Answer, Append, Appended, Install, Message, PART_BYTES, Part, Tell};
use crate::context::Context;
use crate::identity::NodeId;
use crate::storage::BaseData;
use crate::types::{Contact, Types, Vote, decode, encode, log_id, position};

/// The most appends that await their answers. They stop at [`PART_BYTES`] too, so none overtakes one in parts.
const WINDOW_REQUESTS: usize = 64;
/// For this long after a large batch, news of a commit waits to travel with the next one.
const COMMIT_PATIENCE: Duration = Duration::from_millis(2);
/// After less, there may be no next batch, and a client may look for its write on a follower at once.
const LARGE_BATCH_BYTES: usize = 16 << 10;

type Failure = Unreachable<Types>;
type AppendOutcome = Result<AppendResult<Types>, RPCError<Types>>;

pub(crate) struct Network {
    pub(crate) context: Arc<Context>,
    /// Changes when this member adds a batch of its own to the log.
    pub(crate) accepted: watch::Receiver<Ticket>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Remote;

    async fn new_client(&mut self, node: NodeId, contact: &Contact) -> Remote {
        Remote::new(self, node, contact, Track::Bulk)
    }

    async fn new_heartbeat_client(&mut self, node: NodeId, contact: &Contact) -> Remote {
        Remote::new(self, node, contact, Track::Control)
    }
}

/// Whether `node` answers that it could take sends.
pub(crate) async fn has_room(context: &Context, node: NodeId, contact: &Contact) -> bool {
    let link = context.links.to(context.address_of(node, contact), Track::Control);
    let Ok(connection) = link.reach(context, node).await else { return false };
    let question = Tell { message: encode(&Message::HasRoom).into() };
    call(&connection.peer(), question).await.unwrap_or(false)
}

/// Another member.
pub(crate) struct Remote {
    context: Arc<Context>,
    accepted: watch::Receiver<Ticket>,
    node: NodeId,
    control: Arc<Link>,
    address: String,
    /// For appends and bases, from the first one on.
    link: OnceLock<Arc<Link>>,
    track: Track,
}

impl Remote {
    fn new(network: &Network, node: NodeId, contact: &Contact, track: Track) -> Self {
        let (context, accepted) = (network.context.clone(), network.accepted.clone());
        let address = context.address_of(node, contact).to_owned();
        let control = context.links.to(&address, Track::Control);
        Self { node, control, address, link: OnceLock::new(), track, context, accepted }
    }

    fn link(&self) -> &Link {
        self.link.get_or_init(|| self.context.links.to(&self.address, self.track))
    }

    async fn reach(&self, link: &Link) -> Result<Connection, Failure> {
        link.reach(&self.context, self.node).await.map_err(Failure::from_string)
    }

    /// For requests whose answer waits for a disk.
    fn patient(&self, connection: &Connection) -> Peer {
        let (peer, patience) = (connection.peer(), self.context.config.stall_max() * 2);
        if self.track == Track::Bulk { peer.with_timeout(patience) } else { peer }
    }

    async fn tell<T: DeserializeOwned>(&self, message: Message) -> Result<T, RPCError<Types>> {
        let peer = self.reach(&self.control).await?.peer();
        Ok(call(&peer, Tell { message: encode(&message).into() }).await?)
    }

    /// Whether retention has deleted what `request` was to bring. Raft sends the base instead only after an error.
    fn is_overtaken(&self, request: &AppendEntriesRequest<Types>) -> bool {
        self.track == Track::Bulk
            && request.entries.is_empty()
            && position(request.prev_log_id).index < self.context.replica.base().0.index
    }

    async fn send_base(
        &self,
        vote: Vote,
        snapshot: SnapshotOf<Types, BaseData>,
    ) -> Result<SnapshotResponse<Types>, Failure> {
        let (peer, replica) =
            (self.patient(&self.reach(self.link()).await?), self.context.replica.clone());
        let read = move || replica.read_base().map(|base| (base.position(), base.encode()));
        let read = tokio::task::spawn_blocking(read).await.map_err(Failure::from_string)?;
        let (position, bytes) = read.map_err(|error| {
            tracing::error!("a member cannot catch up with this one: {error}");
            Failure::from_string(error)
        })?;
        if log_id(position) != snapshot.meta.last_log_id {
            return Err(Failure::from_string("retention has moved the base meanwhile"));
        }
        let mut base = bytes.into();
        let parts = send_parts(&peer, &mut base).await?;
        let (term, leader) = (vote.leader_id.term, vote.leader_id.voted_for);
        call(&peer, Install { term, leader, parts, base }).await.map(SnapshotResponse::new)
    }
}

async fn call<T: DeserializeOwned>(
    peer: &Peer,
    request: impl Request<Reply = Answer>,
) -> Result<T, Failure> {
    let answer = peer.call(&request).await.map_err(Failure::from_string)?;
    decode(&answer.bytes).map_err(Failure::from_string)
}

/// Sends the start of a `body` that is too long for one frame, and returns how much that was.
async fn send_parts(peer: &Peer, body: &mut Bytes) -> Result<u64, Failure> {
    let mut at = 0;
    while body.len() > PART_BYTES {
        let part = Part { at, bytes: body.split_to(PART_BYTES) };
        peer.call(&part).await.map_err(Failure::from_string)?;
        at += PART_BYTES as u64;
    }
    Ok(at)
}

/// Appends on their way to one member. Their answers come out in order.
struct Pipeline<'a, S> {
    remote: &'a Remote,
    connection: Connection,
    /// Until it ends.
    requests: Option<S>,
    calls: FuturesOrdered<BoxFuture<'static, (usize, AppendOutcome)>>,
    bytes: usize,
    /// The last batch that was sent, and until when to wait for its successor.
    lull: Option<(u64, Instant)>,
}

impl<S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipeline<'_, S> {
    async fn next_answer(&mut self) -> Option<AppendOutcome> {
        loop {
            let has_room = self.calls.len() < WINDOW_REQUESTS && self.bytes < PART_BYTES;
            let requests = self.requests.as_mut().filter(|_| has_room);
            let is_open = requests.is_some();
            let (remote, lull) = (self.remote, self.lull);
            let next_request = async {
                if let Some((sent, until)) = lull {
                    let mut accepted = remote.accepted.clone();
                    let successor =
                        accepted.wait_for(|_| remote.context.replica.last().index > sent);
                    _ = timeout_at(until, successor).await;
                }
                requests?.next().await
            };
            tokio::select! {
                biased;
                Some((bytes, outcome)) = self.calls.next() => {
                    self.bytes -= bytes;
                    return Some(outcome);
                }
                request = next_request, if is_open => match request {
                    Some(request) if self.remote.is_overtaken(&request) => {
                        return self.give_up("it needs the base");
                    }
                    Some(request) => self.send(request),
                    None => self.requests = None,
                },
                // So that the next batch finds a new connection ready.
                reason = self.connection.closed(), if is_open && self.calls.is_empty() => {
                    return self.give_up(reason);
                }
                else => return None,
            }
        }
    }

    /// Raft may go on asking until there are no more answers.
    fn give_up(&mut self, cause: impl ToString) -> Option<AppendOutcome> {
        self.requests = None;
        Some(Err(Failure::from_string(cause).into()))
    }

    fn send(&mut self, request: AppendEntriesRequest<Types>) {
        let (previous, last) = (request.prev_log_id, request.last_log_id());
        let (peer, mut append) = (self.remote.patient(&self.connection), Append::of(request));
        let bytes = append.batches.len();
        self.lull = (bytes >= LARGE_BATCH_BYTES)
            .then(|| (position(last).index, Instant::now() + COMMIT_PATIENCE));
        let outcome = async move {
            append.parts = send_parts(&peer, &mut append.batches).await?;
            let answer = call::<Appended>(&peer, append).await?.answering(previous, last);
            Ok(answer.ok_or_else(|| {
                Failure::from_string("it reports a position that it was not sent")
            })?)
        };
        self.bytes += bytes;
        self.calls.push_back(outcome.map(move |outcome| (bytes, outcome)).boxed());
    }
}

impl NetStreamAppend<Types> for Remote {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, AppendOutcome>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            let (connection, calls) = (self.reach(self.link()).await?, FuturesOrdered::new());
            let pipeline = Pipeline {
                remote: self,
                connection,
                requests: Some(requests),
                calls,
                bytes: 0,
                lull: None,
            };
            let next = |mut it: Pipeline<'s, S>| async move { Some((it.next_answer().await?, it)) };
            Ok(stream::unfold(pipeline, next).boxed())
        })
    }
}

impl NetVote<Types> for Remote {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.tell(Message::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.tell(Message::PreVote(request)).await
    }
}

impl NetTransferLeader<Types> for Remote {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.tell(Message::TakeOver(request)).await
    }
}

impl NetSnapshot<Types> for Remote {
    type SnapshotData = BaseData;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, BaseData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_base(vote, snapshot) => Ok(sent?),
            closed = cancel => Err(closed.into()),
        }
    }
}

impl NetBackoff<Types> for Remote {
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(self.context.config.tick())))
    }
}
