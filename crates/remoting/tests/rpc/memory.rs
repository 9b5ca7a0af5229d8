//! What connections and calls allocate. The counter sees one thread, which here runs both ends.

use allocation_counter::measure;
use kerolox_remoting::*;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::support::*;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
}

#[test]
fn a_steady_stream_of_calls_allocates_next_to_nothing() {
    for encoding in [Encoding::Json, Encoding::Binary] {
        let runtime = runtime();
        let router =
            service().on_deferred(&lane("now", 10), |_: Work, to| to.reply(Ok(Bytes::new())));
        let settings = Settings { encoding, ..Settings::default() };
        let pair = runtime.block_on(Pair::with(settings, router, Router::new()));
        let requests = [echo(noise(1, 100)), echo(noise(2, 10_000))];
        let stream = async |rounds| {
            for n in 0..rounds {
                pair.peer.call(&requests[n as usize % 2]).await.unwrap();
                pair.peer.oneway(&Work { n }).await.unwrap();
                pair.peer.call(&Work { n }).await.unwrap();
            }
        };
        runtime.block_on(stream(100));
        let counted = measure(|| runtime.block_on(stream(2000)));
        assert!(counted.count_total < 20, "{counted:?} for 6,000 calls");
    }
}

#[test]
fn an_idle_connection_takes_under_4_kib_whatever_it_has_carried() {
    const CONNECTIONS: usize = 500;
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let _entered = runtime.enter();
    let server = Server::new(Settings { io_threads: 0, ..Settings::default() });
    let address = server.listen("127.0.0.1:0", service()).unwrap();
    let request = Script::request(1, &echo(noise(1, 100_000)));
    let mut sockets = Vec::with_capacity(CONNECTIONS);
    let mut open = async |count| {
        for _ in 0..count {
            let socket = std::net::TcpStream::connect(address).unwrap();
            socket.set_nonblocking(true).unwrap();
            let stream = tokio::net::TcpStream::from_std(socket.try_clone().unwrap()).unwrap();
            Script::new(stream).ask(&request).await;
            sockets.push(socket);
        }
    };
    runtime.block_on(open(100));
    let counted = measure(|| runtime.block_on(open(300)));
    assert_eq!(server.connections().len(), 400);
    assert!(counted.bytes_current / 300 < 4096, "{} bytes each", counted.bytes_current / 300);
}

#[test]
fn a_large_body_is_allocated_once_by_its_reader_and_never_by_its_writer() {
    const BYTES: usize = 12 << 20;
    let runtime = runtime();
    let pair = runtime.block_on(Pair::new(service()));
    let request = echo(vec![1; BYTES]);
    let counted = measure(|| drop(runtime.block_on(pair.peer.call(&request)).unwrap()));
    // Each of the two readers starts in a smaller buffer, in case the rest never comes.
    assert!(counted.bytes_total < BYTES as u64 * 5 / 2, "{counted:?}");
}

#[test]
fn a_declared_length_reserves_no_memory() {
    let runtime = runtime();
    let pair = runtime.block_on(Pair::new(service()));
    let counted = measure(|| {
        runtime.block_on(async {
            let mut clients = Vec::new();
            for start in
                [[0, 0xFF, 0, 0, 0, 0, 0, 9], [0x7F, 0xFF, 0xFF, 0xFF, 0, 0, 0, 9]].repeat(50)
            {
                let (mut client, _) = pair.script().await;
                client.write(&start).await;
                clients.push(client);
            }
            settle().await;
            assert_eq!(pair.server.connections().len(), 51);
        })
    });
    assert!(counted.bytes_max < 1 << 20, "{counted:?}");
}

#[test]
fn a_million_unanswered_calls_each_end_once_and_memory_levels_off() {
    let runtime = runtime();
    let settings =
        Settings { heartbeat_interval: None, encoding: Encoding::Binary, ..Settings::default() };
    let (client, peer, mut server) = runtime.block_on(Net::scripted(settings));
    runtime.spawn(async move { tokio::io::copy(&mut server.stream, &mut tokio::io::sink()).await });
    let call_in_vain = async |rounds| {
        let mut callers = JoinSet::new();
        for _ in 0..1000 {
            let peer = peer.clone();
            callers.spawn(async move {
                for _ in 0..rounds {
                    assert_matches!(peer.call(&HOLD).await, Err(CallError::TimedOut { .. }));
                }
            });
        }
        callers.join_all().await;
    };
    let first = measure(|| runtime.block_on(call_in_vain(10)));
    let rest = measure(|| runtime.block_on(call_in_vain(990)));
    assert_eq!(client.stats().calls_timed_out, 1_000_000);
    assert_eq!(client.connections()[0].pending_calls(), 0);
    assert!(rest.bytes_max < first.bytes_max * 2, "{first:?}, then {rest:?}");
}
