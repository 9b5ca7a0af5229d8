//! This client beside the stock Java and Go ones. `cargo xtask interop` builds those and runs this.

#[path = "client/fixture.rs"]
pub mod fixture;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fixture::*;
use kerolox_client::{Codec, Handling, Producer, Queue, Received};

const QUEUES: usize = 12;
const FILTER: &str = "wanted || also";

/// Who received each body, once for every time.
type Log = Arc<Mutex<BTreeMap<String, Vec<&'static str>>>>;

/// A stock consumer, which prints `got BODY` for each message and ends with its standard input.
struct Stock(Child);

impl Stock {
    fn java(it: &Fixture, log: &Log) -> Self {
        let mut command = Command::new("java");
        command.env("CLASSPATH", env::var_os("INTEROP_JAVA_CLASSPATH").unwrap());
        command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-Duser.home=."]);
        Self::start("java", command.arg("member.Member"), it, log)
    }

    fn go(it: &Fixture, log: &Log) -> Self {
        Self::start("go", Command::new(env::var_os("INTEROP_GO").unwrap()).arg("--member"), it, log)
    }

    fn start(name: &'static str, command: &mut Command, it: &Fixture, log: &Log) -> Self {
        command.args([&it.group, &it.topic, FILTER]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (lines, log) = (BufReader::new(child.stdout.take().unwrap()).lines(), log.clone());
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                if let Some(body) = line.strip_prefix("got ") {
                    log.lock().unwrap().entry(body.into()).or_default().push(name);
                }
            }
        });
        Self(child)
    }

    fn order(&mut self, line: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    fn leave(&mut self) {
        self.0.stdin = None;
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

async fn rust(name: &'static str, id: &str, it: &Fixture, log: &Log) -> Handling {
    let log = log.clone();
    it.consumer().tags(FILTER).member_id(id).await.unwrap().handle(4, move |message: Received| {
        log.lock().unwrap().entry(text(&message)).or_default().push(name);
        async { Ok::<_, String>(()) }
    })
}

/// Sends rounds of one message to every queue.
struct Load<'a> {
    it: &'a Fixture,
    queues: Vec<Queue>,
    log: &'a Log,
    rounds: usize,
}

impl Load<'_> {
    /// Goes on until, for many rounds, each queue has had one reader and `members` have had even shares.
    async fn until_divided_among(&mut self, members: &[&str]) {
        let (started, first) = (std::time::Instant::now(), self.rounds);
        let is_settled = |load: &Self| {
            // The latest rounds are left out: a second copy of those could still be on its way.
            let mut rounds = (load.rounds - 30..load.rounds - 10).map(|round| load.readers(round));
            let readers = rounds.next().unwrap();
            let share = |member| readers.iter().filter(|it| **it == [member]).count();
            rounds.all(|others| others == readers)
                && members.iter().all(|member| share(*member) == QUEUES / members.len())
        };
        while self.rounds < first + 30 || !is_settled(self) {
            let last = || self.readers(self.rounds.saturating_sub(10));
            assert!(started.elapsed() < PATIENCE, "not divided among {members:?}: {:?}", last());
            let sends = self.queues.iter().map(|queue| {
                let tagged = |tag, body| self.it.message(body).with_tag(tag).to_queue(queue);
                let wanted = tagged("wanted", format!("{}/{}", self.rounds, queue.id));
                self.it.producer.send_batch([wanted, tagged("other", "unwanted".into())])
            });
            futures_util::future::try_join_all(sends).await.unwrap();
            self.rounds += 1;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    fn readers(&self, round: usize) -> Vec<Vec<&'static str>> {
        let log = self.log.lock().unwrap();
        (0..QUEUES)
            .map(|id| log.get(&format!("{round}/{id}")).cloned().unwrap_or_default())
            .collect()
    }
}

#[tokio::test]
async fn a_group_of_rust_java_and_go_rebalances_under_load_and_misses_nothing() {
    let (it, log) = (Fixture::new(QUEUES as i32).await, Log::default());
    let mut load = Load { it: &it, queues: it.queues().await, log: &log, rounds: 0 };
    // The ids sort before and after those of the stock clients, which begin with an address.
    let first = rust("first", "!", &it, &log).await;
    load.until_divided_among(&["first"]).await;
    let (mut java, mut go) = (Stock::java(&it, &log), Stock::go(&it, &log));
    load.until_divided_among(&["first", "java", "go"]).await;
    let last = rust("last", "~", &it, &log).await;
    load.until_divided_among(&["first", "java", "go", "last"]).await;
    first.close().await.unwrap();
    java.leave();
    load.until_divided_among(&["go", "last"]).await;
    go.leave();
    load.until_divided_among(&["last"]).await;

    let sent: BTreeSet<String> =
        (0..load.rounds * QUEUES).map(|at| format!("{}/{}", at / QUEUES, at % QUEUES)).collect();
    let received = || log.lock().unwrap().keys().cloned().collect::<BTreeSet<_>>();
    eventually("the last round", async || !load.readers(load.rounds - 1).contains(&vec![])).await;
    assert_eq!(Vec::from_iter(sent.symmetric_difference(&received())), [""; 0]);
    last.close().await.unwrap();
}

#[tokio::test]
async fn java_and_rust_read_each_others_codecs_and_answer_each_others_requests() {
    let (it, log) = (Fixture::new(1).await, Log::default());
    let mut java = Stock::java(&it, &log);
    let other = format!("{}-other", it.topic);
    it.create_topic(&other, 1).await;
    let mut reader = it.client.reader(&*other).await.unwrap();
    let has_got = async |body: &str| {
        eventually("Java to get it", async || log.lock().unwrap().contains_key(body)).await;
    };

    for (codec, name) in [(Codec::Zlib, "ZLIB"), (Codec::Lz4, "LZ4"), (Codec::Zstd, "ZSTD")] {
        let body = name.repeat(2000);
        let producer = Producer::builder(&it.client).compress(codec).build().unwrap();
        producer.send(it.message(&body).with_tag("also")).await.unwrap();
        has_got(&body).await;
        java.order(&format!("send {other} {body} {name}"));
        assert_eq!(take(&mut reader, 1).await, [body]);
    }

    let reply = it.producer.request(it.message("ping").with_tag("also"), PATIENCE).await.unwrap();
    assert_eq!(reply.body(), "PING");
    java.order(&format!("request {other} pong"));
    let request = next(&mut reader).await;
    it.producer.reply(&request, text(&request).to_uppercase()).await.unwrap();
    has_got("PONG").await;
}
