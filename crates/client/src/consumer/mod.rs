//! Receiving messages, at least once.
//!
//! The `coordinator` decides which queues to read, and runs a `queue_reader` for each. Those fill the
//! `inbox`, from which the application takes each `delivery`. A queue's `window` turns the
//! acknowledgements into the offset that is safe to commit.

mod allocation;
mod builder;
mod calls;
mod coordinator;
mod delivery;
mod handler;
mod inbox;
mod pull;
mod queue_reader;
mod shared;
mod subscription;
mod window;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

pub use allocation::Allocation;
use builder::Options;
pub use builder::{ConsumerBuilder, Start};
use coordinator::Coordinator;
pub use delivery::Delivery;
use futures_util::Stream;
use futures_util::future::join_all;
pub use handler::Handling;
use inbox::Phase;
use shared::Shared;
pub(crate) use subscription::Subscription;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::{Client, Error, Queue};

/// A stream of messages, from [`Client::consumer`] or [`Client::reader`].
///
/// ```no_run
/// # async fn example(client: kerolox_client::Client) -> Result<(), kerolox_client::Error> {
/// let mut consumer = client.consumer("billing", "orders").await?;
/// while let Some(message) = consumer.next().await {
///     let message = message?;
///     println!("{:?}", message.body());
///     message.ack();
/// }
/// # Ok(())
/// # }
/// ```
///
/// It rides out lost connections and restarts by itself. An error in the stream is one that needs a
/// person, such as a missing permission or a damaged message, and the stream goes on after it.
///
/// Dropping it [closes](Self::close) it in the background.
pub struct Consumer {
    shared: Arc<Shared>,
    coordinator: JoinHandle<Result<(), Error>>,
}

/// How far a consumer is in one of its queues.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The queue.
    pub queue: Queue,
    /// The first offset that is not acknowledged. `None` while it waits for the queue's lock or broker.
    pub position: Option<u64>,
    /// The offset after the queue's newest message, as of the last pull.
    pub end: Option<u64>,
    /// The messages that have been pulled and not acknowledged.
    pub unacknowledged: usize,
    /// Why the queue cannot be read just now.
    pub trouble: Option<Error>,
}

impl Consumer {
    async fn start(client: Client, options: Options) -> Result<Self, Error> {
        let runtime = client.0.runtime.clone();
        let shared = {
            let _on_the_clients_runtime = runtime.enter();
            Shared::new(client, options)
        };
        let (started, outcome) = oneshot::channel();
        let coordinator = runtime.spawn(Coordinator::new(shared.clone()).run(started));
        let consumer = Self { shared, coordinator };
        outcome.await.map_err(|_| Error::Stopped)??;
        Ok(consumer)
    }

    /// The next message. It is `None` only for a consumer that reads
    /// [until the end](ConsumerBuilder::until_end). Cancelling this loses nothing.
    #[inline]
    pub async fn next(&mut self) -> Option<Result<Delivery, Error>> {
        poll_fn(|cx| self.shared.poll_next(cx)).await
    }

    /// The id under which its group lists it.
    pub fn id(&self) -> &str {
        self.shared.session.id()
    }

    /// Its queues, in order. A member of a group also has some of the group's retry topic.
    pub fn status(&self) -> Vec<QueueStatus> {
        self.shared.status()
    }

    /// Goes on from another place in one of its queues, and returns the offset. Messages that were
    /// pulled before are dropped, and acknowledging one has no effect.
    pub async fn seek(&self, queue: &Queue, to: Start) -> Result<u64, Error> {
        let offset = self.shared.locate(queue, to).await?;
        match self.shared.inbox(|inbox| inbox.seek(queue, offset)) {
            true => Ok(offset),
            false => Err(Error::Invalid(format!("this consumer is not reading {queue}"))),
        }
    }

    /// Commits what has been acknowledged, and waits until the brokers have it. A reader and a
    /// broadcast consumer have nothing to commit.
    pub async fn commit(&self) -> Result<(), Error> {
        let status = if self.shared.options.commits() { self.status() } else { Vec::new() };
        let commits =
            status.iter().filter_map(|it| Some(self.shared.commit(&it.queue, it.position?)));
        join_all(commits).await.into_iter().collect()
    }

    /// Waits for the messages that the application has, within the [grace](ConsumerBuilder::grace)
    /// period, then commits and leaves the group. After an error, some acknowledged messages may be
    /// delivered again.
    pub async fn close(mut self) -> Result<(), Error> {
        self.shared.stop();
        (&mut self.coordinator).await.map_err(|_| Error::Stopped)?
    }
}

impl Shared {
    fn status(&self) -> Vec<QueueStatus> {
        let mut all: Vec<_> = self.inbox(|inbox| {
            let kept = inbox.slots().filter(|slot| slot.phase != Phase::Closing);
            kept.map(|slot| QueueStatus {
                queue: slot.queue.clone(),
                position: slot.position(),
                end: slot.end,
                unacknowledged: slot.window.messages(),
                trouble: slot.trouble.clone(),
            })
            .collect()
        });
        all.sort_by(|a, b| a.queue.cmp(&b.queue));
        all
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery, Error>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.shared.poll_next(cx)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("id", &self.id()).finish_non_exhaustive()
    }
}
