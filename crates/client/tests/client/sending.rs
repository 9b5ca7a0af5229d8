use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use kerolox_client::{Client, Codec, Error, Message, Producer, ResponseCode, Stored};

use crate::fixture::*;

#[tokio::test]
async fn a_message_arrives_whole_and_creates_its_topic() {
    let it = Fixture::without_topic().await;
    let message = Message::new(&*it.topic, vec![0, 1, 2, 255])
        .with_tag("paid")
        .with_key("k1")
        .with_key("ключ")
        .with_flag(-7)
        .with_property("région", "\"é\"\n😀");
    let receipt = it.producer.send(message).await.unwrap();

    let mut reader = it.reader().await.unwrap();
    let first = next(&mut reader).await;
    assert_eq!((first.queue(), first.offset()), (receipt.queue, receipt.offset));
    assert_eq!(first.offset_id(), receipt.offset_id);
    it.producer.send(first.to_message()).await.unwrap();
    for got in [first, next(&mut reader).await] {
        assert_eq!((got.topic(), got.body()), (&*it.topic, &[0, 1, 2, 255][..]));
        assert_eq!((&*got.id(), got.tag(), got.flag()), (&*receipt.id, Some("paid"), -7));
        assert_eq!(got.keys().collect::<Vec<_>>(), ["k1", "ключ"]);
        assert_eq!(got.properties().collect::<Vec<_>>(), [("région", "\"é\"\n😀")]);
    }
    assert_eq!(it.queues().await.len(), 4);
}

#[tokio::test]
async fn a_batch_is_stored_in_one_queue_with_an_id_for_each() {
    let it = Fixture::new(4).await;
    let batch = ["a", "b", "c"].map(|body| it.message(body).with_tag(body));
    let receipts = it.producer.send_batch(batch).await.unwrap();
    assert_eq!(receipts.len(), 3);

    let mut reader = it.reader().await.unwrap();
    for (receipt, body) in receipts.into_iter().zip(["a", "b", "c"]) {
        let got = next(&mut reader).await;
        assert_eq!((&*text(&got), got.tag(), &*got.id()), (body, Some(body), &*receipt.id));
        assert_eq!((got.queue(), got.offset()), (receipt.queue, receipt.offset));
        assert_eq!(got.offset_id(), receipt.offset_id);
    }
}

#[tokio::test]
async fn oneway_sends_are_written_before_the_client_closes() {
    let it = Fixture::new(2).await;
    let sender = it.other_client().await;
    let producer = sender.producer();
    for body in numbers(0..50) {
        producer.send_oneway(it.message(body)).await.unwrap();
    }
    sender.close().await;
    assert_eq!(sorted(take(&mut it.reader().await.unwrap(), 50).await), numbers(0..50));
}

#[tokio::test]
async fn every_callback_runs_once_even_after_one_panics() {
    let it = Fixture::new(4).await;
    let producer = Producer::builder(&it.client).in_flight_max(16).build().unwrap();
    producer.send_then(it.message("first"), |_| panic!("on purpose")).await;
    let (report, outcomes) = mpsc::channel();
    for body in numbers(0..200).into_iter().chain([String::new()]) {
        let report = report.clone();
        producer.send_then(it.message(body), move |outcome| report.send(outcome).unwrap()).await;
    }
    producer.flush().await;

    let (stored, refused): (Vec<_>, Vec<_>) = outcomes.try_iter().partition(Result::is_ok);
    assert_eq!((stored.len(), refused.len()), (200, 1));
    for id in 0..4 {
        assert_eq!(stored.iter().flatten().filter(|it| it.queue.id == id).count(), 50);
    }
}

#[tokio::test]
async fn a_key_picks_the_queue_that_java_picks() {
    let it = Fixture::new(7).await;
    // The keys' Java hashes are 99162322 and -2147483648.
    for (key, queue) in [("hello", 0), ("polygenelubricants", 2), ("hello", 0)] {
        let receipt = it.producer.send(it.message(key).ordered_by(key)).await.unwrap();
        assert_eq!(receipt.queue.id, queue);
    }
}

#[tokio::test]
async fn delayed_messages_are_not_early() {
    let it = Fixture::new(1).await;
    let (sent, delay) = (SystemTime::now(), Duration::from_millis(2100));
    let timers =
        [it.message("a").with_delay(delay), it.message("b").with_delivery_time(sent + delay)];
    for message in timers.into_iter().chain([it.message("level").with_delay_level(1)]) {
        it.producer.send(message).await.unwrap();
    }
    let mut reader = it.reader().await.unwrap();
    for _ in 0..3 {
        let got = next(&mut reader).await;
        // Apache RocketMQ rounds a timer down to its second.
        let least = Duration::from_millis(if text(&got) == "level" { 19 } else { 1000 });
        assert!(got.stored_at() >= sent + least, "{got:?}");
    }
}

#[tokio::test]
async fn compressed_bodies_arrive_plain_unless_they_pass_the_limit() {
    let it = Fixture::new(1).await;
    let body = "squeeze ".repeat(1000);
    for codec in [Codec::Zlib, Codec::Lz4, Codec::Zstd] {
        let producer = Producer::builder(&it.client).compress(codec).build().unwrap();
        producer.send(it.message(&body)).await.unwrap();
    }
    it.send(["plain"]).await;
    assert_eq!(take(&mut it.reader().await.unwrap(), 4).await, [&body, &body, &body, "plain"]);

    let wary = Client::builder(&it.name_server).timeout(PATIENCE).decompressed_bytes_max(7999);
    let mut consumer =
        wary.connect().await.unwrap().consumer(&*it.group, &*it.topic).await.unwrap();
    for expected in 0..3 {
        let error = consumer.next().await.unwrap().unwrap_err();
        assert!(matches!(error, Error::BadBody { offset, .. } if offset == expected), "{error}");
    }
    assert_eq!(take(&mut consumer, 1).await, ["plain"]);
    let mut dead_letters = it.client.reader(format!("%DLQ%{}", it.group)).await.unwrap();
    assert_eq!(take(&mut dead_letters, 3).await, [&*body; 3]);
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_nothing_is_stored() {
    let it = Fixture::new(1).await;
    let mut nowhere = it.queues().await.remove(0);
    nowhere.id = 9;
    let (send, batch) = (|one| it.producer.send(one), |two: [_; 2]| it.producer.send_batch(two));
    let large = || Message::new(&*it.topic, vec![0; 3 << 20]);
    for (error, cause) in [
        (send(Message::new("no spaces", "x")).await.err(), "contains ' '"),
        (send(it.message("x").to_queue(&nowhere)).await.err(), "no writable queue 9"),
        (
            batch([it.message("x"), Message::new("other", "x")]).await.err(),
            "message 2 of the batch",
        ),
        (
            batch([it.message("x"), it.message("x").with_delay_level(1)]).await.err(),
            "cannot be delayed",
        ),
        (batch([large(), large()]).await.err(), "past 4194304 bytes"),
        (it.producer.begin(it.message("x")).await.err(), "built with `transactions`"),
    ] {
        let error = error.expect(cause);
        assert!(error.to_string().contains(cause) && !error.may_be_stored(), "{error}");
    }

    let too_late = it.message("x").with_delay(Duration::from_secs(400 * 24 * 3600));
    let error = send(too_late).await.unwrap_err();
    assert_eq!(error.cause().code(), Some(ResponseCode::MESSAGE_ILLEGAL));
    assert_eq!((error.stored, error.attempts.len()), (Stored::No, 1));
    assert_eq!(send(it.message("first")).await.unwrap().offset, 0);
}
