//! Graceful shutdown of either end, and `GO_AWAY`.

use std::sync::Arc;

use kerolox_remoting::*;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::support::*;

async fn shut_down(server: Arc<Server>) -> JoinHandle<()> {
    let shutdown = tokio::spawn(Arc::into_inner(server).unwrap().shutdown(secs(10)));
    settle().await;
    shutdown
}

#[tokio::test(start_paused = true)]
async fn a_stopping_server_finishes_its_work_and_sends_new_requests_away() {
    let (router, held) = Held::service(&lane("held", 10));
    let pair = Pair::new(router).await;
    let (mut client, _) = pair.script().await;
    client.send(&Script::request(1, &HOLD)).await;
    settle().await;
    let (started, shutdown) = (Instant::now(), shut_down(pair.server).await);

    for (version, code) in
        [(476, ResponseCode::GO_AWAY), (475, ResponseCode::SERVICE_NOT_AVAILABLE)]
    {
        let mut request = Script::request(2, &HOLD);
        request.head.version = version;
        assert_eq!(client.ask(&request).await.response_code(), code);
    }
    client.send(&Script::oneway(&HOLD)).await;
    settle().await;
    assert_eq!(held.len(), 2, "the first request and the oneway one ran");

    held.release();
    let reply = client.frame().await;
    assert_eq!((reply.head.opaque, reply.head.code, client.next().await), (1, 0, None));
    shutdown.await.unwrap();
    assert!(started.elapsed() < secs(1), "it does not sit out its grace");
}

#[tokio::test(start_paused = true)]
async fn work_that_outlasts_the_grace_is_cut_off() {
    let pair = Pair::new(service()).await;
    let call = spawn_call(&pair.peer.with_timeout(secs(60)), Nap { ms: 50_000 });
    settle().await;
    let started = Instant::now();
    shut_down(pair.server).await.await.unwrap();
    assert_eq!(started.elapsed(), secs(10));
    assert_matches!(call.await.unwrap(), Err(CallError::Lost { .. }));
}

#[tokio::test(start_paused = true)]
async fn a_rolling_restart_fails_no_call() {
    for addresses in [&["old"][..], &["old", "new"]] {
        let net = Net::default();
        let old = net.serve("old", Settings::default(), service());
        let peer = net.client(Settings::default()).any_of(addresses);
        let in_flight = spawn_call(&peer, Nap { ms: 2000 });
        settle().await;
        let shutdown = shut_down(old).await;
        let new = net.serve(addresses[addresses.len() - 1], Settings::default(), service());

        assert_serves(&peer).await;
        assert_eq!(new.connections().len(), 1);
        assert!(!shutdown.is_finished());
        in_flight.await.unwrap().unwrap();
        shutdown.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_is_repeated_after_one_go_away_but_not_after_two() {
    let net = Net::default();
    let mut accepted = net.script("server");
    let call = spawn_call(&net.client(Settings::default()).peer("server"), echo("again"));
    for _ in 0..2 {
        let mut server = accepted.recv().await.unwrap();
        let request = server.frame().await;
        assert_eq!(request.body, "again");
        server.answer(&request, ResponseCode::GO_AWAY).await;
        assert_eq!(server.next().await, None);
    }
    assert_matches!(call.await.unwrap(), Err(CallError::NotSent { cause: NotSent::GoAway, .. }));
}

#[tokio::test(start_paused = true)]
async fn after_go_away_a_client_serves_the_calls_that_its_own_calls_depend_on() {
    let ask_back = service().on_async(&lane("asks", 1), |Work { n }, connection| async move {
        sleep(millis(n)).await;
        let answer = connection.peer().call(&echo("from the client")).await;
        answer.map_err(|error| Refusal::new(ResponseCode::SYSTEM_ERROR, error.to_string()))
    });
    let pair = Pair::with(Settings::default(), ask_back, service()).await;
    let in_flight = spawn_call(&pair.peer, Work { n: 1000 });
    let connection = pair.peer.connection().await.unwrap();
    settle().await;
    let shutdown = shut_down(pair.server).await;

    assert_matches!(
        connection.peer().call(&echo("late")).await,
        Err(CallError::NotSent { cause: NotSent::GoAway, .. })
    );
    assert_eq!(in_flight.await.unwrap().unwrap(), "from the client");
    shutdown.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn go_away_in_answer_to_a_ping_ends_the_connection_too() {
    let (_client, _peer, mut server) = Net::scripted(Settings::default()).await;
    let ping = server.frame().await;
    server.answer(&ping, ResponseCode::GO_AWAY).await;
    assert_eq!(server.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_stopping_client_finishes_its_calls_and_writes_its_oneway_requests() {
    let (router, held) = Held::service(&lane("held", 1000));
    let pair = Pair::new(router).await;
    let call = spawn_call(&pair.peer, Nap { ms: 500 });
    settle().await;
    for _ in 0..100 {
        pair.peer.oneway(&Hold { body: noise(1, 5000) }).await.unwrap();
    }
    pair.client.shutdown(secs(10)).await;
    assert_eq!(held.len(), 100);
    call.await.unwrap().unwrap();

    for peer in [pair.peer, pair.client.peer("another")] {
        assert_matches!(
            peer.call(&HOLD).await,
            Err(CallError::NotSent { cause: NotSent::Closed(CloseReason::Local), .. })
        );
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_a_client_delivers_what_is_queued_and_leaves_no_task() {
    let (router, held) = Held::service(&lane("held", 10));
    let Pair { server, client, peer, .. } = Pair::new(router).await;
    peer.oneway(&HOLD).await.unwrap();
    drop((client, peer));
    sleep(secs(1)).await;
    assert_eq!((held.len(), server.connections().len()), (1, 0));
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_closes_its_connection_still_answers() {
    let pair = Pair::new(Router::new().on(|_: Work, connection| {
        connection.close();
        Ok("goodbye".into())
    }))
    .await;
    let (mut client, _) = pair.script().await;
    assert_eq!(client.ask(&Script::request(1, &Work { n: 0 })).await.body, "goodbye");
    assert_eq!(client.next().await, None);
}
