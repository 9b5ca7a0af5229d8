//! The shape of a load, and the loop that applies it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use kerolox_remoting::{CallError, Client, Encoding, Settings};
use tokio::task::JoinSet;

use super::BenchError;
use super::pace::Schedule;
use super::report::{Report, Tally};
use crate::access::Access;

const PROGRESS_STEPS: u64 = 1000;

/// How many requests, how many at once, and how fast.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Load")]
pub struct Load {
    /// Connections to each server.
    #[arg(short, long, default_value_t = 4, value_parser = value_parser!(u16).range(1..=16_384))]
    pub connections: u16,
    /// Requests in flight on each connection.
    #[arg(short, long, default_value_t = 64, value_parser = value_parser!(u16).range(1..=4096))]
    pub depth: u16,
    /// Stop after this many seconds [default: 10, unless --count is given].
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub duration: Option<Duration>,
    /// Stop after this many requests.
    #[arg(long, value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Requests per second, over all connections [default: as many as the server takes].
    ///
    /// Latency then counts from when a request was due, so a stall shows in every request that it
    /// delays. Keeping time this precisely takes a whole core.
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// How headers are written.
    #[arg(long, default_value = "json", ignore_case = true, value_parser = encoding())]
    pub encoding: Encoding,
    /// Seconds after which a request without a reply has failed.
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub timeout: Duration,
    #[command(flatten)]
    access: Box<Access>,
    /// The others are its siblings, so that thousands of connections share their buffers.
    #[arg(skip)]
    first_client: OnceCell<Client>,
}

/// Makes requests, one at a time.
pub trait Caller: 'static {
    /// Makes the request with this `number`. Numbers count from 0 over all callers of a run.
    fn call(&mut self, number: u64) -> impl Future<Output = Result<Done, CallError>>;

    /// Whether it has nothing left to ask. A run ends early once that holds for all its callers.
    fn is_finished(&self) -> bool {
        false
    }
}

/// What a successful request moved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Done {
    /// Messages stored or returned.
    pub messages: u64,
    /// The bytes of their bodies.
    pub body_bytes: u64,
}

struct Run {
    schedule: Schedule,
    tally: RefCell<Tally>,
}

impl Load {
    pub(super) const DEFAULT_DURATION: Duration = Duration::from_secs(10);

    /// A client with this load's settings. Each keeps its own connection to a server.
    pub fn client(&self) -> Result<Client, BenchError> {
        if let Some(first) = self.first_client.get() {
            return Ok(first.sibling());
        }
        let (encoding, timeout) = (self.encoding, self.timeout);
        let client =
            Client::builder().settings(Settings { encoding, timeout, ..self.access.settings()? });
        Ok(self.first_client.get_or_init(|| client.build()).sibling())
    }

    /// The requests in flight over all connections.
    pub fn in_flight(&self) -> usize {
        usize::from(self.connections) * usize::from(self.depth)
    }

    /// Runs `depth` callers on each of `connections`, and waits for their last replies.
    ///
    /// # Panics
    /// Outside [`block_on`](super::block_on).
    pub async fn drive<T, C: Caller>(
        &self,
        connections: &[T],
        mut caller: impl FnMut(&T) -> C,
    ) -> Report {
        // Connections alternate, so that a fixed rate is spread over all of them.
        let callers: Vec<C> = (0..self.depth).flat_map(|_| connections).map(&mut caller).collect();
        let duration = self.duration.or(self.count.is_none().then_some(Self::DEFAULT_DURATION));
        let tally = RefCell::default();
        let run =
            Rc::new(Run { schedule: Schedule::start(duration, self.count, self.rate), tally });
        let mut tasks = JoinSet::new();
        for caller in callers {
            tasks.spawn_local(run.clone().keep_calling(caller));
        }
        tokio::select! {
            _ = tasks.join_all() => {}
            () = run.show_progress() => {}
            Ok(()) = tokio::signal::ctrl_c() => {}
        }
        run.tally.take().report(run.schedule.started(), run.schedule.unsent())
    }
}

impl Run {
    async fn keep_calling(self: Rc<Self>, mut caller: impl Caller) {
        // One clock read ends a request and starts the next.
        let mut now = Instant::now();
        while !caller.is_finished()
            && let Some((number, due)) = self.schedule.next(now).await
        {
            let outcome = caller.call(number).await;
            now = Instant::now();
            match outcome {
                Ok(done) => self.tally.borrow_mut().succeed(done, due, now),
                Err(error) => {
                    self.tally.borrow_mut().fail(error, now);
                    // A call can fail without ever waiting, and reconnecting needs this thread too.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    /// Never ends. The bar is drawn only on a terminal, and disappears when this is dropped.
    async fn show_progress(&self) {
        let style = ProgressStyle::with_template("{bar:40} {percent:>3}%  {msg}");
        let bar =
            ProgressBar::new(PROGRESS_STEPS).with_style(style.expect("the template is valid"));
        while !bar.is_hidden() {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let (succeeded, others) = self.tally.borrow().counts();
            let rate = succeeded as f64 / self.schedule.started().elapsed().as_secs_f64();
            bar.set_position((self.schedule.progress() * PROGRESS_STEPS as f64) as u64);
            bar.set_message(format!(
                "{} requests/s, {} refused or failed",
                HumanCount(rate as u64),
                HumanCount(others)
            ));
        }
        std::future::pending().await
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().trim_end_matches('s').parse::<f64>().ok();
    seconds
        .filter(|seconds| (0.001..=1e7).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds from 0.001 to 10000000, such as 10 or 0.5")
}

fn encoding() -> impl TypedValueParser<Value = Encoding> {
    PossibleValuesParser::new(["json", "binary"]).map(|name| {
        if name.eq_ignore_ascii_case("json") { Encoding::Json } else { Encoding::Binary }
    })
}
