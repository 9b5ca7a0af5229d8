//! `cargo xtask interop` runs this last, and kills its server for it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kerolox_client::{Client, Message, Received};

use crate::fixture::*;

#[tokio::test]
async fn producers_and_consumers_carry_on_after_a_restart_under_load() {
    let mut it = Fixture::new(4).await;
    let ordered = it.client.consumer(format!("{}-ordered", it.group), &*it.topic).ordered();
    let mut consumers = Vec::new();
    for builder in [it.consumer(), ordered, it.reader()] {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let log = seen.clone();
        let handling = builder.await.unwrap().handle(2, move |message: Received| {
            log.lock().unwrap().insert(text(&message));
            async { Ok::<_, String>(()) }
        });
        consumers.push((handling, seen));
    }

    let producer = Client::connect(&it.name_server).await.unwrap().producer();
    let (topic, is_back) = (it.topic.clone(), AtomicBool::new(false));
    let load = async {
        let (mut stored, mut stored_since) = (BTreeSet::new(), 0);
        let mut bodies = (0..).map(|number: u64| number.to_string());
        while stored_since < 20 {
            let body = bodies.next().unwrap();
            if producer.send(Message::new(&*topic, body.clone())).await.is_ok() {
                stored.insert(body);
                stored_since += u32::from(is_back.load(Ordering::Relaxed));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        stored
    };
    let restart = async {
        eventually("some messages", async || consumers[0].1.lock().unwrap().len() >= 10).await;
        it.restart_server().await;
        is_back.store(true, Ordering::Relaxed);
    };
    let (stored, ()) = tokio::join!(load, restart);
    for (_, seen) in &consumers {
        eventually("every stored message", async || stored.is_subset(&seen.lock().unwrap())).await;
    }

    // The group knows its old member again, and the broker knows the old producer.
    let newcomer = it.consumer().await.unwrap();
    let shares = || [consumers[0].0.consumer(), &newcomer].map(|member| it.queues_of(member).len());
    eventually("a rebalance", async || shares() == [2, 2]).await;
    let mut responder = it.reader().tags("ask").await.unwrap();
    let answer = async { it.producer.reply(&*next(&mut responder).await, "yes").await.unwrap() };
    let (reply, ()) =
        tokio::join!(producer.request(it.message("?").with_tag("ask"), PATIENCE), answer);
    assert_eq!(reply.unwrap().body(), "yes");
}
