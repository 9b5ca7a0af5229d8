//! The results of a run.

use std::fmt;
use std::time::Duration;

/// Prints each result as it arrives, and displays as the closing summary.
#[derive(Default)]
pub struct Tally {
    passed: usize,
    failed: Vec<String>,
}

impl Tally {
    pub fn pass(&mut self, name: &str, took: Duration) {
        println!("ok      {name} ({took:.1?})");
        self.passed += 1;
    }

    pub fn fail(&mut self, name: &str, reason: &str) {
        println!("FAILED  {name}");
        reason.lines().for_each(|line| println!("        {line}"));
        self.failed.push(name.to_owned());
    }

    pub fn is_empty(&self) -> bool {
        self.passed == 0 && !self.has_failures()
    }

    pub fn has_failures(&self) -> bool {
        !self.failed.is_empty()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failed.iter().try_for_each(|name| writeln!(f, "failed: {name}"))?;
        write!(f, "interop: {} passed, {} failed", self.passed, self.failed.len())
    }
}
