//! A network namespace in which loopback is the only interface.
//!
//! Stock RocketMQ listens on every interface, and its clients may look for a name server on the internet. In here they
//! can do neither, and the default ports are always free.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

const INSIDE: &str = "XTASK_ISOLATED";

/// Starts this program again, with the same arguments, in a new namespace; there, the same call returns.
///
/// So whatever precedes the call runs twice, and must find its downloads done the second time. `variables` are added to
/// the environment, to carry results across.
pub fn enter<'a>(variables: impl IntoIterator<Item = (&'a str, &'a Path)>) -> Result<()> {
    if env::var_os(INSIDE).is_some() {
        return Ok(());
    }
    let error = Command::new("unshare")
        .arg("--net")
        .args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"))
        .args(["sh", "-c", r#"PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@""#, "sh"])
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(INSIDE, "1")
        .envs(variables)
        .exec();
    Err(error).context("cannot run `unshare`; this needs Linux, with util-linux and iproute2")
}
