//! Consumer groups and their settings.

use serde::{Deserialize, Serialize};

/// One consumer group's settings on one broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupConfig {
    /// The group.
    pub group_name: String,
    /// Whether it may pull.
    pub consume_enable: bool,
    /// Whether it may pull in broadcasting mode.
    pub consume_broadcast_enable: bool,
    /// Whether members are told when the group changes.
    pub notify_consumer_ids_changed_enable: bool,
    /// The queues of its retry topic. With none, messages that it hands back are dropped.
    pub retry_queue_nums: i32,
    /// How often a message is tried again, unless the client says.
    pub retry_max_times: i32,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            group_name: String::new(),
            consume_enable: true,
            consume_broadcast_enable: true,
            notify_consumer_ids_changed_enable: true,
            retry_queue_nums: 1,
            retry_max_times: 16,
        }
    }
}
