//! A member's life: finding its cluster, running Raft in it, and stopping.

mod founding;
mod leading;
mod proposing;
pub(crate) mod roster;

use std::sync::Arc;

pub use founding::Promotion;
use kerolox_protocol::requests::cluster::MemberRole;
pub(crate) use leading::HandOver;
use openraft::LogIdOptionExt;
use tokio::sync::{mpsc, oneshot};

use crate::context::{Context, metrics};
use crate::storage::{Log, Machine};
use crate::transport::Network;
use crate::types::Raft;
use crate::{Change, ClusterError};

const SUPERSEDED: &str = "another member was promoted by force, so this one's log may hold batches that the \
    cluster lacks; to have it join again, empty its data directory";

/// Takes the outcome of an operator's order.
pub(crate) type Reply<T> = oneshot::Sender<Result<T, ClusterError>>;

/// What operators ask for that interrupts a member's work.
pub(crate) struct Orders {
    pub(crate) hand_overs: mpsc::Receiver<HandOver>,
    pub(crate) promotions: mpsc::Receiver<Reply<Promotion>>,
}

/// Returns only if this member can take no further part, with the reason.
pub(crate) async fn live(context: &Arc<Context>, orders: &mut Orders) -> String {
    if context.ballot.get().is_superseded {
        return SUPERSEDED.into();
    }
    let founded = founding::find_cluster(context).await;
    let mut outcome = founded.map_err(|error| format!("cannot found the cluster: {error}"));
    while outcome.is_ok() {
        outcome = serve(context, orders).await;
    }
    outcome.unwrap_err()
}

/// Runs Raft until this member is promoted by force.
async fn serve(context: &Arc<Context>, orders: &mut Orders) -> Result<(), String> {
    let config = context.config.raft().validate().expect("the time limits were checked");
    let log = Log::new(context.replica.clone(), context.ballot.clone());
    let (accepted, machine) = (log.accepted.subscribe(), Machine(context.replica.clone()));
    let network = Network { context: context.clone(), accepted: accepted.clone() };
    let raft = Raft::new(context.node, config.into(), network, log, machine).await;
    let raft = raft.map_err(|error| format!("replication cannot start: {error}"))?;
    context.raft.send_replace(Some(raft.clone()));
    context.set_problem(None);

    let (reply, promotion) = tokio::select! {
        biased;
        () = context.superseded.cancelled() => {
            // Or else it would lead again after a restart at which the other is down.
            context.replica.resign("another member was promoted in this broker's place");
            let noted = context.ballot.change(|record| record.is_superseded = true).await;
            return Err(noted.map_or_else(|error| format!("{SUPERSEDED}; {error}"), |()| SUPERSEDED.into()));
        }
        fatal = observe(context, &raft) => return Err(format!("replication has stopped: {fatal}")),
        never = leading::lead_when_elected(context, &raft, accepted, &mut orders.hand_overs) => match never {},
        never = roster::maintain(context, &raft) => match never {},
        order = founding::promotion_order(context, &mut orders.promotions) => order,
    };
    // However long it takes, since Raft must add nothing to the log from here on.
    _ = raft.shutdown().await;
    halt(context).await;
    let promoted = founding::promote(context, &metrics(&raft)).await;
    let promoted = promoted.map_err(|error| format!("the promotion failed: {error}"));
    _ = reply.send(promoted.clone().map(|()| promotion).map_err(ClusterError::OutcomeUnknown));
    promoted
}

/// Ends any leadership, and then Raft.
pub(crate) async fn halt(context: &Context) {
    context.replica.resign("this broker has stopped leading");
    let raft = context.raft.send_replace(None);
    context.herald.tell(Change::Following).await;
    if let Some(raft) = raft {
        // It may be waiting for a disk, which only closing the store gives up on.
        _ = tokio::time::timeout(context.config.stall_max(), raft.shutdown()).await;
    }
    context.set_role(None);
}

/// Keeps the status fresh, and tells Raft what retention has deleted. Returns what stopped Raft.
async fn observe(context: &Context, raft: &Raft) -> String {
    let mut votes = raft.watch_vote_progress();
    loop {
        let metrics = metrics(raft);
        if let Some(failure) = context.replica.store().health().failure {
            return failure.to_string();
        }
        if let Err(fatal) = metrics.running_state {
            return fatal.to_string();
        }
        context.publish();
        // Raft must have learned that those batches are applied.
        let base = context.replica.base().0.index;
        if (metrics.snapshot.next_index() + 1..=metrics.last_applied.next_index()).contains(&base) {
            _ = raft.trigger().snapshot().await;
        }
        let has_leader = context.status.borrow().leader.is_some();
        if has_leader {
            context.links.release();
        }
        // A new leader's first request is what makes it known.
        let pause = context.config.tick() / if has_leader { 1 } else { 10 };
        tokio::select! {
            Ok(()) = votes.changed() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

/// Shows that this member has stopped, and why if it was not told to.
pub(crate) fn stopped(context: &Context, problem: Option<String>) {
    problem.iter().for_each(|problem| tracing::error!("{problem}"));
    context.condition.lock().problem = problem;
    context.set_role(Some(MemberRole::Stopped));
}
