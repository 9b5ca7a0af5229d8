//! Reading a queue.

use bytes::Bytes;

use crate::{RequestCode, ResponseCode, Text, payload};

/// The bits of a pull's `sys_flag`.
pub mod pull_flag {
    /// Store `commit_offset` as the group's offset.
    pub const COMMIT_OFFSET: i32 = 0x01;
    /// The broker may hold the pull until a message arrives.
    pub const HOLD: i32 = 0x02;
    /// Filter by this request's expression, not by the one in the group's heartbeats.
    pub const SUBSCRIPTION: i32 = 0x04;
}

payload! {
    /// Reads messages from one queue.
    pub struct PullMessage {
        "consumerGroup" => group: Text,
        "topic" => topic: Text,
        "queueId" => queue_id: i32,
        "queueOffset" => queue_offset: i64,
        "maxMsgNums" => messages_max: i32,
        /// See [`pull_flag`].
        "sysFlag" => sys_flag: i32,
        "commitOffset" => commit_offset: i64,
        "suspendTimeoutMillis" => hold_ms: i64,
        "subVersion" => subscription_version: i64,
        "subscription" => expression: Option<Text>,
        /// `TAG` if absent.
        "expressionType" => expression_type: Option<Text>,
        "maxMsgBytes" => bytes_max: Option<i32>,
    }
    request [RequestCode::PULL_MESSAGE, RequestCode::LITE_PULL_MESSAGE] -> Pulled;

    /// What a pull found: [`Record`](crate::message::Record)s under `SUCCESS`, else only where to go on.
    pub struct Pulled {
        "nextBeginOffset" => next_offset: i64,
        "minOffset" => min_offset: i64,
        /// The next offset to be written.
        "maxOffset" => max_offset: i64,
        /// 0 is the master.
        "suggestWhichBrokerId" => suggested_broker_id: i64,
        body => records: Bytes,
        code => status: [
            ResponseCode::SUCCESS,
            ResponseCode::PULL_NOT_FOUND,
            ResponseCode::PULL_RETRY_IMMEDIATELY,
            ResponseCode::PULL_OFFSET_MOVED
        ],
    }
}

impl PullMessage {
    /// Asks for the first 32 messages of queue 0, whatever their tag, without waiting.
    pub fn new(group: Text, topic: Text) -> Self {
        Self {
            group,
            topic,
            queue_id: 0,
            queue_offset: 0,
            messages_max: 32,
            sys_flag: pull_flag::SUBSCRIPTION,
            commit_offset: 0,
            hold_ms: 0,
            subscription_version: 0,
            expression: Some(Text::from_static("*")),
            expression_type: Some(Text::from_static("TAG")),
            bytes_max: None,
        }
    }
}
