//! What happens in one run: several lives of a broker, each with random work and a random end.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use kerolox_broker::{BrokerConfig, Chore};
use kerolox_protocol::Refusal;
use kerolox_protocol::message::properties;
use kerolox_store::{Clock, Flush, Options};

use crate::checker::{Checker, Kind, Promise, Tally, Verdict, require};
use crate::fake_disk::{FakeDisk, Faults};
use crate::node::{Node, QUEUES};

const LIVES: usize = 4;
const STEPS_MAX: usize = 36;
const RETENTION_MS: i64 = 1500;
const DELAY_SECONDS_MAX: i64 = 8;

/// The situations that many runs must come to for their passing to mean something.
pub const MILESTONES: [&str; 11] = [
    "power cut",
    "kill",
    "fault in recovery",
    "fault in sealing",
    "fault in retention",
    "send refused after a fault",
    "send refused on a full disk",
    "offset committed on a full disk",
    "derived files lost",
    "messages expired",
    "old transaction decided",
];

pub struct World {
    rng: Rng,
    disk: FakeDisk,
    sabotage: fn(&mut Faults),
    time_ms: Arc<AtomicI64>,
    checker: Checker,
    tally: Tally,
    /// Either the disk fills up in this run or it loses derived files, whose rebuilding needs space.
    fills: bool,
    retention_bytes: Option<u64>,
    is_set_up: bool,
    is_full: bool,
    /// In this life. A batch too large for the reserve may have stopped the store, which cannot wait here.
    was_full: bool,
    /// A failed sync forgets what it should have written.
    loses_cache: bool,
}

