//! Callback calls. Callbacks have threads of their own, so these tests use the real clock.

use kerolox_remoting::*;

use crate::support::*;

fn patient() -> Settings {
    Settings { timeout: secs(60), ..Settings::default() }
}

#[tokio::test]
async fn a_callback_gets_its_outcome_once_whatever_it_is() {
    let (router, held) = Held::service(&lane("held", 10));
    let pair = Pair::with(patient(), router, Router::new()).await;
    let outcomes = Notes::default();
    let note = || {
        let outcomes = outcomes.clone();
        move |outcome| outcomes.push(outcome)
    };

    pair.peer.call_then(Nap { ms: 0 }, note()).await;
    assert_matches!(&outcomes.wait_for(1).await[..], [Ok(())]);

    pair.peer.with_timeout(millis(1)).call_then(HOLD, note()).await;
    assert_matches!(&outcomes.wait_for(1).await[..], [Err(CallError::TimedOut { .. })]);
    until(|| held.len() == 1).await;
    held.release();

    pair.peer.call_then(HOLD, note()).await;
    until(|| held.len() == 1).await;
    drop(pair.server);
    assert_matches!(&outcomes.wait_for(1).await[..], [Err(CallError::Lost { .. })]);

    pair.peer.call_then(HOLD, note()).await;
    assert_matches!(&outcomes.wait_for(1).await[..], [Err(CallError::NotSent { .. })]);
}

#[tokio::test]
async fn a_callback_that_panics_is_logged_with_its_request_and_others_go_on() {
    let logs = Logs::capture();
    let settings = Settings { callback_threads: 1, callbacks_max: 1, ..patient() };
    let pair = Pair::with(settings, service(), Router::new()).await;
    pair.peer.call_then(echo("a"), |_| panic!("a careless callback")).await;

    let outcomes = Notes::default();
    let notes = outcomes.clone();
    pair.peer.call_then(echo("b"), move |reply| notes.push(reply.unwrap())).await;
    assert_eq!(outcomes.wait_for(1).await, ["b"]);
    assert!(logs.anywhere(&["ERROR", "callback of request 1001 to server", "a careless callback"]));
}

#[tokio::test]
async fn slow_callbacks_slow_the_sender_and_no_other_call() {
    let settings = Settings { callbacks_max: 16, callback_threads: 2, ..patient() };
    let pair = Pair::with(settings, service(), Router::new()).await;
    let (gate, started) = (Gate::default(), Notes::default());
    let sender = tokio::spawn({
        let (peer, gate, started) = (pair.peer.clone(), gate.clone(), started.clone());
        async move {
            for _ in 0..1000 {
                let gate = gate.clone();
                peer.call_then(echo("x"), move |reply| reply.map(|_| gate.pass()).unwrap()).await;
                started.push(());
            }
        }
    });
    until(|| gate.arrivals() == 2 && started.len() >= 16).await;
    assert_serves(&pair.peer).await;

    let outcomes = Notes::default();
    let notes = outcomes.clone();
    pair.peer.with_timeout(millis(20)).call_then(HOLD, move |outcome| notes.push(outcome)).await;
    assert_eq!((started.len(), gate.arrivals()), (16, 2));

    gate.open();
    sender.await.unwrap();
    until(|| gate.arrivals() == 1000).await;
    assert_matches!(
        &outcomes.wait_for(1).await[..],
        [Err(CallError::NotSent { cause: NotSent::CallbackBacklog, .. })]
    );
}

#[test]
fn a_callback_runs_even_if_its_runtime_ends_first() {
    let (sender, outcome) = std::sync::mpsc::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _kept = runtime.block_on(async {
        let (client, peer, mut server) = Net::scripted(patient()).await;
        peer.call_then(HOLD, move |outcome| sender.send(outcome).unwrap()).await;
        server.frame().await;
        (client, server)
    });
    drop(runtime);
    assert!(outcome.recv().unwrap().unwrap_err().may_have_run());
}
