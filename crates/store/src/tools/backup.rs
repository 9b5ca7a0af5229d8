//! Copies a store, running or not. The copy is a prefix of the log, as after a crash, so it is consistent.

use std::io;

use super::check::{Report, Verified, Visitor, walk};
use super::{list_store, unfinished_during};
use crate::OpenError;
use crate::disk::{self, Blocking, Disk};
use crate::format::FileKind;
use crate::format::checkpoint::Checkpoint;
use crate::format::listing::UNFINISHED;

const STEP_BYTES: u64 = 4 << 20;

/// Copies all that the store on `from` had acknowledged at this call to the empty `to`, verifying it on the way.
///
/// `to` may also hold an unfinished backup, which is replaced. Damage to the log or the base is an error.
pub fn backup(from: &dyn Disk, to: &dyn Disk) -> Result<Report, OpenError> {
    list_store(from)?;
    let names = to.list()?;
    let holds_files = names.iter().any(|name| name != LOST_AND_FOUND && name != UNFINISHED);
    if holds_files && !names.iter().any(|name| name == STARTED) {
        return Err(io::Error::other(format!("{:?} is not empty", to.path())).into());
    }
    unfinished_during(to, || {
        to.create(STARTED)?;
        to.sync()?;
        let report = walk(from, &mut Copy { to, has_segment: false })?;
        if let Some(damage) = report.damage.first() {
            return Err(damage.clone().into());
        }
        // Without the mark, a repair would take a partial copy for a whole one.
        to.sync()?;
        to.remove(STARTED)?;
        Ok(report)
    })
}

/// Tells an unfinished backup, which may be overwritten, from an unfinished repair, which may not.
pub(super) const STARTED: &str = "backup-started";
/// The root of a new file system has it.
const LOST_AND_FOUND: &str = "lost+found";

struct Copy<'a> {
    to: &'a dyn Disk,
    has_segment: bool,
}

impl Visitor for Copy<'_> {
    fn begin(&mut self) -> io::Result<()> {
        self.has_segment = false;
        let names = self.to.list()?;
        let mut copied = names
            .iter()
            .filter(|name| ![UNFINISHED, STARTED, LOST_AND_FOUND].contains(&name.as_str()));
        copied.try_for_each(|name| self.to.remove(name))
    }

    fn segment(
        &mut self,
        segment: &Verified,
        checkpoint: Option<&Checkpoint>,
        index: Option<&[u8]>,
    ) -> io::Result<()> {
        let number = segment.header.number;
        let (copy, mut buffer) = (self.to.create(&FileKind::Log.name(number))?, Vec::new());
        for position in (0..segment.end).step_by(STEP_BYTES as usize) {
            buffer.resize(STEP_BYTES.min(segment.end - position) as usize, 0);
            segment.file.read(&mut buffer, position, Blocking::Yes)?;
            copy.write(&buffer, position)?;
        }
        copy.sync()?;
        // A copy must not push the server's hot data out of the page cache.
        copy.forget_cached();
        if let Some(index) = index {
            disk::replace(self.to, &FileKind::Index.name(number), &[index])?;
        }
        let is_later = std::mem::replace(&mut self.has_segment, true);
        let kind = if is_later { FileKind::Checkpoint } else { FileKind::Base };
        checkpoint.map_or(Ok(()), |checkpoint| checkpoint.write_as(kind, self.to))
    }
}
