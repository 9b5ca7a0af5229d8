//! A queue's offsets, and a group's place in it.

use crate::{RequestCode, Text, payload};

payload! {
    /// Asks for the next offset that a group should read. `QUERY_NOT_FOUND` means that it has none.
    pub struct QueryConsumerOffset {
        "consumerGroup" => group: Text,
        "topic" => topic: Text,
        "queueId" => queue_id: i32,
        /// True if absent.
        "setZeroIfNotFound" => zero_if_not_found: Option<bool>,
    }
    request [RequestCode::QUERY_CONSUMER_OFFSET] -> Offset;

    /// Commits the next offset that a group should read. It may move backwards.
    pub struct UpdateConsumerOffset {
        "consumerGroup" => group: Text,
        "topic" => topic: Text,
        "queueId" => queue_id: i32,
        "commitOffset" => offset: i64,
    }
    request [RequestCode::UPDATE_CONSUMER_OFFSET] -> ();

    /// Asks for the next offset to be written.
    pub struct GetMaxOffset {
        "topic" => topic: Text,
        "queueId" => queue_id: i32,
    }
    request [RequestCode::GET_MAX_OFFSET] -> Offset;

    /// Asks for the oldest offset that is still stored.
    pub struct GetMinOffset {
        "topic" => topic: Text,
        "queueId" => queue_id: i32,
    }
    request [RequestCode::GET_MIN_OFFSET] -> Offset;

    /// Asks for the offset at a store time.
    pub struct SearchOffset {
        "topic" => topic: Text,
        "queueId" => queue_id: i32,
        "timestamp" => time_ms: i64,
        /// `LOWER` if absent, or `UPPER`, in any letter case.
        "boundaryType" => boundary: Option<Text>,
    }
    request [RequestCode::SEARCH_OFFSET_BY_TIMESTAMP] -> Offset;

    /// Asks when a queue's oldest message was stored.
    pub struct GetEarliestStoreTime {
        "topic" => topic: Text,
        "queueId" => queue_id: i32,
    }
    request [RequestCode::GET_EARLIEST_MSG_STORETIME] -> StoreTime;

    /// A position in a queue.
    pub struct Offset {
        "offset" => offset: i64,
    }

    /// A store time, or -1 for an empty queue.
    pub struct StoreTime {
        "timestamp" => time_ms: i64,
    }
}
