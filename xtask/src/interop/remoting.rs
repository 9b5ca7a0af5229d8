//! The Rust end of the suites in which Java's remoting layer meets ours.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::workspace;

/// The variable that tells the Java end which program to start.
pub const PEER_VARIABLE: &str = "INTEROP_RUST_PEER";

/// Builds the `interop_peer` example of the remoting crate, unless [`PEER_VARIABLE`] names it already.
pub fn build_peer() -> Result<PathBuf> {
    if let Some(peer) = std::env::var_os(PEER_VARIABLE) {
        return Ok(peer.into());
    }
    let sh = Shell::new()?;
    sh.change_dir(workspace::root());
    let cargo = env!("CARGO");
    cmd!(sh, "{cargo} build --package kerolox-remoting --example interop_peer")
        .args(["--quiet", "--message-format", "json-render-diagnostics"])
        .read()?
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no interop_peer")
}
