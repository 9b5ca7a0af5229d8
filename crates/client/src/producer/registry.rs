//! A client's live producers, and the calls that brokers make to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kerolox_protocol::Text;
use kerolox_protocol::requests::membership::ProducerData;
use kerolox_protocol::requests::reply::PushReply;
use kerolox_protocol::requests::transaction::CheckTransaction;
use kerolox_remoting::{Budget, Lane, Router};
use parking_lot::Mutex;

use super::builder::Options;
use super::request::Requests;
use super::transaction::{self, Checker};
use crate::Client;

#[derive(Default)]
pub(crate) struct Producers {
    live: Mutex<BTreeMap<u64, (Text, Option<Checker>)>>,
    last_number: AtomicU64,
    pub(super) requests: Requests,
}

impl Producers {
    pub(crate) fn router(self: &Arc<Self>, bytes_max: usize) -> Router {
        let (for_replies, for_checks) = (self.clone(), self.clone());
        let checks = Lane::new("transaction checks", Budget::default());
        Router::new()
            .on(move |reply: PushReply, _| for_replies.requests.answer(reply, bytes_max))
            .on_async(&checks, move |check: CheckTransaction, connection| {
                transaction::answer_check(for_checks.clone(), check, connection, bytes_max)
            })
    }

    pub(super) fn checker(&self, group: &str) -> Option<Checker> {
        self.live.lock().values().filter(|it| it.0 == group).find_map(|it| it.1.clone())
    }
}

/// Keeps a producer's group in its client's heartbeats.
pub(super) struct Registration {
    client: Client,
    number: u64,
}

impl Registration {
    pub(super) fn new(client: &Client, options: &Options) -> Self {
        let producers = &client.0.producers;
        let number = producers.last_number.fetch_add(1, Ordering::Relaxed);
        producers.live.lock().insert(number, (options.group.clone(), options.checker.clone()));
        announce(client);
        Self { client: client.clone(), number }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let client = self.client.clone();
        let removed = client.0.producers.live.lock().remove(&self.number);
        announce(&client);
        // A broker would go on spending a transaction's few checks on this connection.
        if let Some((group, Some(_))) = removed {
            self.client.0.runtime.spawn(async move {
                if client.0.producers.checker(&group).is_none() {
                    client.0.session.leave(Some(group), None).await;
                    // In case another producer has joined the group meanwhile.
                    announce(&client);
                }
            });
        }
    }
}

fn announce(client: &Client) {
    let live = client.0.producers.live.lock();
    let groups: BTreeSet<&Text> = live.values().map(|(group, _)| group).collect();
    let groups = groups.into_iter().map(|group| ProducerData { group_name: group.to_string() });
    client.0.session.change_groups(|data| data.producer_data_set = groups.collect());
}
