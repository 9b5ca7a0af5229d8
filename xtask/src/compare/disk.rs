//! What the disk allows, measured in the quickest way known: direct writes from huge pages, over allocated blocks.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memmap2::{Advice, MmapMut};
use rustix::fs::{FallocateFlags, OFlags};
use serde::{Deserialize, Serialize};

use super::rig::Method;
use super::rows::{JOBS, Limit};
use crate::workspace;

/// What a broker stores beside a body of `kerolox bench`, rounded down.
pub const RECORD_OVERHEAD_BYTES: usize = 200;
const BLOCK_BYTES: usize = 4096;
const LARGE_WRITE_BYTES: usize = 8 << 20;

/// The best of each figure.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Disk {
    /// Large writes to a new file, and one sync.
    pub bytes_per_second: f64,
    /// Messages of 1 KiB made durable per second, by how many share a sync.
    pub synced_per_second: BTreeMap<usize, f64>,
    /// Of syncs of one message.
    pub sync_p99_ms: f64,
}

pub fn measure(method: Method) -> Result<Disk> {
    eprintln!("disk");
    let folder = workspace::scratch("compare")?;
    let mut random = huge_pages()?;
    fastrand::fill(&mut random);
    let mut disk = Disk { sync_p99_ms: f64::INFINITY, ..Disk::default() };
    for _ in 0..method.attempts {
        let path = folder.path().join("probe");
        let open = |flags: OFlags| {
            (File::options().write(true).create(true).truncate(false))
                .custom_flags((flags | OFlags::DIRECT).bits() as i32)
                .open(&path)
                .context("cannot open a file for direct writes")
        };
        let file = open(OFlags::TRUNC)?;
        rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, method.bytes_max as u64)?;
        rustix::fs::syncfs(&file)?;
        let (started, mut length) = (Instant::now(), 0);
        while started.elapsed() < method.time && length < method.bytes_max {
            file.write_all_at(&random, length as u64)?;
            length += random.len();
        }
        file.sync_all()?;
        let bandwidth = length as f64 / started.elapsed().as_secs_f64();
        disk.bytes_per_second = disk.bytes_per_second.max(bandwidth);

        let file = open(OFlags::DSYNC)?;
        for line in JOBS.iter().flat_map(|job| job.lines) {
            let Limit::Syncs(messages) = line.limit else { continue };
            let bytes = (messages * (1024 + RECORD_OVERHEAD_BYTES)).next_multiple_of(BLOCK_BYTES);
            let times = synced_writes(&file, length, &random[..bytes], method.time / 4)?;
            let rate =
                (times.len() * messages) as f64 / times.iter().sum::<Duration>().as_secs_f64();
            let best = disk.synced_per_second.entry(messages).or_default();
            *best = best.max(rate);
            if messages == 1 {
                let p99 = times[times.len() * 99 / 100];
                disk.sync_p99_ms = disk.sync_p99_ms.min(p99.as_secs_f64() * 1e3);
            }
        }
    }
    Ok(disk)
}

/// Bytes per second of large direct reads along those `files` that are large, for up to `time`.
pub fn read_rate(files: &[PathBuf], time: Duration) -> Result<f64> {
    let mut buffer = huge_pages()?;
    buffer.fill(1);
    let (started, mut bytes) = (Instant::now(), 0);
    for path in files.iter().take_while(|_| started.elapsed() < time) {
        let file = (File::options().read(true).custom_flags(OFlags::DIRECT.bits() as i32))
            .open(path)
            .context("cannot open a file for direct reads")?;
        for index in 0..file.metadata()?.len() / LARGE_WRITE_BYTES as u64 {
            bytes += file.read_at(&mut buffer, index * LARGE_WRITE_BYTES as u64)?;
        }
    }
    ensure!(bytes > 0, "no file is large enough to measure the disk on");
    Ok(bytes as f64 / started.elapsed().as_secs_f64())
}

fn huge_pages() -> Result<MmapMut> {
    let memory = MmapMut::map_anon(LARGE_WRITE_BYTES)?;
    let _only_advice = memory.advise(Advice::HugePage);
    Ok(memory)
}

/// Writes `blocks` along the file for `time`, and returns how long each write took, shortest first.
fn synced_writes(
    file: &File,
    length: usize,
    blocks: &[u8],
    time: Duration,
) -> Result<Vec<Duration>> {
    let (end, mut times) = (Instant::now() + time, Vec::new());
    for position in (0..=length - blocks.len()).step_by(blocks.len()).cycle() {
        let started = Instant::now();
        file.write_all_at(blocks, position as u64)?;
        times.push(started.elapsed());
        if started >= end {
            break;
        }
    }
    times.sort();
    Ok(times)
}
