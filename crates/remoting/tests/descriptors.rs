//! File descriptors are counted and limited for a whole process, so this test has one to itself.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kerolox_remoting::{Client, Frame, PING, Router, Server, Settings};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.0.lock().push_str(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn until(what: &str, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(30), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn a_server_outlives_a_lack_of_descriptors_and_reconnecting_leaks_none() {
    let log = Log::default();
    let writer = log.clone();
    tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).init();
    let server = Server::new(Settings { io_threads: 1, ..Settings::default() });
    let address = server.listen("127.0.0.1:0", Router::new()).unwrap();
    let settings = Settings {
        timeout: Duration::from_secs(30),
        backoff_max: Duration::from_millis(5),
        ..Settings::default()
    };
    let peer = Client::builder().settings(settings).build().peer(address);
    let ping = Frame::request(PING);
    peer.call_blocking(&ping).unwrap();
    let level = open_descriptors();

    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    hoard.pop();
    let mut waiting = TcpStream::connect(address).unwrap();
    waiting.write_all(&ping.to_bytes().unwrap()).unwrap();

    // A loop that spins would reach the log's limit of 20 lines a second, and say what it left out.
    until("a second of failures", || log.0.lock().matches("Too many open files").count() > 25);
    assert!(!log.0.lock().contains("omitted"), "{}", log.0.lock());
    peer.call_blocking(&ping).unwrap();

    drop(hoard);
    waiting.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    waiting.read_exact(&mut [0; 8]).unwrap();
    drop(waiting);

    for _ in 0..100 {
        peer.block_on(peer.connection()).unwrap().close();
        peer.call_blocking(&ping).unwrap();
    }
    until("the descriptors to be closed", || open_descriptors() == level);
}
