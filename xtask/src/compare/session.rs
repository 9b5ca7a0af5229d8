//! One contender's server, and the steps that measurements are made of: load, warm, repeat.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::measure::Attempts;
use super::rig::{Contender, Rig};
use super::rows::{Job, Stage};
use crate::machine;
use crate::process::{self, Process};
use crate::server::apache::Jvm;
use crate::server::{Apache, Flush, Kerolox, Options, Server};
use crate::workspace;

const TUNED: &[&str] = &[
    "useEpollNativeSelector=true",
    "serverNettyWorkerGroupEnable=false",
    "serverSelectorThreads=1",
    "sendMessageThreadPoolNums=1",
    "pullMessageThreadPoolNums=1",
];
const TUNED_FOR_ASYNC_FLUSH: &[&str] =
    &["transientStorePoolEnable=true", "transientStorePoolSize=3"];
/// A gain that counts as a rise in a JVM's rate.
const RISE: f64 = 1.03;
/// A JVM whose compiler takes more of its core than this is not warm.
const COMPILING_SHARE: f64 = 0.05;
/// A JVM that has not settled this long after its least warm-up is measured as it is.
const WARM_UP_EXTRA_MAX: Duration = Duration::from_secs(30);
/// Freeing this much memory unsettles the machine.
const MUCH_MEMORY_BYTES: u64 = 1 << 30;

pub struct Session<'a> {
    pub rig: &'a Rig,
    pub contender: Contender,
    pub options: Options,
    /// How the load runs against the current server.
    pub access: Access,
    server: Option<Running>,
    /// The code paths that the running server has been warmed on.
    warmed: BTreeSet<String>,
    reports: Vec<Value>,
    /// How long the current job may wait for a calm machine.
    calm_max: Duration,
    /// Last, so that the server has ended when this is removed.
    folder: TempDir,
}

/// Where the load runs and what else it is told.
#[derive(Clone)]
pub struct Access {
    pub cpu: Option<String>,
    pub arguments: Vec<String>,
}

impl Access {
    fn usual(rig: &Rig) -> Self {
        Self { cpu: Some(rig.load_cpu.clone()), arguments: Vec::new() }
    }
}

enum Running {
    Broker(Box<dyn Server>),
    /// The floor, an echo server, or a set-up of one row's own.
    Processes(Vec<Process>),
}

impl<'a> Session<'a> {
    pub fn new(rig: &'a Rig, contender: Contender) -> Result<Self> {
        let folder = workspace::scratch("compare")?;
        let mut options = Options::new(folder.path().join("server"), Flush::Sync);
        options.cpus = Some(rig.server_cpu.clone());
        let (warmed, reports) = Default::default();
        Ok(Self {
            rig,
            contender,
            options,
            access: Access::usual(rig),
            server: None,
            warmed,
            reports,
            calm_max: Duration::ZERO,
            folder,
        })
    }

    /// Makes sure that the job's server is running.
    pub fn enter(&mut self, job: &Job) -> Result<()> {
        let method = self.rig.method;
        self.calm_max =
            if job.measures_latency() { method.calm_for_latencies } else { method.calm_for_rates };
        match job.stage {
            Stage::Alone | Stage::KeroloxAlone | Stage::Untuned => self.stop_server(),
            _ if self.server.is_some() => Ok(()),
            Stage::AsyncFlush => self.start_server(Flush::Async, Jvm::stock()).map(drop),
            Stage::SyncFlush => self.start_server(Flush::Sync, Jvm::stock()).map(drop),
        }
    }

    /// Starts the contender on an empty folder, and returns how long it took until routes were served.
    pub fn start_server(&mut self, flush: Flush, jvm: Jvm) -> Result<Duration> {
        self.stop_server()?;
        self.restart_server(flush, jvm)
    }

    /// Ends the server as `kill -9` does and starts it on what it stored. Returns how long the start took.
    pub fn restart_server(&mut self, flush: Flush, jvm: Jvm) -> Result<Duration> {
        self.server = None;
        self.warmed.clear();
        let options = self.options_for(flush);
        let mut server: Box<dyn Server> = match self.contender {
            Contender::Kerolox => Box::new(Kerolox::new(options, &self.rig.kerolox)?),
            Contender::Shipped | Contender::Tuned => Box::new(self.apache(options, jvm)?),
            Contender::Limits => {
                let mut floor =
                    process::command(self.rig.example("floor")?, options.cpus.as_deref());
                floor.arg(options.namesrv().to_string()).arg(options.data());
                return self.start_program(floor);
            }
        };
        let took = server.start();
        self.server = Some(Running::Broker(server));
        took
    }

