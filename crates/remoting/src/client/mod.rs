//! The end that connects.

mod dial;
mod endpoint;
mod failover;

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use dial::{Dial, Dialing};
use endpoint::Endpoint;
pub(crate) use failover::Failover;
use foldhash::HashMap;
use kerolox_protocol::RequestCode;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::time::Instant;

use crate::settings::after;
use crate::side::{Role, Side};
use crate::{Connection, Monitor, Peer, Router, Settings, Stats};

/// Keeps one connection to each address that it is asked for. Clones share them.
///
/// It runs on the tokio runtime that it was made in. Made outside one, it runs on a background
/// thread, and [`Peer::call_blocking`] works from any other thread.
///
/// A lost connection is made again for as long as a [`Peer`] for its address exists. When the last
/// clone and the last `Peer` are dropped, the connections finish their work and close.
///
/// ```no_run
/// use kerolox_remoting::Client;
/// use kerolox_remoting::protocol::requests::route::GetRoute;
///
/// let name_server = Client::new().name_servers(["10.0.0.1:9876", "10.0.0.2:9876"]);
/// let route = name_server.call_blocking(&GetRoute { topic: "orders".into() })?.parse()?;
/// println!("{} brokers", route.broker_datas.len());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    endpoints: Arc<Endpoints>,
}

/// What siblings have in common.
struct Shared {
    side: Arc<Side>,
    router: Router,
    dial: Option<Arc<dyn Dial>>,
    runtime: Handle,
}

#[derive(Default)]
struct Endpoints(Mutex<HashMap<String, Arc<Endpoint>>>);

impl Endpoints {
    /// Forgets `address` if no peer has it, and says whether it did.
    fn remove_if_unused(&self, address: &str) -> bool {
        let mut endpoints = self.0.lock();
        let unused = endpoints.get(address).is_none_or(|endpoint| Arc::strong_count(endpoint) == 1);
        if unused {
            endpoints.remove(address);
        }
        unused
    }
}

impl Drop for Endpoints {
    fn drop(&mut self) {
        let connections = self.0.get_mut().values().filter_map(|endpoint| endpoint.current());
        connections.for_each(|connection| connection.close());
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("addresses", &self.endpoints.0.lock().keys()).finish()
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl Client {
    /// A client with the default settings, which refuses any request from a server.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// For other settings, for hooks, or to answer servers' requests.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// A client that opens connections of its own, and shares all else with this one: settings, handlers, buffers,
    /// measurements and shutdown. It is the way to several connections to one server.
    pub fn sibling(&self) -> Self {
        Self { shared: self.shared.clone(), endpoints: Arc::default() }
    }

    /// The server at `host:port`. Connecting starts at once, and a host name is resolved again for
    /// every attempt.
    pub fn peer(&self, address: impl ToString) -> Peer {
        self.any_of([address])
    }

    /// One service at several addresses. Calls go to the same one until it cannot be reached, stops
    /// answering or shuts down, and then to the next.
    ///
    /// # Panics
    /// If there is no address.
    pub fn any_of(&self, addresses: impl IntoIterator<Item = impl ToString>) -> Peer {
        self.dialed(addresses, None)
    }

    /// As [`any_of`](Self::any_of), for RocketMQ's name servers. Those of version 4 leave a ping
    /// unanswered, so each is tried by asking for its brokers.
    pub fn name_servers(&self, addresses: impl IntoIterator<Item = impl ToString>) -> Peer {
        self.dialed(addresses, Some(RequestCode::GET_BROKER_CLUSTER_INFO))
    }

    fn dialed(
        &self,
        addresses: impl IntoIterator<Item = impl ToString>,
        probe: Option<RequestCode>,
    ) -> Peer {
        let endpoint = |address: String| {
            let mut endpoints = self.endpoints.0.lock();
            endpoints
                .entry(address)
                .or_insert_with_key(|address| Endpoint::start(address.clone(), self))
                .clone()
        };
        let endpoints =
            addresses.into_iter().map(|address| endpoint(address.to_string())).collect();
        Peer::dialed(Failover::new(self.clone(), endpoints, probe))
    }

    /// The open connections, its siblings' included.
    pub fn connections(&self) -> Vec<Connection> {
        self.shared.side.connections()
    }

    /// What it has counted.
    pub fn stats(&self) -> Stats {
        self.shared.side.counters.read()
    }

    /// A handle to its measurements.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.shared.side.clone())
    }

    /// Closes each connection once its calls are answered and its oneway requests written, or
    /// `grace` is over. Later calls fail, through every clone and sibling.
    pub async fn shutdown(&self, grace: Duration) {
        self.shared.side.stop(after(Instant::now(), grace));
        self.shared.side.tasks.wait().await;
    }

    pub(crate) fn side(&self) -> &Arc<Side> {
        &self.shared.side
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.shared.runtime
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.side.stop(after(Instant::now(), self.side.settings.timeout));
    }
}

/// The options of a [`Client`].
#[derive(Default)]
pub struct ClientBuilder {
    settings: Settings,
    router: Router,
    dial: Option<Arc<dyn Dial>>,
}

impl ClientBuilder {
    /// Replaces the default settings.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Sets the handlers for servers' requests, the hooks and the event listeners.
    pub fn router(self, router: Router) -> Self {
        Self { router, ..self }
    }

    /// Connects through `dial` instead of TCP: over a tunnel, say, or an in-memory pipe.
    pub fn dial(self, dial: impl Dial) -> Self {
        Self { dial: Some(Arc::new(dial)), ..self }
    }

    /// Makes the client.
    pub fn build(self) -> Client {
        let side = Side::new(Role::Client, self.settings);
        self.router.lanes().for_each(|lane| side.meter.watch(lane));
        let shared = Arc::new(Shared {
            side,
            router: self.router,
            dial: self.dial,
            runtime: Handle::try_current().unwrap_or_else(|_| BACKGROUND.clone()),
        });
        Client { shared, endpoints: Arc::default() }
    }
}

/// The one thread of all clients that were made outside a runtime.
static BACKGROUND: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("cannot start the client's runtime");
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("remoting-client".into());
    thread
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .expect("cannot start the client's thread");
    handle
});
