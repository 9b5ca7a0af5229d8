//! What the names in a directory say about the log in it.

use std::collections::BTreeSet;
use std::io;

use super::FileKind;
use super::segment::SegmentHeader;
use crate::OpenError;
use crate::disk::{Disk, TEMPORARY_SUFFIX};

/// Segments, batches and messages all count from here, which leaves 0 to mean "none".
pub(crate) const FIRST: u64 = 1;
/// Present while a backup or a repair is writing the directory.
pub(crate) const UNFINISHED: &str = "unfinished";

pub(crate) struct Listing {
    names: BTreeSet<String>,
    /// The oldest retained segment.
    pub(crate) first: u64,
    /// The newest segment that has any file. It is less than `first` if there is none.
    pub(crate) last: u64,
}

fn segment_of(name: &str) -> Option<u64> {
    FileKind::ALL.iter().find_map(|kind| kind.parse(name))
}

impl Listing {
    pub(crate) fn of(disk: &dyn Disk) -> io::Result<Self> {
        let names: BTreeSet<String> = disk.list()?.into_iter().collect();
        let first = names.iter().filter_map(|name| FileKind::Base.parse(name)).max();
        let last = names.iter().filter_map(|name| segment_of(name)).max();
        Ok(Self { names, first: first.unwrap_or(FIRST), last: last.unwrap_or(0) })
    }

    pub(crate) fn has(&self, kind: FileKind, segment: u64) -> bool {
        self.has_name(&kind.name(segment))
    }

    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// The segments whose log file is there, oldest first.
    pub(crate) fn logs(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.names.iter().filter_map(|name| FileKind::Log.parse(name))
    }

    /// Files that a crash kept from being finished or deleted.
    pub(crate) fn leftovers(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|name| match name.strip_suffix(TEMPORARY_SUFFIX) {
            Some(name) => segment_of(name).is_some(),
            None => segment_of(name).is_some_and(|segment| segment < self.first),
        })
    }

    /// A newer format may have other rules, so its refusal comes before any other verdict.
    pub(crate) fn check_format(&self, disk: &dyn Disk) -> Result<(), OpenError> {
        match self.logs().next_back().map(|newest| SegmentHeader::read(disk, newest)) {
            Some(Err(error @ (OpenError::NewerFormat { .. } | OpenError::Io(_)))) => Err(error),
            _ => Ok(()),
        }
    }
}
