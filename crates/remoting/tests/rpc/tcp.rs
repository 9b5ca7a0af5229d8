//! Real sockets and I/O threads.

use std::net::SocketAddr;

use kerolox_remoting::*;
use tokio::net::TcpStream;

use crate::support::*;

fn patient() -> Settings {
    Settings { timeout: secs(30), io_threads: 2, ..Settings::default() }
}

fn start(settings: Settings, router: Router) -> (Server, SocketAddr, Peer) {
    let server = Server::new(settings.clone());
    let address = server.listen("127.0.0.1:0", router).unwrap();
    (server, address, Client::builder().settings(settings).build().peer(address))
}

#[tokio::test]
async fn every_kind_of_handler_answers_in_both_encodings() {
    for encoding in [Encoding::Json, Encoding::Binary] {
        let (router, held) = Held::service(&lane("held", 10));
        let disk = ThreadLane::new("disk", 2, Budget::default());
        let router = router.on_thread(&disk, |_: Work, _| Ok(thread_name().into()));
        let (_server, _, peer) = start(Settings { encoding, ..patient() }, router);

        assert_serves(&peer).await;
        peer.call(&Nap { ms: 1 }).await.unwrap();
        assert_eq!(peer.call(&Work { n: 0 }).await.unwrap(), "disk");
        let call = spawn_call(&peer, HOLD);
        until(|| held.len() == 1).await;
        held.release();
        call.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn bodies_of_every_size_come_back_whole_when_pipelined() {
    let (_server, _, peer) = start(patient(), service());
    let sizes = [0, 1, 2048, 2049, 16 << 10, 65_000, 64 << 10, 300_000, 3 << 20, (16 << 20) - 200];
    let bodies: Vec<_> =
        sizes.iter().chain(&sizes[..8]).map(|size| noise(*size as u64, *size)).collect();
    let calls: Vec<_> = bodies.iter().map(|body| spawn_call(&peer, echo(body.clone()))).collect();
    for (call, body) in calls.into_iter().zip(bodies) {
        assert!(call.await.unwrap().unwrap() == body, "{} bytes", body.len());
    }
}

#[tokio::test]
async fn a_closed_connection_is_made_again() {
    let (server, _, peer) = start(patient(), service());
    assert_serves(&peer).await;
    let first = peer.connection().await.unwrap();
    server.connections()[0].close();
    assert_matches!(first.closed().await, CloseReason::Remote);
    assert_serves(&peer).await;
    assert_eq!(server.stats().connections_opened, 2);
}

#[tokio::test]
async fn shutdown_finishes_its_work_and_frees_the_port() {
    let (router, held) = Held::service(&lane("held", 10));
    let (server, address, peer) = start(patient(), router);
    let call = spawn_call(&peer, HOLD);
    until(|| held.len() == 1).await;

    let shutdown = tokio::spawn(server.shutdown(secs(30)));
    while TcpStream::connect(address).await.is_ok() {
        settle().await;
    }
    assert!(!shutdown.is_finished());
    held.release();
    call.await.unwrap().unwrap();
    shutdown.await.unwrap();

    let restarted = Server::new(patient());
    restarted.listen(address, service()).unwrap();
    until(|| restarted.connections().len() == 1).await;
    assert_serves(&peer).await;
}

#[test]
fn threads_outside_tokio_call_in_all_three_styles() {
    let (router, held) = Held::service(&lane("held", 10));
    let (_server, _, peer) = start(patient(), router);

    peer.block_on(peer.oneway(&HOLD)).unwrap();
    assert_eq!(peer.call_blocking(&echo("blocking")).unwrap(), "blocking");
    assert!(held.take()[0].request().is_oneway());

    let (sender, outcome) = std::sync::mpsc::channel();
    let callback = move |reply| sender.send((reply, thread_name())).unwrap();
    peer.block_on(peer.call_then(echo("later"), callback));
    assert_matches!(outcome.recv().unwrap(), (Ok(reply), thread) if reply == "later" && thread == "callbacks");
}

#[tokio::test]
async fn a_host_name_is_resolved_and_a_malformed_address_is_named() {
    let server = Server::new(patient());
    let port = server.listen("localhost:0", service()).unwrap().port();
    let client = Client::builder().settings(patient()).build();
    let peer = client.peer(format!("localhost:{port}"));
    assert_serves(&peer).await;

    let first = peer.connection().await.unwrap();
    first.close();
    assert_serves(&peer).await;
    assert_ne!(peer.connection().await.unwrap().id(), first.id());

    let error = client.peer("no port").call(&HOLD).await.unwrap_err();
    assert!(error.to_string().contains("no port was not sent: could not connect"), "{error}");
}

#[tokio::test]
async fn connections_are_spread_over_the_io_threads_and_stay_there() {
    let router = Router::new().on(|_: Work, _| Ok(thread_name().into()));
    let (_server, address, first) = start(patient(), router);
    first.call(&Work { n: 0 }).await.unwrap();
    let second = Client::builder().settings(patient()).build().peer(address);
    for (peer, thread) in [(&second, "io-1"), (&first, "io-0")].repeat(3) {
        assert_eq!(peer.call(&Work { n: 0 }).await.unwrap(), thread);
    }
}

#[test]
fn a_listener_has_the_buffer_sizes_of_its_settings() {
    let sizes = |bytes| {
        let settings =
            Settings { send_buffer_bytes: bytes, receive_buffer_bytes: bytes, ..patient() };
        let listener = Server::new(settings).bind("127.0.0.1:0").unwrap();
        let socket = socket2::SockRef::from(&listener);
        [socket.send_buffer_size().unwrap(), socket.recv_buffer_size().unwrap()]
    };
    // Linux doubles what it is asked for.
    assert!(sizes(Some(40_000)).iter().all(|size| [40_000, 80_000].contains(size)));
    assert_ne!(sizes(None), sizes(Some(40_000)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_starts_and_stops_a_thousand_times_while_its_peer_resets_sockets() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            if let Ok((socket, _)) = listener.accept().await {
                _ = socket2::SockRef::from(&socket).set_linger(Some(secs(0)));
            }
        }
    });
    for round in 0..1000 {
        let client = Client::builder().settings(patient()).build();
        let call = spawn_call(&client.peer(address), HOLD);
        for _ in 0..round % 20 {
            tokio::task::yield_now().await;
        }
        let stop = async {
            client.shutdown(secs(3600)).await;
            call.await.unwrap().unwrap_err();
        };
        tokio::time::timeout(secs(20), stop).await.expect("the stop hangs");
        assert!(client.connections().is_empty());
    }
}
