//! Bytes that are not frames close their own connection, say why, and harm nothing else.

use kerolox_remoting::*;
use tokio::time::{Instant, sleep};

use crate::support::*;

fn framed(encoding: u8, header: &[u8]) -> Vec<u8> {
    let length = header.len() as u32;
    let second_word = u32::from(encoding) << 24 | length;
    [&(length + 4).to_be_bytes(), &second_word.to_be_bytes(), header].concat()
}

#[tokio::test(start_paused = true)]
async fn bad_bytes_close_only_their_connection_with_one_line_that_names_the_cause() {
    let mut logs = Logs::capture();
    let pair = Pair::new(service()).await;
    let cases: [(&[u8], &str); 14] = [
        (&[0, 0, 0, 0], "too short"),
        (&[0, 0, 0, 1], "too short"),
        (&[0, 0, 0, 2], "too short"),
        (&[0, 0, 0, 3], "too short"),
        (&[0, 0, 0, 10, 0, 0, 0, 7], "does not fit its frame"),
        (&framed(2, b"{}"), "unknown header encoding 2"),
        (&framed(0, br#"{"code":"#), "broken JSON"),
        (&framed(0, b""), "broken JSON"),
        (&framed(1, &[0; 20]), "cut short"),
        (&[0x7F, 0xFF, 0xFF, 0xFF], "2147483651 bytes is over the limit"),
        (&[0xFF; 4], "over the limit"),
        (b"GET /metrics HTTP/1.1\r\n", "speaks HTTP,"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "HTTP/2 (as the gRPC clients"),
        (&[0x16, 0x03, 0x01, 0x02, 0x00], "speaks TLS"),
    ];
    for (bytes, cause) in cases {
        let (mut client, _) = pair.script().await;
        let sent = Instant::now();
        client.write(bytes).await;
        assert_eq!(client.next().await, None);
        assert_eq!(Instant::now(), sent, "{cause}: the close waits for nothing");
        logs.assert_one(&["WARN", CONNECTION_LOG_TARGET, "127.0.0.1:2", cause]);
        assert_serves(&pair.peer).await;
    }
    assert_eq!(pair.server.stats().connections_failed, cases.len() as u64);
    assert_eq!(pair.client.stats().connections_closed, 0);
}

#[tokio::test(start_paused = true)]
async fn requests_before_the_bad_bytes_are_answered() {
    let pair = Pair::new(service()).await;
    let (mut client, _) = pair.script().await;
    let good = Script::request(1, &echo("good")).to_bytes().unwrap();
    client.write(&[&good[..], &[0; 4]].concat()).await;
    assert_eq!(client.frame().await.body, "good");
    assert_eq!(client.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reaches_a_web_server_says_so() {
    let (_client, peer, mut server) = Net::scripted(Settings::default()).await;
    let call = spawn_call(&peer, HOLD);
    server.frame().await;
    server.write(b"HTTP/1.1 400 Bad Request\r\n\r\n").await;
    let error = call.await.unwrap().unwrap_err();
    assert!(error.to_string().contains("the peer speaks HTTP"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn connection_logs_are_limited_and_count_what_they_leave_out() {
    let mut logs = Logs::capture();
    let pair = Pair::new(service()).await;
    let speak_http = async || pair.script().await.0.write(b"GET ").await;
    for _ in 0..100 {
        speak_http().await;
    }
    sleep(secs(1)).await;
    assert_eq!(logs.take().len(), 20);
    speak_http().await;
    settle().await;
    logs.assert_one(&["HTTP", "omitted=80"]);
}

#[tokio::test(start_paused = true)]
async fn bodies_stay_apart_on_200_connections_that_split_and_abort_their_frames() {
    let kept = Notes::default();
    let notes = kept.clone();
    // Keeping bodies shows a buffer that is reused while they still point into it.
    let router = Router::new().fallback(&lane("kept", 10_000), move |frame, responder| {
        notes.push((frame.head.opaque, frame.body.clone()));
        responder.reply(Ok(Frame::response(ResponseCode::SUCCESS).with_body(frame.body)));
    });
    let pair = Pair::new(router).await;
    let body = |id: i32| noise(id as u64, [0, 9, 700, 3000, 20_000, 9, 70_000][id as usize % 7]);

    let mut clients = tokio::task::JoinSet::new();
    for number in 0..200 {
        let (mut client, _) = pair.script().await;
        clients.spawn(async move {
            sleep(millis(200 - number as u64)).await;
            let mut random = fastrand::Rng::with_seed(number as u64);
            for id in number * 5..number * 5 + 5 {
                let mut request =
                    Script::request(id, &Frame::request(RequestCode(9)).with_body(body(id)));
                request.head.encoding = [Encoding::Json, Encoding::Binary][random.usize(..2)];
                let bytes = request.to_bytes().unwrap();
                let mut rest = &bytes[..];
                if number % 4 == 0 && id % 5 == 4 {
                    return client.write(&bytes[..random.usize(1..bytes.len())]).await;
                }
                while !rest.is_empty() {
                    let length = random.usize(1..=rest.len());
                    client.write(rest.split_off(..length).unwrap()).await;
                    sleep(millis(random.u64(..3))).await;
                }
                assert!(client.frame().await.body == body(id));
            }
        });
    }
    clients.join_all().await;
    settle().await;
    assert_eq!((kept.len(), pair.server.stats().connections_failed), (950, 50));
    assert!(kept.take().into_iter().all(|(id, kept)| kept == body(id)));
}

#[tokio::test(start_paused = true)]
async fn the_text_of_an_unreadable_body_stays_text_in_the_refusal() {
    use protocol::requests::membership::Heartbeat;

    let router = Router::new().on(|Heartbeat { client }, _| Ok(client.parse().map(drop)?));
    let pair = Pair::new(router).await;
    let (mut client, _) = pair.script().await;
    let body = r#"{"consumerDataSet":[{"messageModel":"two\nlines\u001b"}]}"#;
    let reply = client.ask(&Frame::request(RequestCode::HEART_BEAT).with_body(body)).await;
    assert!(reply.remark.contains(r"two\nlines\u{1b}"), "{reply:?}");
}
