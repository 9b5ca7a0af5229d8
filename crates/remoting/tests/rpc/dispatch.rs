//! Handlers, the fallback, hooks, and what happens when they panic.

use kerolox_remoting::*;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_reply_has_its_requests_encoding_and_opaque() {
    let pair = Pair::new(service()).await;
    let (mut client, _) = pair.script().await;
    for (encoding, opaque) in [(Encoding::Binary, i32::MIN), (Encoding::Json, i32::MAX)] {
        let head = Head::request(Echo::CODES[0], opaque, encoding);
        let reply = client.ask(&Frame::of(head, &echo("x"))).await;
        assert_eq!((reply.head.encoding, reply.head.opaque), (encoding, opaque));
        assert!(reply.head.is_response());
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_code_or_a_bad_field_is_refused_with_the_cause() {
    let pair = Pair::new(service()).await;
    let nap = Frame::request(Nap::CODES[0]);
    for (request, code, cause) in [
        (Frame::request(RequestCode(4242)), ResponseCode::REQUEST_CODE_NOT_SUPPORTED, "4242"),
        (Frame::request(Fill::CODES[0]), ResponseCode::SYSTEM_ERROR, "bytes is missing"),
        (nap.with_field("ms", "soon"), ResponseCode::SYSTEM_ERROR, "not \"soon\""),
    ] {
        let reply = pair.peer.call(&request).await.unwrap();
        assert_eq!(reply.response_code(), code);
        assert!(reply.remark.contains(cause), "{reply:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_oneway_request_is_never_answered_even_when_refused() {
    let pair = Pair::new(service()).await;
    let (mut client, _) = pair.script().await;
    for code in [Echo::CODES[0], Fill::CODES[0], Nap::CODES[0], RequestCode(4242), PING] {
        client.send(&Frame::of(Head::request(code, 1, Encoding::Json).oneway(), &())).await;
    }
    settle().await;
    assert_eq!(client.ask(&Script::request(2, &echo("x"))).await.head.opaque, 2);
}

#[tokio::test(start_paused = true)]
async fn the_fallback_gets_other_codes_with_all_their_fields() {
    let router = service().fallback(&lane("rest", 10), |request, responder| {
        let reply = Frame::response(ResponseCode(request.head.code + 1));
        responder.reply(Ok(Frame { fields: request.fields, ..reply }));
    });
    let pair = Pair::new(router).await;
    let request = Frame::request(RequestCode(200_050)).with_field("odd", "é\u{1}");
    let reply = pair.peer.call(&request).await.unwrap();
    assert_eq!((reply.head.code, reply.fields), (200_051, request.fields));
    assert_serves(&pair.peer).await;
}

#[test]
#[should_panic(expected = "request 1001 has a handler already")]
fn a_second_handler_for_a_code_fails_at_the_start() {
    service().on(|Echo { body }, _| Ok(body));
}

#[tokio::test]
async fn a_handler_that_panics_answers_system_error_and_frees_its_place() {
    let (one, thread) =
        (lane("one", 1), ThreadLane::new("one", 1, Budget { requests: 1, ..Budget::default() }));
    let work =
        |kind: &str, Work { n }| if n == 0 { panic!("{kind} slipped") } else { Ok(Bytes::new()) };
    for (kind, router) in [
        ("inline", Router::new().on(move |request, _| work("inline", request))),
        (
            "deferred",
            Router::new().on_deferred(&one, move |request, to| to.reply(work("deferred", request))),
        ),
        (
            "async",
            Router::new().on_async(&one, move |request, _| async move {
                tokio::task::yield_now().await;
                work("async", request)
            }),
        ),
        ("thread", Router::new().on_thread(&thread, move |request, _| work("thread", request))),
    ] {
        let logs = Logs::capture();
        let pair = Pair::new(router).await;
        let peer = pair.peer.with_timeout(secs(30));
        let error = peer.call(&Work { n: 0 }).await.unwrap_err();
        assert_eq!(error.code(), Some(ResponseCode::SYSTEM_ERROR), "{kind}");
        peer.call(&Work { n: 1 }).await.unwrap();
        assert!(logs.anywhere(&["request 1005 from 127.0.0.1:2", &format!("{kind} slipped")]));
        assert_eq!(pair.client.stats().replies_dropped, 0, "{kind} answers once");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_panics_while_it_is_written_spoils_no_other_frame() {
    #[derive(Debug)]
    struct Unwritable;

    impl Payload for Unwritable {
        fn from_frame(_: &Frame) -> Result<Self, protocol::FieldError> {
            Ok(Self)
        }

        fn write_fields(&self, _: &mut impl protocol::FieldSink) {
            panic!("a careless payload")
        }
    }

    payload! {
        struct Ask {}
        request [RequestCode(1)] -> Unwritable;
    }
    let pair = Pair::new(service().on(|_: Ask, _| Ok(Unwritable))).await;
    let error = pair.peer.call(&Ask {}).await.unwrap_err();
    assert_eq!(error.code(), Some(ResponseCode::SYSTEM_ERROR), "{error}");
    assert_serves(&pair.peer).await;
    assert_eq!(pair.server.stats().connections_opened, 1);
}

#[tokio::test(start_paused = true)]
async fn a_responder_that_is_dropped_answers_system_error() {
    let (router, held) = Held::service(&lane("held", 10));
    let pair = Pair::new(router).await;
    let call = spawn_call(&pair.peer, HOLD);
    drop(held.wait_for(1).await);
    assert_eq!(call.await.unwrap().unwrap_err().code(), Some(ResponseCode::SYSTEM_ERROR));
}

#[tokio::test(start_paused = true)]
async fn a_task_whose_connection_has_gone_is_dropped_quietly_unless_it_is_oneway() {
    let mut logs = Logs::capture();
    let (slow, finished) = (lane("slow", 10), Notes::default());
    let notes = finished.clone();
    let pair = Pair::new(Router::new().on_async(&slow, move |Work { n }, _| {
        let notes = notes.clone();
        async move {
            tokio::time::sleep(secs(1)).await;
            notes.push(n);
            Ok(Bytes::new())
        }
    }))
    .await;
    let (mut client, _) = pair.script().await;
    client.send(&Script::request(1, &Work { n: 1 })).await;
    client.send(&Script::oneway(&Work { n: 2 })).await;
    settle().await;
    assert_eq!(slow.load().requests, 2);

    drop(client);
    settle().await;
    assert_eq!(slow.load().requests, 1);
    tokio::time::sleep(secs(2)).await;
    assert_eq!((finished.take(), logs.take()), (vec![2], vec![]));
}

/// Notes each step, signs calls and checks signatures.
struct Signer(&'static str, Notes<String>);

impl Hook for Signer {
    fn before_call(&self, _: &Connection, request: &mut Frame) {
        request.fields.set("signer", self.0);
        self.1.push(format!("{} calls {}", self.0, request.head.code));
    }

    fn after_call(&self, _: &Connection, request: &Frame, outcome: Result<&Frame, &CallError>) {
        let outcome = outcome.map_or("nothing", |reply| reply.fields.get("stamp").unwrap());
        self.1.push(format!("{} got {outcome} for {}", self.0, request.head.code));
    }

    fn before_request(&self, _: &Connection, request: &mut Frame) -> Result<(), Refusal> {
        let signer = request.fields.get("signer");
        let signer = signer.ok_or_else(|| Refusal::new(ResponseCode::NO_PERMISSION, "unsigned"))?;
        assert_ne!(signer, "boom");
        self.1.push(format!("{} serves {signer}", self.0));
        Ok(())
    }

    fn after_request(&self, _: &Connection, request: &Head, response: &mut Frame) {
        response.fields.set("stamp", self.0);
        self.1.push(format!("{} answers {} with {}", self.0, request.code, response.head.code));
    }
}

#[tokio::test(start_paused = true)]
async fn hooks_run_around_calls_in_both_directions_but_not_around_pings() {
    let steps = Notes::default();
    let [server, client] = ["S", "C"].map(|end| service().hook(Signer(end, steps.clone())));
    let pair = Pair::with(Settings::default(), server, client).await;

    assert_serves(&pair.peer).await;
    assert_eq!(
        steps.take(),
        ["C calls 1001", "S serves C", "S answers 1001 with 0", "C got S for 1001"]
    );
    pair.newest().peer().call(&Nap { ms: 5 }).await.unwrap();
    assert_eq!(
        steps.take(),
        ["S calls 1003", "C serves S", "C answers 1003 with 0", "S got C for 1003"]
    );

    pair.peer.call(&Nap { ms: 600_000 }).await.unwrap_err();
    tokio::time::sleep(secs(100)).await;
    assert_eq!(steps.take(), ["C calls 1003", "S serves C", "C got nothing for 1003"]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_refuses_or_panics_keeps_the_handler_from_running() {
    let lane = lane("held", 10);
    let (router, held) = Held::service(&lane);
    let pair = Pair::new(router.hook(Signer("S", Notes::default()))).await;
    let unsigned = Frame::request(Hold::CODES[0]);
    for (request, code) in [
        (unsigned.clone(), ResponseCode::NO_PERMISSION),
        (unsigned.with_field("signer", "boom"), ResponseCode::SYSTEM_ERROR),
    ] {
        assert_eq!(pair.peer.call(&request).await.unwrap().response_code(), code);
    }
    assert_eq!((held.len(), lane.load().requests), (0, 0));
}

#[tokio::test]
async fn the_watchdog_names_the_handler_that_blocks_an_io_thread() {
    static GATE: std::sync::LazyLock<Gate> = std::sync::LazyLock::new(Gate::default);
    fn sleepy_handler(_: Work, _: &Connection) -> Result<Bytes, Refusal> {
        GATE.pass();
        Ok(Bytes::new())
    }

    let logs = Logs::capture();
    let server =
        Server::new(Settings { io_threads: 1, blocked_after: millis(200), ..Settings::default() });
    let mut client = Script::new(pipe_to(&server, &Router::new().on(sleepy_handler)));
    client.send(&Script::request(1, &Work { n: 0 })).await;
    until(|| logs.anywhere(&["io-0 has been blocked", "sleepy_handler", "request 1005"])).await;
    assert_ne!(server.stats().threads_blocked, 0);

    GATE.open();
    assert_eq!(client.frame().await.response_code(), ResponseCode::SUCCESS);
    until(|| logs.anywhere(&["io-0 is running again"])).await;
}

#[tokio::test(start_paused = true)]
async fn lines_about_panics_are_limited_and_count_what_they_leave_out() {
    let mut logs = Logs::capture();
    let pair = Pair::new(Router::new().on(|_: Work, _| panic!("a weak\nspot"))).await;
    for _ in 0..25 {
        pair.peer.call(&Work { n: 0 }).await.unwrap_err();
    }
    assert_eq!(logs.take().len(), 20);

    tokio::time::sleep(secs(1)).await;
    pair.peer.call(&Work { n: 0 }).await.unwrap_err();
    logs.assert_one(&["ERROR", "request 1005", r"a weak\nspot", "omitted=5"]);
}
