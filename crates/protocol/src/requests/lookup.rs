//! Finding stored messages.

use crate::{Bytes, RequestCode, Text, payload};

payload! {
    /// Asks for a topic's newest messages with a key. `QUERY_NOT_FOUND` means none.
    ///
    /// A Java broker goes by hashes, so it may add messages that lack the key.
    pub struct QueryMessages {
        "topic" => topic: Text,
        "key" => key: Text,
        "maxNum" => count_max: i32,
        /// The earliest store time.
        "beginTimestamp" => from_ms: i64,
        /// The latest store time.
        "endTimestamp" => until_ms: i64,
        /// Whether `key` is a unique id.
        "_UNIQUE_KEY_QUERY" => by_unique_id: bool,
        /// `K` for keys, as when absent, `U` for unique ids or `T` for tags.
        "indexType" => index: Option<Text>,
    }
    request [RequestCode::QUERY_MESSAGE] -> FoundMessages;

    /// The answer to [`QueryMessages`]: records end to end, and how far the index reaches.
    pub struct FoundMessages {
        "indexLastUpdateTimestamp" => indexed_until_ms: i64,
        "indexLastUpdatePhyoffset" => indexed_until_offset: i64,
        body => records: Bytes,
    }

    /// Asks for the record at a physical offset, which is the end of an offset id.
    pub struct ViewMessage {
        "offset" => physical_offset: i64,
        /// If given, a message of another topic is refused.
        "topic" => topic: Option<Text>,
    }
    request [RequestCode::VIEW_MESSAGE_BY_ID] -> Bytes;
}
