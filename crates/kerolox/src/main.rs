//! The `kerolox` command. Each subcommand is a module.

mod bench;
mod options;
mod serve;
mod show_config;

use std::process::ExitCode;

use clap::Parser;

/// A name server and message broker for Apache RocketMQ's clients.
#[derive(Parser)]
#[command(name = "kerolox", version)]
enum Command {
    /// Run a name server and a broker, or one of them
    Serve(serve::Serve),
    /// Print the settings that `serve` would run with, as TOML
    Config(options::Options),
    /// Load any RocketMQ-compatible server, and report its rate and latency
    Bench(bench::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(serve) => serve::run(serve),
        Command::Config(options) => show_config::run(&options),
        Command::Bench(options) => bench::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("kerolox: {error:#}");
            ExitCode::FAILURE
        }
    }
}
