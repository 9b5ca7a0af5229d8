//! Delivers delayed messages. A message's copy and the end of its timer are one write, so it arrives once.

use std::collections::BTreeSet;

use kerolox_protocol::Refusal;
use kerolox_protocol::message::Record;
use kerolox_store::Prepared;

use crate::broker::Core;
use crate::state::{Event, Schedule, Timer, TimerKey};

/// What is delivered before waiting for the disk.
const ROUND_TIMERS: usize = 1024;
const ROUND_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Timers {
    /// Kept in the ledger for a repair and a restart, and passed over so that they hold up no others.
    unreadable: BTreeSet<TimerKey>,
}

impl Timers {
    pub(super) fn pending(&self, all: &Schedule) -> impl Iterator<Item = Timer> {
        all.iter().copied().filter(|timer| !self.unreadable.contains(&timer.key()))
    }

    pub(super) fn fire_due(&mut self, core: &Core) -> Result<(), Refusal> {
        let now = core.config.clock.now_ms();
        let due: Vec<Timer> = self
            .pending(&core.applied.ledger.lock().timers)
            .take_while(|timer| timer.due_ms <= now)
            .take(ROUND_TIMERS)
            .collect();
        if due.is_empty() {
            return Ok(());
        }
        let fired = self.fire_round(core, due);
        core.settle().and(fired)
    }

    fn fire_round(&mut self, core: &Core, due: Vec<Timer>) -> Result<(), Refusal> {
        let (mut buffer, mut bytes) = (Vec::new(), 0);
        for timer in due {
            if bytes >= ROUND_BYTES || !self.fire(core, timer, &mut buffer)? {
                break;
            }
            bytes += buffer.len();
        }
        Ok(())
    }

    /// Returns whether the round may go on.
    fn fire(
        &mut self,
        core: &Core,
        Timer { due_ms, offset, stored_at }: Timer,
        buffer: &mut Vec<u8>,
    ) -> Result<bool, Refusal> {
        let held = match core.held(stored_at, buffer) {
            Ok(held) => held,
            Err(error) => {
                tracing::error!("cannot deliver the delayed message {offset}: {error}");
                self.unreadable.insert((due_ms, offset));
                return Ok(true);
            }
        };
        if held.is_none() {
            let timer = core.applied.ledger.lock().timers.get((due_ms, offset)).copied();
            if timer.is_some_and(|timer| timer.stored_at != stored_at) {
                // Retention has just moved it. The round starts again, so that no later timer overtakes it.
                return Ok(false);
            }
            tracing::error!(
                "the delayed message {offset} was lost to damage, and is not delivered"
            );
        }
        let copy = held.and_then(|held| {
            let (queue_id, queue) = core.destination(&held)?;
            Some((queue, Prepared::new(Record { queue_id, ..held })))
        });
        // On a full disk timers wait, since they could use up the reserve in an instant.
        let mut sequencer = core.sequencer_for(held.map_or(0, |held| held.encoded_len()))?;
        if let Some((queue, copy)) = &copy {
            sequencer.message(*queue, copy);
        }
        Event::TimerFired { due_ms, offset }.append(&mut sequencer);
        Ok(true)
    }
}
