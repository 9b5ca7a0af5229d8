//! Every request that the broker answers, and the lane that it runs in.

mod admin;
mod groups;
mod locks;
mod membership;
mod offsets;
mod pull;
mod reply;
mod retry;
mod send;
mod topics;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use kerolox_protocol::{Refusal, Request};
use kerolox_remoting::{Budget, Connection, Event, Lane, Responder, Router, ThreadLane};
pub(crate) use transactions::Decision;

use crate::StoreHost;
use crate::broker::Core;

/// How many requests may wait for the log, and how many for the disk.
const WAITING_MAX: usize = 65_536;

pub(crate) struct Lanes {
    /// Requests that wait for the log. Most clients do not retry a refusal, and a refused oneway
    /// request just vanishes, so this lane slows its senders first.
    writes: Lane,
    /// Pulls that are being answered from memory, or held.
    pulls: Lane,
    /// Replies on their way to a producer.
    replies: Lane,
    /// Reads that have to wait for the disk.
    disk: ThreadLane,
    /// Heartbeats and locks, whose bodies can be large. One thread keeps a client's requests in order.
    clients: ThreadLane,
    admin: ThreadLane,
    /// Operators' questions on their way to a consumer.
    relays: Lane,
}

impl Default for Lanes {
    fn default() -> Self {
        let budget = |requests| Budget { requests, ..Budget::default() };
        let patient = |requests| Budget { patience: Duration::from_secs(1), ..budget(requests) };
        Self {
            writes: Lane::new("writes", patient(WAITING_MAX)),
            pulls: Lane::new("pulls", budget(200_000)),
            replies: Lane::new("replies", budget(10_000)),
            disk: ThreadLane::new("disk", 8, patient(WAITING_MAX)),
            clients: ThreadLane::new("clients", 1, patient(65_536)),
            admin: ThreadLane::new("admin", 2, budget(1024)),
            relays: Lane::new("relays", budget(1024)),
        }
    }
}

pub(crate) fn router(core: &Arc<Core>, host: StoreHost) -> Router {
    let Lanes { writes, pulls, replies, disk, clients, admin, .. } = &core.lanes;
    let closing = core.clone();
    Routes { core, router: Router::new() }
        .deferred(writes, move |core, request, responder| {
            send::send(core, host, request, responder)
        })
        .deferred(replies, move |core, request, responder| {
            reply::send_reply(core, host, request, responder)
        })
        .deferred(pulls, pull::pull)
        .deferred(writes, transactions::end_transaction)
        .deferred(writes, offsets::update_consumer_offset)
        .inline(offsets::min_offset)
        .inline(offsets::max_offset)
        .blocking(disk, offsets::query_consumer_offset)
        .blocking(disk, offsets::search_offset)
        .blocking(disk, offsets::earliest_store_time)
        .writing(disk, retry::send_back)
        .deferred_on(clients, membership::heartbeat)
        .blocking(clients, membership::unregister)
        .blocking(clients, membership::consumer_list)
        .blocking(clients, membership::check_client_config)
        .writing(clients, locks::lock_queues)
        .writing(clients, locks::unlock_queues)
        .writing(admin, topics::create_topic)
        .admin()
        .router
        .on_event(move |connection, event| {
            if let Event::Closed(_) = event {
                membership::disconnected(&closing, connection);
            }
        })
}

/// Gives handlers their `Core`.
struct Routes<'a> {
    core: &'a Arc<Core>,
    router: Router,
}

trait Handler<R: Request>:
    Fn(&Core, R, &Connection) -> Result<R::Reply, Refusal> + Copy + Send + Sync + 'static
{
}

impl<R: Request, H> Handler<R> for H where
    H: Fn(&Core, R, &Connection) -> Result<R::Reply, Refusal> + Copy + Send + Sync + 'static
{
}

trait Deferred<R: Request>:
    Fn(&Arc<Core>, R, Responder<R::Reply>) + Copy + Send + Sync + 'static
{
}

impl<R: Request, H> Deferred<R> for H where
    H: Fn(&Arc<Core>, R, Responder<R::Reply>) + Copy + Send + Sync + 'static
{
}

impl Routes<'_> {
    /// Answers at once, on the I/O thread.
    fn inline<R: Request>(self, handler: impl Handler<R>) -> Self {
        let core = self.core.clone();
        Self { router: self.router.on(move |request, from| handler(&core, request, from)), ..self }
    }

    /// Starts on the I/O thread, and answers when it sees fit.
    fn deferred<R: Request>(
        self,
        lane: &Lane,
        handler: impl Fn(&Arc<Core>, R, Responder<R::Reply>) + Send + Sync + 'static,
    ) -> Self {
        let core = self.core.clone();
        Self {
            router: self
                .router
                .on_deferred(lane, move |request, responder| handler(&core, request, responder)),
            ..self
        }
    }

    /// Starts on a lane's thread, and answers when it sees fit.
    fn deferred_on<R: Request>(self, threads: &ThreadLane, handler: impl Deferred<R>) -> Self {
        let lane = threads.clone();
        self.deferred(threads.lane(), move |core, request, responder| {
            let core = core.clone();
            lane.run(responder, move |responder| handler(&core, request, responder));
        })
    }

    /// Runs on a lane's thread.
    fn blocking<R: Request>(self, threads: &ThreadLane, handler: impl Handler<R>) -> Self {
        let core = self.core.clone();
        Self {
            router: self
                .router
                .on_thread(threads, move |request, from| handler(&core, request, from)),
            ..self
        }
    }

    /// Runs on a lane's thread. Its reply goes out once its writes are stored.
    fn writing<R: Request>(self, threads: &ThreadLane, handler: impl Handler<R>) -> Self {
        self.deferred_on(
            threads,
            move |core: &Arc<Core>, request, responder: Responder<R::Reply>| {
                let answer = handler(core, request, responder.connection());
                core.acknowledge(responder, answer);
            },
        )
    }
}
