//! A full lane refuses or slows its own requests, and nobody else's.

use kerolox_remoting::*;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_full_lane_refuses_at_once_by_name_and_other_lanes_go_on() {
    let mut logs = Logs::capture();
    let small = lane("small", 2);
    let (router, held) = Held::service(&small);
    let pair = Pair::new(router).await;
    for _ in 0..2 {
        pair.peer.oneway(&HOLD).await.unwrap();
    }
    let asked = Instant::now();
    let error = pair.peer.call(&HOLD).await.unwrap_err();
    assert_eq!((error.code(), Instant::now()), (Some(ResponseCode::SYSTEM_BUSY), asked));
    assert!(error.to_string().contains("small"), "{error}");
    logs.assert_one(&["refused request 1004", "\"small\" is full"]);

    pair.peer.oneway(&HOLD).await.unwrap();
    pair.peer.call(&Nap { ms: 1 }).await.unwrap();
    logs.assert_one(&["refused request 1004"]);
    assert_eq!((small.load().requests, small.load().refused), (2, 2));

    held.release();
    assert_eq!((small.load().requests, small.load().bytes), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_lane_is_bounded_in_bytes_too() {
    let lane = Lane::new("bytes", Budget { bytes: 40_000, ..Budget::default() });
    let (router, held) = Held::service(&lane);
    let pair = Pair::new(router).await;
    for _ in 0..10 {
        pair.peer.oneway(&Hold { body: noise(1, 10_000) }).await.unwrap();
    }
    settle().await;
    assert_eq!((held.len(), lane.load().refused), (3, 7), "one connection gets three quarters");
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_floods_a_lane_leaves_a_quarter_to_others() {
    let (router, held) = Held::service(&lane("shared", 100));
    let pair = Pair::new(router).await;
    for _ in 0..1000 {
        pair.peer.oneway(&HOLD).await.unwrap();
    }
    settle().await;
    assert_eq!(held.len(), 75);

    let (mut modest, _) = pair.script().await;
    for _ in 0..30 {
        modest.send(&Script::oneway(&HOLD)).await;
    }
    settle().await;
    assert_eq!(held.len(), 100);
}

fn patient_lane() -> Lane {
    Lane::new("patient", Budget { requests: 1, patience: secs(1), ..Budget::default() })
}

#[tokio::test(start_paused = true)]
async fn a_patient_lane_slows_its_senders_in_order_for_as_long_as_it_makes_progress() {
    let lane = patient_lane();
    let (router, held) = Held::service(&lane);
    let pair = Pair::new(router).await;
    let (mut sender, _) = pair.script().await;
    for opaque in 0..10 {
        sender.send(&Script::request(opaque, &HOLD)).await;
    }
    for opaque in 0..10 {
        sleep(millis(900)).await;
        assert_eq!(held.len(), 1);
        assert_serves(&pair.peer).await;
        held.release();
        let reply = sender.frame().await;
        assert_eq!((reply.head.opaque, reply.head.code), (opaque, 0));
    }
    assert_eq!(lane.load().refused, 0);
}

#[tokio::test(start_paused = true)]
async fn a_patient_lane_that_is_stuck_refuses_after_one_wait_and_recovers() {
    let (router, held) = Held::service(&patient_lane());
    let pair = Pair::new(router).await;
    pair.peer.oneway(&HOLD).await.unwrap();
    let stuck = Instant::now();
    for call in [(); 5].map(|()| spawn_call(&pair.peer, HOLD)) {
        assert_eq!(call.await.unwrap().unwrap_err().code(), Some(ResponseCode::SYSTEM_BUSY));
        assert_eq!(stuck.elapsed(), secs(1));
    }

    held.release();
    let calls = [(); 2].map(|()| spawn_call(&pair.peer, HOLD));
    for call in calls {
        sleep(millis(500)).await;
        held.release();
        call.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_refuses_instead_of_pausing_so_that_it_reads_its_replies() {
    let (client_router, _held) = Held::service(&patient_lane());
    let pair = Pair::with(Settings::default(), service(), client_router).await;
    let (client, asked) = (pair.newest().peer(), Instant::now());
    client.oneway(&HOLD).await.unwrap();
    assert_eq!(client.call(&HOLD).await.unwrap_err().code(), Some(ResponseCode::SYSTEM_BUSY));
    assert_eq!(Instant::now(), asked);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_moves_lanes_counts_in_the_new_one_only() {
    let (first, second) = (lane("first", 10), lane("second", 1));
    let (router, held) = Held::service(&first);
    let pair = Pair::new(router).await;
    let [_moved, refused] = [(); 2].map(|()| spawn_call(&pair.peer, HOLD));
    let responders = held.wait_for(2).await;
    let moved: Vec<_> = responders.into_iter().filter_map(|held| held.move_to(&second)).collect();
    assert_eq!((moved.len(), first.load().requests, second.load().requests), (1, 0, 1));
    assert!(refused.await.unwrap().unwrap_err().to_string().contains("second"));
}

/// `Work` runs on one thread, behind a gate, and notes its number.
async fn gated() -> (Pair, ThreadLane, Gate, Notes<u64>) {
    let (gate, done) = (Gate::default(), Notes::default());
    let (blocked, other) = (
        ThreadLane::new("blocked", 1, Budget::default()),
        ThreadLane::new("other", 1, Budget::default()),
    );
    let router = service().on_thread(&other, |_: Hold, _| Ok(())).on_thread(&blocked, {
        let (gate, done) = (gate.clone(), done.clone());
        move |Work { n }, _| {
            gate.pass();
            done.push(n);
            Ok(Bytes::new())
        }
    });
    let settings = Settings { timeout: secs(30), ..Settings::default() };
    let pair = Pair::with(settings, router, Router::new()).await;
    pair.peer.oneway(&Work { n: 0 }).await.unwrap();
    until(|| gate.arrivals() == 1).await;
    (pair, blocked, gate, done)
}

#[tokio::test]
async fn a_thread_lane_that_is_blocked_solid_holds_up_no_other_lane_of_the_connection() {
    let (pair, blocked, gate, done) = gated().await;
    for n in 1..2000 {
        pair.peer.oneway(&Work { n }).await.unwrap();
    }
    assert_serves(&pair.peer).await;
    pair.peer.call(&HOLD).await.unwrap();
    pair.peer.call(&Nap { ms: 0 }).await.unwrap();
    assert_eq!((done.len(), blocked.lane().load().requests), (0, 768));
    gate.open();
}

#[tokio::test]
async fn connections_take_turns_on_a_thread_lane() {
    let (pair, blocked, gate, done) = gated().await;
    for n in 1..=3 {
        pair.peer.oneway(&Work { n }).await.unwrap();
    }
    assert_serves(&pair.peer).await;
    let (mut other, _) = pair.script().await;
    other.send(&Script::oneway(&Work { n: 100 })).await;
    until(|| blocked.lane().load().requests == 5).await;
    gate.open();
    assert_eq!(done.wait_for(5).await, [0, 1, 100, 2, 3]);
}

#[tokio::test]
async fn queued_work_whose_connection_has_gone_is_skipped_unless_it_is_oneway() {
    let (pair, blocked, gate, done) = gated().await;
    let (mut other, connection) = pair.script().await;
    other.send(&Script::request(1, &Work { n: 1 })).await;
    other.send(&Script::oneway(&Work { n: 2 })).await;
    drop(other);
    connection.closed().await;
    gate.open();
    until(|| blocked.lane().load().requests == 0).await;
    assert_eq!(done.take(), [0, 2]);
}
