//! Messages, as they are sent and as they are received.

mod compression;
mod id;
mod outgoing;
mod received;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use compression::Codec;
pub(crate) use compression::decompress;
use kerolox_protocol::message::properties as names;
pub use outgoing::Message;
pub(crate) use outgoing::Placement;
pub use received::Received;

/// Ties a reply to its request.
pub(crate) const CORRELATION_ID: &str = "CORRELATION_ID";
/// How long a requester waits, in milliseconds.
pub(crate) const TIME_TO_LIVE: &str = "TTL";
/// `reply` on a reply.
pub(crate) const MESSAGE_TYPE: &str = "MSG_TYPE";

/// Whether brokers or clients give the property `name` a meaning.
fn is_reserved(name: &str) -> bool {
    name.starts_with("TIMER_")
        || matches!(
            name,
            names::TAGS
                | names::KEYS
                | names::UNIQUE_KEY
                | names::CLUSTER
                | names::REGION
                | names::TRACE_ON
                | names::DELAY_LEVEL
                | names::REAL_TOPIC
                | names::REAL_QUEUE_ID
                | names::PRIORITY
                | names::RETRY_TOPIC
                | names::ORIGIN_MESSAGE_ID
                | names::TRANSACTIONAL
                | names::PRODUCER_GROUP
                | names::CHECK_IMMUNITY_SECONDS
                | names::TRANSACTION_CHECKS
                | names::REPLY_TO_CLIENT
                | names::PUSH_REPLY_TIME
                | CORRELATION_ID
                | TIME_TO_LIVE
                | MESSAGE_TYPE
                | "WAIT"
                | "MIN_OFFSET"
                | "MAX_OFFSET"
                | "RECONSUME_TIME"
                | "MAX_RECONSUME_TIMES"
                | "CONSUME_START_TIME"
                | "__transactionId__"
        )
}

pub(crate) fn now_ms() -> i64 {
    unix_ms(SystemTime::now())
}

pub(crate) fn unix_ms(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
}

pub(crate) fn from_unix_ms(ms: i64) -> SystemTime {
    let since = Duration::from_millis(ms.max(0) as u64);
    UNIX_EPOCH.checked_add(since).unwrap_or(UNIX_EPOCH)
}
