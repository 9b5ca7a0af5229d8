//! The servers that chores test and measure: kerolox, and Apache RocketMQ as the reference.
//!
//! Start them only after [`crate::isolate::enter`].

pub mod apache;
pub mod kerolox;

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

pub use self::apache::Apache;
pub use self::kerolox::Kerolox;

/// A name server and a broker. Dropping it kills them.
pub trait Server {
    /// Starts it on the data that it has, and returns how long it took until routes were served.
    fn start(&mut self) -> Result<Duration>;

    /// Ends it as `kill -9` does.
    fn kill(&mut self);

    /// Ends it with SIGTERM. Fails if it had died, or does not stop cleanly.
    fn stop(&mut self) -> Result<()>;

    /// The ids of its running processes.
    fn pids(&self) -> Vec<u32>;

    /// The ends of its logs.
    fn log_tail(&self) -> String;
}

/// When a send is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Once it is on disk.
    Sync,
    /// Once it is in the page cache.
    Async,
}

/// The options that both kinds of server take.
#[derive(Clone, Debug)]
pub struct Options {
    /// The folder for its configuration, logs and [data](Self::data).
    pub folder: PathBuf,
    /// When a send is acknowledged.
    pub flush: Flush,
    /// The name server's port.
    pub namesrv_port: u16,
    /// The broker's port.
    pub broker_port: u16,
    /// The CPUs to pin it to, as a `taskset` list.
    pub cpus: Option<String>,
    /// `key=value` lines for `broker.conf`. A later line overrides an earlier one.
    pub settings: Vec<String>,
}

impl Options {
    /// An unpinned server on the default ports.
    pub fn new(folder: impl Into<PathBuf>, flush: Flush) -> Self {
        Self {
            folder: folder.into(),
            flush,
            namesrv_port: 9876,
            broker_port: 10911,
            cpus: None,
            settings: Vec::new(),
        }
    }

    /// The name server's address.
    pub fn namesrv(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.namesrv_port).into()
    }

    /// The broker's address.
    pub fn broker(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.broker_port).into()
    }

    /// The folder that holds the messages.
    pub fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// Whether the name server gives a route to the broker, for the topic from which new topics are created.
    fn routes_are_served(&self) -> bool {
        route_of_default_topic(self.namesrv())
            .is_ok_and(|reply| reply.contains(&self.broker().to_string()))
    }
}

fn route_of_default_topic(namesrv: SocketAddr) -> io::Result<String> {
    const HEADER: &[u8] =
        br#"{"code":105,"language":"RUST","version":479,"opaque":1,"flag":0,"extFields":{"topic":"TBW102"}}"#;
    let header_bytes = HEADER.len() as u32;
    let mut stream = TcpStream::connect(namesrv)?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(
        &[&(header_bytes + 4).to_be_bytes(), &header_bytes.to_be_bytes(), HEADER].concat(),
    )?;

    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut reply = Vec::new();
    stream.take(u32::from_be_bytes(length).into()).read_to_end(&mut reply)?;
    Ok(String::from_utf8_lossy(&reply).into_owned())
}
