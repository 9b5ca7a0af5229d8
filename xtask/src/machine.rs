//! What Linux says about the machine and its processes.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use xshell::{Shell, cmd};

use crate::workspace;

/// A CPU for the server, and one on another core for the load.
pub fn two_cpus() -> Result<[String; 2]> {
    let allowed = sched_getaffinity(None)?;
    let core =
        |cpu| read(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list")).ok();
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu));
    let server = cpus.next().context("no CPU is allowed")?;
    let Some(load) = cpus.find(|cpu| core(*cpu) != core(server)) else {
        bail!("this needs two cores: one for the server and one for the load");
    };
    Ok([server, load].map(|cpu| cpu.to_string()))
}

/// Raises the limit on open files, for this process and those that it starts.
pub fn allow_many_connections() -> Result<()> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// Moves every thread of these processes to `cpus`, a `taskset` list.
pub fn pin(pids: &[u32], cpus: &str) -> Result<()> {
    move_threads(pids, |_| true, &cpu_set(cpus)?)
}

/// Runs `work` while the compilers of these JVMs may use `cpus`, and then puts each back with its JVM.
pub fn with_compilers_on<T>(
    pids: &[u32],
    cpus: &str,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    move_threads(pids, is_compiler, &cpu_set(cpus)?)?;
    let outcome = work()?;
    for &pid in pids {
        move_threads(&[pid], is_compiler, &sched_getaffinity(Pid::from_raw(pid as i32))?)?;
    }
    Ok(outcome)
}

fn cpu_set(cpus: &str) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    for cpu in cpus.split(',') {
        set.set(cpu.parse()?);
    }
    Ok(set)
}

