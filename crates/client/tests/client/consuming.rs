//! One consumer: where it starts, what it gets, and what it commits.

use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use kerolox_client::{Error, Message, ResponseCode, Start};
use kerolox_protocol::requests::progress::{GetTopicGroups, ResetOffsets};

use crate::fixture::*;

#[tokio::test]
async fn an_offset_is_never_committed_past_an_unacknowledged_message() {
    let it = Fixture::new(1).await;
    it.send(numbers(0..5)).await;
    let mut consumer = it.consumer().grace(Duration::ZERO).await.unwrap();
    take(&mut consumer, 2).await;
    let held = next(&mut consumer).await;
    take(&mut consumer, 2).await;
    eventually("the regular commit", async || it.committed(0).await == Some(2)).await;
    consumer.commit().await.unwrap();
    consumer.close().await.unwrap();
    drop(held);
    assert_eq!(it.committed(0).await, Some(2));

    assert_eq!(take(&mut it.consumer().await.unwrap(), 3).await, numbers(2..5));
    eventually("the dropped consumer's commit", async || it.committed(0).await == Some(5)).await;
}

#[tokio::test]
async fn closing_waits_for_the_messages_that_are_out_and_not_for_prefetched_ones() {
    let it = Fixture::new(1).await;
    it.send(numbers(0..5)).await;
    let mut consumer = it.consumer().await.unwrap();
    let held = next(&mut consumer).await;
    let acknowledge_late = async {
        eventually("a first commit", async || it.committed(0).await == Some(0)).await;
        held.ack();
    };
    tokio::join!(consumer.close(), acknowledge_late).0.unwrap();
    assert_eq!(it.committed(0).await, Some(1));
}

#[tokio::test]
async fn a_new_group_starts_where_it_is_told_and_an_old_one_where_it_was() {
    let it = Fixture::new(1).await;
    it.send(["old"]).await;
    let stored = next(&mut it.reader().await.unwrap()).await.stored_at();
    let later = stored + Duration::from_millis(1);
    eventually("the clock to move", async || SystemTime::now() > later).await;
    it.send(["recent"]).await;
    it.consumer().start(Start::Last).await.unwrap().close().await.unwrap();
    it.send(["new"]).await;

    assert_eq!(take(&mut it.consumer().start(Start::Last).await.unwrap(), 1).await, ["new"]);
    for (start, first) in
        [(Start::First, "old"), (Start::Time(later), "recent"), (Start::Offset(2), "new")]
    {
        assert_eq!(take(&mut it.reader().start(start).await.unwrap(), 1).await, [first]);
    }
}

#[tokio::test]
async fn a_topic_that_appears_later_is_read_from_its_start() {
    let it = Fixture::without_topic().await;
    let mut consumer = it.consumer().start(Start::Last).await.unwrap();
    assert!(matches!(it.reader().until_end().await, Err(Error::NoTopic { .. })));
    it.send(["first"]).await;
    assert_eq!(take(&mut consumer, 1).await, ["first"]);
}

#[tokio::test]
async fn each_topic_has_its_own_filter_and_what_it_skips_is_committed() {
    let it = Fixture::new(1).await;
    let other = format!("{}-other", it.topic);
    it.create_topic(&other, 1).await;
    // "Aa" and "BB" have one hash.
    for (total, tag) in ["Aa", "BB", "c", "d"].into_iter().enumerate() {
        it.producer.send(it.message(tag).with_tag(tag)).await.unwrap();
        let priced = Message::new(&*other, format!("total {total}"));
        it.producer.send(priced.with_property("total", total.to_string())).await.unwrap();
    }
    let mut consumer = it.consumer().tags("Aa || c").topic(&*other).sql("total > 2").await.unwrap();
    assert_eq!(sorted(take(&mut consumer, 3).await), ["Aa", "c", "total 3"]);
    eventually("the commit", async || it.committed(0).await == Some(4)).await;
}

