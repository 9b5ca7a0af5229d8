//! Queue locks, with which an ordered consumer keeps a queue to itself.

use serde::{Deserialize, Serialize};

use super::topic::MessageQueue;
use crate::{Json, RequestCode, payload};

payload! {
    /// Takes or renews locks. One lapses 60 s after its last renewal.
    pub struct LockQueues {
        body => claim: Json<QueueClaim>,
    }
    request [RequestCode::LOCK_BATCH_MQ] -> Json<LockedQueues>;

    /// Gives locks up.
    pub struct UnlockQueues {
        body => claim: Json<QueueClaim>,
    }
    request [RequestCode::UNLOCK_BATCH_MQ] -> ();
}

/// Queues that one member of a group wants, or gives up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueClaim {
    /// The group.
    pub consumer_group: String,
    /// The member.
    pub client_id: String,
    /// The queues.
    pub mq_set: Vec<MessageQueue>,
}

/// The part of a claim that was granted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LockedQueues {
    /// Each as it was asked for.
    #[serde(rename = "lockOKMQSet")]
    pub queues: Vec<MessageQueue>,
}
