//! Opening a directory: load the newest good checkpoint, replay the log after it, and cut off a torn tail.

use std::sync::Arc;

use crate::apply::Applier;
use crate::disk::{self, Blocking, File, TEMPORARY_SUFFIX};
use crate::format::checkpoint::Checkpoint;
use crate::format::scan::Scan;
use crate::format::segment::{BadHeader, SegmentHeader};
use crate::format::{FileKind, VERSION};
use crate::segment::{BAD_BATCH, Segments};
use crate::{OpenError, State};

/// Segments, batches and messages all count from here, which leaves 0 to mean "none".
const FIRST: u64 = 1;

/// Returns the applier at the end of the log, and the last segment's file, synced and cut to its last batch.
pub(crate) fn recover(
    segments: &Arc<Segments>,
    state: Box<dyn State>,
) -> Result<(Applier, Arc<dyn File>), OpenError> {
    let disk = &*segments.disk;
    let names = disk.list()?;
    let kinds = [FileKind::Log, FileKind::Index, FileKind::Checkpoint];
    let owner = |name: &str| kinds.iter().find_map(|kind| kind.parse(name));
    let Some(last) = names.iter().filter_map(|name| owner(name)).max() else {
        let header = SegmentHeader::new(FIRST, FIRST, FIRST);
        let file = segments.create(&header)?;
        return Ok((Applier::new(segments.clone(), state, header, None)?, file));
    };
    check_complete(segments, &names, last)?;
    // A killed process may have left a segment whose name is not durable yet.
    disk.sync()?;

    let (header, checkpoint) = starting_point(segments, last)?;
    let mut applier = Applier::new(segments.clone(), state, header, checkpoint)?;
    for number in header.number..last {
        tracing::info!("replaying segment {number} of {last}");
        replay_sealed(segments, &mut applier, number)?;
    }
    let file = replay_last(segments, &mut applier, last)?;
    for name in
        names.iter().filter(|name| name.strip_suffix(TEMPORARY_SUFFIX).and_then(owner).is_some())
    {
        // Replaying may have finished the file, and then it is gone already.
        let _only_wastes_space = disk.remove(name);
    }
    Ok((applier, file))
}

/// A segment's file is durable before any other file of that segment or a later one exists.
fn check_complete(segments: &Segments, names: &[String], last: u64) -> Result<(), OpenError> {
    let mut logs: Vec<u64> = names.iter().filter_map(|name| FileKind::Log.parse(name)).collect();
    logs.sort_unstable();
    if let Some(&newest) = logs.last() {
        // A newer format may have other rules, so its refusal comes first.
        read_header(segments, newest)?;
    }
    match (FIRST..=last).find(|number| logs.binary_search(number).is_err()) {
        Some(missing) => Err(segments.damage(missing, 0, "the file is missing").into()),
        None => Ok(()),
    }
}

fn read_header(segments: &Segments, number: u64) -> Result<SegmentHeader, OpenError> {
    let file = segments.file(number, FileKind::Log, Blocking::Yes)?;
    let mut bytes = [0; SegmentHeader::STORED_BYTES];
    if file.size()? >= bytes.len() as u64 {
        file.read(&mut bytes, 0, Blocking::Yes)?;
    }
    match SegmentHeader::decode(&bytes) {
        Ok(header) if header.number == number => Ok(header),
        Err(BadHeader::Newer(found)) => {
            let file = segments.disk.path().join(FileKind::Log.name(number));
            Err(OpenError::NewerFormat { file, found, supported: VERSION })
        }
        _ => Err(segments
            .damage(number, 0, "the file does not start with this segment's header")
            .into()),
    }
}

fn starting_point(
    segments: &Segments,
    last: u64,
) -> Result<(SegmentHeader, Option<Checkpoint>), OpenError> {
    for number in (FIRST + 1..=last).rev() {
        let header = read_header(segments, number)?;
        if let Some(checkpoint) = Checkpoint::read(&*segments.disk, &header)? {
            return Ok((header, Some(checkpoint)));
        }
    }
    Ok((read_header(segments, FIRST)?, None))
}

fn replay<'a>(applier: &mut Applier, file: &'a dyn File) -> Result<Scan<'a>, OpenError> {
    let mut scan = Scan::new(file, &applier.active.header)?;
    while let Some(batch) = scan.next()? {
        applier.apply(&batch)?;
    }
    Ok(scan)
}

/// The next segment's header vouches for every batch of this one.
fn replay_sealed(segments: &Segments, applier: &mut Applier, number: u64) -> Result<(), OpenError> {
    let end = replay(applier, &*segments.file(number, FileKind::Log, Blocking::Yes)?)?.end;
    let next = read_header(segments, number + 1)?;
    if (SegmentHeader { salt: next.salt, ..applier.next_header() }) != next {
        return Err(segments.damage(number, end, BAD_BATCH).into());
    }
    Ok(applier.roll(next).write(segments)?)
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
    }
    if file.size()? > scan.end {
        file.truncate(scan.end)?;
        file.sync()?;
    }
    Ok(file)
}
