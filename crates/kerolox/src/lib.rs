//! A name server and a message broker for Apache RocketMQ's clients.
//!
//! [`Config`] holds every setting, and [`Server`] joins the parts and runs them. For tests,
//! [`Ephemeral::start`] does both in one call, and cleans up.
//!
//! ```
//! use kerolox::{Config, Server};
//!
//! # let folder = tempfile::tempdir()?;
//! let mut config = Config { data: folder.path().into(), ..Config::default() };
//! config.listener.namesrv_port = 0;
//! config.listener.broker_port = 0;
//!
//! let server = Server::start(config)?;
//! println!("give clients {}", server.addresses()[0].name_server.unwrap());
//! server.stop()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod config;
mod ephemeral;
mod server;

pub use config::Config;
pub use ephemeral::Ephemeral;
pub use server::{Addresses, Server, StartError};

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
