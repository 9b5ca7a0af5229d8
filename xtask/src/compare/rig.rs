//! What a run needs before it starts: programs, cores and the method's times.

use std::cell::Cell;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::rows::Job;
use super::size::Sizes;
use super::{Args, java};
use crate::maven::Jars;
use crate::server::kerolox::BINARY_VARIABLE;
use crate::{interop, isolate, machine, workspace};

pub const EXAMPLES_VARIABLE: &str = "XTASK_EXAMPLES";

/// Who is measured.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Contender {
    Kerolox,
    /// The floor and the disk.
    Limits,
    /// Apache RocketMQ as shipped.
    Shipped,
    /// Apache RocketMQ, tuned for one core.
    Tuned,
}

impl Contender {
    pub const ALL: [Self; 4] = [Self::Kerolox, Self::Limits, Self::Shipped, Self::Tuned];

    pub fn is_apache(self) -> bool {
        matches!(self, Self::Shipped | Self::Tuned)
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kerolox => "kerolox",
            Self::Limits => "floor",
            Self::Shipped => "Apache as shipped",
            Self::Tuned => "Apache tuned",
        })
    }
}

/// The times and bounds, which are the same for every contender.
#[derive(Clone, Copy)]
pub struct Method {
    pub attempts: usize,
    /// The length of one attempt.
    pub time: Duration,
    /// An attempt ends sooner once it has sent this much.
    pub bytes_max: usize,
    /// A JVM is warm when its rate has not risen, nor its compiler been busy, for this long.
    pub plateau: Duration,
    /// The least warm-up of a broker's send path.
    pub send_warm_up: Duration,
    /// The longest wait for a server to finish what the last attempt left it.
    pub settle: Duration,
    /// The longest wait for a calm machine, counted from when much memory was freed.
    pub calm_for_rates: Duration,
    /// The same before a row of latencies, in which a single stall shows.
    pub calm_for_latencies: Duration,
    pub sizes: Sizes,
}

const FULL: Method = Method {
    attempts: 3,
    time: Duration::from_secs(2),
    bytes_max: 3 << 29,
    plateau: Duration::from_secs(4),
    send_warm_up: Duration::from_secs(60),
    settle: Duration::from_secs(3),
    calm_for_rates: Duration::from_secs(6),
    calm_for_latencies: Duration::from_secs(40),
    sizes: Sizes::FULL,
};

const SMOKE: Method = Method {
    attempts: 1,
    time: Duration::from_millis(200),
    bytes_max: 64 << 20,
    plateau: Duration::ZERO,
    send_warm_up: Duration::ZERO,
    settle: Duration::ZERO,
    calm_for_rates: Duration::ZERO,
    calm_for_latencies: Duration::ZERO,
    sizes: Sizes::SMOKE,
};

pub struct Rig {
    pub method: Method,
    pub kerolox: PathBuf,
    pub server_cpu: String,
    pub load_cpu: String,
    /// When much memory was freed.
    pub freed_at: Cell<Option<Instant>>,
    examples: Option<PathBuf>,
    classpath: Option<OsString>,
    tuned_java: Option<PathBuf>,
    contenders: Vec<Contender>,
}

impl Rig {
    /// Installs and builds what these jobs need, and moves into a network namespace.
    pub fn prepare(args: &Args, jobs: &[&Job], contenders: &[Contender]) -> Result<Self> {
        let [server_cpu, load_cpu] = machine::two_cpus()?;
        let has_row = |row| jobs.iter().any(|job| job.row() == row);
        let has_apache = contenders.iter().any(|contender| contender.is_apache());
        let tuned_java = (contenders.contains(&Contender::Tuned))
            .then(|| args.tuned_java.clone().map_or_else(java::newest, Ok))
            .transpose()?;
        if has_apache {
            Jars::RocketMq5.install()?;
        }
        if has_apache && has_row(23) {
            Jars::NativeTls.install()?;
        }
        let has_both_ends = has_row(10) || has_row(20) || has_row(21);
        let classpath = (has_row(13) || has_both_ends && has_apache)
            .then(|| interop::compile_java(&["bench"], Jars::RocketMq5))
            .transpose()?;
        let kerolox = args.binary.build()?;
        let examples = (has_both_ends || has_row(22) || contenders.contains(&Contender::Limits))
            .then(|| args.examples.clone().map_or_else(build_examples, Ok))
            .transpose()?;
        let built = [(BINARY_VARIABLE, Some(&*kerolox)), (EXAMPLES_VARIABLE, examples.as_deref())];
        isolate::enter(built.into_iter().filter_map(|(name, path)| Some((name, path?))))?;
        machine::allow_many_connections()?;
        Ok(Self {
            method: if args.smoke { SMOKE } else { FULL },
            kerolox,
            server_cpu,
            load_cpu,
            freed_at: Cell::new(Some(Instant::now())),
            examples,
            classpath,
            tuned_java,
            contenders: contenders.to_vec(),
        })
    }

    /// The server's CPU and the load's, as a `taskset` list.
    pub fn both_cpus(&self) -> String {
        format!("{},{}", self.server_cpu, self.load_cpu)
    }

    /// One of the examples of `kerolox`, `kerolox-tools` or `kerolox-client`.
    pub fn example(&self, name: &str) -> Result<PathBuf> {
        Ok(self.examples.as_ref().context("the examples were not built")?.join(name))
    }

    /// The class path of `interop/java/bench`.
    pub fn classpath(&self) -> Result<&OsString> {
        self.classpath.as_ref().context("the Java programs were not built")
    }

    pub fn java(&self, contender: Contender) -> &Path {
        let tuned = self.tuned_java.as_deref().filter(|_| contender == Contender::Tuned);
        tuned.unwrap_or(Path::new("java"))
    }

    /// The command, the hardware and the JDKs, as a paragraph.
    pub fn describe(&self) -> Result<String> {
        let arguments: Vec<String> = std::env::args().skip(1).collect();
        let mut text =
            format!("From `cargo xtask {}` on {}.", arguments.join(" "), machine::describe()?);
        for &contender in self.contenders.iter().filter(|contender| contender.is_apache()) {
            text += &format!("\n{contender} ran on {}.", java::version(self.java(contender))?);
        }
        Ok(text)
    }
}

/// Builds the examples that rows run for release, and returns their folder.
fn build_examples() -> Result<PathBuf> {
    // Naming `kerolox` too gives the shared dependencies the features that they were just built with.
    let examples = workspace::build(
        "build --release --package kerolox --package kerolox-tools --package kerolox-client \
         --example floor --example echo --example embedded_start --example client_cost",
    )?;
    Ok(examples.first().and_then(|it| it.parent()).context("cargo built no example")?.into())
}
