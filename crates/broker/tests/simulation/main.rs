//! Seeded runs of the real broker and store on a disk that loses, tears and reorders unsynced writes, fails,
//! and fills up. Nothing in a run depends on threads or on the time of day, so a seed always does the same.
//!
//! `KEROLOX_SEEDS=17` replays one seed, and `KEROLOX_SEEDS=0..100000` runs a range.

mod checker;
#[path = "../../../store/tests/store/fake_disk.rs"]
pub mod fake_disk;
mod node;
mod retention;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::thread;

use checker::Tally;
use fake_disk::Faults;
use world::World;

const SEEDS: Range<u64> = 0..2000;

/// `sabotage` gives the disk a fault that no store could survive.
fn run(seed: u64, sabotage: fn(&mut Faults)) -> Result<Tally, String> {
    let outcome = catch_unwind(|| node::block_on(World::new(seed, sabotage).run()));
    let outcome = outcome.unwrap_or_else(|_| Err("a panic".into()));
    outcome.map_err(|problem| format!("{problem}; replay it with KEROLOX_SEEDS={seed}"))
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("KEROLOX_SEEDS").ok()?;
    let number = |text: &str| text.trim().parse::<u64>().expect("KEROLOX_SEEDS is N or FROM..TO");
    Some(match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn nothing_acknowledged_is_lost_and_nothing_is_delivered_twice() {
    let seeds = chosen_seeds().unwrap_or(SEEDS);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share =
        |nth| seeds.clone().skip(nth).step_by(threads).map(|seed| run(seed, |_| {})).collect();
    let shares: Vec<Result<Vec<Tally>, String>> = thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|nth| scope.spawn(move || share(nth))).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).collect()
    });
    let mut total = Tally::new();
    for (what, count) in shares.into_iter().flat_map(Result::unwrap).flatten() {
        *total.entry(what).or_default() += count;
    }
    println!("seeds {seeds:?} passed: {total:#?}");
    if seeds == SEEDS {
        let rare: Vec<_> =
            world::MILESTONES.iter().filter(|it| total.get(**it) < Some(&20)).collect();
        assert!(rare.is_empty(), "the runs hardly ever came to {rare:?}");
    }
}

#[test]
fn a_seed_always_does_the_same() {
    for seed in 0..20 {
        assert_eq!(run(seed, |_| {}), run(seed, |_| {}));
    }
}

#[test]
fn the_checker_notices_dropped_syncs() {
    let sabotages: [fn(&mut Faults); 2] =
        [|faults| faults.ignore_syncs = true, |faults| faults.ignore_directory_syncs = true];
    for sabotage in sabotages {
        assert!(
            SEEDS
                .into_iter()
                .any(|seed| run(seed, sabotage).is_err_and(|it| it.contains("is lost")))
        );
    }
}
