//! Opening a directory: load the newest good checkpoint, replay the log after it, and cut off a torn tail.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::apply::{Applier, Sealing};
use crate::disk::{self, Blocking, File};
use crate::format::FileKind;
use crate::format::checkpoint::Checkpoint;
use crate::format::listing::{FIRST, Listing, UNFINISHED};
use crate::format::scan::Scan;
use crate::format::segment::SegmentHeader;
use crate::index::FileIndex;
use crate::segment::{BAD_BATCH, MISSING, Segments};
use crate::{OpenError, State};

/// How many indexes may stay in memory because the disk is full. A crash leaves no more unwritten.
const OWED_MAX: usize = 2;

pub(crate) struct Recovered {
    /// At the end of the log.
    pub(crate) applier: Applier,
    /// The last segment: synced, with only zeros after its last batch.
    pub(crate) file: Arc<dyn File>,
    /// What the disk had no space for.
    pub(crate) owed: VecDeque<Sealing>,
}

pub(crate) fn recover(
    segments: &Arc<Segments>,
    state: Box<dyn State>,
) -> Result<Recovered, OpenError> {
    let disk = &*segments.disk;
    let listing = Listing::of(disk)?;
    let (first, last, mut owed) = (listing.first, listing.last, VecDeque::new());
    listing.check_format(disk)?;
    if listing.has_name(UNFINISHED) {
        return Err(OpenError::Unfinished { dir: disk.path().into() });
    }
    if last < first {
        let header = SegmentHeader::new(FIRST, FIRST, FIRST);
        let file = segments.create(&header, 0)?;
        return Ok(Recovered {
            applier: Applier::new(segments.clone(), state, header, None)?,
            file,
            owed,
        });
    }
    // A segment's file is durable before any other file of that segment or a later one exists.
    if let Some(missing) = (first..=last).find(|&number| !listing.has(FileKind::Log, number)) {
        return Err(segments.damage(missing, 0, MISSING).into());
    }
    // A killed process may have left a segment or a base whose name is not durable yet.
    disk.sync()?;
    listing.leftovers().try_for_each(|name| disk::discard(disk, name))?;

    let (header, checkpoint) = starting_point(segments, &listing)?;
    let mut applier = Applier::new(segments.clone(), state, header, checkpoint)?;
    if first > FIRST {
        segments.start_at(first, starts(segments, first)?);
    }
    for number in header.number..last {
        let (nth, count) = (number - header.number + 1, last - header.number);
        tracing::info!("rebuilding the index and checkpoint of segment {number}: {nth} of {count}");
        owed.push_back(replay_sealed(segments, &mut applier, number)?);
        match owed[0].write(segments) {
            Ok(()) => drop(owed.pop_front()),
            Err(error) if disk::is_full(&error) && owed.len() <= OWED_MAX => {}
            Err(error) => return Err(error.into()),
        }
    }
    let file = replay_last(segments, &mut applier, last)?;
    Ok(Recovered { applier, file, owed })
}

/// The newest intact checkpoint before any that is missing: each of them may have to become the base.
fn starting_point(
    segments: &Segments,
    listing: &Listing,
) -> Result<(SegmentHeader, Option<Checkpoint>), OpenError> {
    let (disk, first) = (&*segments.disk, listing.first);
    // A power cut can keep the newest checkpoint and lose the index that was written with it.
    let is_missing = |&number: &u64| {
        !listing.has(FileKind::Checkpoint, number)
            || (number == listing.last && !listing.has(FileKind::Index, number - 1))
    };
    let gap = (first + 1..=listing.last).find(is_missing).unwrap_or(listing.last + 1);
    let before_gap = (first..gap).rev();
    // With the base damaged, a later checkpoint still serves.
    for number in before_gap.chain((gap..=listing.last).rev()) {
        let header = SegmentHeader::read(disk, number)?;
        let checkpoint = Checkpoint::read(disk, &header)?;
        if checkpoint.is_some() || number == FIRST {
            return Ok((header, checkpoint));
        }
    }
    Err(segments.lost_base(first).into())
}

/// Where the queues start. The base says so, and so does the oldest segment's index.
fn starts(segments: &Segments, first: u64) -> Result<Vec<u64>, OpenError> {
    let list = segments.list();
    let oldest =
        list.iter().find(|it| it.header.number == first).ok_or(segments.lost_base(first))?;
    if let Some(base) = Checkpoint::read(&*segments.disk, &oldest.header)? {
        return Ok(base.ends);
    }
    tracing::warn!("{}; a later checkpoint takes its place", segments.lost_base(first));
    let file = segments.file(first, FileKind::Index, Blocking::Yes);
    file.and_then(|file| {
        FileIndex::new(&*file, oldest.header.salt, &oldest.extent(), Blocking::Yes).starts()
    })
    .map_err(|_| segments.lost_base(first).into())
}

fn replay<'a>(applier: &mut Applier, file: &'a dyn File) -> Result<Scan<'a>, OpenError> {
    let mut scan = Scan::new(file, &applier.active.header)?;
    while let Some(batch) = scan.next()? {
        applier.apply(&batch)?;
    }
    Ok(scan)
}

/// The next segment's header vouches for every batch of this one.
fn replay_sealed(
    segments: &Segments,
    applier: &mut Applier,
    number: u64,
) -> Result<Sealing, OpenError> {
    let end = replay(applier, &*segments.file(number, FileKind::Log, Blocking::Yes)?)?.end;
    let next = SegmentHeader::read(&*segments.disk, number + 1)?;
    if (SegmentHeader { salt: next.salt, ..applier.next_header() }) != next {
        return Err(segments.damage(number, end, BAD_BATCH).into());
    }
    Ok(applier.roll(next))
}

fn replay_last(
    segments: &Segments,
    applier: &mut Applier,
    number: u64,
) -> Result<Arc<dyn File>, OpenError> {
    let file = segments.file(number, FileKind::Log, Blocking::Yes)?;
    // After a failed sync the page cache shows bytes that the disk does not hold.
    file.sync()?;
    file.forget_cached();
    let mut scan = replay(applier, &*file)?;
    let torn = scan.remainder()?;
    if scan.is_vouched_for(&torn)? {
        return Err(segments.damage(number, scan.end, BAD_BATCH).into());
    }
    if !torn.is_empty() {
        let name = format!("{}.{}.torn", FileKind::Log.name(number), scan.end);
        let kept = disk::replace(&*segments.disk, &name, &[&torn])
            .and_then(|_| segments.disk.sync())
            .map(|()| name);
        tracing::warn!(
            segment = number,
            position = scan.end,
            bytes = torn.len(),
            ?kept,
            "cutting off a torn tail"
        );
        file.truncate(scan.end)?;
        file.sync()?;
    }
    Ok(file)
}
