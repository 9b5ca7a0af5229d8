//! The `kerolox` command. Each subcommand is a module.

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
    Serve(options::Options),
    /// Print the settings that `serve` would run with, as TOML
    Config(options::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(options) => serve::run(&options),
        Command::Config(options) => show_config::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("kerolox: {error:#}");
            ExitCode::FAILURE
        }
    }
}
