//! The way of an answer into the outbox.

use kerolox_protocol::{FrameError, Head, Payload, Refusal, RequestCode, ResponseCode};

use super::{Connection, Encode, wake_driver};
use crate::log;
use crate::monitor::{Delivery, Run, Timing};
use crate::report::{Incident, IncidentKind};

/// A request of the peer's, as far as its answer needs it.
#[derive(Clone, Copy)]
pub(crate) struct Asked {
    pub(crate) head: Head,
    pub(crate) timing: Timing,
}

impl Connection {
    /// Answers `request`, unless it is oneway or the connection has gone.
    #[inline]
    pub(crate) fn answer(&self, request: &Asked, answer: Result<impl Payload, Refusal>) {
        match answer {
            Ok(reply) => self.reply(request, &reply),
            Err(refusal) => self.refuse(request, refusal),
        }
    }

    pub(crate) fn refuse(&self, request: &Asked, refusal: Refusal) {
        // First, so that a caller who has the refusal finds it in the report.
        self.side().meter.note(Incident {
            response: Some(refusal.code.0),
            detail: refusal.remark.clone(),
            ..self.incident(IncidentKind::Refusal, request)
        });
        if self.router().withholds(&request.head, &refusal) {
            let run = Run::start(request.head.code, refusal.code.0, request.timing);
            return self.record(&[run], Delivery::Lost);
        }
        self.reply(request, &refusal);
    }

    pub(crate) fn incident(&self, kind: IncidentKind, request: &Asked) -> Incident {
        let request = request.timing.routed.then_some(request.head.code);
        Incident { request, ..Incident::of(kind, self.peer_address()) }
    }

    /// Names a request of the peer's, for the log.
    pub(crate) fn describe(&self, request: &Head) -> String {
        format!("request {} from {}", RequestCode(request.code), self.peer_address())
    }

    /// Whether a request with `code` must wait, since its reply may be large and the server's
    /// budget for unwritten bytes is spent.
    ///
    /// A peer is favoured if it has taken all its replies so far. One that has had none yet is
    /// favoured if it asks for one thing only; `followed` says that more is about to be read.
    #[inline]
    pub(crate) fn must_defer(&self, code: i32, followed: bool) -> bool {
        let budget = &self.side().unwritten;
        !budget.has_room(false) && budget.is_bulky(code) && {
            let state = self.0.state.lock();
            let modest = !followed && self.0.serving.get().0 <= 1;
            !budget.has_room(state.booked_bytes == 0 && (state.written_bytes > 0 || modest))
        }
    }

    /// Pings are neither hooked nor measured.
    pub(super) fn answer_ping(&self, ping: &Head) {
        if !ping.is_oneway() {
            let head = ping.response(ResponseCode::SUCCESS);
            _ = self.queue(&mut self.0.state.lock(), &head, &(), None);
        }
    }

    fn reply(&self, request: &Asked, reply: &dyn Encode) {
        if self.router().hooks().is_empty() {
            return self.respond(request, reply);
        }
        let head = &request.head;
        let mut frame = reply.to_frame(head.response(reply.status()));
        log::contain(
            |panic| {
                let request = self.describe(head);
                self.side().log.panicked(format_args!("a hook after {request}"), panic);
            },
            || {
                let hooks = self.router().hooks().iter();
                hooks.for_each(|hook| hook.after_request(self, head, &mut frame))
            },
        );
        self.respond(request, &frame);
    }

    #[inline]
    fn respond(&self, request: &Asked, reply: &dyn Encode) {
        if let Err(error) = self.send_now(request, reply) {
            let described = self.describe(&request.head);
            self.side().log.warn(format_args!("cannot send the reply to {described}: {error}"));
            let remark = format!("the reply cannot be sent: {error}");
            // Fails only under a frame limit too small for any answer.
            let refusal = Refusal::new(ResponseCode::SYSTEM_ERROR, remark);
            _ = self.send_now(request, &refusal);
        }
    }

    /// Queues a reply whatever the watermark says.
    fn send_now(&self, request: &Asked, reply: &dyn Encode) -> Result<(), FrameError> {
        let (code, head) = (request.head.code, request.head.response(reply.status()));
        let unsent = |why| self.record(&[Run::start(code, head.code, request.timing)], why);
        if request.head.is_oneway() {
            unsent(Delivery::Oneway);
            return Ok(());
        }
        let mut state = self.0.state.lock();
        if state.closed.is_some() {
            drop(state);
            unsent(Delivery::Lost);
            return Ok(());
        }
        let bytes = self.queue(&mut state, &head, reply, None)?;
        self.side().unwritten.note_reply(code, bytes);
        if let Some(outbox) = &mut state.outbox {
            outbox.note_answer(code, head.code, request.timing);
        }
        wake_driver(state);
        Ok(())
    }
}
