//! All that the store asks of a file system, so that tests can lose, tear and fail writes.

mod ahead;
mod buffer;
mod real;
mod trail;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub(crate) use buffer::Buffer;
pub use real::Directory;
pub(crate) use trail::Trail;

/// The alignment of [`File::write_blocks`], in memory and in the file.
pub const BLOCK_BYTES: usize = 4096;

/// Whether a read may wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// Give up when the data is not in memory.
    No,
    /// Wait.
    Yes,
}

/// The size of a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// Its capacity.
    pub total_bytes: u64,
    /// What this process may still use.
    pub free_bytes: u64,
}

/// One flat directory, held by this process alone.
pub trait Disk: Send + Sync {
    /// Where it is, for messages.
    fn path(&self) -> &Path;
    /// The names in it.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens a file that exists.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Creates a file, or empties it.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Replaces `to` with `from` in one step.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the names durable.
    fn sync(&self) -> io::Result<()>;
    /// The size of its file system.
    fn space(&self) -> io::Result<Space>;
    /// Lets another process take the directory.
    fn unlock(&self) -> io::Result<()>;
}

/// An open file.
pub trait File: Send + Sync {
    /// Its length.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with `UnexpectedEof` or `WouldBlock`.
    fn read(&self, buffer: &mut [u8], position: u64, blocking: Blocking) -> io::Result<()>;
    /// Writes to the page cache.
    fn write(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    /// Writes aligned blocks and then `zero_bytes` zeros, past the page cache where that is possible.
    /// With `sync`, they are durable on return.
    fn write_blocks(
        &self,
        blocks: &[u8],
        zero_bytes: usize,
        position: u64,
        sync: bool,
    ) -> io::Result<()>;
    /// Grows the file with zeros to cover `range`, reserving the space where that is possible.
    fn allocate(&self, range: Range<u64>) -> io::Result<()>;
    /// Cuts the file off.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes its bytes and its length durable.
    fn sync(&self) -> io::Result<()>;
    /// Starts reading `range` into the page cache.
    fn prefetch(&self, range: Range<u64>);
    /// Says that a reader who goes on through the file has come to `position`. It does not block.
    fn read_ahead(&self, _position: u64, _blocking: Blocking) {}
    /// Says that `range` is not worth its place in the page cache.
    fn evict(&self, _range: Range<u64>) {}
    /// Drops clean pages from the page cache, so that reads show what the disk holds.
    fn forget_cached(&self);
}

/// Writes a whole file so that a power cut leaves all of it or none, once the directory is synced.
pub(crate) fn replace(disk: &dyn Disk, name: &str, parts: &[&[u8]]) -> io::Result<Arc<dyn File>> {
    let temporary = format!("{name}{TEMPORARY_SUFFIX}");
    let write = || {
        let file = disk.create(&temporary)?;
        let mut position = 0;
        for part in parts {
            file.write(part, position)?;
            position += part.len() as u64;
        }
        file.sync()?;
        disk.rename(&temporary, name)
    };
    write().inspect_err(|_| _ = disk.remove(&temporary))?;
    disk.open(name)
}

/// All of a file, if it exists.
pub(crate) fn read_whole(disk: &dyn Disk, name: &str) -> io::Result<Option<Vec<u8>>> {
    let file = match disk.open(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut bytes = vec![0; file.size()? as usize];
    file.read(&mut bytes, 0, Blocking::Yes)?;
    Ok(Some(bytes))
}

/// Removes a file that may be gone already.
pub(crate) fn discard(disk: &dyn Disk, name: &str) -> io::Result<()> {
    match disk.remove(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Whether trying again can succeed once there is space.
pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Marks a file that [`replace`] has not finished.
pub(crate) const TEMPORARY_SUFFIX: &str = ".tmp";
