//! A peer that floods or does not read gets a bounded share of memory and of its thread.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use kerolox_remoting::*;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::time::Instant;

use crate::support::*;

const REPLY_BYTES: usize = 100_000;

/// Pipelines 200 requests for large replies, reads none, then reads them all.
async fn stop_reading(router: Router) {
    let settings = Settings { timeout: secs(30), ..Settings::default() };
    let pair = Pair::with(settings.clone(), router, Router::new()).await;
    let (mut deaf, connection) = pair.script().await;
    for opaque in 0..200 {
        deaf.send(&Script::request(opaque, &Work { n: 0 })).await;
    }
    until(|| !connection.has_room()).await;
    assert_serves(&pair.peer).await;
    assert_eq!(pair.peer.call(&Work { n: 0 }).await.unwrap().len(), REPLY_BYTES);

    for _ in 0..200 {
        let unwritten = connection.unwritten_bytes();
        assert!(unwritten < settings.high_watermark_bytes + REPLY_BYTES + 200, "{unwritten}");
        assert_eq!(deaf.frame().await.body.len(), REPLY_BYTES);
    }
    assert!(connection.has_room());
    assert_ne!(pair.server.stats().watermark_pauses, 0);
}

fn large_reply() -> Result<Bytes, Refusal> {
    Ok(vec![0; REPLY_BYTES].into())
}

#[tokio::test(start_paused = true)]
async fn inline_replies_stop_at_the_watermark_until_the_peer_reads() {
    stop_reading(service().on(|_: Work, _| large_reply())).await;
}

#[tokio::test(start_paused = true)]
async fn async_replies_stop_at_the_watermark_until_the_peer_reads() {
    stop_reading(service().on_async(&lane("large", 1000), |_: Work, _| async { large_reply() }))
        .await;
}

#[tokio::test]
async fn thread_replies_stop_at_the_watermark_until_the_peer_reads() {
    let lane = ThreadLane::new("large", 1, Budget::default());
    stop_reading(service().on_thread(&lane, |_: Work, _| large_reply())).await;
}

#[tokio::test(start_paused = true)]
async fn oneway_calls_wait_at_the_watermark_and_go_on_when_the_peer_reads() {
    let (client, peer, mut server) = Net::scripted(Settings::default()).await;
    let mut sent = 0;
    let error = loop {
        match peer.oneway(&echo(noise(sent, 10_000))).await {
            Ok(()) => sent += 1,
            Err(error) => break error,
        }
        assert!(sent < 120, "a mebibyte and the pipe hold no more");
    };
    assert_matches!(error, CallError::NotSent { cause: NotSent::Backlog { calls: 0, .. }, .. });

    let waiting = tokio::spawn(async move { peer.oneway(&echo("last")).await });
    for seed in 0..sent {
        assert!(server.frame().await.body == noise(seed, 10_000));
    }
    assert_eq!(server.frame().await.body, "last");
    waiting.await.unwrap().unwrap();
    assert_ne!(client.stats().calls_delayed, 0);
}

