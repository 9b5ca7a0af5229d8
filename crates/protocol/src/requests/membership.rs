//! Which clients belong to which groups.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Json, RequestCode, Text, payload};

payload! {
    /// Registers a connection's groups and subscriptions. Clients repeat it every 30 s.
    pub struct Heartbeat {
        body => client: Json<HeartbeatData>,
    }
    request [RequestCode::HEART_BEAT] -> ();

    /// Takes a client out of a group.
    pub struct UnregisterClient {
        "clientID" => client_id: Text,
        "producerGroup" => producer_group: Option<Text>,
        "consumerGroup" => consumer_group: Option<Text>,
    }
    request [RequestCode::UNREGISTER_CLIENT] -> ();

    /// Asks for a group's members, among which each client works out its own queues.
    pub struct GetConsumerList {
        "consumerGroup" => group: Text,
    }
    request [RequestCode::GET_CONSUMER_LIST_BY_GROUP] -> Json<ConsumerList>;

    /// Tells a member, oneway, that its group has changed.
    pub struct NotifyConsumersChanged {
        "consumerGroup" => group: Text,
    }
    request [RequestCode::NOTIFY_CONSUMER_IDS_CHANGED] -> ();

    /// Asks whether the broker can evaluate a filter. Java sends it for SQL92 before it starts.
    pub struct CheckClientConfig {
        body => config: Json<ClientConfig>,
    }
    request [RequestCode::CHECK_CLIENT_CONFIG] -> ();

    /// Asks who is connected in a consumer group. `CONSUMER_NOT_ONLINE` means nobody.
    pub struct GetConsumerConnections {
        "consumerGroup" => group: Text,
    }
    request [RequestCode::GET_CONSUMER_CONNECTION_LIST] -> Json<ConsumerConnections>;

    /// Asks who is connected in a producer group. `SYSTEM_ERROR` means nobody.
    pub struct GetProducerConnections {
        "producerGroup" => group: Text,
    }
    request [RequestCode::GET_PRODUCER_CONNECTION_LIST] -> Json<ProducerConnections>;

    /// Asks for the members of every producer group.
    pub struct GetAllProducers {}
    request [RequestCode::GET_ALL_PRODUCER_INFO] -> Json<Producers>;
}

/// A filter that a client is about to use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClientConfig {
    /// The client.
    pub client_id: String,
    /// Its consumer group.
    pub group: String,
    /// The filter.
    pub subscription_data: SubscriptionData,
}

/// All that one client produces and consumes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HeartbeatData {
    /// Opaque, and meant to be unique.
    #[serde(rename = "clientID")]
    pub client_id: String,
    /// Its producer groups.
    pub producer_data_set: Vec<ProducerData>,
    /// Its consumer groups.
    pub consumer_data_set: Vec<ConsumerData>,
}

/// A producer group that a client belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProducerData {
    /// The group.
    pub group_name: String,
}

/// A consumer group that a client belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerData {
    /// The group.
    pub group_name: String,
    /// Who drives the pulls.
    pub consume_type: ConsumeType,
    /// Whether members share the messages.
    pub message_model: MessageModel,
    /// Where the client starts in a queue that has no committed offset.
    pub consume_from_where: ConsumeFromWhere,
    /// One entry for each topic.
    pub subscription_data_set: Vec<SubscriptionData>,
    /// A flag that only clients interpret.
    pub unit_mode: bool,
}

/// A filter on one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SubscriptionData {
    /// The topic.
    pub topic: String,
    /// The expression.
    pub sub_string: String,
    /// `SQL92`, or for tags `TAG` or empty.
    pub expression_type: String,
    /// A higher version replaces a lower one.
    pub sub_version: i64,
    /// The tags in the expression. Written for Apache RocketMQ, and never read.
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    pub tags_set: Vec<String>,
    /// Java's hash of each tag, by which Apache RocketMQ filters for the whole group. Never read,
    /// since Go and C++ get them wrong.
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    pub code_set: Vec<i32>,
}

/// Who drives a consumer's pulls. The order is Java's, because C++ sends ordinals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ConsumeType {
    /// The application: a pull consumer.
    ConsumeActively,
    /// The client library: a push consumer.
    #[default]
    ConsumePassively,
    /// The broker hands out messages.
    ConsumePop,
}

/// How a group's members divide its messages. The order is Java's, because C++ sends ordinals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum MessageModel {
    /// Every member gets every message.
    Broadcasting,
    /// Each message goes to one member.
    #[default]
    Clustering,
    /// For the lite topics of 5.5.
    LiteSelective,
}

/// Where a group without offsets starts. The order is Java's, because C++ sends ordinals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ConsumeFromWhere {
    /// At the end.
    #[default]
    #[serde(alias = "UNKNOWN")]
    ConsumeFromLastOffset,
    /// Deprecated; at the end.
    ConsumeFromLastOffsetAndFromMinWhenBootFirst,
    /// Deprecated; at the end.
    ConsumeFromMinOffset,
    /// Deprecated; at the end.
    ConsumeFromMaxOffset,
    /// At the oldest message.
    ConsumeFromFirstOffset,
    /// At a time that the client knows.
    ConsumeFromTimestamp,
}

/// The client ids in a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerList {
    /// Each id once.
    pub consumer_id_list: Vec<String>,
}

/// One member of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClientConnection {
    /// The client.
    pub client_id: String,
    /// The `host:port` that it connects from.
    pub client_addr: String,
    /// The name of its [`Language`](crate::Language).
    pub language: String,
    /// The version number in its frames.
    pub version: i32,
}

/// The members of a consumer group, and what they ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerConnections {
    /// The members.
    pub connection_set: Vec<ClientConnection>,
    /// The newest subscription to each topic.
    pub subscription_table: BTreeMap<String, SubscriptionData>,
    /// Who drives the pulls.
    pub consume_type: ConsumeType,
    /// Whether members share the messages.
    pub message_model: MessageModel,
    /// Where they start in a queue that has no committed offset.
    pub consume_from_where: ConsumeFromWhere,
}

/// The members of a producer group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProducerConnections {
    /// The members.
    pub connection_set: Vec<ClientConnection>,
}

/// The members of every producer group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Producers {
    /// Members by group.
    pub data: BTreeMap<String, Vec<ProducerInfo>>,
}

/// One entry of [`Producers`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProducerInfo {
    /// The client.
    pub client_id: String,
    /// The `/host:port` that it connects from.
    #[serde(rename = "remoteIP")]
    pub remote_ip: String,
    /// The name of its [`Language`](crate::Language).
    pub language: String,
    /// The version number in its frames.
    pub version: i32,
    /// When its last heartbeat came, in milliseconds since the epoch.
    pub last_update_timestamp: i64,
}
