//! `kerolox serve`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use kerolox::Server;
use tokio::signal::unix::{SignalKind, signal};

use crate::options::Options;

/// Descriptors that connections may not take: a store that cannot open its next file stops writing.
const KEPT_DESCRIPTORS: u64 = 512;

#[derive(clap::Args)]
pub struct Serve {
    /// For tests: pick free ports, and keep the data in a temporary folder that a stop removes
    #[arg(long)]
    ephemeral: bool,
    #[command(flatten)]
    options: Options,
}

/// Serves until SIGTERM or Ctrl-C.
pub fn run(Serve { ephemeral, mut options }: Serve) -> Result<()> {
    let _removed_on_return = ephemeral.then(|| options.make_ephemeral()).transpose()?;
    let mut loaded = options.load()?;
    tracing_subscriber::fmt()
        .with_max_level(loaded.config.log)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(io::stderr)
        // Its way of reporting a closed standard error is to print there, which panics.
        .log_internal_errors(false)
        .init();
    if let Some(ignored) = loaded.ignored_keys_notice() {
        tracing::warn!("{ignored}");
    }
    // Every connection takes a descriptor, and the usual soft limit is 1,024.
    let descriptors =
        rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let for_connections = descriptors - KEPT_DESCRIPTORS.min(descriptors / 2);
    let connections_max = &mut loaded.config.network.connections_max;
    *connections_max = for_connections.min(*connections_max as u64) as usize;

    // Until it returns, a signal ends the process at once, which recovery is built to survive.
    let server = Server::start(loaded.config)?;
    let signals = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    signals.block_on(until_signal(&server))?;
    server.stop().context("the store did not close cleanly")
}

async fn until_signal(server: &Server) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let serve = async {
        server.ready().await;
        // Whoever started the server need not be listening.
        _ = writeln!(io::stdout(), "kerolox ready: {}", server.addresses()[0]);
        std::future::pending().await
    };
    let signal = tokio::select! {
        never = serve => never,
        _ = terminate.recv() => "SIGTERM",
        _ = interrupt.recv() => "Ctrl-C",
    };
    tracing::info!("stopping on {signal}");
    Ok(())
}
