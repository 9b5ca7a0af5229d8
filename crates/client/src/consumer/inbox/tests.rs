use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MESSAGE_BYTES: usize = 10;

/// An inbox whose messages are their own offsets.
struct Fixture {
    inbox: Inbox<u64>,
    slots: Vec<SlotId>,
    signals: Vec<Arc<Notify>>,
}

fn queue(id: usize) -> Queue {
    Queue { topic: "t".into(), broker: "b".into(), id: id as u32 }
}

impl Fixture {
    fn new(queues: usize, messages: usize, bytes: usize, is_ordered: bool) -> Self {
        let mut inbox = Inbox::new(Limits { messages, bytes }, is_ordered);
        let signals = Vec::from_iter((0..queues).map(|_| Arc::<Notify>::default()));
        let slots = Vec::from_iter((0..queues).map(|id| inbox.add(queue(id), signals[id].clone())));
        slots.iter().for_each(|slot| inbox.open(*slot, 0, None));
        Self { inbox, slots, signals }
    }

    /// Answers the queue's demand with every `step`th message, and returns their offsets.
    fn pull(&mut self, at: usize, most: usize, step: usize) -> Option<Vec<u64>> {
        let demand = self.inbox.demand(self.slots[at])?;
        let count = most.min(demand.messages);
        let offsets: Vec<u64> = (demand.offset..).step_by(step).take(count).collect();
        let supply = Supply {
            messages: offsets.clone(),
            offsets: offsets.clone(),
            bytes: count * MESSAGE_BYTES,
            next_offset: demand.offset + (count.max(1) * step) as u64,
        };
        self.inbox.supply(self.slots[at], &demand, supply);
        Some(offsets)
    }

    fn take(&mut self) -> Option<(Ticket, u64)> {
        self.inbox.take(Instant::now)
    }

    fn window(&self, at: usize) -> &Window {
        &self.inbox.slot(self.slots[at]).unwrap().window
    }

    fn was_signalled(&self, at: usize) -> bool {
        self.signals[at].notified().now_or_never().is_some()
    }
}

#[test]
fn a_full_queue_is_signalled_when_it_has_room_and_does_not_hold_up_another() {
    let mut it = Fixture::new(2, 1000, 60, false);
    assert_eq!(it.pull(0, 3, 1), Some(vec![0, 1, 2]));
    it.was_signalled(0);
    assert_eq!(it.pull(0, 3, 1), None, "its 30 bytes are spent");
    for _ in 0..3 {
        assert!(!it.was_signalled(0));
        let (ticket, _) = it.take().unwrap();
        assert!(it.pull(1, 0, 1).is_some());
        it.inbox.acknowledge(ticket);
    }
    assert!(it.was_signalled(0));
}

#[test]
fn a_pull_that_a_seek_overtook_is_discarded() {
    let mut it = Fixture::new(1, 10, 1000, false);
    let demand = it.inbox.demand(it.slots[0]).unwrap();
    assert!(it.inbox.seek(&queue(0), 0));
    let late = Supply { messages: vec![0], offsets: vec![0], bytes: 1, next_offset: 1 };
    it.inbox.supply(it.slots[0], &demand, late);
    assert!(it.take().is_none());
    assert_eq!(it.window(0).position(), 0);
}

#[test]
fn nothing_is_handed_out_under_a_lapsed_lock() {
    let mut it = Fixture::new(1, 10, 1000, true);
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    it.inbox.set_lock(it.slots[0], start + second);
    it.pull(0, 1, 1);
    assert!(it.inbox.take(|| start + second).is_none());
    it.inbox.set_lock(it.slots[0], start + 2 * second);
    assert!(it.inbox.take(|| start + second).is_some());
}

#[test]
fn a_queue_that_stops_is_neither_read_nor_committed_past_that_point() {
    let mut it = Fixture::new(1, 10, 1000, false);
    it.inbox.open(it.slots[0], 0, Some(2));
    it.pull(0, 5, 1);
    for expected in [0, 1] {
        assert!(!it.inbox.is_exhausted());
        let (ticket, offset) = it.take().unwrap();
        assert_eq!(offset, expected);
        it.inbox.acknowledge(ticket);
    }
    assert!(it.inbox.is_exhausted() && it.take().is_none() && it.pull(0, 5, 1).is_none());
    assert_eq!(it.window(0).position(), 2);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The model is each queue's set of unacknowledged offsets.
    #[test]
    fn the_position_is_always_the_first_unacknowledged_offset(
        is_ordered: bool,
        steps in prop::collection::vec((0..20, 0..100_usize), 0..200),
    ) {
        let mut it = Fixture::new(2, 16, 1000, is_ordered);
        let mut pending = [BTreeSet::new(), BTreeSet::new()];
        // Each message with the number of seeks before it was handed out.
        let (mut seeks, mut out, mut parked) = ([0, 0], Vec::new(), Vec::new());
        let index = |it: &Fixture, ticket: Ticket| usize::from(ticket.slot == it.slots[1]);

        for (action, number) in steps {
            let at = number % 2;
            match action {
                0..4 => pending[at].extend(it.pull(at, number % 7, 1 + number % 3).unwrap_or_default()),
                4..11 => if let Some((ticket, offset)) = it.take() {
                    let at = index(&it, ticket);
                    prop_assert!(pending[at].contains(&offset));
                    if is_ordered {
                        prop_assert_eq!(pending[at].first(), Some(&offset));
                        prop_assert!(out.iter().all(|it: &(Ticket, _, _)| it.0.slot != ticket.slot));
                    }
                    out.push((ticket, offset, seeks[at]));
                },
                11..16 if !out.is_empty() => {
                    let (ticket, offset, seen) = out.swap_remove(number % out.len());
                    it.inbox.acknowledge(ticket);
                    if seen == seeks[index(&it, ticket)] {
                        pending[index(&it, ticket)].remove(&offset);
                    }
                }
                16 if !out.is_empty() => {
                    let failed = out.swap_remove(number % out.len());
                    it.inbox.park(failed.0);
                    parked.push(failed);
                }
                17 => if let Some((ticket, offset, _)) = parked.pop() {
                    it.inbox.unpark(ticket, offset);
                },
                18 => {
                    it.inbox.seek(&queue(at), number as u64 / 10);
                    pending[at].clear();
                    seeks[at] += 1;
                }
                // The queue goes to another member and comes back.
                19 => {
                    it.inbox.close(it.slots[at]);
                    it.inbox.open(it.slots[at], it.window(at).position(), None);
                    pending[at].clear();
                    seeks[at] += 1;
                }
                _ => {}
            }
            for (at, pending) in pending.iter().enumerate() {
                let window = it.window(at);
                prop_assert_eq!(window.position(), *pending.first().unwrap_or(&window.next_offset()));
                prop_assert_eq!(window.messages(), pending.len());
                prop_assert!(pending.len() <= 8);
            }
        }

        // Nothing is stuck: all that is pending can still be had.
        out.into_iter().for_each(|(ticket, ..)| it.inbox.acknowledge(ticket));
        parked.into_iter().for_each(|(ticket, offset, _)| it.inbox.unpark(ticket, offset));
        while let Some((ticket, _)) = it.take() {
            it.inbox.acknowledge(ticket);
        }
        prop_assert_eq!([0, 1].map(|at| (it.window(at).messages(), it.window(at).bytes())), [(0, 0); 2]);
    }
}
