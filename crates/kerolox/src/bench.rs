//! `kerolox bench`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use kerolox_tools::bench::Bench;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    bench: Bench,
    /// Print the report as JSON
    #[arg(long, global = true)]
    json: bool,
}

/// Applies the load and prints its report.
pub fn run(options: &Options) -> Result<()> {
    // With a limit that stays low, a connection past it fails and says so.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let report = options.bench.run()?;
    let text = if options.json { serde_json::to_string(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{text}")?;
    ensure!(report.succeeded > 0, "no request succeeded");
    Ok(())
}
