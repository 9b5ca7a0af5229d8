//! What goes wrong between a client and its servers.

use std::fmt;
use std::time::Duration;

use kerolox_protocol::names::NameError;
use kerolox_protocol::{Request, RequestCode, ResponseCode, Text};
use kerolox_remoting::{CallError, Peer};
use tokio::time::Instant;

use crate::Queue;

/// The server that a request went to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hop {
    /// A name server.
    NameServer,
    /// The broker of this name.
    Broker(Text),
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NameServer => f.write_str("the name server"),
            Self::Broker(name) => write!(f, "the broker {name:?}"),
        }
    }
}

/// An operation that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller's input cannot be used. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// No broker has the topic.
    #[error("the name server at {name_server} knows no topic {topic:?}")]
    NoTopic {
        /// The topic.
        topic: Text,
        /// The address that was asked.
        name_server: String,
    },
    /// The cluster has no such group or broker.
    #[error("{0}")]
    NotFound(String),
    /// The topic's route offers no queue for the operation.
    #[error("the topic {topic:?} {problem}")]
    NoQueue {
        /// The topic.
        topic: Text,
        /// What its route lacks.
        problem: String,
    },
    /// A server could not be reached.
    #[error("cannot reach {hop} after {elapsed:.0?}: {cause}")]
    Connect {
        /// The server.
        hop: Hop,
        /// The time spent.
        elapsed: Duration,
        /// The address, and what happened there.
        cause: Box<CallError>,
    },
    /// A request was refused, or brought no reply.
    #[error("{request} to {hop} failed after {elapsed:.0?}: {cause}")]
    Call {
        /// The server.
        hop: Hop,
        /// What it was asked.
        request: RequestCode,
        /// The time spent.
        elapsed: Duration,
        /// The address, and what happened there.
        cause: Box<CallError>,
    },
    /// A server's reply makes no sense.
    #[error("{hop} at {address} sent an unreadable reply: {problem}")]
    BadReply {
        /// The server.
        hop: Hop,
        /// Its address.
        address: String,
        /// What is wrong with the reply.
        problem: String,
    },
    /// The tokio runtime that the client was made in has shut down.
    #[error("the client's runtime has shut down")]
    Stopped,
    /// A message's body is damaged, or decompresses to more than the client's limit.
    #[error("cannot decompress the message at offset {offset} of {queue}: {problem}")]
    BadBody {
        /// Where the message is.
        queue: Box<Queue>,
        /// Its offset there.
        offset: u64,
        /// What is wrong with it.
        problem: String,
    },
}

impl Error {
    /// The response code, if a server refused the request.
    pub fn code(&self) -> Option<ResponseCode> {
        match self {
            Self::Call { cause, .. } => cause.code(),
            _ => None,
        }
    }

    pub(crate) fn bad_reply(hop: Hop, peer: &Peer, problem: impl ToString) -> Self {
        Self::BadReply { hop, address: peer.to_string(), problem: problem.to_string() }
    }
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// Calls `peer`, and on failure says which hop it was and how long it took.
pub(crate) async fn call<R: Request>(
    hop: Hop,
    peer: &Peer,
    request: &R,
) -> Result<R::Reply, Error> {
    let started = Instant::now();
    peer.call(request).await.map_err(|cause| Error::Call {
        hop,
        request: request.code(),
        elapsed: started.elapsed(),
        cause: cause.into(),
    })
}
