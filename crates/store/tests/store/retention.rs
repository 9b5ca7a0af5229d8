//! Deleting the oldest segments.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use kerolox_protocol::message::PhysicalOffset;
use kerolox_store::{Blocking, Expired, Flush, OpenError, QueueNumber};

use crate::fake_disk::Image;
use crate::fixture::*;

const BASE: &str = "0000000003.base";

/// A store whose first two segments have expired, and what is left of its two queues.
fn expired() -> (Rig, [Vec<Message>; 2]) {
    let rig = Rig::new(Flush::Sync, 8 << 10, 2);
    let mut sent = vec![rig.send(1, "only")];
    rig.commit(|sequencer| sequencer.event(b"early"));
    sent.extend((0..40).map(|_| rig.send(0, &"x".repeat(500))));
    let kept_from = rig.segments()[2].first_message;
    sent.retain(|message| message.stamp.physical_offset >= kept_from);
    let gone = |queue, offsets| Expired { queue: QueueNumber(queue), offsets };
    assert_eq!(rig.expire(3), [gone(0, 0..kept_from.0 - 2), gone(1, 0..1)]);
    (rig, [sent, vec![]])
}

fn assert_holds(rig: &Rig, kept: &[Vec<Message>; 2]) {
    assert_eq!([0, 1].map(|queue| read_all(rig, queue)), *kept);
    assert_eq!(rig.bounds(QueueNumber(0)).min, kept[0][0].stamp.queue_offset);
    assert_eq!(rig.bounds(QueueNumber(1)).min.0, 1);
    assert_eq!(rig.message(PhysicalOffset(1), Blocking::Yes, &mut vec![]).unwrap(), None);
    assert_eq!(rig.events(), ["early"]);
}

#[test]
fn files_go_while_offsets_and_state_stay() {
    let (rig, kept) = expired();
    assert_holds(&rig, &kept);
    let image = rig.stop();
    assert_eq!(image.keys().next().unwrap(), BASE);
    assert_holds(&Rig::from(image).unwrap(), &kept);
}

#[test]
fn indexes_and_checkpoints_are_rebuilt_from_the_base() {
    let (rig, kept) = expired();
    let whole = rig.stop();
    let mut bare = whole.clone();
    bare.retain(|name, _| name.ends_with(".log") || name == BASE);
    let rig = Rig::from(bare).unwrap();
    assert_holds(&rig, &kept);
    assert!(rig.stop().keys().eq(whole.keys()));
}

#[test]
fn a_damaged_base_matters_only_if_nothing_can_take_its_place() {
    let (rig, kept) = expired();
    let mut image: Image = rig.stop();
    image.get_mut(BASE).unwrap()[9] ^= 1;
    assert_holds(&Rig::from(image.clone()).unwrap(), &kept);
    image.retain(|name, _| !name.ends_with(".checkpoint"));
    assert!(
        matches!(Rig::from(image), Err(OpenError::Damaged(damage)) if damage.file.ends_with(BASE))
    );
}

#[test]
fn a_damaged_checkpoint_never_becomes_the_base() {
    let mut image = expired().0.stop();
    image.get_mut("0000000004.checkpoint").unwrap()[9] ^= 1;
    let rig = Rig::from(image).unwrap();
    assert_eq!(rig.expire_before(4).unwrap(), None);
    assert!(rig.expire_before(5).unwrap().is_some());
}

#[test]
fn a_segment_is_sealed_on_request() {
    let rig = Rig::new(Flush::Async, 1 << 20, 1);
    rig.send(0, "old");
    rig.seal(1);
    rig.expire(2);
    assert_eq!(rig.send(0, "new").stamp.queue_offset.0, 1);
    assert_eq!(bodies(&rig, 0), ["new"]);
}

#[test]
fn a_reader_that_retention_overtakes_meets_no_error() {
    let (rig, done) = (Rig::new(Flush::Sync, 1, 1), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                let right = |it: &Message| it.body == it.stamp.queue_offset.to_string();
                assert!(read_all(&rig, 0).iter().all(right));
            }
        });
        for n in 0..200 {
            rig.send(0, &n.to_string());
            if n > 5 {
                rig.expire(n - 3);
            }
        }
        done.store(true, Ordering::Relaxed);
    });
}

#[test]
fn a_kill_at_any_step_of_a_deletion_and_a_power_cut_after_the_restart_lose_nothing_more() {
    let (rig, _) = expired();
    let (last, image) = (read_all(&rig, 0).pop(), rig.stop());
    for changes in 0..8 {
        let rig = Rig::from(image.clone()).unwrap();
        rig.disk.set(|faults| faults.changes_until_cut = Some(changes));
        _ = (rig.expire_before(4), rig.close());
        rig.disk.set(|faults| faults.changes_until_cut = None);
        let rig = Rig::on(rig.disk.clone(), options(Flush::Sync, 16 << 10)).unwrap();
        for seed in 0..10 {
            let left = rig.disk.after_power_cut(&mut fastrand::Rng::with_seed(seed), 0.5);
            assert_eq!(read_all(&Rig::from(left).unwrap(), 0).pop(), last);
        }
    }
}
