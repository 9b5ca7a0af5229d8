//! Throwaway servers, in the test's process and beside it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::Stdio;

use kerolox::Ephemeral;
use kerolox_protocol::requests::route::GetRoute;
use kerolox_remoting::Client;
use rustix::process::{Pid, Signal, kill_process};

use crate::fixture::{PATIENCE, brokers_of, create_topic, kerolox};

#[test]
fn two_servers_share_nothing_and_leave_nothing() {
    let [one, other] = [(); 2].map(|()| Ephemeral::start().unwrap());
    create_topic(one.broker(), "orders");
    assert_eq!(brokers_of(one.name_server(), "orders"), [one.broker().to_string()]);
    assert_eq!(brokers_of(other.name_server(), "orders"), [""; 0]);

    let data = one.data().to_owned();
    assert_ne!(fs::read_dir(&data).unwrap().count(), 0);
    drop(one);
    assert!(!data.exists());
}

#[tokio::test]
async fn a_server_starts_and_stops_inside_a_runtime_with_a_client_connected() {
    let server = Ephemeral::start_with(|config| config.broker.name = "mine".into()).unwrap();
    let name_server = Client::new().peer(server.name_server()).with_timeout(PATIENCE);
    let route = name_server.call(&GetRoute { topic: "TBW102".into() }).await.unwrap();
    assert_eq!(route.parse().unwrap().broker_datas[0].broker_name, "mine");

    let data = server.data().to_owned();
    drop(server);
    assert!(!data.exists());
}

#[test]
fn the_flag_picks_ports_and_a_folder_that_a_signal_removes() {
    let temporary = tempfile::tempdir().unwrap();
    let entries = || fs::read_dir(temporary.path()).unwrap().count();
    let mut command = kerolox();
    command.args(["serve", "--ephemeral", "--log", "off"]).stdout(Stdio::piped());
    let mut child =
        command.env("TMPDIR", temporary.path()).current_dir(&temporary).spawn().unwrap();

    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let name_server: SocketAddr = line.split([' ', ',']).nth(4).unwrap().parse().unwrap();
    let while_running = (brokers_of(name_server, "TBW102").len(), entries());
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();

    assert!(child.wait().unwrap().success());
    assert_ne!(name_server.port(), 9876);
    assert_eq!((while_running, entries()), ((1, 1), 0));
}

#[test]
fn the_flag_refuses_a_data_directory() {
    let output = kerolox().args(["serve", "--ephemeral", "--data", "mine"]).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("leave out --data"));
}
