//! Runs suites side by side, collects their results, and crashes the server when all of them are ready for it.
//!
//! The lines that a suite prints are listed in `interop/README.md`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};

use super::tally::Tally;
use crate::process::Process;
use crate::server::Server;

/// Every wait inside a scenario is shorter, so this much silence means that a suite hangs.
const SILENCE_MAX: Duration = Duration::from_secs(600);

/// A suite's name, and a line of its output or `None` at the end.
type Output = (String, Option<String>);

/// What a suite waits for. It is granted once every suite that is still running waits.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wish {
    /// That no other scenario is running.
    Quiet,
    /// That the server has been killed and started again.
    Crash,
}

struct Running {
    process: Process,
    stdin: ChildStdin,
    /// The scenarios under way, and when each began.
    unfinished: BTreeMap<String, Instant>,
    wish: Option<Wish>,
}

pub struct Conductor<'a> {
    tally: &'a mut Tally,
    suites: BTreeMap<String, Running>,
    sender: Sender<Output>,
    output: Receiver<Output>,
}

impl<'a> Conductor<'a> {
    pub fn new(tally: &'a mut Tally) -> Self {
        let (sender, output) = mpsc::channel();
        Self { tally, suites: BTreeMap::new(), sender, output }
    }

    /// Starts a suite, which keeps its files in `home`.
    pub fn launch(&mut self, name: &str, mut command: Command, home: &Path) -> Result<()> {
        fs::create_dir_all(home)?;
        command
            .env("INTEROP_SUITE", name)
            .current_dir(home)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command, &home.join("stderr.log"))?;
        let (stdin, stdout) = process.pipes().expect("both are piped");
        self.suites.insert(
            name.to_owned(),
            Running { process, stdin, unfinished: BTreeMap::new(), wish: None },
        );

        let (name, sender) = (name.to_owned(), self.sender.clone());
        thread::spawn(move || {
            let lines = BufReader::new(stdout).lines().map_while(Result::ok);
            lines.map(Some).chain([None]).try_for_each(|line| sender.send((name.clone(), line)))
        });
        Ok(())
    }

    /// Returns when every suite has ended. An error means that the run could not go on.
    pub fn run(mut self, server: &mut dyn Server) -> Result<()> {
        while !self.suites.is_empty() {
            match self.output.recv_timeout(SILENCE_MAX).with_context(|| self.describe_hang())? {
                (suite, Some(line)) => self.read(&suite, &line),
                (suite, None) => self.finish(&suite)?,
            }
            if self.suites.values().all(|suite| suite.wish.is_some()) {
                self.grant_wishes(server)?;
            }
        }
        Ok(())
    }

    fn read(&mut self, name: &str, line: &str) {
        let suite = self.suites.get_mut(name).expect("a suite's output ends before it is removed");
        match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["start", scenario] => {
                suite.unfinished.insert(scenario.to_owned(), Instant::now());
            }
            ["pass", scenario] => {
                let began = suite.unfinished.remove(scenario);
                self.tally.pass(scenario, began.map(|began| began.elapsed()).unwrap_or_default());
            }
            ["fail", scenario, reason] => {
                suite.unfinished.remove(scenario);
                self.tally.fail(scenario, &reason.replace('\t', "\n"));
            }
            ["await", "quiet"] => suite.wish = Some(Wish::Quiet),
            ["await", "crash"] => suite.wish = Some(Wish::Crash),
            _ => println!("{name}: {line}"),
        }
    }

    fn finish(&mut self, name: &str) -> Result<()> {
        let mut suite = self.suites.remove(name).expect("a suite's output ends once");
        let status = suite.process.wait()?;
        for scenario in suite.unfinished.keys() {
            self.tally.fail(scenario, "its program ended first");
        }
        if !status.success() {
            self.tally.fail(name, &format!("{status}\n{}", suite.process.log_tail()));
        }
        Ok(())
    }

    fn grant_wishes(&mut self, server: &mut dyn Server) -> Result<()> {
        if self.suites.values().any(|suite| suite.wish == Some(Wish::Crash)) {
            server.kill();
            println!("killed the server; it serves routes again after {:.2?}", server.start()?);
        }
        for suite in self.suites.values_mut() {
            suite.wish = None;
            // A suite that cannot be told has died, and `finish` reports that.
            let _ = writeln!(suite.stdin, "go");
        }
        Ok(())
    }

    fn describe_hang(&self) -> String {
        let unfinished: Vec<_> =
            self.suites.values().flat_map(|suite| suite.unfinished.keys()).collect();
        format!(
            "no result for {SILENCE_MAX:?} from {:?}; unfinished: {unfinished:?}",
            self.suites.keys()
        )
    }
}
