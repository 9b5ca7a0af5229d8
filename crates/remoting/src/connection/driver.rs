//! The task that owns a connection's stream.
//!
//! It works in turns: read, dispatch every frame, write all that is queued. A turn is bounded in
//! bytes, and between turns the runtime looks at its other sockets, so that neither a flood nor a
//! large frame holds up other connections.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use kerolox_protocol::{Frame, ResponseCode};
use tokio::time::{Instant, Sleep, sleep_until};

use super::inbox::Inbox;
use super::liveness::Liveness;
use super::outbox::Outbox;
use super::turn::Turn;
use super::{Addresses, Connection, PING, Stream, Transport};
use crate::dispatch::Dispatch;
use crate::memory::{STALL_GRACE, Unwritten};
use crate::monitor::{Delivery, Moment, Timing};
use crate::report::{Incident, IncidentKind};
use crate::side::{Role, Side};
use crate::{CloseReason, Event, Router};

/// Requests of one read share a reading of the clock, up to this many.
const REQUESTS_PER_TICK: u64 = 32;
/// Closing a socket with unread input resets it, which can destroy replies on their way. So after
/// its last write a connection reads on for this long, or until the peer closes too.
const LINGER: Duration = Duration::from_millis(250);

pub(crate) struct Driver<S> {
    connection: Connection,
    stream: S,
    inbox: Inbox,
    /// Taken from the connection, and partly written.
    writing: Option<Outbox>,
    /// When the stream refused a write, if it has not taken one since.
    blocked_since: Option<Instant>,
    /// A request that waits for room in its lane or for its reply, and when to try it again.
    stalled: Option<(Box<Frame>, Instant)>,
    requests: u64,
    /// When the last read ended, and about when the request at hand was started.
    timing: Timing,
    liveness: Liveness,
    /// The opaque of the last heartbeat.
    ping: Option<i32>,
    timer: Pin<Box<Sleep>>,
    now: Instant,
}

