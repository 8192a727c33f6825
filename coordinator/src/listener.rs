//! Accepts connections, each with the TLS settings of the moment, so that a CA rotation needs no restart.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;

use crate::pki::Authority;

/// A whole fleet may return at once. The kernel caps this at `net.core.somaxconn`.
const BACKLOG: u32 = 32_768;
const CONCURRENT_HANDSHAKES: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(200);
/// The kernel finds dead machines, which costs this process nothing per idle node.
const KEEPALIVE: Duration = Duration::from_secs(15);
const DEAD_AFTER: Duration = Duration::from_secs(40);

pub async fn bind(address: &str) -> io::Result<TcpListener> {
    let address =
        tokio::net::lookup_host(address).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub fn accept(
    listener: TcpListener,
    authority: watch::Receiver<Arc<Authority>>,
) -> ReceiverStream<io::Result<TlsStream<TcpStream>>> {
    let (accepted, connections) = mpsc::channel(1);
    let handshakes = Arc::new(Semaphore::new(CONCURRENT_HANDSHAKES));
    tokio::spawn(async move {
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    log::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            let (acceptor, accepted) =
                (TlsAcceptor::from(authority.borrow().tls.clone()), accepted.clone());
            tokio::spawn(async move {
                match timeout(HANDSHAKE_TIMEOUT, handshake(&acceptor, stream)).await {
                    Ok(Ok(stream)) => drop(accepted.send(Ok(stream)).await),
                    Ok(Err(error)) => log::debug!("a handshake failed: {error}"),
                    Err(_) => log::debug!("a handshake took too long"),
                }
                drop(permit);
            });
        }
    });
    ReceiverStream::new(connections)
}

async fn handshake(acceptor: &TlsAcceptor, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(&stream);
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 3),
    )?;
    socket.set_tcp_user_timeout(Some(DEAD_AFTER))?;
    match acceptor.accept(stream).into_fallible().await {
        Ok(stream) => Ok(stream),
        Err((error, mut stream)) => {
            // Closing on unread bytes would reset the connection, and the client would lose the alert that says why.
            drop(timeout(ACCEPT_RETRY, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await);
            Err(error)
        }
    }
}
