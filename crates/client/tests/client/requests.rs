//! Transactions and request-reply, in which the broker calls the producer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kerolox_client::{Decision, Producer, RequestError};

use crate::fixture::*;

#[tokio::test]
async fn only_a_committed_transaction_is_delivered() {
    let it = Fixture::new(1).await;
    let builder = Producer::builder(&it.client);
    let producer =
        builder.transactions(&*it.group, |_| async { Decision::Unknown }).build().unwrap();
    let kept = producer.begin(it.message("kept")).await.unwrap();
    producer.begin(it.message("undone")).await.unwrap().rollback().await.unwrap();
    it.send(["before"]).await;
    let id = kept.id().to_owned();
    kept.commit().await.unwrap();
    it.send(["after"]).await;

    let mut reader = it.reader().await.unwrap();
    assert_eq!(take(&mut reader, 1).await, ["before"]);
    assert_eq!(next(&mut reader).await.id(), id);
    assert_eq!(take(&mut reader, 1).await, ["after"]);
}

#[tokio::test]
async fn an_undecided_transaction_is_checked_with_the_producers_successor() {
    let it = Fixture::new(1).await;
    let builder = Producer::builder(&it.client);
    let first = builder.transactions(&*it.group, |_| async { Decision::Unknown }).build().unwrap();
    for body in ["undone", "kept"] {
        drop(first.begin(it.message(body)).await.unwrap());
    }
    drop(first);

    let undone = Arc::new(AtomicBool::new(false));
    let seen = undone.clone();
    let check = move |message: kerolox_client::Received| {
        let keep = message.body() == b"kept";
        seen.fetch_or(!keep, Ordering::Relaxed);
        async move { if keep { Decision::Commit } else { Decision::Rollback } }
    };
    let successor = it.other_client().await;
    let successor = Producer::builder(&successor).transactions(&*it.group, check).build().unwrap();
    successor.connect(&it.topic).await.unwrap();

    let mut reader = it.reader().await.unwrap();
    assert_eq!(take(&mut reader, 1).await, ["kept"]);
    eventually("the other check", async || undone.load(Ordering::Relaxed)).await;
    it.send(["after"]).await;
    assert_eq!(take(&mut reader, 1).await, ["after"]);
}

#[tokio::test]
async fn each_request_gets_its_own_reply() {
    let it = Fixture::new(2).await;
    let responder = it.other_client().await.producer();
    let mut consumer = it.consumer().await.unwrap();
    let answer = async {
        let requests = [next(&mut consumer).await, next(&mut consumer).await];
        for request in requests.into_iter().rev() {
            responder.reply(&request, text(&request).to_uppercase()).await.unwrap();
            request.ack();
        }
    };
    let ask = |body| it.producer.request(it.message(body), PATIENCE);
    let (one, two, ()) = tokio::join!(ask("one"), ask("two"), answer);
    assert_eq!([one.unwrap().body(), two.unwrap().body()], ["ONE", "TWO"]);
}

#[tokio::test]
async fn both_sides_learn_of_a_reply_that_comes_too_late() {
    let it = Fixture::new(1).await;
    let error = it.producer.request(it.message("anyone?"), Duration::ZERO).await.unwrap_err();
    assert!(
        matches!(&error, RequestError::Unanswered { receipt, .. } if receipt.offset == 0),
        "{error}"
    );
    it.send(["no request"]).await;

    let mut reader = it.reader().await.unwrap();
    let late = it.producer.reply(&*next(&mut reader).await, "me").await.unwrap_err();
    assert!(late.code().is_some(), "{late}");
    let unasked = it.producer.reply(&*next(&mut reader).await, "me").await.unwrap_err();
    assert!(unasked.to_string().contains("not a request"), "{unasked}");
}
