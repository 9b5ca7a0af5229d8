//! Delivers delayed messages. A message's copy and the end of its timer are one write, so it arrives once.

use std::collections::BTreeSet;

use kerolox_protocol::Refusal;
use kerolox_protocol::message::Record;
use kerolox_store::{Blocking, Prepared};

use super::now_ms;
use crate::broker::Core;
use crate::state::Event;

/// What is delivered before waiting for the disk.
const ROUND_TIMERS: usize = 1024;
const ROUND_BYTES: usize = 4 << 20;

type Timer = (i64, u64);

#[derive(Default)]
pub(super) struct Timers {
    /// Kept in the ledger for a repair and a restart, and passed over so that they hold up no others.
    unreadable: BTreeSet<Timer>,
}

impl Timers {
    pub(super) fn pending(&self, all: &BTreeSet<Timer>) -> impl Iterator<Item = Timer> {
        all.iter().copied().filter(|timer| !self.unreadable.contains(timer))
    }

    pub(super) fn fire_due(&mut self, core: &Core) -> Result<(), Refusal> {
        let now = now_ms();
        let due: Vec<Timer> = self
            .pending(&core.applied.ledger.lock().timers)
            .take_while(|timer| timer.0 <= now)
            .take(ROUND_TIMERS)
            .collect();
        if due.is_empty() {
            return Ok(());
        }
        let (mut buffer, mut bytes) = (Vec::new(), 0);
        let fired = due.into_iter().try_for_each(|timer| {
            if bytes < ROUND_BYTES {
                self.fire(core, timer, &mut buffer)?;
                bytes += buffer.len();
            }
            Ok(())
        });
        core.settle().and(fired)
    }

    fn fire(
        &mut self,
        core: &Core,
        (due_ms, offset): Timer,
        buffer: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let held = match core.message(offset as i64, Blocking::Yes, buffer) {
            Ok(Some((record, _))) => record,
            unreadable => {
                let cause =
                    unreadable.err().map_or("it is missing".into(), |error| error.to_string());
                tracing::error!("cannot deliver the delayed message {offset}: {cause}");
                self.unreadable.insert((due_ms, offset));
                return Ok(());
            }
        };
        let copy = core
            .destination(&held)
            .map(|(queue_id, queue)| (queue, Prepared::new(Record { queue_id, ..held })));
        let mut sequencer = core.sequencer()?;
        if let Some((queue, copy)) = &copy {
            sequencer.message(*queue, copy);
        }
        Event::TimerFired { due_ms, offset }.append(&mut sequencer);
        Ok(())
    }
}
