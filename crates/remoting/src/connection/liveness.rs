//! When to ping a silent peer, and when to give up on a connection.

use tokio::time::Instant;

use crate::CloseReason;
use crate::settings::after;
use crate::side::{Role, Side};

pub(super) struct Liveness {
    /// The last read or write.
    active_at: Instant,
    /// The last proof that the peer is there. A write is none, since the kernel takes it anyway.
    heard_at: Instant,
    pinged_at: Option<Instant>,
}

impl Liveness {
    pub(super) fn new(now: Instant) -> Self {
        Self { active_at: now, heard_at: now, pinged_at: None }
    }

    pub(super) fn heard(&mut self, now: Instant) {
        *self = Self::new(now);
    }

    pub(super) fn wrote(&mut self, now: Instant) {
        self.active_at = now;
    }

    /// When to call `check`. Activity only moves this later, so it need not rearm a timer.
    pub(super) fn check_at(&self, side: &Side) -> Instant {
        let idle_at = after(self.active_at, side.settings.idle_timeout);
        let probe_at = match self.pinged_at {
            Some(pinged_at) => Some(after(pinged_at, side.settings.heartbeat_timeout)),
            None => self.ping_at(side),
        };
        probe_at.map_or(idle_at, |probe_at| probe_at.min(idle_at))
    }

    /// Whether to ping now. `doubted` asks for a ping ahead of time.
    pub(super) fn check(
        &mut self,
        now: Instant,
        doubted: bool,
        side: &Side,
    ) -> Result<bool, CloseReason> {
        let settings = &side.settings;
        if now >= after(self.active_at, settings.idle_timeout) {
            return Err(CloseReason::Idle(settings.idle_timeout));
        }
        match self.pinged_at {
            Some(at) if now >= after(at, settings.heartbeat_timeout) => {
                Err(CloseReason::Unresponsive(settings.heartbeat_timeout))
            }
            None if self.ping_at(side).is_some_and(|at| doubted || now >= at) => {
                self.pinged_at = Some(now);
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    fn ping_at(&self, side: &Side) -> Option<Instant> {
        let interval = side.settings.heartbeat_interval.filter(|_| side.role == Role::Client)?;
        Some(after(self.heard_at, interval))
    }
}
