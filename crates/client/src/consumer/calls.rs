//! What brokers ask of a consumer. Anything else is refused as unsupported.

use std::sync::{Arc, Weak};

use kerolox_protocol::requests::consumer::{
    ClientOffsets, ClientQueue, GetClientOffsets, GetRunningInfo, OffsetTable, ResetClientOffsets,
    RunningInfo,
};
use kerolox_protocol::requests::membership::NotifyConsumersChanged;
use kerolox_protocol::{Json, Refusal, Request, ResponseCode};
use kerolox_remoting::{Connection, Event, Router};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::inbox::Phase;
use super::shared::Shared;

pub(super) fn router(consumer: &Weak<Shared>, reconsider: &Arc<Notify>) -> Router {
    let (on_notice, on_connection) = (reconsider.clone(), reconsider.clone());
    Router::new()
        .on(move |_: NotifyConsumersChanged, _| {
            on_notice.notify_one();
            Ok(())
        })
        // A notice may have been missed while there was no connection.
        .on_event(move |_, event| {
            if matches!(event, Event::Connected) {
                on_connection.notify_one();
            }
        })
        .on(handler(consumer, |request: &ResetClientOffsets| &request.group, reset))
        .on(handler(consumer, |request: &GetClientOffsets| &request.group, offsets))
        .on(handler(consumer, |request: &GetRunningInfo| &request.group, running_info))
}

fn handler<R: Request>(
    consumer: &Weak<Shared>,
    group_of: fn(&R) -> &str,
    answer: fn(&Shared, R) -> Result<R::Reply, Refusal>,
) -> impl Fn(R, &Connection) -> Result<R::Reply, Refusal> + use<R> {
    let consumer = consumer.clone();
    move |request, _| match consumer.upgrade() {
        Some(consumer) if consumer.options.group() == group_of(&request) => {
            answer(&consumer, request)
        }
        _ => Err(Refusal::new(
            ResponseCode::SYSTEM_ERROR,
            format!("this client is not in the group {:?}", group_of(&request)),
        )),
    }
}

fn reset(consumer: &Shared, request: ResetClientOffsets) -> Result<(), Refusal> {
    for (queue, offset) in request.offsets.parse()?.offset_table {
        consumer.inbox(|inbox| inbox.seek(&queue.into(), offset.max(0) as u64));
    }
    Ok(())
}

fn offsets(consumer: &Shared, request: GetClientOffsets) -> Result<Json<ClientOffsets>, Refusal> {
    let of_topic = consumer.status().into_iter().filter(|it| it.queue.topic == request.topic);
    let table = of_topic.filter_map(|it| Some(((&it.queue).into(), it.position? as i64))).collect();
    Ok(Json::new(&ClientOffsets { message_queue_table: OffsetTable(table) }))
}

fn running_info(consumer: &Shared, _: GetRunningInfo) -> Result<Json<RunningInfo>, Refusal> {
    let properties = [
        ("PROP_CLIENT_VERSION", concat!("kerolox-client ", env!("CARGO_PKG_VERSION")).into()),
        ("PROP_CONSUME_TYPE", "CONSUME_PASSIVELY".into()),
        ("PROP_CONSUMEORDERLY", consumer.options.is_ordered.to_string()),
        ("PROP_CONSUMER_START_TIMESTAMP", consumer.started_ms.to_string()),
        ("PROP_NAMESERVER_ADDR", consumer.client.0.options.name_servers.join(";")),
    ];
    let mq_table = consumer.inbox(|inbox| {
        let open = inbox.slots().filter(|slot| slot.phase == Phase::Open);
        open.map(|slot| {
            let window = &slot.window;
            let if_any = |offset: u64| if window.messages() > 0 { offset as i64 } else { 0 };
            let queue = ClientQueue {
                commit_offset: window.position() as i64,
                cached_msg_min_offset: if_any(window.position()),
                cached_msg_max_offset: if_any(window.next_offset().saturating_sub(1)),
                cached_msg_count: window.messages() as i64,
                locked: slot.is_locked(Instant::now()),
                dropped: false,
                last_pull_timestamp: slot.pulled_ms,
                // Acknowledging reads no clock. Tools look here for a stuck queue, whose pulls stop too.
                last_consume_timestamp: slot.pulled_ms,
            };
            ((&slot.queue).into(), queue)
        })
        .collect()
    });
    Ok(Json::new(&RunningInfo {
        properties: properties.map(|(name, value)| (name.into(), value)).into(),
        subscription_set: consumer.subscription_data(),
        mq_table,
        ..RunningInfo::default()
    }))
}
