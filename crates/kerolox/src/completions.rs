//! `kerolox completions`.

use std::io::{self, Write};

use anyhow::Result;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kerolox completions bash > ~/.local/share/bash-completion/completions/kerolox
  kerolox completions fish > ~/.config/fish/completions/kerolox.fish")]
pub struct Options {
    shell: Shell,
}

/// Prints the script that completes `command`.
pub fn run(options: &Options, mut command: clap::Command) -> Result<()> {
    // It would panic if it wrote to a closed pipe itself.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "kerolox", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