impl World {
    pub fn new(seed: u64, sabotage: fn(&mut Faults)) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            fills: rng.bool(),
            retention_bytes: (rng.u8(..4) == 0).then(|| rng.u64(8_000..40_000)),
            rng,
            disk: FakeDisk::default(),
            sabotage,
            time_ms: Arc::new(1_000_000.into()),
            checker: Checker::new(),
            tally: Tally::new(),
            is_set_up: false,
            is_full: false,
            was_full: false,
            loses_cache: false,
        }
    }

    pub async fn run(mut self) -> Result<Tally, String> {
        for life in 1..=LIVES {
            self.live().await.map_err(|problem| format!("life {life}: {problem}"))?;
            self.aftermath();
        }
        self.last_life().await.map_err(|problem| format!("at the end: {problem}"))?;
        Ok(self.tally)
    }

    fn note(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn now_ms(&self) -> i64 {
        self.time_ms.load(Ordering::Relaxed)
    }

    /// Plans one fault, within about `changes` changes to the disk.
    fn arm(&mut self, changes: usize) {
        let (kind, after) = (self.rng.u8(..6), self.rng.usize(..changes));
        self.loses_cache |= kind == 0;
        self.disk.set(|faults| match kind {
            0 => faults.fail_next_sync = true,
            1 => faults.writes_until_failure = Some(after / 4),
            _ => faults.changes_until_cut = Some(after),
        });
    }

    fn disarm(&mut self) {
        self.disk.set(|faults| {
            *faults = Faults { capacity: faults.capacity, ..Faults::default() };
            (self.sabotage)(faults);
        });
    }

    /// Recovers, and judges what is there. `None` if a fault cut recovery short.
    async fn start(&mut self) -> Result<Option<Node>, String> {
        let flush = [Flush::Sync, Flush::Async][self.rng.usize(..2)];
        let (segment_bytes, reserve_bytes) = (self.rng.u64(1..14_000), 16 << 10);
        let options = Options {
            flush,
            segment_bytes,
            reserve_bytes,
            tail_bytes: 8 << 10,
            ..Options::default()
        };
        let config = BrokerConfig {
            retention: Duration::from_millis(RETENTION_MS as u64),
            retention_bytes: self.retention_bytes,
            clock: Clock::following(self.time_ms.clone()),
            ..BrokerConfig::default()
        };
        let node = match Node::open(&self.disk, options, config) {
            Ok(node) => node,
            Err(_) if self.disk.has_struck() => {
                self.note("fault in recovery");
                return Ok(None);
            }
            Err(error) => return Err(format!("the store does not open: {error}")),
        };
        self.disarm();
        self.checker.settle(Promise::Always);
        self.checker.acknowledged =
            if flush == Flush::Sync { Promise::Always } else { Promise::UntilPowerCut };
        (self.was_full, self.loses_cache) = (self.is_full, false);
        for queue in 0..QUEUES {
            let contents =
                node.read(queue, 0).await.map_err(|it| format!("queue {queue} is lost: {it}"))?;
            self.checker.recovered(queue, &contents)?;
            self.checker.offset_recovered(queue, node.committed_offset(queue).await)?;
        }
        if !std::mem::replace(&mut self.is_set_up, true) {
            // The first pull has made the group, without which nothing could be read on a full disk.
            node.broker.step(Chore::Store);
        }
        Ok(Some(node))
    }

    async fn live(&mut self) -> Verdict {
        self.disarm();
        if self.rng.u8(..4) == 0 {
            self.arm(14);
        }
        let Some(node) = self.start().await? else { return Ok(()) };
        let steps = self.rng.usize(..STEPS_MAX);
        let armed_at = self.rng.usize(..=steps + steps / 2);
        for step in 0..steps {
            if step == armed_at {
                self.arm(16);
            }
            self.step(&node).await?;
            if self.disk.has_struck() {
                self.send(&node).await?;
                break;
            }
        }
        if self.rng.u8(..3) > 0 {
            self.disk.set(|faults| faults.changes_until_cut = Some(0));
        }
        let may_sync = !self.disk.has_struck();
        if node.broker.close().is_ok() && may_sync {
            self.checker.settle(Promise::Always);
        }
        Ok(())
    }

    /// What the machine goes through between two lives.
    fn aftermath(&mut self) {
        let power_cut = self.rng.u8(..3) > 0;
        if power_cut || self.loses_cache {
            self.checker.settle(Promise::Maybe);
        }
        self.note(if power_cut { "power cut" } else { "kill" });
        if !power_cut {
            return;
        }
        let chance = [0.0, 0.5, 0.9, 0.98][self.rng.usize(..4)];
        let mut image = self.disk.after_power_cut(&mut self.rng.fork(), chance);
        if !self.fills && self.rng.u8(..4) == 0 {
            self.note("derived files lost");
            image.retain(|name, bytes| {
                let harm = if name.ends_with(".index") || name.ends_with(".checkpoint") {
                    self.rng.u8(..4)
                } else {
                    3
                };
                if harm == 1 {
                    bytes.truncate(bytes.len() / 2);
                }
                harm > 0
            });
        }
        self.disk = FakeDisk::holding(image);
        if self.is_full {
            self.disk.fill(0);
        }
    }

    async fn step(&mut self, node: &Node) -> Verdict {
        self.time_ms.fetch_add(self.rng.i64(0..300), Ordering::Relaxed);
        match self.rng.u8(..20) {
            0..7 => self.send(node).await?,
            7..9 => {
                if let Some((id, _)) = self.rng.choice(self.checker.halves()) {
                    let commit = self.rng.u8(..3) > 0;
                    self.decide(node, id, commit).await?;
                }
            }
            9..11 => self.commit_offset(node).await?,
            11..13 => node.broker.step(Chore::Timers),
            13 => node.broker.step(Chore::Tick),
            14..16 => self.store_chore(node),
            16..19 => self.expire(node).await?,
            _ if self.fills && !self.is_full => {
                (self.is_full, self.was_full) = (true, true);
                self.disk.fill([0, self.rng.usize(..60_000)][self.rng.usize(..2)]);
            }
            _ => self.free(node),
        }
        Ok(())
    }

    fn free(&mut self, node: &Node) {
        self.is_full = false;
        self.disk.set(|faults| faults.capacity = None);
        self.store_chore(node);
    }

    fn store_chore(&mut self, node: &Node) {
        node.broker.step(Chore::Store);
        if self.disk.has_struck() {
            self.note("fault in sealing");
        } else if !self.was_full {
            self.checker.settle(Promise::Always);
        }
    }

    /// A write may be refused only for a cause.
    fn excuse(&self, refusal: &Refusal) -> Verdict {
        let has_stopped = refusal.remark.contains("until it is restarted: the disk is full");
        let is_full = refusal.code.0 == 14 && refusal.remark.ends_with("disk is full");
        require!(
            self.disk.has_struck() || (self.is_full && is_full) || (self.was_full && has_stopped),
            "a write was refused without cause: {refusal}"
        );
        Ok(())
    }

    async fn send(&mut self, node: &Node) -> Verdict {
        // Failing to rebuild an index fails only the read that needed it.
        let must_refuse = self.disk.has_struck() && self.fills;
        let mut calls = Vec::new();
        for _ in 0..self.rng.usize(1..4) {
            let mut text = String::new();
            let kind = match self.rng.u8(..4) {
                0 => {
                    // Whole seconds, so that some are due together.
                    let due_ms =
                        (self.now_ms() / 1000 + self.rng.i64(1..=DELAY_SECONDS_MAX)) * 1000;
                    properties::push(&mut text, properties::DELIVER_AT_MS, &due_ms.to_string());
                    Kind::Delayed { due_ms }
                }
                1 => {
                    properties::push(&mut text, properties::TRANSACTIONAL, "true");
                    Kind::Half
                }
                _ => Kind::Plain,
            };
            // A large batch is written in another way.
            let length = if self.rng.u16(..300) == 0 { 66_000 } else { self.rng.usize(..700) };
            let queue = self.rng.usize(..QUEUES);
            let (id, body) = self.checker.compose(kind, queue, length);
            properties::push(&mut text, properties::UNIQUE_KEY, &id.to_string());
            calls.push((id, tokio::spawn(node.send(queue, body, text))));
        }
        for (id, call) in calls {
            let answer = call.await.unwrap();
            if let Err(refusal) = &answer {
                self.excuse(refusal)?;
                let struck = self.disk.has_struck();
                self.note(if struck {
                    "send refused after a fault"
                } else {
                    "send refused on a full disk"
                });
            }
            require!(
                answer.is_err() || !must_refuse,
                "message {id} was acknowledged after the disk had failed"
            );
            self.checker.sent(id, answer);
        }
        Ok(())
    }

    async fn decide(&mut self, node: &Node, id: usize, commit: bool) -> Verdict {
        let (_, half) =
            self.checker.halves().into_iter().find(|it| it.0 == id).expect("it is a half");
        let answer = node.decide(&half, commit).await;
        match &answer {
            Ok(()) if self.checker.has_expired(half.ids.0[0].offset.0) => {
                self.note("old transaction decided")
            }
            Err(refusal) if !refusal.remark.starts_with("the transaction at") => {
                self.excuse(refusal)?
            }
            _ => {}
        }
        self.checker.decided(id, commit, &answer)
    }

    async fn commit_offset(&mut self, node: &Node) -> Verdict {
        let queue = self.rng.usize(..QUEUES);
        self.read(node, queue).await?;
        if self.checker.end_of(queue) == 0 {
            return Ok(());
        }
        let offset = self.rng.u64(..=self.checker.end_of(queue));
        let answer = node.commit_offset(queue, offset).await;
        match &answer {
            Ok(()) if self.is_full => self.note("offset committed on a full disk"),
            Ok(()) => {}
            Err(refusal) => self.excuse(refusal)?,
        }
        self.checker.offset_committed(queue, offset, &answer);
        Ok(())
    }

    async fn read(&mut self, node: &Node, queue: usize) -> Verdict {
        match node.read(queue, self.checker.end_of(queue)).await {
            Ok(contents) => self.checker.read(queue, &contents),
            Err(_) if self.disk.has_struck() && !self.fills => Ok(()),
            Err(refusal) => Err(format!("queue {queue} cannot be read: {refusal}")),
        }
    }

    async fn read_all(&mut self, node: &Node) -> Verdict {
        for queue in 0..QUEUES {
            self.read(node, queue).await?;
        }
        Ok(())
    }

    /// The checker must see each delivery before it expires.
    async fn expire(&mut self, node: &Node) -> Verdict {
        self.read_all(node).await?;
        if self.disk.has_struck() {
            return Ok(());
        }
        self.checker.expirable_before_ms =
            self.retention_bytes.map_or(self.now_ms() - RETENTION_MS, |_| i64::MAX);
        let unread = node.broker.expired_unread();
        node.broker.step(Chore::Retention);
        if self.disk.has_struck() {
            self.note("fault in retention");
        } else if node.broker.expired_unread() > unread {
            self.note("messages expired");
        }
        Ok(())
    }

    /// Without faults, every timer falls due and every open transaction is committed.
    async fn last_life(&mut self) -> Verdict {
        self.disarm();
        let node = self.start().await?.expect("no fault is planned");
        self.free(&node);
        self.time_ms.fetch_add(DELAY_SECONDS_MAX * 1000 + 1, Ordering::Relaxed);
        node.broker.step(Chore::Timers);
        for (id, _) in self.checker.halves() {
            if !self.checker.is_decided(id) {
                self.decide(&node, id, true).await?;
            }
        }
        self.read_all(&node).await?;
        self.checker.finish(&mut self.tally)
    }
}
