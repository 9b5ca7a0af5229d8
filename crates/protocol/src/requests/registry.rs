//! What brokers tell a name server.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::route::{BrokerData, TopicRoute};
use super::topic::TopicConfig;
use crate::{Bytes, Json, RequestCode, Text, payload};

payload! {
    /// Announces a broker and some or all of its topics. Topics that it leaves out keep their routes.
    pub struct RegisterBroker {
        "clusterName" => cluster: String,
        "brokerName" => broker_name: String,
        "brokerId" => broker_id: u64,
        "brokerAddr" => address: String,
        /// Where Java replicas copy this broker's log from.
        "haServerAddr" => replication_address: String,
        /// The silence after which the broker counts as dead. Two minutes if absent.
        "heartbeatTimeoutMillis" => timeout_ms: Option<u64>,
        /// Whether the body is in a compressed format of its own instead of JSON.
        "compressed" => compressed: bool,
        /// The [masked](crate::message::BodyCrc::masked) checksum of the body; 0 means none.
        "bodyCrc32" => body_crc: Option<i64>,
        body => body: Json<Registration>,
    }
    request [RequestCode::REGISTER_BROKER] -> Registered;

    /// The answer to [`RegisterBroker`]. A replica learns where its master is.
    pub struct Registered {
        "masterAddr" => master_address: Option<String>,
        "haServerAddr" => master_replication_address: Option<String>,
        body => ordered_topics: Bytes,
    }

    /// Takes a broker out of the routes.
    pub struct UnregisterBroker {
        "clusterName" => cluster: String,
        "brokerName" => broker_name: String,
        "brokerId" => broker_id: u64,
        "brokerAddr" => address: String,
    }
    request [RequestCode::UNREGISTER_BROKER] -> ();

    /// Asks whether a broker has to register its topics again. It is also a sign of life.
    pub struct QueryDataVersion {
        "brokerName" => broker_name: Text,
        "brokerAddr" => address: Text,
        body => version: Json<DataVersion>,
    }
    request [RequestCode::QUERY_DATA_VERSION] -> KnownDataVersion;

    /// The answer to [`QueryDataVersion`]. Its body is empty if the broker is unknown.
    pub struct KnownDataVersion {
        "changed" => changed: bool,
        body => version: Json<DataVersion>,
    }

    /// A sign of life.
    pub struct BrokerHeartbeat {
        "brokerName" => broker_name: Text,
        "brokerAddr" => address: Text,
    }
    request [RequestCode::BROKER_HEARTBEAT] -> ();

    /// Asks for the master and replicas that share a name.
    pub struct GetBrokerMembers {
        "clusterName" => cluster: String,
        "brokerName" => broker_name: String,
    }
    request [RequestCode::GET_BROKER_MEMBER_GROUP] -> Json<BrokerMembers>;

    /// Sets one topic's queues on brokers that are registered already.
    pub struct RegisterTopic {
        "topic" => topic: Text,
        body => route: Json<TopicRoute>,
    }
    request [RequestCode::REGISTER_TOPIC_IN_NAMESRV] -> ();
}

/// The body of [`RegisterBroker`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Registration {
    /// Obsolete and empty.
    pub filter_server_list: Vec<String>,
    /// The topics.
    #[serde(rename = "topicConfigSerializeWrapper")]
    pub topics: RegisteredTopics,
}

/// Topics of one broker, as of one version.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RegisteredTopics {
    /// The version of the broker's whole set of topics.
    pub data_version: DataVersion,
    /// Settings by topic name.
    pub topic_config_table: BTreeMap<String, TopicConfig>,
    /// The names of a Java broker's static topics, whose queues are mapped onto others.
    #[serde(rename = "topicQueueMappingInfoMap", skip_serializing)]
    pub static_topics: BTreeMap<String, IgnoredAny>,
}

/// Tells two states of a broker's settings apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DataVersion {
    /// Counts changes.
    pub counter: i64,
    /// A master's term. Its place cannot be taken by a broker with a lower one.
    pub state_version: i64,
    /// Milliseconds since the epoch.
    pub timestamp: i64,
}

/// The answer to [`GetBrokerMembers`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerMembers {
    /// The members; none if the name is unknown.
    pub broker_member_group: BrokerData,
}

/// A document of text values by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ValueTable {
    /// The values.
    pub table: BTreeMap<String, String>,
}
