//! One connection, the same at both ends.
//!
//! Any thread queues frames through a [`Connection`]. One task, the driver, owns the stream: it
//! reads and dispatches, writes what is queued, and keeps the timers.

mod call;
mod calls;
mod driver;
mod inbox;
mod liveness;
mod outbox;
mod outgoing;
mod pace;
mod reply;
mod slots;
mod turn;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;

use kerolox_protocol::{FrameError, Head, RequestCode, Signature};
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) use call::{Deadline, Sent};
use calls::Calls;
pub(crate) use driver::Driver;
pub(crate) use inbox::ReadBuffers;
use outbox::Outbox;
pub(crate) use outbox::WriteBuffers;
use outgoing::Encode;
pub(crate) use outgoing::Outgoing;
pub(crate) use reply::Asked;
use slots::Slots;

use crate::dispatch::Load;
use crate::report::ConnectionReport;
use crate::settings::after;
use crate::side::Side;
use crate::{CloseReason, Monitor, Peer, Router};

/// The request with which a client checks on a silent server. The protocol has no ping, but a
/// server answers even a code that it does not know, and any answer will do.
pub const PING: RequestCode = RequestCode(i16::MAX as i32);

/// What a connection can run on: TCP, or anything else that carries bytes in order.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// The two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    /// This end.
    pub local: SocketAddr,
    /// The other end.
    pub peer: SocketAddr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Plain,
    Tls,
}

/// Tells connections apart. A process never uses one twice, and a later connection has a higher one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(u64);

/// A handle to one connection. Keeping it does not keep the connection open.
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    id: ConnectionId,
    addresses: Addresses,
    transport: Transport,
    opened: Instant,
    side: Arc<Side>,
    router: Router,
    runtime: Handle,
    slots: Slots,
    state: Mutex<State>,
    /// The peer's requests that handlers have not answered yet.
    serving: Load,
    /// From the high watermark until the low one. Changed only under the lock.
    full: AtomicBool,
    /// What has been queued since `State::turn_began_at`. Changed only under the lock.
    turn_bytes: AtomicU64,
    /// Whether `State::close_by` is set.
    draining: AtomicBool,
    /// Whether this end chose to close, and so sends new requests away.
    refusing: AtomicBool,
    /// Whether a reply has come since the start and since the last timeout.
    answering: AtomicBool,
    /// Signalled when the connection stops being full, starts to drain, or closes.
    changed: Notify,
    /// Signalled for the first call in line, when it may have room.
    vacancy: Notify,
    /// Keeps waiting calls in order.
    line: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    outbox: Option<Outbox>,
    queued_bytes: u64,
    written_bytes: u64,
    /// The `queued_bytes` when the driver's turn began.
    turn_began_at: u64,
    /// The unwritten bytes that count against the server's budget.
    booked_bytes: usize,
    /// Since when the stream has taken nothing, as of the driver's last rest.
    unread_since: Option<Instant>,
    requests: u64,
    calls_timed_out: u64,
    calls: Calls,
    calls_in_line: usize,
    /// Set while the driver sleeps.
    driver: Option<Waker>,
    close_by: Option<Instant>,
    closed: Option<CloseReason>,
}

impl State {
    fn unwritten_bytes(&self) -> usize {
        (self.queued_bytes - self.written_bytes) as usize
    }
}

