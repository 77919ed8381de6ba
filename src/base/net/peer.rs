//! Whose a connection from this machine is.

use std::net::{SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{BorrowedFd, OwnedFd};

/// An address as `/proc/net/tcp` writes it. In `tcp6`, one of IPv4 ends the same way.
fn written(address: SocketAddrV4) -> String {
    format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port())
}

/// The user of the socket at `from` that is connected to `to`. One that has been closed is listed as root's, and is nobody's.
fn user(table: &str, from: SocketAddrV4, to: SocketAddrV4) -> Option<u32> {
    let is = |listed: &str, address| {
        [written(address), format!("0000000000000000FFFF0000{}", written(address))].contains(&listed.into())
    };
    table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, remote, "01", _, _, _, user, ..] if is(local, from) && is(remote, to) => user.parse().ok(),
        _ => None,
    })
}

/// Whether a connection is from another machine, or from the user `own` or root. An SSH tunnel's end is its user's.
/// Only Linux tells.
fn is_welcome(stream: &TcpStream, own: u32) -> bool {
    let (Ok(SocketAddr::V4(from)), Ok(SocketAddr::V4(to))) = (stream.peer_addr(), stream.local_addr()) else {
        return false;
    };
    let table: String =
        ["tcp", "tcp6"].iter().filter_map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).ok()).collect();
    match user(&table, from, to) {
        Some(user) => user == own || user == 0,
        None => !cfg!(target_os = "linux") || !from.ip().is_loopback() && from.ip() != to.ip(),
    }
}

/// The next connection that is welcome.
pub fn accept_own(listener: BorrowedFd, own: u32) -> std::io::Result<OwnedFd> {
    let listener = TcpListener::from(listener.try_clone_to_owned()?);
    loop {
        match listener.accept()? {
            (stream, _) if is_welcome(&stream, own) => return Ok(stream.into()),
            (_, from) => eprintln!("A connection from {from} is not known to be this user's, and was refused."),
        }
    }
}

#[test]
fn a_socket_is_its_user_s_only_while_it_is_open() {
    let [from, to] = ["127.0.0.1:40000", "127.0.0.1:50052"].map(|address| address.parse().unwrap());
    let row = |state: &str, uid: u32| format!("  1: {} {} {state} 0:0 0:0 0 {uid} 0 9\n", written(from), written(to));
    assert_eq!(
        [user(&row("01", 1001), from, to), user(&row("05", 0), from, to), user(&row("01", 7), to, from)],
        [Some(1001), None, None]
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let own = std::os::unix::fs::MetadataExt::uid(&tempfile::tempfile().unwrap().metadata().unwrap());
    assert!(is_welcome(&listener.accept().unwrap().0, own));
}
