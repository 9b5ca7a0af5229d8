//! Sequencing, group commit, acknowledgements and failures.

use std::thread;

use fastrand::Rng;
use kerolox_protocol::Bytes;
use kerolox_protocol::message::{PhysicalOffset, QueueOffset};
use kerolox_store::{Flush, OpenError, Prepared, QueueNumber, Sequencer, WriteError};

use crate::fixture::*;

const ROOMY: u64 = 256 << 10;

#[test]
fn messages_are_numbered_per_queue_and_per_store_and_go_on_after_a_restart() {
    let rig = Rig::new(Flush::Sync, ROOMY, 2);
    let before = [1, 0, 1].map(|queue| rig.send(queue, "before").stamp);
    let after = Rig::from(rig.stop()).unwrap().send(1, "after").stamp;

    let stamps = [&before[..], &[after]].concat();
    let numbers: Vec<_> =
        stamps.iter().map(|it| (it.queue_offset.0, it.physical_offset.0)).collect();
    assert_eq!(numbers, [(0, 1), (0, 2), (1, 3), (2, 4)]);
    assert!(stamps.is_sorted_by_key(|stamp| stamp.store_time_ms));
}

#[test]
fn a_new_queue_takes_messages_in_the_batch_that_adds_it() {
    let rig = Rig::new(Flush::Sync, ROOMY, 2);
    let sent = rig.commit(|sequencer| {
        assert_eq!(sequencer.add_queues(3), QueueNumber(2));
        assert_eq!(sequencer.next_physical_offset(), PhysicalOffset(1));
        append(sequencer, 4, "first", "")
    });

    let rig = Rig::from(rig.disk.after_kill()).unwrap();
    assert_eq!(read_all(&rig, 4), [sent]);
    assert_eq!(rig.commit(|sequencer| sequencer.add_queues(1)), QueueNumber(5));
}

#[test]
fn sends_during_a_sync_stay_unseen_and_then_share_one_batch() {
    let rig = Rig::new(Flush::Sync, ROOMY, 3);
    rig.send(0, "warm");
    rig.disk.set(|faults| faults.stalled = true);
    let first = rig.begin(0, "first");
    rig.flush();
    rig.disk.wait_for_stalled_sync();
    let later = [2, 1, 2].map(|queue| rig.begin(queue, "later"));
    let during = (rig.applied(), rig.bounds(QueueNumber(0)).max, rig.backlog_bytes());
    rig.disk.set(|faults| faults.stalled = false);
    rig.wait_blocking(later[2]).unwrap();

    assert!(during.0 < first && during.1 == QueueOffset(1) && during.2 > 400, "{during:?}");
    let batches = rig.journal.0.lock().batches.split_off(2);
    assert_eq!(
        batches,
        [(first, vec![QueueNumber(0)]), (later[0], vec![QueueNumber(1), QueueNumber(2)])]
    );
    assert_eq!(rig.backlog_bytes(), 0);
}

#[test]
fn a_backlog_is_split_into_batches_but_never_within_a_guard() {
    let rig = Rig::new(Flush::Sync, ROOMY, 1);
    rig.disk.set(|faults| faults.stalled = true);
    let body = "x".repeat(700 << 10);
    let tickets = [(); 2].map(|()| {
        let mut sequencer = rig.sequencer().unwrap();
        [(); 3].map(|()| {
            append(&mut sequencer, 0, &body, "");
            sequencer.ticket()
        })
    });
    rig.disk.set(|faults| faults.stalled = false);
    rig.wait_blocking(tickets[1][2]).unwrap();

    assert!(tickets[0][0] == tickets[0][2] && tickets[0][2] < tickets[1][0], "{tickets:?}");
    assert_eq!(bodies(&rig, 0), vec![body; 6]);
}

#[test]
fn a_ticket_for_nothing_writes_nothing() {
    let rig = Rig::new(Flush::Sync, ROOMY, 1);
    let ticket = rig.sequencer().unwrap().ticket();
    assert_eq!(ticket, rig.applied());
}

