//! Running a function on every message. A fixed number of tasks take turns at the stream.

use std::fmt::Display;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::JoinSet;

use super::Consumer;
use super::shared::Shared;
use crate::{Error, Received};

/// A consumer that runs a handler. Dropping it cancels the calls under way, whose messages are
/// delivered again.
#[derive(Debug)]
#[must_use = "dropping this stops the consumer"]
pub struct Handling {
    // First, so that it stops before the cancelled calls drop their messages.
    consumer: Consumer,
    workers: JoinSet<()>,
}

impl Consumer {
    /// Runs `handler` on every message, up to `concurrency` at once. `Ok` acknowledges the message.
    /// An error or a panic is logged, and [retries](super::Delivery::retry) it.
    ///
    /// # Panics
    /// If `concurrency` is 0.
    pub fn handle<H, F, E>(self, concurrency: usize, handler: H) -> Handling
    where
        H: Fn(Received) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        assert!(concurrency > 0, "a handler's concurrency must be at least 1");
        let (handler, mut workers) = (Arc::new(handler), JoinSet::new());
        for _ in 0..concurrency {
            workers.spawn_on(
                work(self.shared.clone(), handler.clone()),
                &self.shared.client.0.runtime,
            );
        }
        Handling { consumer: self, workers }
    }
}

impl Handling {
    /// The consumer, for its status, or to seek or commit.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Waits until a consumer that reads [until the end](super::ConsumerBuilder::until_end) is there.
    /// Any other never is.
    pub async fn finished(&mut self) {
        while self.workers.join_next().await.is_some() {}
    }

    /// Lets the calls under way finish, within the [grace](super::ConsumerBuilder::grace) period, and
    /// [closes](Consumer::close) the consumer.
    pub async fn close(mut self) -> Result<(), Error> {
        let closed = self.consumer.close().await;
        self.workers.shutdown().await;
        closed
    }
}

async fn work<F, E>(consumer: Arc<Shared>, handler: Arc<impl Fn(Received) -> F>)
where
    F: Future<Output = Result<(), E>>,
    E: Display,
{
    while let Some(next) = poll_fn(|cx| consumer.poll_next(cx)).await {
        let delivery = match next {
            Ok(delivery) => delivery,
            Err(error) => {
                tracing::error!("{error}");
                continue;
            }
        };
        let call = async { handler(Received::clone(&delivery)).await };
        let problem = match AssertUnwindSafe(call).catch_unwind().await {
            Ok(Ok(())) => {
                delivery.ack();
                continue;
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it panicked".into(),
        };
        let (offset, queue) = (delivery.offset(), delivery.queue());
        tracing::warn!("the handler failed at offset {offset} of {queue}: {problem:?}");
        delivery.retry();
    }
}
