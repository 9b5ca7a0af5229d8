//! An async client for kerolox and Apache RocketMQ.

mod client;
mod consumer;
mod error;
mod message;
mod producer;
mod route;
mod session;

pub use client::{Client, ClientBuilder};
pub use consumer::{Allocation, Consumer, ConsumerBuilder, Delivery, Handling, QueueStatus, Start};
pub use error::{Error, Hop};
#[doc(no_inline)]
pub use kerolox_protocol::{Bytes, ResponseCode, Text, message::OffsetId};
#[doc(no_inline)]
pub use kerolox_remoting::{CallError, Settings};
pub use message::{Codec, Message, Received};
pub use producer::{
    Decision, Producer, ProducerBuilder, Receipt, RequestError, SendError, Stored, Transaction,
};
pub use route::Queue;
