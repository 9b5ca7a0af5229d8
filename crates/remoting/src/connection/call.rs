//! One call on one connection: waiting for a turn, queueing the request, and taking the reply.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use kerolox_protocol::{Frame, Head, Payload, Refusal, ResponseCode, Signature};
use tokio::time::{Instant, timeout_at};

use super::calls::Failure;
use super::{Connection, Outgoing, PING, wake_driver};
use crate::settings::after;
use crate::{CallError, NotSent};

/// When a call began and when it must end.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    started: Instant,
    pub(crate) at: Instant,
}

impl Deadline {
    pub(crate) fn new(timeout: Duration) -> Self {
        let started = Instant::now();
        Self { started, at: after(started, timeout) }
    }

    /// An even share of the time that is left, for the first of `parts` attempts.
    pub(crate) fn share(self, parts: usize) -> Self {
        Self::new(self.at.saturating_duration_since(Instant::now()) / parts as u32)
    }
}

/// A queued request. Dropping it gives up on the reply.
pub(crate) struct Sent {
    connection: Connection,
    /// `None` if no reply is expected, or once it has been taken.
    opaque: Option<i32>,
    /// The request as hooks left it.
    hooked: Option<Box<Frame>>,
}

impl Connection {
    /// Queues `request` if that takes no hook, no wait and no error, as it does for nearly every call.
    #[inline]
    pub(crate) fn send_at_once(
        self,
        request: &dyn Outgoing,
        oneway: bool,
        deadline: Deadline,
    ) -> Option<Sent> {
        if !self.router().hooks().is_empty() || !self.has_room() {
            return None;
        }
        // A call that joins the line is signed there.
        if self.side().settings.credentials.is_some() && self.0.state.lock().calls_in_line > 0 {
            return None;
        }
        let (head, signature) = (self.head_of(request, oneway), self.sign(request));
        let opaque = self.try_enqueue(head, request, signature.as_ref(), deadline, false)?.ok()?;
        Some(Sent { connection: self, opaque, hooked: None })
    }

    /// Queues `request` behind any calls that are already waiting for room.
    pub(crate) async fn send(
        self,
        request: &dyn Outgoing,
        oneway: bool,
        deadline: Deadline,
    ) -> Result<Sent, CallError> {
        let head = self.head_of(request, oneway);
        if self.router().hooks().is_empty() {
            let opaque = self.enqueue(head, request, deadline).await?;
            return Ok(Sent { connection: self, opaque, hooked: None });
        }
        let mut frame = Box::new(request.to_frame(head));
        self.router().hooks().iter().for_each(|hook| hook.before_call(&self, &mut frame));
        let opaque = self.enqueue(head, &*frame, deadline).await;
        let opaque = opaque
            .inspect_err(|error| self.after_call(Some(&*frame).filter(|_| !oneway), Err(error)))?;
        Ok(Sent { connection: self, opaque, hooked: Some(frame) })
    }

    /// Whether the peer answers a ping in time.
    pub(crate) async fn ping(&self, deadline: Deadline) -> bool {
        let Ok(opaque) = self.enqueue(self.ping_head(0), &Frame::request(PING), deadline).await
        else {
            return false;
        };
        Sent { connection: self.clone(), opaque, hooked: None }
            .reply::<Frame>(deadline)
            .await
            .is_ok()
    }

    pub(super) fn ping_head(&self, opaque: i32) -> Head {
        Head::request(PING, opaque, self.side().settings.encoding)
    }

    /// The peer is shutting down. Calls under way end by their own deadlines.
    pub(super) fn go_away(&self) {
        self.drain_by(after(Instant::now(), self.side().settings.idle_timeout));
    }

    pub(crate) fn not_sent(&self, cause: NotSent) -> CallError {
        CallError::NotSent { peer: self.peer_address().to_string(), cause }
    }

    #[inline]
    fn head_of(&self, request: &dyn Outgoing, oneway: bool) -> Head {
        let head = Head::request(request.request_code(), 0, self.side().settings.encoding);
        if oneway { head.oneway() } else { head }
    }

