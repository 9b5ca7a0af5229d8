//! Whoever lacks the secret gets nothing done, whatever it has overheard.

use std::sync::Arc;

use kerolox_protocol::requests::cluster::ClusterStatus;
use kerolox_remoting::{
    Budget, CallError, Client, Dial, Frame, Lane, RequestCode, ResponseCode, Router, Server,
    Settings,
};
use kerolox_store::WriteError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::timeout;

use crate::fixture::*;
use crate::network::{APPEND, Recording, address, frames};

const STRANGER: u16 = 77;
const PROVE: RequestCode = RequestCode(31_002);

/// A cluster, and every connection's bytes from one of its members since its start.
async fn overheard(id: u16) -> (Cluster, Vec<Recording>) {
    let cluster = Cluster::of([1, 2, 3].map(seat));
    cluster.network.tapped.lock().insert(id, Vec::new());
    let cluster = cluster.started().await;
    cluster.send(3).await;
    cluster.caught_up().await;
    let recordings = cluster.network.tapped.lock().remove(&id).unwrap();
    (cluster, recordings.iter().map(|it| Arc::new(it.lock().clone().into())).collect())
}

#[tokio::test(start_paused = true)]
async fn a_recorded_conversation_is_refused_from_its_proof_on() {
    let (mut cluster, recordings) = overheard(1).await;
    let client = Client::builder().dial(cluster.network.plug(STRANGER).0).build();
    let conversations =
        recordings.iter().map(frames).filter(|it| it.iter().any(|it| it.head.code == APPEND.0));
    let conversations: Vec<_> = conversations.collect();
    assert!(!conversations.is_empty());
    for (conversation, to) in conversations.iter().flat_map(|it| [(it, 2), (it, 3)]) {
        let peer = client.peer(address(to));
        peer.call(&conversation[0]).await.unwrap();
        for request in &conversation[1..] {
            let code = match peer.call(request).await {
                Ok(reply) => ResponseCode(reply.head.code),
                Err(CallError::Refused { refusal, .. }) => refusal.code,
                Err(error) => panic!("{error}"),
            };
            let is_hello = request.head.code == conversation[0].head.code;
            assert!(is_hello || code == ResponseCode::NO_PERMISSION, "{request:?}");
        }
    }
    cluster.verify().await;
}

#[tokio::test(start_paused = true)]
async fn noise_and_recorded_answers_in_place_of_the_followers_acknowledge_nothing() {
    let (mut cluster, recordings) = overheard(2).await;
    assert_eq!(cluster.leader().await, 1);
    for id in [2, 3] {
        cluster.crash(id, 0.0);
        let (mut incoming, recordings) = (cluster.network.plug(id).1, recordings.clone());
        tokio::spawn(async move {
            for recording in recordings.iter().cycle() {
                let (Some((mut stream, _)), answers) =
                    (incoming.recv().await, recording.lock().clone())
                else {
                    return;
                };
                // Each request gets the next recorded answer, which has its opaque.
                tokio::spawn(async move {
                    let mut rest = &answers[..];
                    while let Some(length) =
                        rest.first_chunk().map(|it| 4 + u32::from_be_bytes(*it))
                        && stream.read(&mut [0; 4096]).await? > 0
                    {
                        stream.write_all(rest.split_off(..length as usize).unwrap()).await?;
                    }
                    std::io::Result::Ok(())
                });
            }
        });
    }
    let send = cluster.send_to(1);
    let dial = cluster.network.plug(STRANGER).0;
    for length in [3, 100, 10_000] {
        let (mut stream, _) = dial.dial(&address(1)).await.unwrap();
        stream.write_all(&Vec::from_iter((0..length).map(|_| cluster.rng.u8(..)))).await.unwrap();
        timeout(millis(60_000), stream.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    }
    assert!(matches!(send.await, Err(WriteError::OutcomeUnknown(_))));
    assert_eq!((cluster.view(1).messages.len(), cluster.node(1).status().leader), (3, None));
    [2, 3].into_iter().for_each(|id| cluster.network.unplug(id));
    cluster.verify().await;
}

#[tokio::test(start_paused = true)]
async fn a_member_with_another_secret_gets_no_batch_and_the_status_says_why() {
    let mut cluster = Cluster::of_three().await;
    let [leader, id, _] = cluster.roles().await;
    cluster.stop(id).await;
    cluster.secret = "some other secret altogether";
    cluster.start(id);
    cluster.send(20).await;
    let problem = |it: &ClusterStatus| it.member(id).unwrap().problem.clone().unwrap_or_default();
    cluster.until(leader, "it objects", |it| problem(it).contains("secrets differ")).await;
    assert_eq!(cluster.view(id).messages, []);
}

#[tokio::test(start_paused = true)]
async fn a_stranger_that_keeps_talking_is_shown_out() {
    let cluster = Cluster::of_three().await;
    let client = Client::builder().dial(cluster.network.plug(STRANGER).0).build();
    let connection = client.peer(address(1)).connection().await.unwrap();
    for _ in 0..10 {
        _ = connection.peer().call(&Frame::request(APPEND)).await;
        tokio::time::sleep(millis(1000)).await;
    }
    assert!(connection.is_closed());
}

#[tokio::test(start_paused = true)]
async fn whoever_has_a_stopped_members_address_cannot_pass_its_handshakes_on() {
    let mut cluster = Cluster::of_three().await;
    let [_, live, stopped] = cluster.roles().await;
    cluster.crash(stopped, 0.0);
    let (dial, mut incoming) = cluster.network.plug(stopped);
    let peer = Client::builder().dial(dial).build().peer(address(live));
    let (server, (proofs, mut answers)) =
        (Server::new(Settings { io_threads: 0, ..Settings::default() }), unbounded_channel());
    let relay = Router::new().fallback(
        &Lane::new("relay", Budget::default()),
        move |mut request, responder| {
            let (peer, proofs) = (peer.clone(), proofs.clone());
            tokio::spawn(async move {
                let is_proof = request.head.code == PROVE.0;
                if is_proof {
                    request.fields.set("called", &live.to_string());
                }
                let answer = peer.call(&request).await.unwrap();
                if is_proof {
                    _ = proofs.send(answer.remark.to_string());
                }
                responder.reply(Ok(answer));
            });
        },
    );
    // One connection only, so that the handshakes do not mix.
    let (stream, addresses) = incoming.recv().await.unwrap();
    server.serve_stream(stream, addresses, relay);
    let answer = timeout(millis(10_000), answers.recv()).await.unwrap();
    assert_eq!(answer.unwrap(), "the two members' secrets differ");
}
