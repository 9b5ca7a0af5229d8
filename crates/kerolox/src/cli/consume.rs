//! `kerolox consume`.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::FutureExt;
use indicatif::ProgressBar;
use kerolox_client::admin::Browser;
use kerolox_client::{Client, Consumer, Delivery, Error, Received, ResponseCode, Start};

use super::terminal::{Printer, count, note, progress};
use super::{Exit, parse_time, signals};

/// Messages between two flushes, and between two looks for a signal, while there is no pause.
const BURST: u64 = 1024;
/// How long a group waits for lines that could not be written, before another member gets them.
const GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kerolox consume orders                    new messages, as they come
  kerolox consume orders --from-start       the stored ones, then the new ones
  kerolox consume orders --to-end --json    the stored ones, as `send --json` reads them
  kerolox consume orders --group billing    as a member of a group, which moves its offsets")]
pub struct Consume {
    /// The topic
    topic: String,
    /// Begin with the oldest stored message, not with the next new one
    #[arg(long, alias = "from-beginning", conflicts_with = "since")]
    from_start: bool,
    /// Begin this long ago, as in 10m, or at a time in UTC, as in 2030-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Stop after the newest stored message. It implies --from-start, unless there is --since
    #[arg(short = 'e', long)]
    to_end: bool,
    /// Stop after N messages
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// Only messages with this tag; may be repeated
    #[arg(short, long = "tag", value_name = "TAG", conflicts_with = "sql")]
    tags: Vec<String>,
    /// Only messages whose properties match, as in "region = 'eu' AND total > 100"
    #[arg(long, value_name = "FILTER")]
    sql: Option<String>,
    /// Join this group, go on from its offsets, and move them. A new group begins at the start
    #[arg(short, long)]
    group: Option<String>,
    /// Print whole messages as JSON Lines, not only their bodies
    #[arg(long)]
    json: bool,
}

enum Source {
    Looking(Box<Browser>),
    /// With the messages that are printed but not flushed.
    Member(Consumer, Vec<Delivery>),
}

impl Source {
    async fn open(options: &Consume, client: &Client) -> Result<Self, Error> {
        let Consume { topic, from_start, since, to_end, sql, group, .. } = options;
        let from_start = *from_start || *to_end || group.is_some();
        let start = since.map_or(if from_start { Start::First } else { Start::Last }, Start::Time);
        let tags = options.tags.join(" || ");
        if let Some(group) = group {
            if *to_end {
                // A member would wait for a missing topic.
                client.queues(topic).await?;
            }
            let member = client.consumer(&**group, &**topic).start(start).grace(GRACE).tags(tags);
            let member = sql.iter().fold(member, |member, sql| member.sql(&**sql));
            let member = if *to_end { member.until_end() } else { member };
            return Ok(Self::Member(member.await?, Vec::new()));
        }
        let browse = client.admin().browse(topic).from(start).tags(tags);
        let browse = sql.iter().fold(browse, |browse, sql| browse.sql(&**sql));
        let browser = if *to_end { browse } else { browse.follow() }.start().await?;
        if browser.queue_count() == 0 && !to_end {
            note(format_args!("the topic {topic} does not exist yet; waiting for it"));
        } else if start == Start::Last && io::stderr().is_terminal() {
            note("waiting for new messages; --from-start shows the stored ones too");
        }
        Ok(Self::Looking(browser.into()))
    }

    async fn next(&mut self) -> Option<Result<Received, Error>> {
        match self {
            Self::Looking(browser) => browser.next().await,
            Self::Member(consumer, unflushed) => Some(consumer.next().await?.map(|delivery| {
                let message = Received::clone(&delivery);
                unflushed.push(delivery);
                message
            })),
        }
    }

    /// A message is acknowledged only once its line has left the process.
    fn flush(&mut self, printer: &mut Printer) -> io::Result<()> {
        printer.flush()?;
        if let Self::Member(_, unflushed) = self {
            unflushed.drain(..).for_each(Delivery::ack);
        }
        Ok(())
    }
}

/// Prints until the count, the end, a signal or a closed pipe.
pub async fn run(options: Consume, client: Client) -> Result<()> {
    let mut source = Source::open(&options, &client).await?;
    let printed = print(&options, &mut source).await;
    if let Source::Member(consumer, _unacknowledged) = source {
        consumer.close().await?;
    }
    printed
}

async fn print(options: &Consume, source: &mut Source) -> Result<()> {
    let (mut stop, mut closed) = (signals::stop()?, pin!(Printer::closed()));
    let (mut printer, bar) = (Printer::new(options.json), progress_bar(options, source));
    let (mut printed, mut unreadable, mut is_troubled) = (0, 0, false);
    while options.count != Some(printed) {
        let ready = if printed % BURST == BURST - 1 { None } else { source.next().now_or_never() };
        let next = match ready {
            Some(next) => next,
            None => {
                source.flush(&mut printer)?;
                bar.set_position(printed);
                tokio::select! {
                    biased;
                    () = &mut closed => break,
                    () = &mut stop => match options.to_end {
                        true => return Err(Exit::Interrupted.because("interrupted before the end")),
                        false => break,
                    },
                    next = source.next() => next,
                }
            }
        };
        match next {
            None => break,
            Some(Ok(message)) => {
                printer.print(&message)?;
                (printed, is_troubled) = (printed + 1, false);
            }
            Some(Err(error @ Error::BadBody { .. })) => {
                bar.suspend(|| note(format_args!("kerolox: {error}")));
                unreadable += 1;
            }
            Some(Err(error)) if !options.to_end && may_pass(&error) => {
                if !std::mem::replace(&mut is_troubled, true) {
                    note(format_args!("kerolox: {error}; trying on"));
                }
            }
            Some(Err(error)) => {
                source.flush(&mut printer)?;
                return Err(error.into());
            }
        }
    }
    source.flush(&mut printer)?;
    anyhow::ensure!(unreadable == 0, "{} could not be read", count(unreadable, "message"));
    Ok(())
}

/// A broker that is away or restarting.
fn may_pass(error: &Error) -> bool {
    let passing = [ResponseCode::SERVICE_NOT_AVAILABLE, ResponseCode::SYSTEM_BUSY];
    Exit::of(error) == Exit::Unreachable || error.code().is_some_and(|code| passing.contains(&code))
}

/// Only when writing to a file: a pipe's reader may be writing to the terminal.
fn progress_bar(options: &Consume, source: &Source) -> ProgressBar {
    let is_file = std::fs::metadata("/dev/stdout").is_ok_and(|stdout| stdout.is_file());
    let is_filtered = !options.tags.is_empty() || options.sql.is_some();
    match source {
        _ if !is_file => ProgressBar::hidden(),
        Source::Looking(browser) if options.to_end && !is_filtered => {
            progress("written", Some(browser.backlog().min(options.count.unwrap_or(u64::MAX))))
        }
        _ => progress("written", None),
    }
}