impl Connection {
    fn new(addresses: Addresses, transport: Transport, side: Arc<Side>, router: Router) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Shared {
            id: ConnectionId(LAST_ID.fetch_add(1, Ordering::Relaxed)),
            addresses,
            transport,
            opened: Instant::now(),
            side,
            router,
            runtime: Handle::current(),
            slots: Slots::default(),
            state: Mutex::default(),
            serving: Load::default(),
            full: AtomicBool::new(false),
            turn_bytes: AtomicU64::new(0),
            draining: AtomicBool::new(false),
            refusing: AtomicBool::new(false),
            answering: AtomicBool::new(false),
            changed: Notify::new(),
            vacancy: Notify::new(),
            line: tokio::sync::Mutex::default(),
        }))
    }

    /// This connection's identity.
    pub fn id(&self) -> ConnectionId {
        self.0.id
    }

    /// The address of the other end.
    pub fn peer_address(&self) -> SocketAddr {
        self.0.addresses.peer
    }

    /// The address of this end. On a server, it is the one that the client reached.
    pub fn local_address(&self) -> SocketAddr {
        self.0.addresses.local
    }

    /// Whether the connection runs over TLS.
    pub fn is_tls(&self) -> bool {
        self.0.transport == Transport::Tls
    }

    /// A handle to the measurements of the server or client that it belongs to.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.side().clone())
    }

    /// This connection's own `T`, made on first use: a place for a session or an identity. Finding
    /// it takes no lock. It lasts as long as any handle, so it must not hold one itself.
    #[inline]
    pub fn slot<T: Default + Send + Sync + 'static>(&self) -> &T {
        self.0.slots.get()
    }

    /// The other end, to call it over this connection.
    pub fn peer(&self) -> Peer {
        Peer::connected(self.clone())
    }

    /// The runtime that drives this connection. A task spawned there replies without waking
    /// another thread.
    pub fn runtime(&self) -> &Handle {
        &self.0.runtime
    }

    /// This end's calls that await a reply.
    pub fn pending_calls(&self) -> usize {
        self.0.state.lock().calls.waiting()
    }

    /// Bytes that are queued and that the socket has not taken.
    pub fn unwritten_bytes(&self) -> usize {
        self.0.state.lock().unwritten_bytes()
    }

    /// False from the high watermark until the low one: the peer is not keeping up.
    pub fn has_room(&self) -> bool {
        !self.0.full.load(Ordering::Relaxed)
    }

    /// Whether the connection has closed.
    pub fn is_closed(&self) -> bool {
        self.0.state.lock().closed.is_some()
    }

    /// Closes the connection once its requests and calls are answered and written, or after the
    /// call timeout of its settings.
    pub fn close(&self) {
        self.close_by(after(Instant::now(), self.side().settings.timeout));
    }

    /// Waits until the connection has closed.
    pub async fn closed(&self) -> CloseReason {
        self.wait_for(|state| state.closed.clone()).await
    }

    pub(crate) fn report(&self) -> ConnectionReport {
        let millis = |since: Instant| since.elapsed().as_millis() as u64;
        let state = self.0.state.lock();
        ConnectionReport {
            peer: self.peer_address(),
            local: self.local_address(),
            age_ms: millis(self.0.opened),
            tls: self.is_tls(),
            requests: state.requests,
            serving: self.0.serving.get().0,
            unwritten_bytes: state.unwritten_bytes(),
            unread_ms: state.unread_since.map_or(0, millis),
            pending_calls: state.calls.waiting(),
            calls_timed_out: state.calls_timed_out,
        }
    }

    pub(crate) fn side(&self) -> &Arc<Side> {
        &self.0.side
    }

    pub(crate) fn router(&self) -> &Router {
        &self.0.router
    }

    pub(crate) fn serving(&self) -> &Load {
        &self.0.serving
    }

    pub(crate) fn is_answering(&self) -> bool {
        self.0.answering.load(Ordering::Relaxed)
    }

    /// Whether the connection is closed or about to be.
    pub(crate) fn is_draining(&self) -> bool {
        self.0.draining.load(Ordering::SeqCst)
    }

    pub(crate) fn is_refusing(&self) -> bool {
        self.0.refusing.load(Ordering::Relaxed)
    }

    pub(crate) async fn draining(&self) {
        self.wait_for(|_| self.is_draining().then_some(())).await;
    }

    /// Waits for [`has_room`](Self::has_room). False if the connection closed instead.
    pub(crate) async fn room(&self) -> bool {
        self.wait_for(|state| {
            if state.closed.is_some() { Some(false) } else { self.has_room().then_some(true) }
        })
        .await
    }

    pub(crate) fn close_by(&self, deadline: Instant) {
        self.0.refusing.store(true, Ordering::Relaxed);
        self.drain_by(deadline);
    }

    /// Closes when the work is done, and serves the peer until then: it may need that to finish.
    fn drain_by(&self, deadline: Instant) {
        let mut state = self.0.state.lock();
        state.close_by = Some(state.close_by.map_or(deadline, |earlier| earlier.min(deadline)));
        self.0.draining.store(true, Ordering::SeqCst);
        wake_driver(state);
        self.0.changed.notify_waiters();
    }

    /// Lets a draining connection see that some of its work has ended.
    pub(crate) fn work_ended(&self) {
        if self.is_draining() {
            wake_driver(self.0.state.lock());
        }
    }

    /// Queues a frame whatever the watermark says, and returns its length.
    #[inline]
    fn queue(
        &self,
        state: &mut State,
        head: &Head,
        payload: &dyn Encode,
        signature: Option<&Signature>,
    ) -> Result<usize, FrameError> {
        let side = self.side();
        let outbox = state.outbox.get_or_insert_with(|| side.write_buffers.take());
        let bytes = outbox.push(head, payload, signature, side.settings.frame_bytes_max)?;
        state.queued_bytes += bytes as u64;
        self.0.turn_bytes.store(state.queued_bytes - state.turn_began_at, Ordering::Relaxed);
        self.book(state);
        if (state.unwritten_bytes() >= side.settings.high_watermark_bytes || self.crowds(state))
            && !self.0.full.swap(true, Ordering::Relaxed)
        {
            side.counters.watermark_pauses.add(1);
        }
        Ok(bytes)
    }

    #[inline]
    fn book(&self, state: &mut State) {
        let unwritten = state.unwritten_bytes();
        self.side().unwritten.book(&mut state.booked_bytes, unwritten);
    }

    /// Whether it holds some of a budget for unwritten bytes that is spent.
    #[inline]
    fn crowds(&self, state: &State) -> bool {
        state.booked_bytes > 0 && !self.side().unwritten.has_room(false)
    }

    /// Wakes the first call in line, if there is one.
    #[inline]
    fn offer_vacancy(&self, state: &State) {
        if state.calls_in_line > 0 {
            self.0.vacancy.notify_one();
        }
    }

    async fn wait_for<T>(&self, check: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.0.changed.notified();
            if let Some(found) = check(&self.0.state.lock()) {
                return found;
            }
            changed.await;
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.0.id).field(&self.0.addresses).finish()
    }
}

#[inline]
fn wake_driver(mut state: MutexGuard<State>) {
    let driver = state.driver.take();
    drop(state);
    if let Some(driver) = driver {
        driver.wake();
    }
}
