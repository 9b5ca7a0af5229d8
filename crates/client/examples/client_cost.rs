//! Measures this process's CPU time per message, for `cargo xtask compare`: `client_cost NAMESRV`.
//!
//! It reads lines of `send TOPIC COUNT` and `consume TOPIC COUNT`, and answers each with a line of
//! JSON. `interop/java/bench/ClientCost.java` does the same with the stock client.
//! `lines TOPIC COUNT` sends what `kerolox send` makes of 100-byte lines: no tag and no key.

use std::error::Error;
use std::hint::black_box;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use kerolox_client::{Bytes, Client, Message, Producer, Text};
use rustix::time::{ClockId, clock_gettime};

const IN_FLIGHT: u32 = 256;
const BODY_BYTES: usize = 1024;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::connect(std::env::args().nth(1).ok_or("name a name server")?).await?;
    let producer = Producer::builder(&client).in_flight_max(IN_FLIGHT).build()?;
    for line in std::io::stdin().lines() {
        match line?.split(' ').collect::<Vec<_>>()[..] {
            ["send", topic, count] => send(&producer, topic.into(), count.parse()?, false).await?,
            ["lines", topic, count] => send(&producer, topic.into(), count.parse()?, true).await?,
            ["consume", topic, count] => consume(&client, topic, count.parse()?).await?,
            _ => return Err("expected `send TOPIC COUNT` or `consume TOPIC COUNT`".into()),
        }
    }
    Ok(())
}

async fn send(
    producer: &Producer,
    topic: Text,
    count: u64,
    as_lines: bool,
) -> Result<(), Box<dyn Error>> {
    let bytes = if as_lines { 100 } else { BODY_BYTES };
    let body = Bytes::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(bytes));
    let failure = Arc::new(OnceLock::new());
    let meter = Meter::start();
    for number in 0..count {
        let message = Message::new(topic.clone(), body.clone());
        let message = if as_lines {
            message
        } else {
            message.with_tag("tag0").with_key(format!("key-{number}"))
        };
        let failure = failure.clone();
        let note = move |outcome: Result<_, _>| _ = outcome.map_err(|error| failure.set(error));
        producer.send_then(message, note).await;
    }
    producer.flush().await;
    if let Some(error) = failure.get() {
        return Err(error.clone().into());
    }
    meter.report(count);
    Ok(())
}

/// As a new group, from its first message to its last.
async fn consume(client: &Client, topic: &str, count: u64) -> Result<(), Box<dyn Error>> {
    let mut consumer = client.consumer(format!("cost-{:x}", fastrand::u64(..)), topic).await?;
    let mut meter = None;
    for _ in 0..count {
        let message = consumer.next().await.ok_or("the stream ended")??;
        meter.get_or_insert_with(Meter::start);
        black_box(message.body());
        message.ack();
    }
    meter.ok_or("nothing to consume")?.report(count);
    Ok(consumer.close().await?)
}

struct Meter {
    started: Instant,
    cpu_seconds: f64,
}

impl Meter {
    fn start() -> Self {
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        Self { started: Instant::now(), cpu_seconds: cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9 }
    }

    fn report(self, count: u64) {
        let cpu_us = (Self::start().cpu_seconds - self.cpu_seconds) * 1e6 / count as f64;
        let rate = count as f64 / self.started.elapsed().as_secs_f64();
        println!(
            r#"{{"messages":{count},"messages_per_second":{rate},"cpu_us_per_message":{cpu_us}}}"#
        );
    }
}