    /// The contender's options in this flush mode.
    pub fn options_for(&self, flush: Flush) -> Options {
        let mut options = Options { flush, ..self.options.clone() };
        if self.contender == Contender::Tuned {
            let for_flush = if flush == Flush::Async { TUNED_FOR_ASYNC_FLUSH } else { &[] };
            options.settings.extend(TUNED.iter().chain(for_flush).map(ToString::to_string));
        }
        options
    }

    /// Apache RocketMQ on the contender's JDK.
    pub fn apache(&self, options: Options, jvm: Jvm) -> Result<Apache> {
        Apache::new(options, Jvm { java: self.rig.java(self.contender).to_owned(), ..jvm })
    }

    /// Takes over processes that the caller has started after [`stop_server`](Self::stop_server).
    pub fn adopt(&mut self, processes: Vec<Process>) {
        self.server = Some(Running::Processes(processes));
    }

    /// Asks adopted processes to stop and waits for them, so that they can stop their own children.
    pub fn terminate(&mut self) -> Result<()> {
        let Some(Running::Processes(all)) = &mut self.server else { return Ok(()) };
        all.iter_mut().try_for_each(|process| process.terminate().map(drop))
    }

    /// Starts a server that listens on the name server's port, and returns how long it took to.
    pub fn start_program(&mut self, mut command: Command) -> Result<Duration> {
        self.stop_server()?;
        fs::create_dir_all(&self.options.folder)?;
        let started = Instant::now();
        let mut program = Process::spawn(&mut command, &self.options.folder.join("program.log"))?;
        program.wait_until("its port", || TcpStream::connect(self.options.namesrv()).is_ok())?;
        self.adopt(vec![program]);
        Ok(started.elapsed())
    }

    /// Kills the server and deletes what it stored.
    pub fn stop_server(&mut self) -> Result<()> {
        let free_before = machine::free_bytes()?;
        self.server = None;
        self.warmed.clear();
        self.access = Access::usual(self.rig);
        if self.options.folder.exists() {
            fs::remove_dir_all(&self.options.folder)?;
        }
        if machine::free_bytes()? > free_before + MUCH_MEMORY_BYTES {
            self.rig.freed_at.set(Some(Instant::now()));
        }
        self.sync()
    }

    /// The server's processes, the broker first.
    pub fn pids(&self) -> Vec<u32> {
        match &self.server {
            Some(Running::Broker(server)) => server.pids(),
            Some(Running::Processes(all)) => all.iter().map(Process::pid).collect(),
            None => Vec::new(),
        }
    }

    pub fn log_tail(&self) -> String {
        match &self.server {
            Some(Running::Broker(server)) => server.log_tail(),
            Some(Running::Processes(all)) => all.iter().map(Process::log_tail).collect(),
            None => String::new(),
        }
    }