#[test]
fn a_write_that_nobody_flushes_is_applied_all_the_same() {
    let rig = Rig::new(Flush::Sync, ROOMY, 1);
    let ticket = rig.begin(0, "oneway");
    while rig.applied() < ticket {
        thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_eq!(bodies(&rig, 0), ["oneway"]);
}

#[test]
fn async_sends_go_on_during_a_sync_and_survive_a_kill_and_later_a_power_cut() {
    let rig = Rig::new(Flush::Async, ROOMY, 1);
    rig.disk.set(|faults| faults.stalled = true);
    rig.send(0, "one");
    rig.disk.wait_for_stalled_sync();
    rig.send(0, "two");
    let killed = rig.disk.after_kill();
    rig.disk.set(|faults| faults.stalled = false);
    rig.disk.wait_until_synced();

    for image in [killed, rig.disk.after_power_cut(&mut Rng::with_seed(0), 0.0)] {
        assert_eq!(bodies(&Rig::from(image).unwrap(), 0), ["one", "two"]);
    }
}

#[test]
fn a_request_to_seal_never_makes_a_flush_wait_for_the_disk() {
    let rig = Rig::new(Flush::Async, ROOMY, 1);
    rig.disk.set(|faults| faults.stalled = true);
    rig.seal(1);
    for body in ["one", "two"] {
        rig.begin(0, body);
        rig.flush();
    }
    rig.disk.set(|faults| faults.stalled = false);
    rig.send(0, "three");
    assert_eq!(bodies(&rig, 0), ["one", "two", "three"]);
    assert_eq!(rig.segments().len(), 2);
}

#[test]
fn close_finishes_what_was_sequenced_and_refuses_the_rest() {
    for flush in BOTH_MODES {
        let rig = Rig::new(flush, ROOMY, 1);
        rig.commit(|sequencer| sequencer.event(b"event"));
        let (ticket, store) = (rig.begin(0, "last"), rig.store.clone());
        let rig = Rig::from(rig.stop()).unwrap();

        assert_eq!(store.wait_blocking(ticket), Ok(()));
        assert_eq!(
            store.sequencer().err(),
            Some(WriteError::NotStored("the store is closed".into()))
        );
        assert_eq!(bodies(&rig, 0), ["last"]);
        assert_eq!(rig.events(), ["event"]);
        assert_eq!(rig.journal.0.lock().batches, [], "nothing is replayed after a clean stop");
    }
}

#[tokio::test]
async fn after_a_failed_sync_nothing_more_is_acknowledged() {
    let rig = Rig::new(Flush::Sync, ROOMY, 1);
    let earlier = rig.begin(0, "earlier");
    let store = rig.store.clone();
    tokio::spawn(async move { store.wait(earlier).await }).await.unwrap().unwrap();
    rig.disk.set(|faults| (faults.stalled, faults.fail_next_sync) = (true, true));
    let hit = rig.begin(0, "hit");
    rig.flush();
    rig.disk.wait_for_stalled_sync();
    let behind = rig.begin(0, "behind");
    let release = async { rig.disk.set(|faults| faults.stalled = false) };
    let (hit, behind, ()) = tokio::join!(biased; rig.wait(hit), rig.wait(behind), release);

    assert!(
        matches!(hit, Err(WriteError::OutcomeUnknown(cause)) if cause.contains("the sync failed"))
    );
    assert!(matches!(behind, Err(WriteError::NotStored(_))));
    assert!(matches!(rig.sequencer().err(), Some(WriteError::NotStored(_))));
    assert_eq!(rig.wait(earlier).await, Ok(()));
    assert_eq!(bodies(&rig, 0), ["earlier"]);
    assert!(rig.close().is_err());

    // The page cache still shows the batch that was lost. Building on it would lose the next one too.
    let rig = Rig::on(rig.disk.clone(), options(Flush::Sync, ROOMY)).unwrap();
    rig.send(0, "next");
    let rig = Rig::from(rig.disk.after_power_cut(&mut Rng::with_seed(0), 0.0)).unwrap();
    assert_eq!(bodies(&rig, 0), ["earlier", "next"]);
}

#[test]
fn a_failed_background_sync_stops_async_writes() {
    let rig = Rig::new(Flush::Async, ROOMY, 1);
    rig.disk.set(|faults| faults.fail_next_sync = true);
    rig.sequencer().iter_mut().for_each(|sequencer| sequencer.event(b"dirty"));
    while rig.sequencer().is_ok() {
        thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(rig.close().unwrap_err().to_string().contains("the sync failed"));
}

#[test]
fn an_event_that_the_state_refuses_stops_writes_and_recovery() {
    let rig = Rig::new(Flush::Sync, ROOMY, 1);
    let mut sequencer = rig.sequencer().unwrap();
    sequencer.event(POISON.as_bytes());
    let ticket = sequencer.ticket();
    drop(sequencer);

    assert!(
        matches!(rig.wait_blocking(ticket), Err(WriteError::OutcomeUnknown(cause)) if cause.contains("poisoned"))
    );
    assert!(matches!(Rig::from(rig.disk.after_kill()), Err(OpenError::State(_))));
}

#[test]
fn files_follow_segments_and_not_queues() {
    let rig = Rig::new(Flush::Sync, ROOMY, 10_000);
    let sent = rig.commit(|sequencer| {
        (0..10_000).map(|queue| append(sequencer, queue, "x", "")).collect::<Vec<_>>()
    });
    let image = rig.stop();

    assert_eq!(image.len(), 4, "{:?}", image.keys());
    let rig = Rig::from(image).unwrap();
    for queue in [0, 30, 31, 5_000, 9_999] {
        assert_eq!(read_all(&rig, queue), sent[queue as usize..][..1]);
    }
}

#[test]
fn health_shows_a_sync_while_it_hangs_and_counts_it_afterwards() {
    let rig = Rig::new(Flush::Sync, 1 << 20, 1);
    let syncs = || rig.health().sync_counts.iter().sum::<u64>();
    assert_eq!((syncs(), rig.health().sync_running), (1, None));
    rig.disk.set(|faults| faults.stalled = true);
    let ticket = rig.begin(0, "slow");
    rig.flush();
    eventually(|| rig.health().sync_running.filter(|age| age.as_millis() >= 250));
    rig.disk.set(|faults| faults.stalled = false);
    rig.wait_blocking(ticket).unwrap();
    let health = rig.health();
    assert_eq!((syncs(), health.sync_running, health.failure), (2, None, None));
    assert!(health.sync_total >= health.slow_syncs.last().unwrap().took);
    assert_eq!(health.space, rig.space().unwrap());
}

#[test]
fn a_shared_body_is_stored_whatever_else_its_batch_holds() {
    for flush in BOTH_MODES {
        let (rig, long) = (Rig::new(flush, 8 << 20, 2), "x".repeat(600 << 10));
        let (keys, body) = (props(&[("KEYS", "one two")]), Bytes::from(long.clone()));
        let other = Bytes::from(long.to_uppercase());
        let mut shared = Prepared::new(record(str::from_utf8(&body).unwrap(), &keys));
        shared.share_body(&body);
        shared.share_body(&other);
        let mut sent = Vec::new();
        for (before, after) in
            [("", ""), ("event", ""), ("", "event"), ("send", ""), ("", "send"), ("", "")]
        {
            let add = |sequencer: &mut Sequencer, what| match what {
                "event" => sequencer.event(b"event"),
                "send" => drop(append(sequencer, 0, "short", "")),
                _ => {}
            };
            sent.push(rig.commit(|sequencer| {
                add(sequencer, before);
                let stamp = sequencer.message(QueueNumber(1), &shared);
                assert!(!body.is_unique() && other.is_unique());
                add(sequencer, after);
                Message { stamp, body: long.clone(), properties: keys.clone() }
            }));
            eventually(|| body.is_unique().then_some(()));
            sent.push(rig.send(1, "between"));
            assert!(read_all(&rig, 1) == sent);
        }
        let rig = Rig::from(rig.disk.after_kill()).unwrap();
        assert!(read_all(&rig, 1) == sent);
        assert_eq!((bodies(&rig, 0).len(), rig.events().len()), (2, 2));
    }
}
