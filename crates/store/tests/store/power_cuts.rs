//! Seeded runs that lose power at any step, recovery and checkpoints included, judged by one checker.
//!
//! A seed fixes the writes and the faults. How the store's threads interleave still varies.

use fastrand::Rng;
use kerolox_store::{Flush, Ticket};

use crate::fake_disk::FakeDisk;
use crate::fixture::*;

const SEEDS: u64 = 150;
const LIVES: usize = 5;

/// What one guard appended. Its event is its position in the history.
struct Write {
    queues: u32,
    messages: Vec<(u32, Message)>,
}

#[derive(Default)]
struct History {
    writes: Vec<Write>,
    /// How many of them must survive.
    promised: usize,
    /// How many of them must survive until the power goes.
    cached: usize,
}

impl History {
    /// The store must hold a prefix of the writes, whole, that includes the promised ones.
    fn check(&mut self, rig: &Rig) -> Result<(), String> {
        let events = rig.events();
        let promised = self.promised.max(self.cached);
        if events.len() < promised {
            return Err(format!("{promised} writes were promised and {} are left", events.len()));
        }
        assert!(events.len() <= self.writes.len(), "events were invented");
        assert_eq!(events, (0..events.len()).map(|n| n.to_string()).collect::<Vec<_>>());
        self.writes.truncate(events.len());
        self.promised = events.len();
        assert_eq!(rig.stats().queues, self.queues());
        for queue in 0..self.queues() {
            let all = self.writes.iter().flat_map(|write| &write.messages);
            let expected: Vec<_> = all.filter(|it| it.0 == queue).map(|it| it.1.clone()).collect();
            if try_read_all(rig, queue).map_err(|error| error.to_string())? != expected {
                return Err(format!("queue {queue} differs"));
            }
        }
        Ok(())
    }

    fn queues(&self) -> u32 {
        self.writes.last().map_or(0, |write| write.queues)
    }

    fn write(&mut self, rig: &Rig, rng: &mut Rng) -> Option<Ticket> {
        let mut sequencer = rig.sequencer().ok()?;
        let added = u32::from(self.queues() == 0 || rng.u8(..20) == 0);
        let queues = sequencer.add_queues(added).0 + added;
        let mut message = |n| {
            let (queue, length) =
                (rng.u32(..queues), if rng.u8(..60) == 0 { 70_000 } else { rng.usize(..900) });
            (queue, append(&mut sequencer, queue, &format!("{n} {}", "x".repeat(length)), ""))
        };
        let messages = (0..self.writes.len() % 4).map(&mut message).collect();
        sequencer.event(self.writes.len().to_string().as_bytes());
        self.writes.push(Write { queues, messages });
        Some(sequencer.ticket())
    }

    /// Opens the store, writes until the power goes, and returns what is left.
    fn live(
        &mut self,
        disk: FakeDisk,
        rng: &mut Rng,
        ignore_syncs: bool,
    ) -> Result<FakeDisk, String> {
        let flush = BOTH_MODES[rng.usize(..2)];
        let options = options(flush, rng.u64(1..40_000));
        let cut_in_recovery = rng.u8(..5) == 0;
        disk.set(|faults| faults.changes_until_cut = cut_in_recovery.then(|| rng.usize(..12)));
        match Rig::on(disk.clone(), options) {
            Ok(rig) => {
                disk.set(|faults| faults.changes_until_cut = None);
                self.check(&rig)?;
                disk.set(|faults| {
                    (faults.changes_until_cut, faults.ignore_syncs) =
                        (Some(rng.usize(..90)), ignore_syncs)
                });
                let acknowledged = self.work(&rig, rng);
                let closed = rig.close().is_ok();
                self.cached = if closed { self.writes.len() } else { acknowledged };
                if flush == Flush::Sync || closed {
                    self.promised = self.cached;
                }
            }
            Err(error) if error.to_string() == "the power is off" => {}
            Err(error) => return Err(error.to_string()),
        }
        // Sometimes it was only the process that died, and what it left unsynced stays so.
        if rng.u8(..3) == 0 {
            disk.set(|faults| faults.changes_until_cut = None);
            return Ok(disk);
        }
        self.cached = 0;
        let chance = [0.0, 0.5, 0.9, 0.98][rng.usize(..4)];
        Ok(FakeDisk::holding(disk.after_power_cut(rng, chance)))
    }

    /// Returns how many writes of the history are acknowledged.
    fn work(&mut self, rig: &Rig, rng: &mut Rng) -> usize {
        let (mut acknowledged, mut rng) = (self.promised, rng.fork());
        for _ in 0..rng.usize(..40) {
            let Some(ticket) = self.write(rig, &mut rng) else { break };
            match rng.u8(..3) {
                0 => rig.flush(),
                1 if rig.wait_blocking(ticket).is_ok() => acknowledged = self.writes.len(),
                _ => {}
            }
        }
        acknowledged
    }
}

fn run(seed: u64, ignore_syncs: bool) -> Result<(), String> {
    let (mut rng, mut history, mut disk) =
        (Rng::with_seed(seed), History::default(), FakeDisk::default());
    for _ in 0..LIVES {
        disk = history.live(disk, &mut rng, ignore_syncs)?;
    }
    history
        .check(&Rig::on(disk, options(Flush::Sync, 16 << 10)).map_err(|error| error.to_string())?)
}

#[test]
fn nothing_acknowledged_is_lost_and_nothing_is_invented() {
    for seed in 0..SEEDS {
        let outcome = std::panic::catch_unwind(|| run(seed, false));
        assert!(matches!(outcome, Ok(Ok(()))), "seed {seed}: {outcome:?}");
    }
}

#[test]
fn the_checker_notices_a_disk_that_ignores_syncs() {
    assert!(
        (0..SEEDS).any(|seed| run(seed, true).is_err_and(|error| error.contains("were promised")))
    );
}
