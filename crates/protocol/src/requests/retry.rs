//! Handing a message back.

use crate::{RequestCode, Text, payload};

payload! {
    /// Has a message delivered to a group again later, or moved to its dead letters.
    pub struct SendBack {
        /// The message's physical offset.
        "offset" => offset: i64,
        "group" => group: Text,
        /// 0 backs off by the number of tries; a negative level gives up.
        "delayLevel" => delay_level: i32,
        "maxReconsumeTimes" => reconsume_count_max: Option<i32>,
        /// Only for statistics, but Apache RocketMQ 5.5 fails to make a dead letter without it.
        "originTopic" => original_topic: Option<Text>,
    }
    request [RequestCode::CONSUMER_SEND_MSG_BACK] -> ();
}
