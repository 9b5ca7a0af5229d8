//! One address, and the task that keeps a connection to it.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::dial::{self, Dial};
use super::{Client, Endpoints};
use crate::connection::{Deadline, Driver, Transport};
use crate::side::Side;
use crate::{Addresses, CallError, CloseReason, Connection, NotSent, Router, Stream};

const BACKOFF_MIN: Duration = Duration::from_millis(20);

#[derive(Clone)]
enum Link {
    /// No attempt has ended yet.
    Unknown,
    Up(Connection),
    /// The last attempt failed.
    Down(Arc<io::Error>),
}

pub(crate) struct Endpoint {
    pub(super) address: String,
    link: watch::Receiver<Link>,
}

impl Endpoint {
    pub(super) fn start(address: String, Client { shared, endpoints }: &Client) -> Arc<Self> {
        let (sender, link) = watch::channel(Link::Unknown);
        let keeper = Keeper {
            address: address.clone(),
            link: sender,
            side: shared.side.clone(),
            router: shared.router.clone(),
            dial: shared.dial.clone(),
            endpoints: Arc::downgrade(endpoints),
        };
        let stopping = shared.side.stopping.clone();
        shared
            .side
            .tasks
            .spawn_on(stopping.run_until_cancelled_owned(keeper.run()), &shared.runtime);
        Arc::new(Self { address, link })
    }

    /// The connection, if there is one that takes calls.
    #[inline]
    pub(super) fn current(&self) -> Option<Connection> {
        self.link.borrow().usable()
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(*self.link.borrow(), Link::Down(_))
    }

    /// The connection, or the outcome of the next attempt to make one.
    pub(super) async fn connection(&self, deadline: Deadline) -> Result<Connection, CallError> {
        let mut link = self.link.clone();
        let mut last = link.borrow_and_update().clone();
        let cause = loop {
            if let Some(connection) = last.usable() {
                return Ok(connection);
            }
            let in_time = match timeout_at(deadline.at, link.changed()).await {
                Ok(Ok(())) => true,
                Ok(Err(_)) => break NotSent::Closed(CloseReason::Local),
                Err(_) => false,
            };
            last = link.borrow_and_update().clone();
            match &last {
                Link::Down(error) => break NotSent::Unreachable(error.clone()),
                _ if in_time => {}
                _ => break NotSent::Unreachable(Arc::new(io::ErrorKind::TimedOut.into())),
            }
        };
        Err(CallError::NotSent { peer: self.address.clone(), cause })
    }
}

impl Link {
    #[inline]
    fn usable(&self) -> Option<Connection> {
        match self {
            Self::Up(connection) if !connection.is_draining() => Some(connection.clone()),
            _ => None,
        }
    }
}

struct Keeper {
    address: String,
    link: watch::Sender<Link>,
    side: Arc<Side>,
    router: Router,
    dial: Option<Arc<dyn Dial>>,
    endpoints: Weak<Endpoints>,
}

impl Keeper {
    async fn run(self) {
        let settings = &self.side.settings;
        let mut backoff = BACKOFF_MIN;
        loop {
            match dial::within(settings.connect_timeout, self.connect()).await {
                Ok(connection) => {
                    let opened = Instant::now();
                    self.link.send_replace(Link::Up(connection.clone()));
                    if self.endpoints.strong_count() == 0 {
                        connection.close();
                    }
                    connection.draining().await;
                    // A server that accepts and hangs up is backed off from like one that is down.
                    if opened.elapsed() >= settings.backoff_max {
                        backoff = BACKOFF_MIN;
                    }
                }
                Err(error) => {
                    let line = format_args!("cannot connect to {:?}: {error}", self.address);
                    let was_down = matches!(*self.link.borrow(), Link::Down(_));
                    if was_down {
                        self.side.log.debug(line)
                    } else {
                        self.side.log.warn(line)
                    }
                    self.link.send_replace(Link::Down(Arc::new(error)));
                }
            }
            sleep(backoff.min(settings.backoff_max).mul_f64(1.0 - fastrand::f64() / 2.0)).await;
            backoff = backoff.saturating_mul(2).min(settings.backoff_max);
            if self
                .endpoints
                .upgrade()
                .is_none_or(|endpoints| endpoints.remove_if_unused(&self.address))
            {
                return;
            }
        }
    }

    async fn connect(&self) -> io::Result<Connection> {
        if let Some(dial) = self.dial.as_ref().filter(|dial| dial.handles(&self.address)) {
            let (stream, addresses) = dial.dial(&self.address).await?;
            return Ok(self.drive(stream, addresses, Transport::Plain));
        }
        let (stream, addresses) = dial::tcp(&self.address, &self.side.settings).await?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.side.settings.client_tls {
            let stream = Box::pin(tls.connect(&self.address, stream)).await?;
            return Ok(self.drive(stream, addresses, Transport::Tls));
        }
        Ok(self.drive(stream, addresses, Transport::Plain))
    }

    fn drive(&self, stream: impl Stream, addresses: Addresses, transport: Transport) -> Connection {
        let mut driver =
            Driver::open(stream, addresses, transport, &self.side, self.router.clone())
                .expect("a client has no limit");
        let connection = driver.connection().clone();
        self.side.tasks.spawn(async move { driver.run().await });
        connection
    }
}
