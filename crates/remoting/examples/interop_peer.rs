//! The Rust end of the `remoting` suites of `cargo xtask interop`: `interop_peer ENCODING [ADDRESS]`.
//!
//! Without an address it listens and prints its own. With one it connects there. Then it answers
//! requests, and for each line of its input does one thing and prints `ok`. A failure ends it.

use std::error::Error;
use std::sync::mpsc;
use std::time::Duration;

use kerolox_remoting::{
    Budget, Bytes, Client, Encoding, Lane, Peer, Refusal, RequestCode, Responder, ResponseCode,
    Router, Server, Settings, payload,
};
use parking_lot::Mutex;

const PATIENCE: Duration = Duration::from_secs(90);
const TEXT: &str = "café 消息 🚀 \"quoted\" back\\slash \u{1}\u{2}\n";
const CALLS: u32 = 200;

payload! {
    /// Answered with its own contents.
    struct Echo {
        "text" => text: String,
        body => body: Bytes,
    }
    request [RequestCode(7001)] -> Echo;

    /// Adds to the receiver's total.
    struct Add {
        "amount" => amount: u32,
    }
    request [RequestCode(7002)] -> Total;

    struct Total {
        "total" => total: u32,
    }

    /// Refused with `NO_PERMISSION`.
    struct Forbidden {}
    request [RequestCode(7003)] -> ();

    /// Answered at the command `release`.
    struct Hold {}
    request [RequestCode(7004)] -> ();

    /// Served by neither end.
    struct Unknown {}
    request [RequestCode(7999)] -> ();
}

fn router(held: mpsc::Sender<Responder<()>>) -> Router {
    let total = Mutex::new(0);
    Router::new()
        .on(|echo: Echo, _| Ok(echo))
        .on(move |Add { amount }, _| {
            let mut total = total.lock();
            *total += amount;
            Ok(Total { total: *total })
        })
        .on(|_: Forbidden, _| Err(Refusal::new(ResponseCode::NO_PERMISSION, TEXT)))
        .on_deferred(&Lane::new("held", Budget::default()), move |_: Hold, responder| {
            _ = held.send(responder)
        })
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let encoding = match arguments.next().as_deref() {
        Some("JSON") => Encoding::Json,
        Some("ROCKETMQ") => Encoding::Binary,
        _ => return Err("usage: interop_peer JSON|ROCKETMQ [ADDRESS]".into()),
    };
    let settings = Settings { encoding, timeout: PATIENCE, io_threads: 1, ..Settings::default() };
    let (hold, held) = mpsc::channel();
    let client = Client::builder().settings(settings.clone()).router(router(hold.clone())).build();
    let dialed = arguments.next().map(|address| client.peer(address));
    let mut server = dialed.is_none().then(|| Server::new(settings));
    if let Some(server) = &server {
        println!("{}", server.listen("127.0.0.1:0", router(hold))?);
    }

    for command in std::io::stdin().lines() {
        let accepted = server.iter().flat_map(Server::connections).map(|open| open.peer()).next();
        let peer = dialed.clone().or(accepted).ok_or("nobody is connected");
        match command?.as_str() {
            "sync" => call_and_wait(&peer?)?,
            "callback" => call_with_callbacks(&peer?)?,
            "oneway" => call_oneway(&peer?)?,
            "go-away" => call_until_sent_away(&peer?, &client),
            "shutdown" => {
                let server = server.take().ok_or("no server is running")?;
                let runtime = tokio::runtime::Builder::new_current_thread().build()?;
                std::thread::spawn(move || runtime.block_on(server.shutdown(PATIENCE)));
            }
            "release" => held.recv()?.reply(Ok(())),
            other => return Err(format!("unknown command {other:?}").into()),
        }
        println!("ok");
    }
    Ok(())
}

fn call_and_wait(peer: &Peer) -> Result<(), Box<dyn Error>> {
    for bytes in [0, 1, 5000, 4 << 20] {
        let body: Bytes = (0..bytes).map(|at| (at % 251) as u8).collect();
        let reply = peer.call_blocking(&Echo { text: TEXT.into(), body: body.clone() })?;
        assert!(reply.text == TEXT && reply.body == body, "the echo of {bytes} bytes differs");
    }
    let refusal = peer.call_blocking(&Forbidden {}).expect_err("it is forbidden");
    assert_eq!(refusal.code(), Some(ResponseCode::NO_PERMISSION));
    assert!(refusal.to_string().contains("消息"), "{refusal}");
    let refusal = peer.call_blocking(&Unknown {}).expect_err("it is unknown");
    assert_eq!(refusal.code(), Some(ResponseCode::REQUEST_CODE_NOT_SUPPORTED));
    Ok(())
}

fn call_with_callbacks(peer: &Peer) -> Result<(), Box<dyn Error>> {
    let (sender, outcomes) = mpsc::channel();
    for number in 0..CALLS {
        let (sender, echo) =
            (sender.clone(), Echo { text: number.to_string(), body: Bytes::new() });
        peer.block_on(peer.call_then(echo, move |reply| _ = sender.send((number, reply))));
    }
    for _ in 0..CALLS {
        let (number, reply) = outcomes.recv()?;
        assert_eq!(reply?.text, number.to_string());
    }
    Ok(())
}

/// Both ends serve `Add` in order.
fn call_oneway(peer: &Peer) -> Result<(), Box<dyn Error>> {
    for _ in 0..CALLS {
        peer.block_on(peer.oneway(&Add { amount: 1 }))?;
    }
    assert_eq!(peer.call_blocking(&Add { amount: 0 })?.total, CALLS);
    Ok(())
}

/// A stopping Java server still accepts, so the one repeat is sent away as well.
fn call_until_sent_away(peer: &Peer, client: &Client) {
    let error = loop {
        if let Err(error) = peer.call_blocking(&Add { amount: 0 }) {
            break error;
        }
    };
    assert!(!error.may_have_run() && error.to_string().contains("shutting down"), "{error}");
    assert!(client.stats().connections_opened >= 2, "the request was not repeated");
}
