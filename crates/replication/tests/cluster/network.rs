//! Pipes between members, which can hold bytes back and break.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kerolox_remoting::{Addresses, Dial, Dialing, Frame, RequestCode, Stream};
use kerolox_replication::Incoming;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

pub const APPEND: RequestCode = RequestCode(31_005);
const PIPE_BYTES: usize = 64 << 10;
const LATENCY: Duration = Duration::from_millis(1);

pub fn address(id: u16) -> String {
    socket(id).to_string()
}

fn socket(id: u16) -> SocketAddr {
    ([127, 0, 0, 1], id).into()
}

#[derive(Clone)]
struct Port {
    listener: mpsc::UnboundedSender<(Box<dyn Stream>, Addresses)>,
    unplugged: CancellationToken,
}

#[derive(Clone, Default)]
pub struct Network {
    ports: Arc<Mutex<BTreeMap<u16, Port>>>,
    /// From whom to whom nothing gets through. It arrives late when the way is open again, as over TCP.
    blocked: watch::Sender<BTreeSet<(u16, u16)>>,
    /// What each member has sent, while it is being listened to.
    pub tapped: Arc<Mutex<BTreeMap<u16, Vec<Recording>>>>,
}

/// One direction of a connection.
pub type Recording = Arc<Mutex<Vec<u8>>>;

pub fn frames(recording: &Recording) -> Vec<Frame> {
    let mut bytes = recording.lock().as_slice().into();
    std::iter::from_fn(|| Frame::decode(&mut bytes, usize::MAX).unwrap()).collect()
}

impl Network {
    /// Connects a process as `id`.
    pub fn plug(&self, id: u16) -> (impl Dial + Clone + use<>, Incoming) {
        let ((listener, incoming), unplugged) =
            (mpsc::unbounded_channel(), CancellationToken::new());
        self.ports.lock().insert(id, Port { listener, unplugged: unplugged.clone() });
        let network = self.clone();
        let dial = move |address: &str| -> Dialing {
            let to = address.parse::<SocketAddr>().unwrap().port();
            Box::pin(std::future::ready(network.connect(id, unplugged.clone(), to)))
        };
        (dial, incoming)
    }

    /// Breaks the connections of the process that is `id`, which makes no more.
    pub fn unplug(&self, id: u16) {
        self.ports.lock().remove(&id).unwrap().unplugged.cancel();
    }

    pub fn block(&self, from: u16, to: u16) {
        self.blocked.send_modify(|blocked| _ = blocked.insert((from, to)));
    }

    pub fn isolate(&self, id: u16) {
        for other in 1..=9 {
            self.block(id, other);
            self.block(other, id);
        }
    }

    pub fn heal(&self) {
        self.blocked.send_modify(BTreeSet::clear);
    }

    fn connect(
        &self,
        from: u16,
        unplugged: CancellationToken,
        to: u16,
    ) -> io::Result<(Box<dyn Stream>, Addresses)> {
        let port = self.ports.lock().get(&to).cloned().filter(|_| !unplugged.is_cancelled());
        let port = port.ok_or(io::ErrorKind::ConnectionRefused)?;
        let ((caller, near), (far, callee)) = (duplex(PIPE_BYTES), duplex(PIPE_BYTES));
        let addresses = |local, peer| Addresses { local: socket(local), peer: socket(peer) };
        let accepted = port.listener.send((Box::new(callee), addresses(to, from)));
        accepted.map_err(|_| io::ErrorKind::ConnectionRefused)?;
        let (network, (near_in, near_out), (far_in, far_out)) =
            (self.clone(), split(near), split(far));
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = unplugged.cancelled() => {}
                () = port.unplugged.cancelled() => {}
                _ = network.carry((from, to), near_in, far_out) => {}
                _ = network.carry((to, from), far_in, near_out) => {}
            }
        });
        Ok((Box::new(caller), addresses(from, to)))
    }

    async fn carry(
        &self,
        way: (u16, u16),
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (mut blocked, mut buffer) = (self.blocked.subscribe(), Vec::with_capacity(PIPE_BYTES));
        let recording = self.tapped.lock().get_mut(&way.0).map(|all| {
            all.push(Recording::default());
            all[all.len() - 1].clone()
        });
        loop {
            buffer.clear();
            let length = from.read_buf(&mut buffer).await?;
            recording.iter().for_each(|recording| recording.lock().extend(&buffer));
            tokio::time::sleep(LATENCY).await;
            blocked.wait_for(|blocked| !blocked.contains(&way)).await.map(drop).unwrap();
            if length == 0 {
                return Ok(());
            }
            to.write_all(&buffer).await?;
        }
    }
}
