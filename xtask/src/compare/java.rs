//! JDKs, and the programs in `interop/java/bench`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::process::Process;

/// The `java` of the newest installed JDK.
pub fn newest() -> Result<PathBuf> {
    let major_version = |home: &Path| {
        let release = fs::read_to_string(home.join("release")).ok()?;
        let (_, version) = release.split_once("JAVA_VERSION=\"")?;
        version.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok()
    };
    (fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten())
        .filter_map(|home| Some((major_version(&home.path())?, home.path().join("bin/java"))))
        .max()
        .map(|(_, java)| java)
        .context("there is no JDK under /usr/lib/jvm; name a `java` with --tuned-java")
}

/// As in `openjdk 17.0.15`.
pub fn version(java: &Path) -> Result<String> {
    let sh = Shell::new()?;
    let text = cmd!(sh, "{java} --version").read()?;
    Ok(text.split_whitespace().take(2).collect::<Vec<_>>().join(" "))
}

/// A load program that stays up between attempts, so that its JVM stays warm.
pub struct Program {
    process: Process,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Program {
    pub fn spawn(mut command: Command, log: &Path) -> Result<Self> {
        let mut process =
            Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()), log)?;
        let (input, output) = process.pipes().context("the program has no pipes")?;
        Ok(Self { process, input, output: BufReader::new(output) })
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Gives it one line of orders, and returns the report with which it answers.
    pub fn ask(&mut self, orders: &str) -> Result<Value> {
        let answer = writeln!(self.input, "{orders}").ok().and_then(|()| {
            // Libraries may print to standard output too.
            (&mut self.output).lines().map_while(Result::ok).find(|line| line.starts_with('{'))
        });
        let answer = answer
            .with_context(|| format!("the load program ended\n{}", self.process.log_tail()))?;
        Ok(serde_json::from_str(&answer)?)
    }
}
