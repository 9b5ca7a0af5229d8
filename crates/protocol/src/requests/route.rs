//! What clients ask a name server.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Json, RequestCode, Text, payload};

/// The broker id of a master.
pub const MASTER_ID: u64 = 0;

/// The namespace of stored values that maps an ordered topic to its
/// [`order_topic_conf`](TopicRoute::order_topic_conf).
pub const ORDERED_TOPICS_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";

payload! {
    /// Asks which brokers have a topic. `TOPIC_NOT_EXIST` means none.
    pub struct GetRoute {
        "topic" => topic: Text,
    }
    request [RequestCode::GET_ROUTEINFO_BY_TOPIC] -> Json<TopicRoute>;

    /// Asks for every cluster and broker.
    pub struct GetClusterInfo {}
    request [RequestCode::GET_BROKER_CLUSTER_INFO] -> Json<ClusterInfo>;

    /// Asks for every topic that has a route.
    pub struct ListTopics {}
    request [RequestCode::GET_ALL_TOPIC_LIST_FROM_NAMESERVER] -> Json<TopicList>;

    /// Asks for the topics of one cluster's brokers.
    pub struct ListClusterTopics {
        "cluster" => cluster: Text,
    }
    request [RequestCode::GET_TOPICS_BY_CLUSTER] -> Json<TopicList>;

    /// Asks for the topics that are named after clusters and brokers, and for a broker that knows
    /// the other system topics.
    pub struct ListNameServerSystemTopics {}
    request [RequestCode::GET_SYSTEM_TOPIC_LIST_FROM_NS] -> Json<TopicList>;

    /// Removes a topic's route, in one cluster or in all.
    pub struct DeleteRoute {
        "topic" => topic: Text,
        "clusterName" => cluster: Option<Text>,
    }
    request [RequestCode::DELETE_TOPIC_IN_NAMESRV] -> ();

    /// Turns producers away from a broker by marking its queues read-only in the routes.
    pub struct WipeWritePermission {
        "brokerName" => broker_name: Text,
    }
    request [RequestCode::WIPE_WRITE_PERM_OF_BROKER] -> WritePermissionWiped;

    /// The answer to [`WipeWritePermission`].
    pub struct WritePermissionWiped {
        "wipeTopicCount" => topic_count: u32,
    }

    /// Marks a broker's queues writable in the routes.
    pub struct AddWritePermission {
        "brokerName" => broker_name: Text,
    }
    request [RequestCode::ADD_WRITE_PERM_OF_BROKER] -> WritePermissionAdded;

    /// The answer to [`AddWritePermission`].
    pub struct WritePermissionAdded {
        "addTopicCount" => topic_count: u32,
    }

    /// Stores a value.
    pub struct PutValue {
        "namespace" => namespace: String,
        "key" => key: String,
        "value" => value: String,
    }
    request [RequestCode::PUT_KV_CONFIG] -> ();

    /// Asks for a stored value. `QUERY_NOT_FOUND` means none.
    pub struct GetValue {
        "namespace" => namespace: Text,
        "key" => key: Text,
    }
    request [RequestCode::GET_KV_CONFIG] -> Value;

    /// The answer to [`GetValue`].
    pub struct Value {
        "value" => value: String,
    }

    /// Removes a stored value, if there is one.
    pub struct DeleteValue {
        "namespace" => namespace: Text,
        "key" => key: Text,
    }
    request [RequestCode::DELETE_KV_CONFIG] -> ();
}

/// Where a topic's queues are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicRoute {
    /// The brokers' addresses.
    pub broker_datas: Vec<BrokerData>,
    /// Obsolete and empty, but clients expect the member.
    pub filter_server_table: BTreeMap<String, Vec<String>>,
    /// As in `broker-a:4;broker-b:4`. If present, it replaces a producer's list of queues.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_topic_conf: Option<String>,
    /// The queues on each broker.
    pub queue_datas: Vec<QueueData>,
}

/// A master and its replicas.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerData {
    /// `host:port` by broker id; see [`MASTER_ID`].
    pub broker_addrs: BTreeMap<u64, String>,
    /// The name that they share.
    pub broker_name: String,
    /// Their cluster.
    pub cluster: String,
}

/// A topic's queues on one broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueData {
    /// The broker.
    pub broker_name: String,
    /// See [`perm`](super::topic::perm).
    pub perm: u32,
    /// Consumers read queues `0..read_queue_nums`.
    pub read_queue_nums: u32,
    /// Flags that only clients interpret.
    pub topic_sys_flag: i32,
    /// Producers write to queues `0..write_queue_nums`.
    pub write_queue_nums: u32,
}

/// Every broker that a name server knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterInfo {
    /// Addresses by broker name.
    pub broker_addr_table: BTreeMap<String, BrokerData>,
    /// Broker names by cluster.
    pub cluster_addr_table: BTreeMap<String, BTreeSet<String>>,
}

/// Some topics' names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicList {
    /// In the answer to [`ListNameServerSystemTopics`], the broker to ask next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_addr: Option<String>,
    /// The names.
    pub topic_list: BTreeSet<String>,
}
