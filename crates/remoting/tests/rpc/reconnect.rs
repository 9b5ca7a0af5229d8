//! One connection to an address, made again with backoff, and failover among addresses.

use kerolox_remoting::*;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use crate::support::*;

fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

#[tokio::test(start_paused = true)]
async fn a_client_connects_once_however_many_callers_and_peers_wait() {
    let net = Net::default();
    let _server = net.serve("server", Settings::default(), service());
    let client = net.client(Settings::default());
    for call in [(); 100].map(|()| spawn_call(&client.clone().peer("server"), echo("x"))) {
        call.await.unwrap().unwrap();
    }
    assert_eq!(net.dials().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_sibling_has_connections_of_its_own_which_end_with_it() {
    let net = Net::default();
    let (router, held) = Held::service(&lane("held", 1));
    let _server = net.serve("server", Settings::default(), router);
    let client = net.client(Settings::default());
    let [first, second, third] = [(); 3].map(|()| client.sibling().peer("server"));
    for peer in [&first, &second, &third] {
        assert_serves(peer).await;
    }
    assert_eq!(client.connections().len(), 3);

    third.oneway(&HOLD).await.unwrap();
    drop((third, client.sibling().peer("server")));
    sleep(secs(1)).await;
    assert_eq!(held.take().len(), 1);
    assert_eq!((client.connections().len(), net.dials().len()), (2, 4));
    assert_serves(&first).await;

    client.shutdown(secs(1)).await;
    assert!(second.call(&echo("x")).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_connect_says_why_and_did_not_run() {
    let net = Net::default();
    net.stall("stalled");
    let client = net.client(Settings::default());
    for (address, cause, after) in [("down", "refused", secs(0)), ("stalled", "timed out", secs(1))]
    {
        let started = Instant::now();
        let error = client.peer(address).with_timeout(secs(1)).call(&HOLD).await.unwrap_err();
        assert_eq!((error.may_have_run(), started.elapsed()), (false, after));
        assert!([address, cause].iter().all(|part| error.to_string().contains(part)), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn pauses_between_attempts_double_with_jitter_and_the_outage_is_logged_once() {
    let mut logs = Logs::capture();
    let net = Net::default();
    let _peer = net.client(Settings::default()).peer("down");
    sleep(secs(60)).await;

    let pauses: Vec<_> = net.dials().windows(2).map(|pair| pair[1] - pair[0]).collect();
    let mut ceiling = millis(20);
    for pause in &pauses {
        assert!((ceiling / 2..=ceiling).contains(pause), "{pauses:?}");
        ceiling = secs(2).min(ceiling * 2);
    }
    assert!(pauses[10..].iter().any(|pause| *pause != pauses[10]), "{pauses:?}");
    logs.assert_one(&["cannot connect to \"down\""]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_accepts_and_hangs_up_is_backed_off_from() {
    let net = Net::default();
    let _server =
        net.serve("full", Settings { connections_max: 0, ..Settings::default() }, service());
    let _peer = net.client(Settings::default()).peer("full");
    sleep(secs(60)).await;
    assert!((30..70).contains(&net.dials().len()), "{}", net.dials().len());
}

#[tokio::test(start_paused = true)]
async fn an_address_that_no_peer_wants_is_given_up() {
    let net = Net::default();
    let client = net.client(Settings::default());
    client.peer("gone").call(&HOLD).await.unwrap_err();
    sleep(secs(60)).await;
    assert_eq!((net.dials().len(), tasks()), (1, 0));

    let _server = net.serve("gone", Settings::default(), service());
    assert_serves(&client.peer("gone")).await;
}

#[tokio::test(start_paused = true)]
async fn work_resumes_after_short_and_long_outages_and_tasks_stay_level() {
    let Pair { net, mut server, client, peer, .. } = Pair::new(service()).await;
    let level = tasks();
    for outage in [1, 70, 300].repeat(3) {
        drop(server);
        settle().await;
        let stopped = Instant::now();
        while stopped.elapsed() < secs(outage) {
            assert!(!peer.call(&HOLD).await.unwrap_err().may_have_run());
        }
        server = net.serve("server", Settings::default(), service());
        assert_serves(&peer).await;
        assert_eq!((tasks(), client.connections().len()), (level, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_passes_over_an_address_that_refuses_stalls_or_says_nothing() {
    let net = Net::default();
    let _server = net.serve("good", Settings::default(), service());
    let mut accepted = net.script("silent");
    net.stall("stalled");
    for bad in [&["down"][..], &["stalled"], &["silent"], &["stalled", "down", "silent"]] {
        let peer = net.client(Settings::default()).any_of(bad.iter().chain(&["good"]));
        assert_serves(&peer).await;
        let found = Instant::now();
        assert_serves(&peer).await;
        assert_eq!((peer.to_string(), Instant::now()), ("good".into(), found));
    }
    assert_eq!(accepted.recv().await.unwrap().frame().await.head.code, PING.0);
}

#[tokio::test(start_paused = true)]
async fn name_servers_are_tried_with_a_request_that_every_version_answers() {
    let net = Net::default();
    let (_silent, mut accepted) = (net.script("silent"), net.script("old"));
    let peer = net.client(Settings::default()).name_servers(["silent", "old"]);
    let call = spawn_call(&peer, HOLD);
    let mut old = accepted.recv().await.unwrap();
    assert_eq!(old.serve_one().await.head.code, 106);
    assert_eq!(old.frame().await.head.code, Script::request(0, &HOLD).head.code);
    call.abort();
}

#[tokio::test(start_paused = true)]
async fn a_request_that_may_have_run_is_not_repeated_but_the_next_goes_elsewhere() {
    let net = Net::default();
    let mut accepted = net.script("first");
    let (router, held) = Held::service(&lane("held", 10));
    let _second = net.serve("second", Settings::default(), router);
    let peer = net.client(Settings::default()).any_of(["first", "second"]);

    let call = spawn_call(&peer, HOLD);
    let mut first = accepted.recv().await.unwrap();
    assert_eq!(first.serve_one().await.head.code, PING.0);
    assert_matches!(call.await.unwrap(), Err(CallError::TimedOut { .. }));
    assert_serves(&peer).await;
    assert_eq!(held.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn with_every_address_bad_a_call_fails_within_its_deadline() {
    let net = Net::default();
    let _accepted = net.script("silent");
    net.stall("stalled");
    let peer = net.client(Settings::default()).any_of(["stalled", "down", "silent"]);
    let started = Instant::now();
    assert!(!peer.call(&HOLD).await.unwrap_err().may_have_run());
    assert!(started.elapsed() <= secs(3));
}

/// An address may come from a peer, as in a route.
#[tokio::test(start_paused = true)]
async fn an_address_stays_text_in_errors() {
    let peer = Net::default().client(Settings::default()).peer("two\nlines");
    assert_eq!(peer.to_string(), r"two\nlines");
    let error = peer.call(&HOLD).await.unwrap_err().to_string();
    assert!(error.contains(r"two\nlines"), "{error}");
}