    #[inline]
    fn sign(&self, request: &dyn Outgoing) -> Option<Signature<'_>> {
        self.side().settings.credentials.as_ref().map(|credentials| request.signed(credentials))
    }

    async fn enqueue(
        &self,
        head: Head,
        request: &dyn Outgoing,
        deadline: Deadline,
    ) -> Result<Option<i32>, CallError> {
        let signature = self.sign(request);
        let signature = signature.as_ref();
        match self.try_enqueue(head, request, signature, deadline, false) {
            Some(queued) => queued,
            None => self.enqueue_in_turn(head, request, signature, deadline).await,
        }
        .map_err(|cause| self.not_sent(cause))
    }

    async fn enqueue_in_turn(
        &self,
        head: Head,
        request: &dyn Outgoing,
        signature: Option<&Signature<'_>>,
        deadline: Deadline,
    ) -> Result<Option<i32>, NotSent> {
        let _in_line = InLine::join(self);
        let take_turn = async {
            let _first = self.0.line.lock().await;
            loop {
                match self.try_enqueue(head, request, signature, deadline, true) {
                    Some(queued) => return queued,
                    None => self.0.vacancy.notified().await,
                }
            }
        };
        timeout_at(deadline.at, take_turn).await.unwrap_or_else(|_| {
            Err(NotSent::Backlog {
                calls: self.pending_calls(),
                unwritten_bytes: self.unwritten_bytes(),
            })
        })
    }

    /// `None` if the request must wait.
    fn try_enqueue(
        &self,
        head: Head,
        request: &dyn Outgoing,
        signature: Option<&Signature>,
        deadline: Deadline,
        first_in_line: bool,
    ) -> Option<Result<Option<i32>, NotSent>> {
        let mut state = self.0.state.lock();
        if let Some(reason) = &state.closed {
            return Some(Err(NotSent::Closed(reason.clone())));
        }
        let has_permit = head.is_oneway() || state.calls.waiting() < self.side().settings.calls_max;
        let has_turn =
            if first_in_line { Instant::now() < deadline.at } else { state.calls_in_line == 0 };
        if !(has_permit && has_turn && self.has_room()) {
            return None;
        }
        let (opaque, position) = (state.calls.next_opaque(), state.queued_bytes);
        if let Err(error) = self.queue(&mut state, &Head { opaque, ..head }, request, signature) {
            return Some(Err(NotSent::Unencodable(error)));
        }
        if !head.is_oneway() {
            state.calls.insert(opaque, position, deadline.at);
        }
        wake_driver(state);
        Some(Ok((!head.is_oneway()).then_some(opaque)))
    }

    fn after_call(&self, hooked: Option<&Frame>, outcome: Result<&Frame, &CallError>) {
        if let Some(request) = hooked {
            self.router().hooks().iter().for_each(|hook| hook.after_call(self, request, outcome));
        }
    }

    #[cold]
    fn call_error(&self, failure: &Failure, deadline: Deadline) -> CallError {
        let peer = self.peer_address().to_string();
        match failure {
            Failure::TimedOut => CallError::TimedOut { peer, waited: deadline.started.elapsed() },
            Failure::Closed { reason, written: true } => {
                CallError::Lost { peer, reason: reason.clone() }
            }
            Failure::Closed { reason, written: false } => {
                self.not_sent(NotSent::Closed(reason.clone()))
            }
        }
    }

    #[inline]
    fn read_reply<T: Payload>(&self, reply: &Frame) -> Result<T, CallError> {
        let code = ResponseCode(reply.head.code);
        let peer = || self.peer_address().to_string();
        if code == ResponseCode::GO_AWAY {
            self.go_away();
            Err(self.not_sent(NotSent::GoAway))
        } else if T::is_reply(code) {
            T::from_frame(reply).map_err(|cause| CallError::BadReply { peer: peer(), cause })
        } else {
            Err(CallError::Refused { peer: peer(), refusal: Refusal::new(code, &*reply.remark) })
        }
    }
}

impl Sent {
    /// Waits for the reply. The driver ends the call at its deadline, so this needs no timer.
    #[inline]
    pub(crate) fn reply<T: Payload>(
        mut self,
        deadline: Deadline,
    ) -> impl Future<Output = Result<T, CallError>> {
        poll_fn(move |cx| {
            let Self { connection, opaque, hooked } = &mut self;
            let outcome = connection
                .0
                .state
                .lock()
                .calls
                .poll(opaque.expect("a reply is expected"), cx.waker());
            // A frame is large, so it is read where it lies.
            let reply = match &outcome {
                None => return Poll::Pending,
                Some(Ok(reply)) => Ok(reply),
                Some(Err(failure)) => Err(connection.call_error(failure, deadline)),
            };
            *opaque = None;
            connection.after_call(hooked.as_deref(), reply.as_ref().copied());
            Poll::Ready(connection.read_reply(reply?))
        })
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        if let Some(opaque) = self.opaque {
            let mut state = self.connection.0.state.lock();
            state.calls.cancel(opaque);
            self.connection.offer_vacancy(&state);
            drop(state);
            self.connection.work_ended();
        }
    }
}

/// Counts a call as waiting for room, so that later calls queue behind it.
struct InLine<'a>(&'a Connection);

impl<'a> InLine<'a> {
    fn join(connection: &'a Connection) -> Self {
        connection.side().counters.calls_delayed.add(1);
        connection.0.state.lock().calls_in_line += 1;
        Self(connection)
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.0.0.state.lock().calls_in_line -= 1;
        self.0.work_ended();
    }
}