#[tokio::test]
async fn mistakes_are_named_at_the_start() {
    let it = Fixture::new(1).await;
    let error = it.consumer().sql("total >").await.unwrap_err();
    assert_eq!(error.code(), Some(ResponseCode::SUBSCRIPTION_PARSE_FAILED), "{error}");

    let mut absent = it.queues().await.remove(0);
    absent.id = 5;
    for (builder, cause) in [
        (it.consumer().tags(" || "), "is empty"),
        (it.consumer().topic(&*it.topic), "twice"),
        (it.consumer().prefetch(0), "at least 1"),
        (it.client.consumer("a b", &*it.topic), "contains ' '"),
        (it.client.reader("other").assign([absent.clone()]), "is not in a topic"),
        (it.reader().assign([absent]), "no readable queue 5"),
    ] {
        let error = builder.await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_reader_reads_to_the_end_and_leaves_no_group_behind() {
    let it = Fixture::new(3).await;
    it.send(numbers(0..10)).await;
    let mut reader = it.reader().until_end().await.unwrap();
    it.send(["too late"]).await;
    let bodies = (&mut reader).map_ok(|message| text(&message)).try_collect().await.unwrap();
    assert_eq!(sorted(bodies), numbers(0..10));
    reader.close().await.unwrap();

    let groups = it.broker.call(&GetTopicGroups { topic: it.topic.as_str().into() }).await;
    assert_eq!(groups.unwrap().parse().unwrap().group_list, [].into());
}

#[tokio::test]
async fn an_assigned_queue_can_be_moved_back_and_forth() {
    let it = Fixture::new(2).await;
    let queues = it.queues().await;
    it.producer.send(it.message("elsewhere").to_queue(&queues[0])).await.unwrap();
    let batch = numbers(0..5).into_iter().map(|body| it.message(body).to_queue(&queues[1]));
    it.producer.send_batch(batch).await.unwrap();

    let mut consumer = it.consumer().assign([queues[1].clone()]).await.unwrap();
    let before_the_seek = next(&mut consumer).await;
    assert_eq!(consumer.seek(&queues[1], Start::Offset(3)).await.unwrap(), 3);
    assert_eq!(take(&mut consumer, 2).await, numbers(3..5));
    consumer.seek(&queues[1], Start::First).await.unwrap();
    let again = next(&mut consumer).await;
    before_the_seek.ack();
    assert_eq!((again.offset(), consumer.status()[0].position), (0, Some(0)));
    again.ack();

    assert!(consumer.seek(&queues[0], Start::First).await.is_err());
    consumer.close().await.unwrap();
    assert_eq!([it.committed(0).await, it.committed(1).await], [None, Some(1)]);
}

#[tokio::test]
async fn prefetch_is_bounded_in_messages_and_in_bytes() {
    let it = Fixture::new(1).await;
    let batch = numbers(0..600).into_iter().map(|body| it.message(body));
    it.producer.send_batch(batch).await.unwrap();

    // A limit in bytes can be passed by one reply.
    for (limited, most) in [(it.reader().prefetch(10), 10), (it.reader().prefetch_bytes(1), 256)] {
        let mut reader = limited.await.unwrap();
        for expected in numbers(0..600) {
            assert_eq!(text(&*next(&mut reader).await), expected);
            // A round trip, in which a consumer without a bound would pull more.
            if expected.ends_with("00") {
                it.committed(0).await;
            }
            assert!(reader.status()[0].unacknowledged <= most);
        }
    }
}

#[tokio::test]
async fn an_operators_reset_moves_a_running_consumer() {
    let it = Fixture::new(1).await;
    it.send(numbers(0..2)).await;
    let mut consumer = it.consumer().await.unwrap();
    take(&mut consumer, 2).await;
    let (topic, group) = (it.topic.as_str().into(), it.group.as_str().into());
    let reset =
        ResetOffsets { topic, group, time_ms: 0, force: true, queue_id: None, offset: None };
    it.broker.call(&reset).await.unwrap();
    // Wakes the pull that Apache RocketMQ holds.
    it.send(numbers(2..3)).await;
    assert_eq!(take(&mut consumer, 3).await, numbers(0..3));
}