    /// A path in this session's folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn take_reports(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.reports)
    }

    /// Runs a load program to its end, and returns the report that it prints.
    pub fn load(&mut self, command: &mut Command) -> Result<Value> {
        let cpu = |pids: &[u32]| -> Result<_> {
            Ok([machine::cpu_time(pids)?, machine::cpu_time_of_ended_children()?])
        };
        let (started, before) = (Instant::now(), cpu(&self.pids())?);
        let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
        let (seconds, after) = (started.elapsed().as_secs_f64(), cpu(&self.pids())?);
        let said = [output.stdout.as_slice(), &output.stderr].map(String::from_utf8_lossy);
        ensure!(
            output.status.success(),
            "the load ended with {}: {}",
            output.status,
            said.concat().trim()
        );
        let mut report: Value = serde_json::from_str(&said[0])?;
        for (index, name) in ["server_cpu_share", "load_cpu_share"].into_iter().enumerate() {
            report[name] =
                (after[index].saturating_sub(before[index]).as_secs_f64() / seconds).into();
        }
        Ok(self.keep(report))
    }

    /// Adds a report to the raw results.
    pub fn keep(&mut self, report: Value) -> Value {
        self.reports.push(report.clone());
        report
    }

    /// Warms Apache RocketMQ on a code `path`, unless that has been done.
    pub fn warm_server(
        &mut self,
        path: &str,
        least: Duration,
        rate: impl FnMut(&mut Self) -> Result<f64>,
    ) -> Result<()> {
        if self.contender.is_apache() && self.warmed.insert(path.into()) {
            self.warm(least, None, rate)?;
        }
        Ok(())
    }

    /// Repeats a load for at least `least`, and until its rate has stopped rising. A rate can stand
    /// still while the compiler works, so the server's and the `client`'s must be done too. They get
    /// both cores meanwhile, and so are done sooner.
    pub fn warm(
        &mut self,
        least: Duration,
        client: Option<u32>,
        rate: impl FnMut(&mut Self) -> Result<f64>,
    ) -> Result<()> {
        let pids: Vec<u32> = self.pids().into_iter().chain(client).collect();
        let both = self.rig.both_cpus();
        machine::with_compilers_on(&pids, &both, || self.repeat_until_warm(least, &pids, rate))
    }

    fn repeat_until_warm(
        &mut self,
        least: Duration,
        pids: &[u32],
        mut rate: impl FnMut(&mut Self) -> Result<f64>,
    ) -> Result<()> {
        let started = Instant::now();
        let (mut best, mut last_change) = (0.0, started);
        while started.elapsed() < least || last_change.elapsed() < self.rig.method.plateau {
            if started.elapsed() >= least + WARM_UP_EXTRA_MAX {
                let seconds = started.elapsed().as_secs();
                eprintln!("  not settled after {seconds}s, at {best:.0}/s");
                self.keep(serde_json::json!({ "unsettled_after_seconds": seconds }));
                return Ok(());
            }
            let (round, compiled) = (Instant::now(), machine::compile_time(pids)?);
            let rate = rate(self)?;
            let compiling = machine::compile_time(pids)?.saturating_sub(compiled);
            if rate > best * RISE || compiling > round.elapsed().mul_f64(COMPILING_SHARE) {
                (best, last_change) = (rate.max(best), Instant::now());
            }
        }
        if best > 0.0 {
            eprintln!("  warm after {:.0?}, at {best:.0}/s", started.elapsed());
        }
        Ok(())
    }

    /// Makes the method's number of attempts, each on a settled machine.
    pub fn attempts<const N: usize>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<[f64; N]>,
    ) -> Result<Attempts> {
        let mut attempts = Vec::new();
        for _ in 0..self.rig.method.attempts {
            self.settle()?;
            let earlier = self.reports.len();
            let figures = attempt(self)?;
            let notes: String = self.reports[earlier..].iter().map(notes).collect();
            eprintln!("  {figures:.3?}{notes}");
            attempts.push(figures.to_vec());
        }
        Ok(attempts)
    }

    /// Keeps one attempt's indexing and writeback out of the next, and the last server's end too.
    pub fn settle(&self) -> Result<()> {
        const SAMPLE: Duration = Duration::from_millis(50);
        let (pids, deadline) = (self.pids(), Instant::now() + self.rig.method.settle);
        while Instant::now() < deadline {
            let before = machine::cpu_time(&pids)?;
            sleep(SAMPLE);
            if machine::cpu_time(&pids)?.saturating_sub(before) < SAMPLE / 5 {
                break;
            }
        }
        self.sync()?;
        if let Some(deadline) = self.rig.freed_at.get().map(|freed| freed + self.calm_max) {
            // Before every attempt, since the stalls can pause and begin again.
            let started = Instant::now();
            machine::wait_for_calm([&self.rig.server_cpu, &self.rig.load_cpu], deadline)?;
            if started < deadline {
                eprintln!("  waited {:.0?} for calm", started.elapsed());
            }
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.folder.path())?)?)
    }
}

/// The number at a JSON `pointer` in a report.
pub fn number(report: &Value, pointer: &str) -> Result<f64> {
    report
        .pointer(pointer)
        .and_then(Value::as_f64)
        .with_context(|| format!("no {pointer} in {report}"))
}

/// Which end was busy, and whatever went wrong.
fn notes(report: &Value) -> String {
    let mut notes = String::new();
    if let (Some(server), Some(load)) =
        (report["server_cpu_share"].as_f64(), report["load_cpu_share"].as_f64())
    {
        notes += &format!("; CPU: server {:.0}%, load {:.0}%", server * 100.0, load * 100.0);
    }
    for (code, refused) in report["refused"].as_object().into_iter().flatten() {
        notes +=
            &format!("; {} refused with {code}, {}", refused["count"], refused["first_remark"]);
    }
    if report["failed"].as_u64() > Some(0) {
        notes += &format!("; {} failed, {}", report["failed"], report["first_failure"]);
    }
    if report["unsent"].as_u64() > Some(0) {
        notes += &format!("; {} unsent", report["unsent"]);
    }
    if let (Some(sent), Some(arrived)) =
        (report["messages"].as_u64(), report["delivered"]["messages"].as_u64())
        && arrived < sent
    {
        notes += &format!("; only {arrived} of {sent} arrived");
    }
    notes
}
