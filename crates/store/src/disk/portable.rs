//! Other systems have none of the calls in `linux.rs`, so every file takes the ordinary way.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

#[derive(Default)]
pub(super) struct Direct(());

impl Direct {
    pub(super) fn write(&self, _: &Path, _: &[u8], _: usize, _: u64, _: bool) -> io::Result<bool> {
        Ok(false)
    }
}

pub(super) struct Cached(());

impl Cached {
    pub(super) fn open(_: &Path) -> io::Result<Self> {
        Ok(Self(()))
    }

    pub(super) fn read(&self, _: &mut [u8], _: u64) -> bool {
        false
    }
}

pub(super) fn reserve(_: &File, _: &Range<u64>) -> io::Result<bool> {
    Ok(false)
}

pub(in crate::disk) fn prefetch(_: &File, _: Range<u64>) {}

pub(in crate::disk) fn evict(_: &File, _: Range<u64>) {}

pub(super) fn forget_cached(_: &File) {}

pub(in crate::disk) fn use_huge_pages(_: &memmap2::MmapMut, _: Range<usize>) {}
