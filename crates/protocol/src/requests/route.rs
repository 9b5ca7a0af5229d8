//! What clients ask a name server.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Json, RequestCode, Text, payload};

/// The broker id of a master.
pub const MASTER_ID: u64 = 0;

payload! {
    /// Asks which brokers have a topic. `TOPIC_NOT_EXIST` means none.
    pub struct GetRoute {
        "topic" => topic: Text,
    }
    request [RequestCode::GET_ROUTEINFO_BY_TOPIC] -> Json<TopicRoute>;

    /// Asks for every cluster and broker.
    pub struct GetClusterInfo {}
    request [RequestCode::GET_BROKER_CLUSTER_INFO] -> Json<ClusterInfo>;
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
