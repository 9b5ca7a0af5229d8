//! Heartbeats, idle and half-open connections, events, and the connection limit.

use kerolox_remoting::*;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_client_pings_after_30_s_of_silence_and_any_answer_will_do() {
    let (client, _peer, mut server) = Net::scripted(Settings::default()).await;
    for _ in 0..10 {
        let since = Instant::now();
        let ping = server.frame().await;
        assert_eq!((ping.head.code, since.elapsed()), (PING.0, secs(30)));
        server.answer(&ping, ResponseCode::REQUEST_CODE_NOT_SUPPORTED).await;
    }
    assert_eq!((client.stats().connections_closed, client.stats().replies_dropped), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_hears_from_its_server_does_not_ping() {
    let (_client, peer, mut server) = Net::scripted(Settings::default()).await;
    for _ in 0..10 {
        sleep(secs(29)).await;
        spawn_call(&peer, HOLD);
        assert_eq!(server.serve_one().await.head.code, Hold::CODES[0].0);
    }
}

#[tokio::test(start_paused = true)]
async fn heartbeats_keep_a_quiet_connection_open_for_an_hour() {
    let pair = Pair::new(service()).await;
    sleep(secs(3600)).await;
    assert_eq!(pair.server.stats().connections_closed, 0);
}

#[tokio::test(start_paused = true)]
async fn a_server_never_pings_and_closes_after_120_s_without_traffic() {
    let (router, events) = with_events(service());
    let pair = Pair::new(router).await;
    events.take();
    let (mut client, _) = pair.script().await;
    sleep(secs(100)).await;
    client.ask(&Script::request(1, &echo("x"))).await;
    let active = Instant::now();
    assert_eq!((client.next().await, active.elapsed()), (None, secs(120)));
    assert_eq!(events.take(), ["Connected", "Idle", "Closed: idle for 120s"]);
}

#[tokio::test(start_paused = true)]
async fn a_half_open_connection_is_noticed_although_writes_succeed() {
    let (_client, peer, _silent) = Net::scripted(Settings::default()).await;
    let (connection, opened) = (peer.connection().await.unwrap(), Instant::now());
    tokio::spawn(async move {
        while peer.oneway(&HOLD).await.is_ok() {
            sleep(secs(1)).await;
        }
    });
    assert_matches!(connection.closed().await, CloseReason::Unresponsive(_));
    assert_eq!(opened.elapsed(), secs(40));
}

#[tokio::test(start_paused = true)]
async fn a_client_moves_on_from_a_relay_that_drops_bytes() {
    let net = Net::default();
    let mut relay = net.script("server");
    let peer = net.client(Settings::default()).peer("server");
    let mut swallowing = relay.recv().await.unwrap();
    tokio::spawn(async move { while swallowing.next().await.is_some() {} });
    let _server = net.serve("server", Settings::default(), service());

    let started = Instant::now();
    while peer.call(&echo("x")).await.is_err() {}
    assert_eq!(started.elapsed().as_secs(), 13, "one timeout and one unanswered ping");
}

#[tokio::test(start_paused = true)]
async fn every_connection_has_one_connected_and_one_closed_event() {
    let careless = service().on_event(|_, _| panic!("a careless listener"));
    let ((server, seen_by_server), (client, seen_by_client)) =
        (with_events(careless), with_events(Router::new()));
    let pair = Pair::with(Settings::default(), server, client).await;
    assert_serves(&pair.peer).await;
    pair.client.shutdown(secs(1)).await;
    assert_eq!(seen_by_client.take(), ["Connected", "Closed: closed by this end"]);
    assert_eq!(seen_by_server.take(), ["Connected", "Closed: closed by the peer"]);

    pair.script().await.0.write(&[0, 0, 1]).await;
    let cause = "closed by the peer 3 bytes into a frame";
    assert_eq!(
        seen_by_server.wait_for(3).await,
        ["Connected".into(), format!("Error: {cause}"), format!("Closed: {cause}")]
    );
}

#[tokio::test(start_paused = true)]
async fn a_connection_over_the_limit_is_closed_until_another_leaves() {
    let mut logs = Logs::capture();
    let settings = Settings { connections_max: 2, ..Settings::default() };
    let pair = Pair::with(settings, service(), Router::new()).await;
    let (second, _) = pair.script().await;
    assert_eq!(pair.script().await.0.next().await, None);
    logs.assert_one(&["the limit of 2 connections"]);
    assert_eq!(pair.server.stats().connections_refused, 1);

    drop(second);
    settle().await;
    assert_eq!(pair.script().await.0.ask(&Script::request(1, &echo("in"))).await.body, "in");
}
