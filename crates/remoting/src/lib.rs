//! Typed, multiplexed RPC on tokio, in the wire format of Apache RocketMQ's remoting layer. It talks
//! to Java's `NettyRemotingServer` and `NettyRemotingClient`, and knows nothing of messages.
//!
//! ```
#![doc = include_str!("../examples/greeter.rs")]
//! ```
//!
//! - [`payload!`] declares a request and its reply.
//! - A [`Router`] maps requests to handlers, and [`Lane`]s bound what each kind may take.
//! - A [`Server`] accepts connections and a [`Client`] makes them. Both get a [`Connection`], on
//!   which either end calls and either end answers.
//! - A [`Peer`] makes the calls: awaited, blocking, with a callback, or oneway.
//! - [`Settings`] holds every limit and timer.

mod client;
mod connection;
mod dispatch;
mod error;
mod event;
mod hook;
mod log;
mod peer;
mod server;
mod settings;
mod side;
mod socket;
mod stats;

pub use client::{Client, ClientBuilder, Dial, Dialing};
pub use connection::{Addresses, Connection, ConnectionId, PING, Stream};
pub use dispatch::{Budget, Lane, LaneLoad, Responder, Router, ThreadLane};
pub use error::{CallError, CloseReason, NotSent};
pub use event::Event;
pub use hook::Hook;
#[doc(no_inline)]
pub use kerolox_protocol::{
    self as protocol, Bytes, Encoding, Frame, Head, Json, Payload, Refusal, Request, RequestCode,
    ResponseCode, Text, payload,
};
pub use log::CONNECTION_LOG_TARGET;
pub use peer::Peer;
pub use server::Server;
pub use settings::Settings;
pub use stats::Stats;