impl<S: Stream> Driver<S> {
    /// Opens a connection on the current runtime, unless the server is at its limit.
    pub(crate) fn open(
        stream: S,
        addresses: Addresses,
        transport: Transport,
        side: &Arc<Side>,
        router: Router,
    ) -> Option<Self> {
        let connection = Connection::new(addresses, transport, side.clone(), router);
        if !side.admit(&connection) {
            return None;
        }
        side.counters.connections_opened.add(1);
        side.meter.note(Incident::of(IncidentKind::Opened, addresses.peer));
        side.log.debug(format_args!("connected with {}", addresses.peer));
        connection.router().announce(&connection, Event::Connected);
        let now = Instant::now();
        let liveness = Liveness::new(now);
        Some(Self {
            connection,
            stream,
            inbox: Inbox::default(),
            writing: None,
            blocked_since: None,
            stalled: None,
            requests: 0,
            timing: Timing::default(),
            timer: Box::pin(sleep_until(liveness.check_at(side))),
            liveness,
            ping: None,
            now,
        })
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(crate) async fn run(&mut self) {
        let reason = loop {
            match poll_fn(|cx| self.poll_turn(cx)).await {
                Ok(()) => tokio::task::yield_now().await,
                Err(reason) => break reason,
            }
        };
        if !matches!(reason, CloseReason::Protocol(_)) {
            self.deliver_the_rest();
        }
        self.finish(&reason);
        if matches!(reason, CloseReason::Local) {
            let deadline =
                self.connection.0.state.lock().close_by.map(|by| by.min(self.now + LINGER));
            _ = tokio::time::timeout_at(deadline.unwrap_or(self.now), self.linger()).await;
        }
    }

    /// Ready when the turn is used up or the connection is over.
    fn poll_turn(&mut self, cx: &mut Context) -> Poll<Result<(), CloseReason>> {
        self.now = Instant::now();
        // Awake, the driver finds new frames by itself.
        let (mut waker, awaited) = {
            let mut state = self.connection.0.state.lock();
            (state.requests, state.unread_since) = (self.requests, self.blocked_since);
            state.turn_began_at = state.queued_bytes;
            self.connection.0.turn_bytes.store(0, Ordering::Relaxed);
            (state.driver.take(), state.calls.waiting())
        };
        let mut turn = Turn::begin(self.connection.id(), awaited);
        loop {
            let was_full = self.receive(cx, &mut turn);
            // Replies to the requests before a failure still go out, if the socket takes them.
            let transmitted = self.transmit(cx, &mut turn);
            let was_full = was_full?;
            transmitted?;
            let reading = !was_full && self.stalled.is_none();
            self.inbox.keep_pace(self.now, reading, self.connection.side());
            let parked_bytes = self.stalled.as_ref().map_or(0, |stalled| stalled.0.size());
            // The timer is set only before a rest, which a flooded connection never gets.
            let used_up = turn.read_bytes == 0 || turn.write_bytes == 0;
            if used_up || self.now >= self.timer.deadline() {
                self.keep_time()?;
            }
            if used_up {
                self.inbox.account(parked_bytes, self.connection.side());
                return Poll::Ready(Ok(()));
            }
            if was_full && self.connection.has_room() {
                continue;
            }

            let shared = &self.connection.0;
            let mut state = shared.state.lock();
            if state.outbox.is_some() && self.blocked_since.is_none() {
                continue;
            }
            if let Some(deadline) = state.close_by {
                let calls = state.calls.waiting() + state.calls_in_line;
                let unfinished =
                    calls > 0 || state.unwritten_bytes() > 0 || !shared.serving.is_empty();
                if self.now >= deadline
                    || !(unfinished || self.stalled.is_some() || self.blocked_since.is_some())
                {
                    return Poll::Ready(Err(CloseReason::Local));
                }
            }
            let timers = [
                state.calls.sweep_at(),
                state.close_by,
                self.stalled.as_ref().map(|stalled| stalled.1),
                self.inbox.check_at(self.now, &shared.side),
                self.blocked_since.map(|_| self.now + STALL_GRACE),
            ];
            let wake_at = timers
                .into_iter()
                .flatten()
                .fold(self.liveness.check_at(&shared.side), Instant::min);
            state.driver = waker
                .take()
                .filter(|old| old.will_wake(cx.waker()))
                .or_else(|| Some(cx.waker().clone()));
            (state.requests, state.unread_since) = (self.requests, self.blocked_since);
            drop(state);

            self.inbox.rest(&shared.side);
            self.inbox.account(parked_bytes, &shared.side);
            if wake_at < self.timer.deadline() || self.timer.is_elapsed() {
                self.timer.as_mut().reset(wake_at);
            }
            return self.timer.as_mut().poll(cx).map(Ok);
        }
    }

    /// Reads and dispatches until there is no more or the turn is used up. True if it stopped at
    /// the high watermark instead.
    fn receive(&mut self, cx: &mut Context, turn: &mut Turn) -> Result<bool, CloseReason> {
        if self.requests > 0 && (self.stalled.is_some() || !self.inbox.is_empty()) {
            self.timing.started = Moment::now();
        }
        if let Some((request, _)) = self.stalled.take() {
            self.dispatch(cx, *request);
        }
        while self.stalled.is_none() {
            let side = self.connection.side();
            if side.role == Role::Server && !self.connection.has_room() {
                return Ok(true);
            }
            let unread = self.inbox.len();
            match self.inbox.next_frame(side)? {
                Some(frame) if frame.head.is_response() => {
                    self.deliver(frame);
                    turn.replies -= 1;
                    if turn.replies == 0 {
                        turn.read_bytes = 0;
                        break;
                    }
                }
                Some(frame) => {
                    self.serve(cx, frame)?;
                    let (left, queued) = (self.inbox.len(), &self.connection.0.turn_bytes);
                    if turn.ends_after(unread - left, left, queued.load(Ordering::Relaxed)) {
                        turn.read_bytes = 0;
                        return Ok(!self.connection.has_room());
                    }
                }
                None if turn.read_bytes == 0 => break,
                None => {
                    let Poll::Ready(read) =
                        self.inbox.poll_read(cx, Pin::new(&mut self.stream), side)
                    else {
                        break;
                    };
                    turn.read_bytes = turn.read_bytes.saturating_sub(read?);
                    self.liveness.heard(self.now);
                    if side.role == Role::Server {
                        self.timing = Timing::starting_now();
                    }
                }
            }
        }
        Ok(false)
    }

    /// The last turn may have ended before replies that had been read. Their calls are not lost.
    fn deliver_the_rest(&mut self) {
        while let Ok(Some(frame)) = self.inbox.next_frame(self.connection.side()) {
            if frame.head.is_response() {
                self.deliver(frame);
            }
        }
    }

    #[inline]
    fn deliver(&mut self, reply: Frame) {
        let shared = &self.connection.0;
        shared.answering.store(true, Ordering::Relaxed);
        if self.ping.take_if(|ping| *ping == reply.head.opaque).is_some() {
            if reply.head.code == ResponseCode::GO_AWAY.0 {
                self.connection.go_away();
            }
            return;
        }
        let mut state = shared.state.lock();
        if state.calls.answer(reply) {
            self.connection.offer_vacancy(&state);
        } else {
            shared.side.counters.replies_dropped.add(1);
        }
    }

    #[inline]
    fn serve(&mut self, cx: &mut Context, request: Frame) -> Result<(), CloseReason> {
        let connection = &self.connection;
        // A client cannot stop reading, so this is what bounds its replies. Its own calls stop at
        // one frame over the watermark.
        if !connection.has_room() && connection.side().role == Role::Client {
            let settings = &connection.side().settings;
            if connection.unwritten_bytes().saturating_sub(settings.high_watermark_bytes) / 2
                > settings.frame_bytes_max
            {
                return Err(CloseReason::NotReading);
            }
        }
        if request.head.code == PING.0 && !connection.is_refusing() {
            connection.answer_ping(&request.head);
            return Ok(());
        }
        self.requests += 1;
        if connection.side().role == Role::Client {
            // Nearly all that a client reads are replies, which need no time.
            self.timing = Timing::starting_now();
        } else if self.requests.is_multiple_of(REQUESTS_PER_TICK) || self.timing.started.is_stale()
        {
            self.timing.started = Moment::now();
        }
        if request.head.code == PING.0
            || connection.router().admits(&request, self.timing, connection)
        {
            self.inbox.trusted = true;
            self.dispatch(cx, request);
        }
        Ok(())
    }

    #[inline]
    fn dispatch(&mut self, cx: &mut Context, mut request: Frame) {
        let connection = &self.connection;
        if connection.must_defer(request.head.code, !self.inbox.is_empty())
            && !request.head.is_oneway()
        {
            self.stalled = Some((Box::new(request), self.now + Unwritten::RETRY));
        } else if let Dispatch::Wait(until) =
            connection.router().dispatch(&mut request, self.timing, connection, cx.waker())
        {
            self.stalled = Some((Box::new(request), until));
        }
    }

    /// Writes until all is written, the stream is full, or the turn is used up.
    fn transmit(&mut self, cx: &mut Context, turn: &mut Turn) -> Result<(), CloseReason> {
        let shared = &self.connection.0;
        if self.writing.is_none() {
            self.writing = shared.state.lock().outbox.take();
            if self.writing.is_none() && self.blocked_since.is_none() {
                return Ok(());
            }
        }
        while let Some(outbox) = &mut self.writing {
            let mut written = 0;
            if !outbox.is_empty() {
                if turn.write_bytes == 0 {
                    return Ok(());
                }
                let Poll::Ready(result) = outbox.poll_write(cx, Pin::new(&mut self.stream)) else {
                    self.blocked_since.get_or_insert(self.now);
                    return Ok(());
                };
                written = result?;
                turn.write_bytes = turn.write_bytes.saturating_sub(written);
                self.liveness.wrote(self.now);
                // Only the peer can make room in a full socket.
                if self.blocked_since.take().is_some() {
                    self.liveness.heard(self.now);
                }
            }
            let mut state = shared.state.lock();
            state.written_bytes += written as u64;
            self.connection.book(&mut state);
            if !self.connection.has_room()
                && state.unwritten_bytes() <= shared.side.settings.low_watermark_bytes
                && !self.connection.crowds(&state)
            {
                shared.full.store(false, Ordering::Relaxed);
                shared.changed.notify_waiters();
                self.connection.offer_vacancy(&state);
            }
            if let Some(done) = self.writing.take_if(|outbox| outbox.is_empty()) {
                self.writing = state.outbox.take();
                drop(state);
                self.connection.record(&done.answers, Delivery::Written);
                shared.side.write_buffers.give(done);
            }
        }
        let blocked = Pin::new(&mut self.stream).poll_flush(cx)?.is_pending();
        self.blocked_since = blocked.then(|| self.blocked_since.unwrap_or(self.now));
        Ok(())
    }

    /// Ends overdue calls, pings, and notices a dead, idle or stalled connection.
    fn keep_time(&mut self) -> Result<(), CloseReason> {
        let shared = &self.connection.0;
        let mut state = shared.state.lock();
        if state.close_by.is_some_and(|deadline| self.now >= deadline) {
            return Err(CloseReason::Local);
        }
        self.inbox.check(self.now, &shared.side)?;
        let is_blocked = |grace| self.blocked_since.is_some_and(|since| self.now >= since + grace);
        if (self.connection.crowds(&state) && is_blocked(shared.side.unwritten.patience()))
            || (is_blocked(STALL_GRACE) && self.inbox.crowds(&shared.side))
        {
            return Err(CloseReason::NotReading);
        }
        let due = state.calls.sweep_at().is_some_and(|at| self.now >= at);
        let expired = if due { state.calls.expire(self.now) } else { 0 };
        if expired > 0 {
            let (count, peer) = (expired as u64, self.connection.peer_address());
            state.calls_timed_out += count;
            shared.side.counters.calls_timed_out.add(count);
            shared
                .side
                .meter
                .note(Incident { count, ..Incident::of(IncidentKind::CallTimeout, peer) });
            shared.answering.store(false, Ordering::Relaxed);
            self.connection.offer_vacancy(&state);
        }
        if self.liveness.check(self.now, expired > 0, &shared.side)? {
            let opaque = *self.ping.insert(state.calls.next_opaque());
            self.connection.queue(&mut state, &self.connection.ping_head(opaque), &(), None)?;
        }
        Ok(())
    }

    async fn linger(&mut self) -> Result<(), CloseReason> {
        poll_fn(|cx| Pin::new(&mut self.stream).poll_shutdown(cx)).await?;
        loop {
            self.inbox.discard(self.connection.side());
            poll_fn(|cx| {
                self.inbox.poll_read(cx, Pin::new(&mut self.stream), self.connection.side())
            })
            .await?;
            tokio::task::yield_now().await;
        }
    }
}

/// A runtime that shuts down drops its tasks, and callers elsewhere must not wait for them.
impl<S> Drop for Driver<S> {
    fn drop(&mut self) {
        self.finish(&CloseReason::Local);
    }
}

impl<S> Driver<S> {
    fn finish(&mut self, reason: &CloseReason) {
        self.stalled = None;
        self.inbox.discard(self.connection.side());
        if let Some(unfinished) = self.writing.take() {
            self.connection.record(&unfinished.answers, Delivery::Lost);
        }
        self.connection.finish(reason);
    }
}

impl Connection {
    /// Marks the connection closed, ends its calls and tells everyone, once.
    fn finish(&self, reason: &CloseReason) {
        let unsent = {
            let state = &mut *self.0.state.lock();
            if state.closed.is_some() {
                return;
            }
            state.closed = Some(reason.clone());
            self.0.draining.store(true, Ordering::SeqCst);
            state.calls.close(reason, state.written_bytes);
            (state.driver, state.queued_bytes) = (None, state.written_bytes);
            self.book(state);
            self.offer_vacancy(state);
            state.outbox.take()
        };
        self.record(&unsent.unwrap_or_default().answers, Delivery::Lost);
        let (side, peer) = (self.side(), self.peer_address());
        side.release(self);
        self.record_close(reason);
        if reason.is_error() {
            self.router().announce(self, Event::Error(reason));
        } else if let CloseReason::Idle(_) = reason {
            self.router().announce(self, Event::Idle);
        }
        if reason.is_error() && !reason.is_reset() {
            side.log.warn(format_args!("closed the connection with {peer}: {reason}"));
        } else {
            side.log.debug(format_args!("the connection with {peer} ended: {reason}"));
        }
        self.router().announce(self, Event::Closed(reason));
        self.0.changed.notify_waiters();
    }
}
