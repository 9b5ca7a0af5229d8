//! Queue locks for ordered consumers.

use std::time::Instant;

use kerolox_protocol::requests::lock::{LockQueues, LockedQueues, QueueClaim, UnlockQueues};
use kerolox_protocol::requests::topic::MessageQueue;
use kerolox_protocol::{Json, Refusal, names};
use kerolox_remoting::Connection;
use kerolox_store::QueueNumber;

use super::membership::check_client_id;
use crate::broker::Core;

pub(super) fn lock_queues(
    core: &Core,
    request: LockQueues,
    _: &Connection,
) -> Result<Json<LockedQueues>, Refusal> {
    let (QueueClaim { consumer_group, client_id, .. }, mut queues) = resolve(core, &request.claim)?;
    {
        let (mut locks, now) = (core.locks.lock(), Instant::now());
        let mut log = core.sequencer()?;
        queues.retain(|(_, queue)| locks.lock(&consumer_group, *queue, &client_id, now, &mut log));
    }
    Ok(Json::new(&LockedQueues { queues: queues.into_iter().map(|(asked, _)| asked).collect() }))
}

pub(super) fn unlock_queues(
    core: &Core,
    request: UnlockQueues,
    _: &Connection,
) -> Result<(), Refusal> {
    let (QueueClaim { consumer_group, client_id, .. }, queues) = resolve(core, &request.claim)?;
    let mut locks = core.locks.lock();
    let mut log = core.sequencer()?;
    queues
        .into_iter()
        .for_each(|(_, queue)| locks.unlock(&consumer_group, queue, &client_id, &mut log));
    Ok(())
}

/// The claim, and those of its queues that exist.
fn resolve(
    core: &Core,
    claim: &Json<QueueClaim>,
) -> Result<(QueueClaim, Vec<(MessageQueue, QueueNumber)>), Refusal> {
    let mut claim = claim.parse()?;
    names::check_group(&claim.consumer_group)?;
    check_client_id(&claim.client_id)?;
    let catalog = core.catalog.read();
    let existing = |asked: MessageQueue| {
        catalog.queue(&asked.topic, asked.queue_id).ok().map(|queue| (asked, queue))
    };
    let queues = std::mem::take(&mut claim.mq_set).into_iter().filter_map(existing).collect();
    Ok((claim, queues))
}
