//! Torn tails are cut off, lost derived files are rebuilt, and other damage is reported and never served.

use kerolox_protocol::message::QueueOffset;
use kerolox_protocol::message::properties::{KEYS, TAGS};
use kerolox_store::tools::{backup, check, repair};
use kerolox_store::{Blocking, Filter, Flush, OpenError, QueueNumber, ReadError};

use crate::fake_disk::{FakeDisk, Image};
use crate::fixture::*;

const FIRST_LOG: &str = "0000000001.log";

/// A store with three batches of one message and one event each, and where each batch ends.
fn three_batches(flush: Flush) -> (Rig, [usize; 3]) {
    let rig = Rig::new(flush, 16 << 10, 1);
    let ends = ["one", "two", "three"].map(|name| {
        rig.commit(|sequencer| {
            append(sequencer, 0, name, &props(&[(TAGS, "tag"), (KEYS, name)]));
            sequencer.event(name.as_bytes());
        });
        rig.stats().log_bytes as usize
    });
    (rig, ends)
}

fn edited(image: &Image, name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> Image {
    let mut image = image.clone();
    edit(image.get_mut(name).unwrap());
    image
}

/// Where opening finds damage. It must leave the log as it was.
fn damage_in(image: Image) -> (String, usize) {
    let disk = FakeDisk::holding(image.clone());
    let Err(OpenError::Damaged(damage)) = Rig::on(disk.clone(), options(Flush::Sync, 16 << 10))
    else {
        panic!("the damage went unnoticed");
    };
    assert!(disk.after_kill() == image);
    (damage.file.file_name().unwrap().to_str().unwrap().into(), damage.position as usize)
}

#[test]
fn a_last_batch_that_is_cut_or_zeroed_at_any_byte_is_dropped_whole() {
    let (rig, [_, start, end]) = three_batches(Flush::Sync);
    let image = rig.disk.after_kill();
    for at in start..end {
        let cut = edited(&image, FIRST_LOG, |log| log.truncate(at));
        let zeroed = edited(&image, FIRST_LOG, |log| log[at..].fill(0));
        for image in [cut, zeroed] {
            let rig = Rig::from(image).unwrap();
            assert_eq!(rig.events(), ["one", "two"], "at byte {at}");
            rig.send(0, "again");
            assert_eq!(
                bodies(&Rig::from(rig.disk.after_kill()).unwrap(), 0),
                ["one", "two", "again"]
            );
        }
    }
}

#[test]
fn a_torn_tail_is_durably_moved_beside_the_log() {
    let (rig, [_, start, end]) = three_batches(Flush::Sync);
    let image = edited(&rig.disk.after_kill(), FIRST_LOG, |log| log[end - 9] ^= 1);
    let rig = Rig::from(image.clone()).unwrap();
    let recovered = rig.disk.after_power_cut(&mut fastrand::Rng::with_seed(0), 0.0);
    assert_eq!(recovered[&format!("{FIRST_LOG}.{start}.torn")], image[FIRST_LOG][start..end]);
    assert_eq!(recovered[FIRST_LOG], image[FIRST_LOG][..start]);
}

#[test]
fn a_flipped_bit_in_a_batch_that_a_later_one_vouches_for_is_damage() {
    let (rig, [start, end, _]) = three_batches(Flush::Sync);
    let image = rig.disk.after_kill();
    for at in start..end {
        let flipped = edited(&image, FIRST_LOG, |log| log[at] ^= 1 << (at % 8));
        assert_eq!(damage_in(flipped), (FIRST_LOG.into(), start), "at byte {at}");
    }
}

#[test]
fn a_good_batch_after_a_bad_one_proves_nothing_if_neither_was_synced() {
    let rig = Rig::new(Flush::Async, 16 << 10, 1);
    rig.disk.set(|faults| faults.stalled = true);
    let ends = ["kept", "lost", "orphan"]
        .map(|body| (rig.send(0, body), rig.stats().log_bytes as usize).1);
    let image = edited(&rig.disk.after_kill(), FIRST_LOG, |log| log[ends[0]..ends[1]].fill(0));
    rig.disk.set(|faults| faults.stalled = false);

    let rig = Rig::from(image).unwrap();
    rig.send(0, "next");
    assert_eq!(bodies(&Rig::from(rig.disk.after_kill()).unwrap(), 0), ["kept", "next"]);
}

#[test]
fn after_a_clean_stop_a_bad_last_batch_is_damage() {
    for flush in BOTH_MODES {
        let (rig, [_, start, end]) = three_batches(flush);
        let mut image = edited(&rig.stop(), FIRST_LOG, |log| log.truncate(end - 1));
        let unread = try_read_all(&Rig::from(image.clone()).unwrap(), 0);
        assert!(matches!(unread, Err(ReadError::Damaged(_))), "{unread:?}");
        image.retain(|name, _| name.ends_with(".log"));
        assert_eq!(damage_in(image), (FIRST_LOG.into(), start));
    }
}

#[test]
fn a_flipped_bit_in_a_sealed_record_is_reported_and_its_neighbours_are_served() {
    let (rig, [_, end, _]) = three_batches(Flush::Sync);
    let sent = read_all(&rig, 0);
    let start = end - record(&sent[1].body, &sent[1].properties).encoded_len();
    let image = rig.stop();
    for at in start..end {
        let rig = Rig::from(edited(&image, FIRST_LOG, |log| log[at] ^= 1 << (at % 8))).unwrap();
        let read = |from| {
            let (from, mut out) = (QueueOffset(from), Vec::new());
            let result = rig.read(
                QueueNumber(0),
                from,
                NO_LIMITS,
                Filter::default(),
                Blocking::Yes,
                &mut out,
            );
            (result.map(|pulled| pulled.next.0), decode(&out))
        };
        assert!(matches!(read(0), (Ok(1), found) if found == sent[..1]));
        assert!(matches!(read(2), (Ok(3), found) if found == sent[2..]));
        let (Err(ReadError::Damaged(damage)), found) = read(1) else {
            panic!("byte {at} went unnoticed")
        };
        assert!(
            damage.file.ends_with(FIRST_LOG) && damage.position == start as u64 && found.is_empty()
        );
    }
}

/// The files of a cleanly stopped store with several segments, and each queue's messages.
fn several_segments() -> (Image, [Vec<Message>; 3]) {
    let rig = Rig::new(Flush::Sync, 8 << 10, 3);
    for n in 0..60 {
        rig.send(if n % 29 == 0 { 2 } else { n % 2 }, &"x".repeat(100 + n as usize));
        rig.commit(|sequencer| sequencer.event(n.to_string().as_bytes()));
    }
    let sent = [0, 1, 2].map(|queue| read_all(&rig, queue));
    assert!(rig.stats().segments > 3);
    (rig.stop(), sent)
}

#[test]
fn every_message_keeps_its_offset_whatever_happens_to_derived_files() {
    let (image, sent) = several_segments();
    let derived: Vec<_> = image.keys().filter(|name| !name.ends_with(".log")).collect();
    let mut choices: Vec<_> = derived.iter().map(|&name| vec![name]).collect();
    choices.push(derived.clone());
    // Indexes must be rebuilt with no checkpoint near them.
    choices.push(derived[..derived.len() - 1].into());
    let harms: [fn(&mut Image, &String); 5] = [
        |image, name| drop(image.remove(name)),
        |image, name| image.get_mut(name).unwrap().clear(),
        |image, name| image.get_mut(name).unwrap().fill(0),
        |image, name| {
            image.get_mut(name).into_iter().for_each(|bytes| bytes.truncate(bytes.len() / 2))
        },
        |image, name| {
            image.get_mut(name).unwrap().iter_mut().step_by(97).for_each(|byte| *byte ^= 4)
        },
    ];
    for (names, harm) in choices.iter().flat_map(|names| harms.map(|harm| (names, harm))) {
        let mut harmed = image.clone();
        names.iter().for_each(|name| harm(&mut harmed, name));
        let rig = Rig::from(harmed).unwrap();
        assert_eq!(
            [2, 1, 0].map(|queue| read_all(&rig, queue)),
            [2, 1, 0].map(|at| sent[at].clone()),
            "{names:?}"
        );
        assert_eq!(rig.events(), (0..60).map(|n| n.to_string()).collect::<Vec<_>>());
    }
}

#[test]
fn rebuilt_files_equal_the_lost_ones() {
    let (image, _) = several_segments();
    let logs = image.iter().filter(|(name, _)| name.ends_with(".log"));
    assert!(
        Rig::from(logs.map(|(name, bytes)| (name.clone(), bytes.clone())).collect())
            .unwrap()
            .stop()
            == image
    );
}

#[test]
fn a_missing_segment_is_damage() {
    let (image, _) = several_segments();
    for name in image.keys().filter(|name| name.ends_with(".log")) {
        let mut image = image.clone();
        image.remove(name);
        assert_eq!(damage_in(image), (name.clone(), 0));
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let (rig, _) = three_batches(Flush::Sync);
    let image = edited(&rig.stop(), "0000000002.log", |log| {
        log[8..12].copy_from_slice(&2u32.to_le_bytes());
        let crc = crc32fast::hash(&log[..40]);
        log[40..44].copy_from_slice(&crc.to_le_bytes());
    });
    let disk = FakeDisk::holding(image.clone());
    let refused = Rig::on(disk.clone(), options(Flush::Sync, 16 << 10));
    assert!(matches!(refused, Err(OpenError::NewerFormat { found: 2, supported: 1, .. })));
    let copy = FakeDisk::default();
    for refused in [check(&disk).err(), backup(&disk, &copy).err(), repair(&disk).err()] {
        assert!(matches!(refused, Some(OpenError::NewerFormat { .. })));
    }
    assert!(disk.after_kill() == image);
}
