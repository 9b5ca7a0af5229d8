//! The row about the command line and the embedded server.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::java::Program;
use super::measure::{Attempts, MESSAGE_RATE};
use super::session::{Session, number};
use crate::process;
use crate::server::Flush;
use crate::server::apache::Jvm;

const LINES: usize = 1_000_000;
const LINE_BYTES: usize = 100;

/// The rates of the library's producer, `kerolox send`, the library's consumer and `kerolox consume`.
/// The commands read and write files, and their time includes starting and connecting.
pub fn lines(session: &mut Session) -> Result<Attempts> {
    session.start_server(Flush::Async, Jvm::stock())?;
    let count = LINES.min(session.rig.method.bytes_max / 1024);
    let text: String = (0..count).map(|number| format!("{number:0LINE_BYTES$}\n")).collect();
    let (input, output) = (session.file("lines.in"), session.file("lines.out"));
    fs::write(&input, &text)?;

    let mut command =
        process::command(session.rig.example("client_cost")?, Some(&session.rig.load_cpu));
    command.arg(session.options.namesrv().to_string());
    let mut library = Program::spawn(command, &session.file("client.log"))?;
    let mut attempt = 0;
    session.attempts(|s| {
        attempt += 1;
        let [ours, theirs] = ["command", "library"].map(|sender| format!("{sender}-{attempt}"));
        for topic in [&ours, &theirs] {
            kerolox(s, &format!("topic create {topic}"), Stdio::null(), Stdio::null())?;
        }
        let mut ask = |s: &mut Session, verb: &str| {
            number(&s.keep(library.ask(&format!("{verb} {theirs} {count}"))?), MESSAGE_RATE)
        };
        let produced = ask(s, "lines")?;
        let send = kerolox(s, &format!("send {ours}"), File::open(&input)?, Stdio::null())?;
        let consumed = ask(s, "consume")?;
        let consume = format!("consume {ours} --from-start --count {count}");
        let consume = kerolox(s, &consume, Stdio::null(), File::create(&output)?)?;
        ensure!(fs::read_to_string(&output)? == text, "the lines did not come back as they went");
        // ext4 writes a file out as it is closed, if it was truncated.
        fs::remove_file(&output)?;
        Ok([produced, count as f64 / send, consumed, count as f64 / consume])
    })
}

/// From the call until the server has created a topic for a client, in a new process.
pub fn embedded_start(session: &mut Session) -> Result<Attempts> {
    session.attempts(|s| {
        let mut start = process::command(s.rig.example("embedded_start")?, Some(&s.rig.server_cpu));
        Ok([number(&s.load(&mut start)?, "/milliseconds")?])
    })
}

/// Runs a command, and returns the seconds that it took.
fn kerolox(
    session: &Session,
    arguments: &str,
    input: impl Into<Stdio>,
    output: impl Into<Stdio>,
) -> Result<f64> {
    let mut command = process::command(&session.rig.kerolox, Some(&session.rig.load_cpu));
    command.args(arguments.split(' ')).args(["-n", &session.options.namesrv().to_string()]);
    let started = Instant::now();
    let ended = command.stdin(input).stdout(output).stderr(Stdio::piped()).output()?;
    let said = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "`kerolox {arguments}` ended with {}: {said}", ended.status);
    Ok(started.elapsed().as_secs_f64())
}
