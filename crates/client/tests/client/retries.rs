//! Messages that fail, and the handler form.

use std::sync::Arc;
use std::time::Duration;

use kerolox_client::Received;
use tokio::sync::{Semaphore, mpsc};

use crate::fixture::*;

#[tokio::test]
async fn a_message_is_retried_through_the_broker_until_it_is_a_dead_letter() {
    let it = Fixture::new(1).await;
    let receipt = it.producer.send(it.message("poison").with_tag("t")).await.unwrap();
    let mut consumer = it.consumer().tags("t").retries_max(2).await.unwrap();
    for retries in 0..3 {
        let got = next(&mut consumer).await;
        assert_eq!((got.retries(), got.topic(), &*got.id()), (retries, &*it.topic, &*receipt.id));
        got.retry_after(Duration::ZERO);
    }
    let topic = format!("%DLQ%{}", it.group);
    let dead = next(&mut it.client.reader(&*topic).await.unwrap()).await;
    assert_eq!((dead.topic(), dead.original_topic()), (&*topic, &*it.topic));

    it.producer.send(dead.to_message()).await.unwrap();
    let again = next(&mut consumer).await;
    assert_eq!((&*text(&again), again.retries()), ("poison", 0));
}

#[tokio::test]
async fn a_message_that_is_dropped_or_fails_or_panics_comes_again() {
    let it = Fixture::new(1).await;
    it.send(["dropped", "fails", "panics", "works"]).await;
    let mut consumer = it.consumer().await.unwrap();
    drop(next(&mut consumer).await);

    let (report, mut handled) = mpsc::unbounded_channel();
    let handling = consumer.handle(1, move |message: Received| {
        let report = report.clone();
        async move {
            match (&*text(&message), message.retries()) {
                ("fails", 0) => return Err("on purpose"),
                ("panics", 0) => panic!("on purpose"),
                (body, retries) => report.send(format!("{body} {retries}")).unwrap(),
            }
            Ok(())
        }
    });
    eventually("four messages", async || handled.len() >= 4).await;
    handling.close().await.unwrap();
    let handled = std::iter::from_fn(|| handled.try_recv().ok()).collect();
    assert_eq!(sorted(handled), ["dropped 1", "fails 1", "panics 1", "works 0"]);
    assert_eq!(it.committed(0).await, Some(4));
}

#[tokio::test]
async fn a_handler_runs_as_often_at_once_as_it_may_and_closing_waits_for_it() {
    let it = Fixture::new(1).await;
    it.producer.send_batch((0..20).map(|body| it.message(body))).await.unwrap();
    let [started, gate] = [(); 2].map(|()| Arc::new(Semaphore::new(0)));
    let handling = it.consumer().await.unwrap().handle(3, {
        let (started, gate) = (started.clone(), gate.clone());
        move |_| {
            started.add_permits(1);
            let gate = gate.clone();
            async move { gate.acquire().await.map(|pass| pass.forget()) }
        }
    });
    eventually("a commit", async || it.committed(0).await == Some(0)).await;
    eventually("three calls", async || started.available_permits() >= 3).await;
    assert_eq!(started.available_permits(), 3);

    tokio::join!(biased; handling.close(), async { gate.add_permits(20) }).0.unwrap();
    assert_eq!((started.available_permits(), it.committed(0).await), (3, Some(3)));
}

#[tokio::test]
async fn an_ordered_queue_waits_for_a_failing_message_until_it_is_a_dead_letter() {
    let it = Fixture::new(1).await;
    it.send(["shaky", "poison", "fine"]).await;
    let builder = it.consumer().ordered().retries_max(2).retry_pause(Duration::from_millis(10));
    let (report, mut calls) = mpsc::unbounded_channel();
    let mut handling = builder.until_end().await.unwrap().handle(4, move |message: Received| {
        let call = format!("{} {}", text(&message), message.retries());
        report.send(call.clone()).unwrap();
        async move { if ["shaky 1", "fine 0"].contains(&&*call) { Ok(()) } else { Err(call) } }
    });
    tokio::time::timeout(PATIENCE, handling.finished()).await.unwrap();
    handling.close().await.unwrap();
    assert_eq!(
        Vec::from_iter(std::iter::from_fn(|| calls.try_recv().ok())),
        ["shaky 0", "shaky 1", "poison 0", "poison 1", "poison 2", "fine 0"]
    );
    let mut dead_letters = it.client.reader(format!("%DLQ%{}", it.group)).await.unwrap();
    assert_eq!(take(&mut dead_letters, 1).await, ["poison"]);
}
