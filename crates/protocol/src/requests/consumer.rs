//! What is asked of a running consumer. Tools ask a broker, which passes the question on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::membership::SubscriptionData;
use super::progress::QueueOffsets;
use super::topic::MessageQueue;
use crate::json::object_keys;
use crate::{Bytes, Json, RequestCode, Text, payload};

payload! {
    /// Asks one client about its state. `CONSUME_MSG_TIMEOUT` means that it did not answer.
    pub struct GetRunningInfo {
        "consumerGroup" => group: Text,
        "clientId" => client_id: Text,
        "jstackEnable" => with_stacks: bool,
    }
    request [RequestCode::GET_CONSUMER_RUNNING_INFO] -> Json<RunningInfo>;

    /// Has one client consume a message at once. The broker adds the record.
    pub struct ConsumeDirectly {
        "consumerGroup" => group: Text,
        "clientId" => client_id: Text,
        /// An offset id.
        "msgId" => message_id: Text,
        "brokerName" => broker_name: Option<Text>,
        "topic" => topic: Option<Text>,
        body => record: Bytes,
    }
    request [RequestCode::CONSUME_MESSAGE_DIRECTLY] -> Json<DirectResult>;

    /// Asks a broker to collect [`GetClientOffsets`] from a group's members.
    pub struct GetMemberOffsets {
        "topic" => topic: Text,
        "group" => group: Text,
        /// One member; all if absent.
        "clientAddr" => client_id: Option<Text>,
    }
    request [RequestCode::INVOKE_BROKER_TO_GET_CONSUMER_STATUS] -> Json<MemberOffsets>;

    /// Asks a client for the offsets that it holds in memory.
    pub struct GetClientOffsets {
        "topic" => topic: Text,
        "group" => group: Text,
    }
    request [RequestCode::GET_CONSUMER_STATUS_FROM_CLIENT] -> Json<ClientOffsets>;

    /// Tells a client, oneway, to go on from other offsets. C++ expects a [`ResetList`].
    pub struct ResetClientOffsets {
        "topic" => topic: Text,
        "group" => group: Text,
        "timestamp" => time_ms: i64,
        "isForce" => force: bool,
        body => offsets: Json<QueueOffsets>,
    }
    request [RequestCode::RESET_CONSUMER_CLIENT_OFFSET] -> ();
}

/// A consumer's account of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunningInfo {
    /// Its settings. Tools read `PROP_CONSUME_TYPE`, `PROP_CONSUMEORDERLY`, `PROP_CLIENT_VERSION`
    /// and `PROP_CONSUMER_START_TIMESTAMP`.
    pub properties: BTreeMap<String, String>,
    /// Its subscriptions.
    pub subscription_set: Vec<SubscriptionData>,
    /// The queues that it works on.
    #[serde(serialize_with = "object_keys")]
    pub mq_table: BTreeMap<MessageQueue, ClientQueue>,
    /// Its rates by topic.
    pub status_table: BTreeMap<String, ConsumeRates>,
    /// Its threads' stacks, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jstack: Option<String>,
}

/// A queue as its consumer sees it. Times are in milliseconds since the epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClientQueue {
    /// The offset that it would commit.
    pub commit_offset: i64,
    /// The first message that it has pulled and not finished.
    pub cached_msg_min_offset: i64,
    /// The last one.
    pub cached_msg_max_offset: i64,
    /// How many there are.
    pub cached_msg_count: i64,
    /// Whether it holds the queue's lock.
    pub locked: bool,
    /// Whether it has given the queue up.
    #[serde(rename = "droped", alias = "dropped")]
    pub dropped: bool,
    /// When it last pulled.
    pub last_pull_timestamp: i64,
    /// When it last consumed.
    pub last_consume_timestamp: i64,
}

/// A consumer's own measurements for one topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConsumeRates {
    /// The mean time that a pull takes.
    #[serde(rename = "pullRT")]
    pub pull_ms: f64,
    /// Messages pulled.
    #[serde(rename = "pullTPS")]
    pub pulled_per_second: f64,
    /// The mean time that the application takes.
    #[serde(rename = "consumeRT")]
    pub consume_ms: f64,
    /// Messages consumed.
    #[serde(rename = "consumeOKTPS")]
    pub consumed_per_second: f64,
    /// Messages failed.
    #[serde(rename = "consumeFailedTPS")]
    pub failed_per_second: f64,
    /// Messages failed in the last hour.
    #[serde(rename = "consumeFailedMsgs")]
    pub failed_count: i64,
}

/// The answer to [`ConsumeDirectly`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DirectResult {
    /// `CR_SUCCESS`, `CR_LATER`, `CR_ROLLBACK`, `CR_COMMIT`, `CR_THROW_EXCEPTION` or `CR_RETURN_NULL`.
    pub consume_result: String,
    /// Whether the consumer is an orderly one.
    pub order: bool,
    /// Whether it commits by itself.
    pub auto_commit: bool,
    /// What went wrong.
    pub remark: String,
    /// How long the application took.
    #[serde(rename = "spentTimeMills")]
    pub spent_ms: i64,
}

/// The answer to [`GetClientOffsets`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClientOffsets {
    /// The client's offsets.
    pub message_queue_table: OffsetTable,
}

/// The answer to [`GetMemberOffsets`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MemberOffsets {
    /// Offsets by client id.
    pub consumer_table: BTreeMap<String, OffsetTable>,
}

/// An offset for each of some queues.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OffsetTable(#[serde(serialize_with = "object_keys")] pub BTreeMap<MessageQueue, i64>);

/// The body of [`ResetClientOffsets`] for a C++ client.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResetList {
    offset_table: Vec<ResetEntry>,
}

#[derive(Clone, Debug, Serialize)]
struct ResetEntry {
    #[serde(flatten)]
    queue: MessageQueue,
    offset: i64,
}

impl From<&QueueOffsets> for ResetList {
    fn from(offsets: &QueueOffsets) -> Self {
        let entry = |(queue, offset)| ResetEntry { queue, offset };
        Self { offset_table: offsets.offset_table.clone().into_iter().map(entry).collect() }
    }
}
