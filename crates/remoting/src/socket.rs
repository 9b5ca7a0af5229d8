//! TCP sockets with the options of [`Settings`].

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpSocket, TcpStream};

use crate::{Addresses, Settings};

pub(crate) fn bind(address: SocketAddr, settings: &Settings) -> io::Result<TcpListener> {
    let socket = open(address, settings)?;
    // Lets a restarted server take its port back while old connections linger.
    socket.set_reuse_address(cfg!(unix))?;
    socket.bind(&address.into())?;
    socket.listen(settings.backlog.try_into().unwrap_or(i32::MAX))?;
    Ok(socket.into())
}

pub(crate) async fn connect(address: SocketAddr, settings: &Settings) -> io::Result<TcpStream> {
    TcpSocket::from_std_stream(open(address, settings)?.into()).connect(address).await
}

/// Buffer sizes are set before the handshake, which fixes the window's scale. Accepted sockets
/// inherit them.
fn open(address: SocketAddr, settings: &Settings) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    if let Some(bytes) = settings.send_buffer_bytes {
        socket.set_send_buffer_size(bytes)?;
    }
    if let Some(bytes) = settings.receive_buffer_bytes {
        socket.set_recv_buffer_size(bytes)?;
    }
    Ok(socket)
}

/// Sets the options of a connected socket, and returns its two ends.
pub(crate) fn tune(stream: &TcpStream, settings: &Settings) -> io::Result<Addresses> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(settings.nodelay)?;
    if let Some(silence) = settings.keepalive {
        // The range that Linux takes.
        let silence = silence.clamp(Duration::from_secs(1), Duration::from_secs(i16::MAX as u64));
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(silence))?;
    }
    // Writes to a vanished peer count as activity, and would keep it open for a quarter of an hour.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(
        settings.idle_timeout.min(Duration::from_millis(i32::MAX as u64)),
    ))?;
    let canonical =
        |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    Ok(Addresses { local: canonical(stream.local_addr()?), peer: canonical(stream.peer_addr()?) })
}
