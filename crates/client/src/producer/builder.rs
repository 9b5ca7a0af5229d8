//! A producer's options.

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use kerolox_protocol::message::BODY_BYTES_MAX;
use kerolox_protocol::{Text, names};

use super::registry::Registration;
use super::transaction::Checker;
use super::{Decision, Producer, Shared};
use crate::{Client, Codec, Error, Received};

const DEFAULT_GROUP: &str = "kerolox-producer";

/// The options of a [`Producer`].
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    options: Options,
}

pub(super) struct Options {
    pub(super) group: Text,
    pub(super) attempts: u32,
    pub(super) may_duplicate: bool,
    pub(super) codec: Option<Codec>,
    pub(super) compress_from_bytes: usize,
    pub(super) body_bytes_max: usize,
    pub(super) in_flight_max: u32,
    pub(super) checker: Option<Checker>,
}

impl ProducerBuilder {
    pub(super) fn new(client: &Client) -> Self {
        let options = Options {
            group: Text::from_static(DEFAULT_GROUP),
            attempts: 3,
            may_duplicate: true,
            codec: None,
            compress_from_bytes: 4096,
            body_bytes_max: BODY_BYTES_MAX,
            in_flight_max: 1024,
            checker: None,
        };
        Self { client: client.clone(), options }
    }

    /// Sets the group under which brokers list the producer. `kerolox-producer`.
    pub fn group(mut self, group: impl Into<Text>) -> Self {
        self.options.group = group.into();
        self
    }

    /// Sets how often a send is tried, each time for up to the client's timeout. 3.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.options.attempts = attempts;
        self
    }

    /// Tries a send again only if it certainly was not stored. By default one whose outcome is
    /// unknown is tried again too, which can store it twice under one id.
    pub fn never_duplicate(mut self) -> Self {
        self.options.may_duplicate = false;
        self
    }

    /// Compresses large bodies, where that makes them smaller. Off by default.
    pub fn compress(mut self, codec: Codec) -> Self {
        self.options.codec = Some(codec);
        self
    }

    /// Sets the size from which a body is compressed. 4 KiB.
    pub fn compress_from_bytes(mut self, bytes: usize) -> Self {
        self.options.compress_from_bytes = bytes;
        self
    }

    /// Sets the largest body or batch, before compression. 4 MiB, which is the brokers' default.
    pub fn body_bytes_max(mut self, bytes: usize) -> Self {
        self.options.body_bytes_max = bytes;
        self
    }

    /// Sets how many calls of [`send_then`](Producer::send_then) may await their outcome. A large
    /// message counts once more for every 64 KiB. 1,024.
    pub fn in_flight_max(mut self, sends: u32) -> Self {
        self.options.in_flight_max = sends;
        self
    }

    /// Allows [transactions](Producer::begin). When one stays undecided, its broker has any producer
    /// of `group` run `check` on its message, so `check` must answer from shared, durable state.
    pub fn transactions<F>(
        mut self,
        group: impl Into<Text>,
        check: impl Fn(Received) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        self.options.checker = Some(Arc::new(move |message| check(message).boxed()));
        self.group(group)
    }

    /// Makes the producer.
    pub fn build(self) -> Result<Producer, Error> {
        names::check_group(&self.options.group)?;
        if self.options.attempts == 0 || self.options.in_flight_max == 0 {
            return Err(Error::Invalid("attempts and in_flight_max must be at least 1".into()));
        }
        Ok(self.start())
    }

    pub(crate) fn start(self) -> Producer {
        let Self { client, options } = self;
        let _registration = Registration::new(&client, &options);
        Producer(Arc::new(Shared { client, options, callbacks: OnceLock::new(), _registration }))
    }
}
