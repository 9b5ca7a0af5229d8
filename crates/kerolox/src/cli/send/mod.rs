//! `kerolox send`.
//!
//! A thread reads and checks the input, and hands over whatever it has before it would wait for
//! more. Each such round is stored before the next is sent, so the lines of a key stay in order, on
//! any broker, and a failure has a line before which everything is stored.

mod lines;
mod read;
mod round;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use indicatif::ProgressBar;
use kerolox_broker::BrokerConfig;
use kerolox_client::{Client, Producer, Text};
use kerolox_protocol::names;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::sleep;

use self::read::Reader;
use self::round::{Round, Stop};
use super::terminal::{count, note, progress, write_json_line};
use super::{Exit, signals};

/// Rounds that are read ahead.
const ROUNDS_MAX: usize = 4;
/// How long a signal waits for the round that is under way, so that the count is exact.
const ROUND_GRACE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kerolox send orders 'two coffees' --tag paid --key order-17
  kerolox send orders < lines.txt
  kerolox consume orders --from-start --to-end --json | kerolox send copy --json")]
pub struct Send {
    /// The topic. It is created if the broker allows that
    topic: String,
    /// The message. Without it, each line of standard input that is not blank is one
    body: Option<OsString>,
    /// Read JSON Lines, as in {"body":"hi","tag":"paid","keys":["k"],"properties":{"a":"b"}}
    #[arg(long)]
    json: bool,
    /// Send all of standard input as one message, byte for byte
    #[arg(long, conflicts_with_all = ["body", "json"])]
    whole: bool,
    /// The tag, by which consumers filter
    #[arg(short, long)]
    tag: Option<String>,
    /// A key to find the message by; may be repeated
    #[arg(short, long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// A property; may be repeated
    #[arg(short, long = "property", value_name = "NAME=VALUE", value_parser = parse_property)]
    properties: Vec<(String, String)>,
    /// Use the one queue that this key leads to, so that consumers get the messages in order
    #[arg(long, value_name = "KEY")]
    order_key: Option<String>,
    /// Have the broker hold each message back, as in 30s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Print each message's line, id, queue and offset as JSON
    #[arg(long)]
    receipts: bool,
    /// Do not say how many were sent
    #[arg(short, long)]
    quiet: bool,
}

fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME=VALUE")
}

/// Sends until the input ends or a line fails.
pub async fn run(send: Send, client: Client) -> Result<()> {
    names::check_topic(&send.topic).map_err(kerolox_client::Error::from)?;
    let (topic, quiet, has_lines) =
        (Text::from(&*send.topic), send.quiet, send.body.is_none() && !send.whole);
    let is_typed = send.body.is_none() && io::stdin().is_terminal();
    let mut sender = Sender {
        // The broker has the last word on size.
        producer: Producer::builder(&client)
            .body_bytes_max(BrokerConfig::BODY_BYTES_LIMIT)
            .build()?,
        receipts: send.receipts,
        progress: if quiet || is_typed { ProgressBar::hidden() } else { progress("sent", None) },
        sent: 0,
    };
    let reader = Reader::new(send)?;
    if is_typed {
        note(if has_lines { "type a message on each line; Ctrl-D ends" } else { "Ctrl-D ends" });
    }
    let (rounds, incoming) = mpsc::channel(ROUNDS_MAX);
    thread::spawn(move || reader.run(&rounds));

    let stop = sender.send_all(incoming).await?;
    sender.progress.finish_and_clear();
    let sent = format!("sent {} to {topic}", count(sender.sent, "message"));
    match stop {
        Some(Stop { exit, reason, line }) if has_lines => {
            Err(exit.because(format!("line {line}: {reason}; {sent}")))
        }
        Some(Stop { exit, reason, .. }) => Err(exit.because(reason)),
        None if quiet => Ok(()),
        None => {
            note(sent);
            Ok(())
        }
    }
}

struct Sender {
    producer: Producer,
    receipts: bool,
    progress: ProgressBar,
    sent: u64,
}

impl Sender {
    /// Returns what stopped it before the end of the input, if anything.
    async fn send_all(&mut self, mut incoming: mpsc::Receiver<Round>) -> Result<Option<Stop>> {
        let mut interrupt = signals::stop()?;
        let mut next_line = 1;
        loop {
            let mut round = tokio::select! {
                biased;
                () = &mut interrupt => {
                    return Ok(Some(Stop::new(next_line, Exit::Interrupted, "interrupted before it")));
                }
                round = incoming.recv() => match round {
                    Some(round) => round,
                    None => return Ok(None),
                },
            };
            // A pipe hands over little at a time.
            while !round.is_full()
                && let Ok(more) = incoming.try_recv()
            {
                round.append(more);
            }
            let last_line = round.last_line();
            let (mut stored, stop) = tokio::select! {
                outcome = round.send(&self.producer) => outcome,
                () = interrupt.clone().then(|()| sleep(ROUND_GRACE)) => {
                    let reason = format!("interrupted; it and the lines up to {last_line} may be stored");
                    return Ok(Some(Stop::new(next_line, Exit::Interrupted, reason)));
                }
            };
            next_line = last_line + 1;
            self.sent += stored.len() as u64;
            self.progress.set_position(self.sent);
            if self.receipts {
                stored.sort_by_key(|(line, _)| *line);
                self.print_receipts(&stored)?;
            }
            if stop.is_some() {
                return Ok(stop);
            }
        }
    }

    fn print_receipts(&mut self, stored: &[round::Stored]) -> io::Result<()> {
        let mut text = Vec::new();
        for (line, receipt) in stored {
            let (id, queue, offset) = (&receipt.id, &receipt.queue, receipt.offset);
            let receipt = json!({
                "line": line, "id": id, "broker": queue.broker, "queue": queue.id, "offset": offset,
            });
            write_json_line(&mut text, &receipt)?;
        }
        match self.progress.suspend(|| io::stdout().write_all(&text)) {
            // The work is to send, whether or not anyone reads the receipts.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.receipts = false,
            written => written?,
        }
        Ok(())
    }
}
