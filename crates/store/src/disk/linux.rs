//! Linux's faster ways to reach a file. Each returns `false` where the file system lacks it.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::num::NonZeroU64;
use std::ops::Range;
use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use memmap2::MmapMut;
use rustix::fs::{Advice, FallocateFlags, Mode, OFlags};
use rustix::io::{Errno, ReadWriteFlags};
use smallvec::SmallVec;

use crate::disk::Buffer;

const ZERO_BYTES: usize = 1 << 20;
static ZEROS: LazyLock<Buffer> = LazyLock::new(|| Buffer::zeros(ZERO_BYTES));

/// A second descriptor with `O_DIRECT`, opened by the first write.
#[derive(Default)]
pub(super) struct Direct(OnceLock<Option<File>>);

impl Direct {
    pub(super) fn write(
        &self,
        path: &Path,
        blocks: &[u8],
        zeros: usize,
        at: u64,
        sync: bool,
    ) -> io::Result<bool> {
        let open = || {
            rustix::fs::open(path, OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty())
        };
        let Some(file) = self.0.get_or_init(|| open().ok().map(File::from)) else {
            return Ok(false);
        };
        let mut parts = SmallVec::<[IoSlice; 2]>::new();
        parts.push(IoSlice::new(blocks));
        for done in (0..zeros).step_by(ZERO_BYTES) {
            parts.push(IoSlice::new(&ZEROS[..ZERO_BYTES.min(zeros - done)]));
        }
        let flags = if sync { ReadWriteFlags::DSYNC } else { ReadWriteFlags::empty() };
        match rustix::io::retry_on_intr(|| rustix::io::pwritev2(file, &parts, at, flags)) {
            // After a short write, the ordinary way either finishes the job or finds the cause.
            Ok(written) => Ok(written >= blocks.len()),
            Err(Errno::INVAL | Errno::OPNOTSUPP | Errno::NOSYS) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

/// A descriptor for reads that must not wait. On any other, one that misses starts the kernel's read-ahead.
pub(super) struct Cached(File);

impl Cached {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let _only_advice = rustix::fs::fadvise(&file, 0, None, Advice::Random);
        Ok(Self(file))
    }

    /// Fills `buffer` if that needs no wait. A real error is left for the blocking read to report.
    pub(super) fn read(&self, buffer: &mut [u8], position: u64) -> bool {
        let (wanted, parts) = (buffer.len(), &mut [IoSliceMut::new(buffer)]);
        rustix::io::preadv2(&self.0, parts, position, ReadWriteFlags::NOWAIT) == Ok(wanted)
    }
}

pub(super) fn reserve(file: &File, range: &Range<u64>) -> io::Result<bool> {
    let reserve = || {
        rustix::fs::fallocate(file, FallocateFlags::empty(), range.start, range.end - range.start)
    };
    match rustix::io::retry_on_intr(reserve) {
        Ok(()) => Ok(true),
        Err(Errno::OPNOTSUPP) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub(in crate::disk) fn prefetch(file: &File, range: Range<u64>) {
    advise(file, range, Advice::WillNeed);
}

pub(in crate::disk) fn evict(file: &File, range: Range<u64>) {
    advise(file, range, Advice::DontNeed);
}

pub(super) fn forget_cached(file: &File) {
    let _only_advice = rustix::fs::fadvise(file, 0, None, Advice::DontNeed);
}

pub(in crate::disk) fn use_huge_pages(map: &MmapMut, range: Range<usize>) {
    let _only_advice = map.advise_range(memmap2::Advice::HugePage, range.start, range.len());
}

fn advise(file: &File, range: Range<u64>, advice: Advice) {
    if let Some(length) = NonZeroU64::new(range.end.saturating_sub(range.start)) {
        let _only_advice = rustix::fs::fadvise(file, range.start, Some(length), advice);
    }
}
