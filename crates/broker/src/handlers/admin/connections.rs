//! Who is connected.

use std::collections::BTreeMap;

use kerolox_protocol::requests::membership::{
    ClientConnection, ConsumerConnections, GetAllProducers, GetConsumerConnections,
    GetProducerConnections, ProducerConnections, ProducerInfo, Producers, SubscriptionData,
};
use kerolox_protocol::{Json, Refusal, ResponseCode, names};
use kerolox_remoting::Connection;

use super::{excerpt, failed};
use crate::broker::Core;
use crate::clock::now_ms;
use crate::state::Client;

pub(super) fn consumers(
    core: &Core,
    request: GetConsumerConnections,
    _: &Connection,
) -> Result<Json<ConsumerConnections>, Refusal> {
    names::check_group(&request.group)?;
    let members = core.members.read();
    let Some(newest) = members.consumers(&request.group).next_back() else {
        // `mqadmin` looks for these last two words.
        let remark = format!("the consumer group {:?} is not online", request.group);
        return Err(Refusal::new(ResponseCode::CONSUMER_NOT_ONLINE, remark));
    };
    let mut subscriptions: BTreeMap<String, SubscriptionData> = BTreeMap::new();
    for (topic, it) in members.consumers(&request.group).flat_map(|it| &it.subscriptions) {
        if subscriptions.get(topic).is_none_or(|known| known.sub_version < it.data.sub_version) {
            subscriptions.insert(topic.clone(), it.data.clone());
        }
    }
    Ok(Json::new(&ConsumerConnections {
        connection_set: members.consumers(&request.group).map(|it| describe(&it.client)).collect(),
        subscription_table: subscriptions,
        consume_type: newest.data.consume_type,
        message_model: newest.data.message_model,
        consume_from_where: newest.data.consume_from_where,
    }))
}

pub(super) fn producers(
    core: &Core,
    request: GetProducerConnections,
    _: &Connection,
) -> Result<Json<ProducerConnections>, Refusal> {
    let connection_set: Vec<_> =
        core.members.read().producers(&request.group).map(|client| describe(client)).collect();
    if connection_set.is_empty() {
        return Err(failed(format!(
            "the producer group {:?} is not online",
            excerpt(&request.group)
        )));
    }
    Ok(Json::new(&ProducerConnections { connection_set }))
}

pub(super) fn all_producers(
    core: &Core,
    _: GetAllProducers,
    _: &Connection,
) -> Result<Json<Producers>, Refusal> {
    let info = |client: &Client| {
        let ClientConnection { client_id, client_addr, language, version } = describe(client);
        let last_update_timestamp = now_ms() - client.heard_at.elapsed().as_millis() as i64;
        let remote_ip = format!("/{client_addr}");
        ProducerInfo { client_id, remote_ip, language, version, last_update_timestamp }
    };
    let members = core.members.read();
    let entry = |group: &str| (group.into(), members.producers(group).map(|it| info(it)).collect());
    Ok(Json::new(&Producers { data: members.producer_groups().map(entry).collect() }))
}

fn describe(client: &Client) -> ClientConnection {
    ClientConnection {
        client_id: client.id.clone(),
        client_addr: client.connection.peer_address().to_string(),
        language: client.language.name().unwrap_or("OTHER").into(),
        version: client.version,
    }
}
