//! Which local user is at the other end of a connection on loopback.

use std::net::SocketAddr;

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use tokio::net::TcpListener;

/// `None` where the system does not tell.
#[derive(Clone, Copy)]
pub struct Peer(pub Option<u32>);

impl Connected<IncomingStream<'_, TcpListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Peer {
        Peer(stream.io().local_addr().ok().and_then(|own| user_of(*stream.remote_addr(), own)))
    }
}

fn user_of(peer: SocketAddr, own: SocketAddr) -> Option<u32> {
    let plain = |it: SocketAddr| (it.ip().to_canonical(), it.port());
    let mut sockets = procfs::net::tcp().into_iter().chain(procfs::net::tcp6()).flatten();
    // A socket that its process has closed is listed as root's.
    let theirs = sockets.find(|it| {
        (plain(it.local_address), plain(it.remote_address)) == (plain(peer), plain(own))
            && it.inode != 0
    });
    theirs.map(|it| it.uid)
}