#[tokio::test(start_paused = true)]
async fn two_full_ends_do_not_deadlock() {
    let pair = Pair::with(Settings::default(), service(), service()).await;
    let (body, peers) = (noise(1, REPLY_BYTES), [pair.peer.clone(), pair.newest().peer()]);
    let calls: Vec<_> = (0..200).map(|n| spawn_call(&peers[n % 2], echo(body.clone()))).collect();
    for call in calls {
        assert!(call.await.unwrap().unwrap() == body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_leaves_a_server_that_asks_and_never_reads() {
    let net = Net::default();
    let mut accepted = net.script("server");
    let settings = Settings { frame_bytes_max: 1 << 20, ..Settings::default() };
    let peer = net.client_with(settings, service()).peer("server");
    let connection = peer.connection().await.unwrap();
    let mut server = accepted.recv().await.unwrap();
    let request = Script::request(1, &Fill { bytes: REPLY_BYTES as u64 }).to_bytes().unwrap();
    server.write(&request.repeat(100)).await;
    assert_matches!(connection.closed().await, CloseReason::NotReading);
}

/// Opens a connection on which `request` arrives again and again, faster than it can be read.
fn flood(pair: &Pair, router: Router, request: &Frame) {
    struct Endless(Vec<u8>, usize);

    impl AsyncRead for Endless {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context,
            buffer: &mut ReadBuf,
        ) -> Poll<io::Result<()>> {
            let Self(bytes, at) = self.get_mut();
            let length = buffer.remaining().min(bytes.len() - *at);
            buffer.put_slice(&bytes[*at..*at + length]);
            *at = (*at + length) % bytes.len();
            Poll::Ready(Ok(()))
        }
    }

    let stream = tokio::io::join(Endless(request.to_bytes().unwrap(), 0), tokio::io::sink());
    let addresses =
        Addresses { local: ([127, 0, 0, 1], 1).into(), peer: ([127, 0, 0, 1], 3).into() };
    pair.server.serve_stream(stream, addresses, router);
}

/// A flood never lets a paused clock move by itself.
async fn run_a_while() {
    for _ in 0..10 {
        tokio::task::yield_now().await;
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_flood_nor_a_large_frame_holds_up_another_connection() {
    for (body_bytes, handled_max) in [(1000, 500), (15 << 20, 0)] {
        let pair = Pair::new(service()).await;
        let (router, held) = Held::service(&lane("flood", 100_000));
        flood(&pair, router, &Script::oneway(&Hold { body: vec![0; body_bytes].into() }));
        tokio::task::yield_now().await;
        assert_serves(&pair.peer).await;
        assert!(held.len() <= handled_max, "{} went first", held.len());
        while held.len() <= handled_max {
            tokio::task::yield_now().await;
        }
        drop(pair);
        run_a_while().await;
    }
}

#[tokio::test(start_paused = true)]
async fn deadlines_hold_on_a_connection_that_never_rests() {
    let pair = Pair::new(service()).await;
    flood(&pair, service(), &Script::oneway(&echo(noise(1, 1000))));
    run_a_while().await;
    let connection = pair.newest();

    let call = spawn_call(&connection.peer(), HOLD);
    run_a_while().await;
    tokio::time::advance(secs(3)).await;
    run_a_while().await;
    assert!(call.is_finished(), "the call outlived its deadline");

    connection.close();
    tokio::time::advance(secs(3)).await;
    run_a_while().await;
    assert!(connection.is_closed(), "the connection outlived its grace");
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_never_reads_again_is_closed_when_idle() {
    let pair = Pair::new(service()).await;
    let (mut deaf, connection) = pair.script().await;
    let request = Script::request(1, &Fill { bytes: REPLY_BYTES as u64 }).to_bytes().unwrap();
    let started = Instant::now();
    deaf.stream.write_all(&request.repeat(5000)).await.unwrap_err();
    assert_eq!(started.elapsed(), secs(120));
    assert_matches!(connection.closed().await, CloseReason::Idle(_));
}

#[tokio::test(start_paused = true)]
async fn requests_that_wait_for_room_on_a_client_stay_within_their_lane() {
    let naps = lane("naps", 8);
    let net = Net::default();
    let mut accepted = net.script("server");
    let router = Router::new().on_async(&naps, |_: Nap, _| async { Ok(()) });
    let peer = net.client_with(Settings::default(), router).peer("server");
    let mut server = accepted.recv().await.unwrap();
    peer.oneway(&echo(noise(1, 2 << 20))).await.unwrap();

    for opaque in 0..100 {
        server.send(&Script::request(opaque, &Nap { ms: 0 })).await;
        settle().await;
    }
    assert_eq!((naps.load().requests, naps.load().refused), (6, 94));

    assert_eq!(server.frame().await.body.len(), 2 << 20);
    let mut served = 0;
    for _ in 0..100 {
        served += usize::from(server.frame().await.response_code() == ResponseCode::SUCCESS);
    }
    assert_eq!((served, naps.load().requests), (6, 0));
}