fn move_threads(pids: &[u32], moves: impl Fn(&Path) -> bool, cpus: &CpuSet) -> Result<()> {
    for pid in pids {
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let thread = thread?;
            if moves(&thread.path()) {
                let id = Pid::from_raw(thread.file_name().to_string_lossy().parse()?);
                match sched_setaffinity(id, cpus) {
                    // A thread may end between the listing and the call.
                    Ok(()) | Err(Errno::SRCH) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
    }
    Ok(())
}

fn is_compiler(thread: &Path) -> bool {
    fs::read_to_string(thread.join("comm")).is_ok_and(|name| name.contains("CompilerThre"))
}

/// Waits until the machine has stopped stalling, or until `deadline`.
///
/// A virtual machine hands freed memory back to its host, a part every 2 s for up to half a minute,
/// and a CPU stands still for some 30 ms each time. A sleeper notices that only on its own CPU.
pub fn wait_for_calm(cpus: [&str; 2], deadline: Instant) -> Result<()> {
    const CALM: Duration = Duration::from_millis(2500);
    const STALL: Duration = Duration::from_millis(5);
    let watch = |cpu| {
        sched_setaffinity(None, &cpu_set(cpu)?)?;
        let mut last_stall = Instant::now();
        while last_stall.elapsed() < CALM && Instant::now() < deadline {
            let asleep = Instant::now();
            sleep(Duration::from_millis(1));
            if asleep.elapsed() > STALL {
                last_stall = Instant::now();
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let watchers = cpus.map(|cpu| scope.spawn(move || watch(cpu)));
        watchers.into_iter().try_for_each(|it| it.join().expect("a watcher does not panic"))
    })
}

/// The memory that holds nothing, not even cached files.
pub fn free_bytes() -> Result<u64> {
    Ok(first_number(&field("/proc/meminfo", "MemFree")?)? << 10)
}

/// The CPU time of these processes' living threads.
pub fn cpu_time(pids: &[u32]) -> Result<Duration> {
    cpu_time_of_threads(pids, |_| true)
}

/// The CPU time that these JVMs have spent compiling.
pub fn compile_time(pids: &[u32]) -> Result<Duration> {
    cpu_time_of_threads(pids, is_compiler)
}

fn cpu_time_of_threads(pids: &[u32], counts: impl Fn(&Path) -> bool) -> Result<Duration> {
    let mut nanoseconds = 0;
    for pid in pids {
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let thread = thread?.path();
            // A thread may end between the listing and the read.
            if counts(&thread)
                && let Ok(times) = fs::read_to_string(thread.join("schedstat"))
            {
                nanoseconds += first_number(&times)?;
            }
        }
    }
    Ok(Duration::from_nanos(nanoseconds))
}

/// The CPU time of the children that this process has waited for, in steps of 10 ms.
pub fn cpu_time_of_ended_children() -> Result<Duration> {
    let stat = read("/proc/self/stat")?;
    let (_, after_name) = stat.rsplit_once(") ").context("/proc/self/stat has no name")?;
    let ticks = after_name.split(' ').skip(13).take(2).map(first_number).sum::<Result<u64>>()?;
    Ok(Duration::from_millis(ticks * 10))
}

/// The resident memory of these processes.
pub fn resident_bytes(pids: &[u32]) -> Result<u64> {
    Ok(sum_of_field(pids, "smaps_rollup", "Rss")? << 10)
}

/// The resident memory of these processes that no file backs.
pub fn anonymous_bytes(pids: &[u32]) -> Result<u64> {
    Ok(sum_of_field(pids, "smaps_rollup", "Anonymous")? << 10)
}

/// What these processes have read that was not in the page cache.
pub fn bytes_read_from_disk(pids: &[u32]) -> Result<u64> {
    sum_of_field(pids, "io", "read_bytes")
}

fn sum_of_field(pids: &[u32], file: &str, name: &str) -> Result<u64> {
    pids.iter().map(|pid| first_number(&field(&format!("/proc/{pid}/{file}"), name)?)).sum()
}

/// Whether the process has a handler for Ctrl-C.
pub fn handles_interrupt(pid: u32) -> bool {
    let caught = field(&format!("/proc/{pid}/status"), "SigCgt").ok();
    caught
        .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
        .is_some_and(|mask| mask >> (Signal::INT.as_raw() - 1) & 1 == 1)
}

/// The hardware and the kernel, in a few words.
pub fn describe() -> Result<String> {
    let sh = Shell::new()?;
    let target = workspace::root().join("target");
    let file_system = cmd!(sh, "findmnt --noheadings --output FSTYPE --target {target}").read()?;
    let processor = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let is_virtual =
        field("/proc/cpuinfo", "flags").is_ok_and(|flags| flags.contains("hypervisor"));
    let kernel = read("/proc/sys/kernel/osrelease")?;
    Ok(format!(
        "{} with {} CPUs ({processor}), {} GiB of memory, {file_system} and Linux {}",
        if is_virtual { "a virtual machine" } else { "a machine" },
        std::thread::available_parallelism()?,
        first_number(&field("/proc/meminfo", "MemTotal")?)? >> 20,
        kernel.split(['-', '\n']).next().unwrap_or_default(),
    ))
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

/// The value in a file of `name: value` lines.
fn field(path: &str, name: &str) -> Result<String> {
    (read(path)?.lines().filter_map(|line| line.split_once(':')))
        .find_map(|(key, value)| (key.trim() == name).then(|| value.trim().to_owned()))
        .with_context(|| format!("{path} has no {name}"))
}

fn first_number(text: &str) -> Result<u64> {
    Ok(text.split_whitespace().next().unwrap_or_default().parse()?)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn a_compiler_is_back_with_its_process_after_the_work() {
        let (allowed, step) = (sched_getaffinity(None).unwrap(), Barrier::new(2));
        let first = (0..CpuSet::MAX_CPU).find(|cpu| allowed.is_set(*cpu)).unwrap().to_string();
        let look = || {
            step.wait();
            step.wait();
            let during = sched_getaffinity(None).unwrap().count();
            step.wait();
            step.wait();
            [during, sched_getaffinity(None).unwrap().count()]
        };
        thread::scope(|scope| {
            let named = thread::Builder::new().name("C2 CompilerThread0".into());
            let compiler = named.spawn_scoped(scope, look).unwrap();
            step.wait();
            let others = with_compilers_on(&[std::process::id()], &first, || {
                step.wait();
                step.wait();
                Ok(sched_getaffinity(None)?)
            });
            step.wait();
            assert_eq!(others.unwrap().count(), allowed.count());
            assert_eq!(compiler.join().unwrap(), [1, allowed.count()]);
        });
    }
}
