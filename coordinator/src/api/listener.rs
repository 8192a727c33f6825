//! Accepts connections: with TLS for the API, and plain for network boot and metrics.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;
use tower::Layer;

use crate::error::Error;
use crate::trust::pki::Authority;

/// A whole fleet may return at once. The kernel caps this at `net.core.somaxconn`.
const BACKLOG: u32 = 32_768;
const CONCURRENT_HANDSHAKES: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(200);
/// The kernel finds dead machines, which costs this process nothing per idle node.
const KEEPALIVE: Duration = Duration::from_secs(15);
const DEAD_AFTER: Duration = Duration::from_secs(40);
const MAX_CONNECTIONS: usize = 512;
const MAX_BUFFER: usize = 16 * 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_LIFE: Duration = Duration::from_secs(30 * 60);

pub async fn open(address: &str) -> Result<(TcpListener, SocketAddr), Error> {
    let opened = bind(address).await.and_then(|socket| socket.local_addr().map(|it| (socket, it)));
    opened.map_err(|source| Error::Listen { address: address.to_owned(), source })
}

async fn bind(address: &str) -> io::Result<TcpListener> {
    let address =
        tokio::net::lookup_host(address).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Each gets the TLS settings of the moment, so that a CA rotation needs no restart.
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
            let acceptor = TlsAcceptor::from(authority.borrow().tls.clone());
            let accepted = accepted.clone();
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

/// Unlike `axum::serve`, this bounds how many connections there are and how long they may idle.
pub async fn serve_http(socket: TcpListener, routes: Router) -> Infallible {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let slot = slots.clone().acquire_owned().await;
        let Ok((stream, peer)) = socket.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let service = Extension(peer.ip().to_canonical()).layer(routes.clone());
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_BUFFER)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
        tokio::spawn(async move {
            drop(timeout(CONNECTION_LIFE, connection).await);
            drop(slot);
        });
    }
}
