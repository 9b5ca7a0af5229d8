//! A service with a request for each way of handling one.

use std::sync::Arc;

use kerolox_remoting::{
    Budget, Bytes, CallError, Event, Lane, Peer, RequestCode, Responder, Router, payload,
};
use parking_lot::{Condvar, Mutex};
use tokio::task::JoinHandle;

use super::{millis, until};

payload! {
    /// Answered inline with its own body.
    pub struct Echo {
        body => body: Bytes,
    }
    request [RequestCode(1001)] -> Bytes;

    /// Answered inline with this many bytes.
    pub struct Fill {
        "bytes" => bytes: u64,
    }
    request [RequestCode(1002)] -> Bytes;

    /// Answered by a task after this long.
    pub struct Nap {
        "ms" => ms: u64,
    }
    request [RequestCode(1003)] -> ();

    /// Answered when the test says so; see [`Held`].
    pub struct Hold {
        body => body: Bytes,
    }
    request [RequestCode(1004)] -> ();

    /// For a test's own handler.
    pub struct Work {
        "n" => n: u64,
    }
    request [RequestCode(1005)] -> Bytes;
}

pub const HOLD: Hold = Hold { body: Bytes::new() };

pub fn echo(body: impl Into<Bytes>) -> Echo {
    Echo { body: body.into() }
}

/// Bytes in which a shifted, lost or foreign part shows.
pub fn noise(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

pub fn lane(name: &str, requests: usize) -> Lane {
    Lane::new(name, Budget { requests, ..Budget::default() })
}

/// Serves `Echo`, `Fill` and `Nap`.
pub fn service() -> Router {
    Router::new()
        .on(|Echo { body }, _| Ok(body))
        .on(|Fill { bytes }, _| Ok(vec![7; bytes as usize].into()))
        .on_async(&lane("naps", 100_000), |Nap { ms }, _| async move {
            tokio::time::sleep(millis(ms)).await;
            Ok(())
        })
}

pub async fn assert_serves(peer: &Peer) {
    assert_eq!(peer.call(&echo("still there")).await.unwrap(), "still there");
}

pub fn spawn_call<R: kerolox_remoting::Request>(
    peer: &Peer,
    request: R,
) -> JoinHandle<Result<R::Reply, CallError>> {
    let peer = peer.clone();
    tokio::spawn(async move { peer.call(&request).await })
}

/// A list that handlers and callbacks add to.
pub struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Notes<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Notes<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Notes<T> {
    pub fn push(&self, note: T) {
        self.0.lock().push(note);
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock())
    }

    /// Takes all, once there are at least `count`.
    pub async fn wait_for(&self, count: usize) -> Vec<T> {
        until(|| self.len() >= count).await;
        self.take()
    }
}

/// `Hold` requests that have arrived.
pub type Held = Notes<Responder<()>>;

impl Held {
    /// The usual service, plus `Hold` on `lane`.
    pub fn service(lane: &Lane) -> (Router, Self) {
        let held = Self::default();
        let inbox = held.clone();
        (service().on_deferred(lane, move |_: Hold, responder| inbox.push(responder)), held)
    }

    pub fn release(&self) {
        self.take().into_iter().for_each(|responder| responder.reply(Ok(())));
    }
}

/// Notes `router`'s events as text.
pub fn with_events(router: Router) -> (Router, Notes<String>) {
    let events = Notes::default();
    let notes = events.clone();
    let router = router.on_event(move |_, event| {
        notes.push(match event {
            Event::Error(reason) => format!("Error: {reason}"),
            Event::Closed(reason) => format!("Closed: {reason}"),
            other => format!("{other:?}"),
        })
    });
    (router, events)
}

/// Blocks threads until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<(bool, usize)>, Condvar)>);

impl Gate {
    /// Gives up after a while, so that a failed test can end.
    pub fn pass(&self) {
        let mut state = self.0.0.lock();
        state.1 += 1;
        self.0.1.wait_while_for(&mut state, |(open, _)| !*open, millis(30_000));
    }

    pub fn arrivals(&self) -> usize {
        self.0.0.lock().1
    }

    pub fn open(&self) {
        self.0.0.lock().0 = true;
        self.0.1.notify_all();
    }
}

pub fn thread_name() -> String {
    std::thread::current().name().unwrap_or_default().into()
}
