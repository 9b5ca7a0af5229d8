//! Counts and logs the messages that expired before they were read.

use std::cmp::Reverse;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use kerolox_store::{Expired, QueueNumber};

use crate::broker::Core;

/// The topics that get a line of their own.
const LINES_MAX: usize = 10;

/// For each queue, how many messages its slowest group missed, and that group. Without a group, all are missed.
#[derive(Default)]
pub(super) struct Unread(HashMap<QueueNumber, (u64, Option<String>)>);

impl Unread {
    pub(super) fn add(&mut self, core: &Core, expired: &[Expired]) {
        let offsets = core.offsets.lock();
        let mut slowest: HashMap<QueueNumber, (u64, &str)> = HashMap::default();
        for (group, queue, offset) in offsets.all() {
            let known = slowest.entry(queue).or_insert((offset, group));
            *known = (*known).min((offset, group));
        }
        for Expired { queue, offsets } in expired {
            let (read_until, group) = slowest.get(queue).copied().unzip();
            let missed = offsets.end.saturating_sub(offsets.start.max(read_until.unwrap_or(0)));
            if missed > 0 {
                let total = self.0.entry(*queue).or_default();
                *total = (total.0 + missed, group.map(String::from));
            }
        }
    }

    /// Hidden queues and those of deleted topics are left out, since nobody could read them.
    pub(super) fn report(self, core: &Core) {
        if self.0.is_empty() {
            return;
        }
        let topics: Vec<_> = core.catalog.read().topics().cloned().collect();
        let by_topic = topics.iter().filter_map(|topic| {
            let queues = || topic.queues.iter().filter_map(|queue| self.0.get(queue));
            let (_, group) = queues().max()?;
            Some((queues().map(|it| it.0).sum::<u64>(), &topic.config.topic_name, group))
        });
        let mut by_topic: Vec<_> = by_topic.collect();
        by_topic.sort_unstable_by_key(|it| Reverse(it.0));
        core.expired_unread.fetch_add(by_topic.iter().map(|it| it.0).sum(), Ordering::Relaxed);

        let (named, others) = by_topic.split_at(by_topic.len().min(LINES_MAX));
        for (count, topic, group) in named {
            let reader = match group {
                Some(group) => format!("the group {group:?} is furthest behind"),
                None => "no group has an offset there".into(),
            };
            tracing::warn!("{count} messages of the topic {topic:?} expired unread: {reader}");
        }
        if !others.is_empty() {
            let count: u64 = others.iter().map(|it| it.0).sum();
            tracing::warn!("{count} messages of {} more topics expired unread", others.len());
        }
    }
}
