//! A full disk stops sends and nothing else, and only while it is full.

use kerolox_store::{Flush, WriteError};

use crate::fixture::*;

/// Sends until one is refused, and returns those that were not.
fn send_until_full(rig: &Rig) -> Vec<Message> {
    let (body, mut sent) = ("x".repeat(3000), Vec::new());
    loop {
        let mut sequencer = match rig.sequencer_for(body.len()) {
            Ok(sequencer) => sequencer,
            Err(error) => {
                assert_eq!(error, WriteError::NotStored("the broker's disk is full".into()));
                return sent;
            }
        };
        sent.push(append(&mut sequencer, 0, &body, ""));
        drop(sequencer);
        rig.wait_blocking(rig.sequenced()).unwrap();
    }
}

fn wait_for_space(rig: &Rig) {
    eventually(|| (!rig.is_full()).then_some(()));
}

#[test]
fn sends_stop_and_resume_while_events_and_reads_go_on() {
    // The store fills the disk itself, or another program takes the last byte.
    for (flush, free) in BOTH_MODES.into_iter().flat_map(|flush| [(flush, 300 << 10), (flush, 0)]) {
        let rig = Rig::new(flush, 40 << 10, 1);
        rig.disk.fill(free);
        let mut sent = send_until_full(&rig);
        rig.disk.fill(0);
        (0..50).for_each(|_| rig.commit(|sequencer| sequencer.event(b"offset")));
        assert_eq!(read_all(&rig, 0), sent);

        rig.disk.set(|faults| faults.capacity = None);
        wait_for_space(&rig);
        sent.push(rig.send(0, "again"));
        let rig = Rig::from(rig.stop()).unwrap();
        assert_eq!((read_all(&rig, 0), rig.events().len()), (sent, 50));
    }
}

#[test]
fn a_store_stops_and_starts_on_a_full_disk_and_keeps_its_reserve() {
    let rig = Rig::new(Flush::Sync, 40 << 10, 1);
    rig.disk.fill(0);
    let sent = send_until_full(&rig);
    rig.close().unwrap();
    rig.disk.fill(0);

    let rig = Rig::on(rig.disk.clone(), options(Flush::Sync, 40 << 10)).unwrap();
    assert!(rig.is_full());
    rig.commit(|sequencer| sequencer.event(b"offset"));
    assert_eq!(read_all(&rig, 0), sent);
}

#[test]
fn retention_frees_a_disk_that_has_no_byte_left() {
    let rig = Rig::new(Flush::Sync, 40 << 10, 1);
    rig.disk.fill(600 << 10);
    send_until_full(&rig);
    rig.disk.fill(0);
    rig.expire(8);
    // The room is measured after an acknowledgement, so one look at it may be out of date.
    eventually(|| send_until_full(&rig).pop());
}

#[test]
fn a_batch_that_the_reserve_cannot_hold_waits_for_space_unless_the_store_is_closing() {
    for closing in [false, true] {
        let rig = Rig::new(Flush::Sync, 40 << 10, 1);
        rig.disk.fill(0);
        let ticket = rig.begin(0, &"x".repeat(200 << 10));
        rig.flush();
        eventually(|| rig.is_full().then_some(()));
        assert!(rig.sequencer().is_err() && rig.applied() < ticket);

        if closing {
            rig.stop_waiting_for_space();
            assert!(matches!(rig.wait_blocking(ticket), Err(WriteError::NotStored(_))));
        } else {
            rig.disk.set(|faults| faults.capacity = None);
            assert_eq!(rig.wait_blocking(ticket), Ok(()));
        }
    }
}
