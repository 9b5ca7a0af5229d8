//! The rows about clients: `kerolox-client` and the stock Java client, each on a kerolox broker.

use std::time::Duration;

use anyhow::Result;

use super::java::Program;
use super::measure::{Attempts, MESSAGE_RATE, PIPELINED, SEND_OVERHEAD_BYTES, bench, java};
use super::rig::Contender;
use super::session::{Session, number};
use crate::process;
use crate::server::Flush;
use crate::server::apache::Jvm;

const TOPIC: &str = "client-cost";

pub fn producer(session: &mut Session) -> Result<Attempts> {
    start_kerolox(session)?;
    // A look-up creates the topic.
    session.load(&mut bench(session, &format!("route --topic {TOPIC} --count 1")))?;
    cpu_per_message(session, "send", message_count(session) / 2)
}

pub fn consumer(session: &mut Session) -> Result<Attempts> {
    start_kerolox(session)?;
    let count = message_count(session);
    let mut missing = count as f64;
    while missing > 0.0 {
        let fill = format!("send --topic {TOPIC} {PIPELINED} --count {missing}");
        missing -= number(&session.load(&mut bench(session, &fill))?, "/messages")?;
    }
    cpu_per_message(session, "consume", count)
}

/// Few enough to stay in the page cache.
fn message_count(session: &Session) -> usize {
    session.rig.method.bytes_max / 2 / (1024 + SEND_OVERHEAD_BYTES)
}

/// The contender chooses only the client.
fn start_kerolox(session: &mut Session) -> Result<()> {
    let contender = std::mem::replace(&mut session.contender, Contender::Kerolox);
    let started = session.start_server(Flush::Async, Jvm::stock());
    session.contender = contender;
    started.map(drop)
}

fn cpu_per_message(session: &mut Session, verb: &str, count: usize) -> Result<Attempts> {
    let cpu = &session.rig.load_cpu;
    let mut command;
    if session.contender.is_apache() {
        command = java(session, session.contender, cpu)?;
        command.arg("bench.ClientCost");
    } else {
        command = process::command(session.rig.example("client_cost")?, Some(cpu));
    }
    command.arg(session.options.namesrv().to_string());
    let mut client = Program::spawn(command, &session.file("client.log"))?;
    let pid = Some(client.pid());
    let mut run =
        |s: &mut Session| anyhow::Ok(s.keep(client.ask(&format!("{verb} {TOPIC} {count}"))?));
    if session.contender.is_apache() {
        session.warm(Duration::ZERO, pid, |s| number(&run(s)?, MESSAGE_RATE))?;
    }
    session.attempts(|s| Ok([number(&run(s)?, "/cpu_us_per_message")?]))
}
