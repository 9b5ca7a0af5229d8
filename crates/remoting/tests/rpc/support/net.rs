//! A network of in-memory pipes, on which each address does what the test says.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

use kerolox_remoting::{
    Addresses, Client, Connection, Dial, Dialing, Peer, Router, Server, Settings, Stream,
};
use parking_lot::Mutex;
use tokio::io::{DuplexStream, duplex};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Script, settle};

const PIPE_BYTES: usize = 64 << 10;

fn addresses(local: u16, peer: u16) -> Addresses {
    Addresses { local: ([127, 0, 0, 1], local).into(), peer: ([127, 0, 0, 1], peer).into() }
}

/// A new connection to `server`, from port 2.
pub fn pipe_to(server: &Server, router: &Router) -> DuplexStream {
    let (near, far) = duplex(PIPE_BYTES);
    server.serve_stream(far, addresses(1, 2), router.clone());
    near
}

enum Host {
    Serving(Weak<Server>, Router),
    Scripted(mpsc::UnboundedSender<Script>),
    Stalling,
}

/// An address that has been given no part refuses connections.
#[derive(Clone, Default)]
pub struct Net(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    hosts: HashMap<String, Host>,
    dials: Vec<Instant>,
}

impl Net {
    /// Starts a server on the test's runtime. It is reachable until it is dropped or unwrapped.
    pub fn serve(&self, address: &str, settings: Settings, router: Router) -> Arc<Server> {
        let server = Arc::new(Server::new(Settings { io_threads: 0, ..settings }));
        self.0.lock().hosts.insert(address.into(), Host::Serving(Arc::downgrade(&server), router));
        server
    }

    /// Hands the test each connection to `address`.
    pub fn script(&self, address: &str) -> mpsc::UnboundedReceiver<Script> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.0.lock().hosts.insert(address.into(), Host::Scripted(sender));
        receiver
    }

    /// Lets attempts to connect to `address` hang.
    pub fn stall(&self, address: &str) {
        self.0.lock().hosts.insert(address.into(), Host::Stalling);
    }

    /// When each attempt to connect began.
    pub fn dials(&self) -> Vec<Instant> {
        self.0.lock().dials.clone()
    }

    pub fn client(&self, settings: Settings) -> Client {
        self.client_with(settings, Router::new())
    }

    pub fn client_with(&self, settings: Settings, router: Router) -> Client {
        Client::builder().settings(settings).router(router).dial(self.clone()).build()
    }

    /// A client that is connected to a scripted server, which takes no further connection.
    pub async fn scripted(settings: Settings) -> (Client, Peer, Script) {
        let net = Self::default();
        let mut accepted = net.script("server");
        let client = net.client(settings);
        let peer = client.peer("server");
        (client, peer, accepted.recv().await.unwrap())
    }
}

impl Dial for Net {
    fn dial(&self, address: &str) -> Dialing {
        let mut state = self.0.lock();
        state.dials.push(Instant::now());
        let stream = match state.hosts.get(address) {
            Some(Host::Serving(server, router)) => {
                server.upgrade().map(|server| pipe_to(&server, router))
            }
            Some(Host::Scripted(accepted)) => {
                let (near, far) = duplex(PIPE_BYTES);
                accepted.send(Script::new(far)).ok().map(|()| near)
            }
            Some(Host::Stalling) => return Box::pin(std::future::pending()),
            None => None,
        };
        Box::pin(async move {
            let stream = stream.ok_or(io::ErrorKind::ConnectionRefused)?;
            Ok((Box::new(stream) as Box<dyn Stream>, addresses(2, 1)))
        })
    }
}

/// A server and a client that is connected to it.
pub struct Pair {
    pub net: Net,
    pub server: Arc<Server>,
    pub client: Client,
    pub peer: Peer,
    router: Router,
}

impl Pair {
    pub async fn new(router: Router) -> Self {
        Self::with(Settings::default(), router, Router::new()).await
    }

    /// Both ends get `settings`.
    pub async fn with(settings: Settings, router: Router, client_router: Router) -> Self {
        let net = Net::default();
        let server = net.serve("server", settings.clone(), router.clone());
        let client = net.client_with(settings, client_router);
        let peer = client.peer("server");
        settle().await;
        Self { net, server, client, peer, router }
    }

    /// A further, scripted client, and the server's end of its connection.
    pub async fn script(&self) -> (Script, Connection) {
        let script = Script::new(pipe_to(&self.server, &self.router));
        settle().await;
        (script, self.newest())
    }

    /// The server's end of its newest connection.
    pub fn newest(&self) -> Connection {
        self.server.connections().into_iter().max_by_key(Connection::id).unwrap()
    }
}
