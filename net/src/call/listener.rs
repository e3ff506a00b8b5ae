use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::wire::Wire;
use crate::Family;
use crate::private::PrivateSocket;

/// The kernel lowers it to what it allows.
const BACKLOG: i32 = 65535;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub fn socket(family: AddressFamily) -> rustix::io::Result<PrivateSocket> {
    PrivateSocket::new(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))
}

pub fn tcp_socket(address: SocketAddr) -> rustix::io::Result<PrivateSocket> {
    let socket = socket(if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 })?;
    // Accepted connections inherit it.
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}

pub fn is_same_user(socket: &PrivateSocket) -> bool {
    sockopt::socket_peercred(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Whether anything listens there, even if it is too busy to accept.
pub fn is_listening(address: &SocketAddrUnix) -> io::Result<bool> {
    match net::connect(socket(AddressFamily::UNIX)?, address) {
        Ok(()) | Err(Errno::AGAIN) => Ok(true),
        Err(Errno::CONNREFUSED) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// The rest of each abstract name in this network namespace that starts with `prefix`.
pub fn unix_names(prefix: &str) -> io::Result<BTreeSet<String>> {
    let (table, marker) = (std::fs::read("/proc/thread-self/net/unix")?, format!(" @{prefix}"));
    Ok(String::from_utf8_lossy(&table).lines().filter_map(|row| Some(row.split_once(&marker)?.1.into())).collect())
}

pub struct Listener {
    socket: PrivateSocket,
    is_unix: bool,
}

impl Listener {
    /// `None` if the address is taken.
    pub fn unix(address: &SocketAddrUnix) -> io::Result<Option<Self>> {
        let socket = socket(AddressFamily::UNIX)?;
        match net::bind(&socket, address) {
            Err(Errno::ADDRINUSE) => return Ok(None),
            other => other?,
        }
        net::listen(&socket, BACKLOG)?;
        Ok(Some(Self { socket, is_unix: true }))
    }

    pub fn at(address: SocketAddr) -> io::Result<(Self, SocketAddr)> {
        Self::tcp(address, true)
    }

    pub fn everywhere(family: Option<Family>, port: u16) -> io::Result<(Self, SocketAddr)> {
        let v4 = || Self::at((Ipv4Addr::UNSPECIFIED, port).into());
        match family {
            Some(Family::V4) => v4(),
            Some(Family::V6) => Self::at((Ipv6Addr::UNSPECIFIED, port).into()),
            None => Self::tcp((Ipv6Addr::UNSPECIFIED, port).into(), false)
                .or_else(|error| if error.kind() == io::ErrorKind::AddrInUse { Err(error) } else { v4() }),
        }
    }

    fn tcp(address: SocketAddr, is_one_family: bool) -> io::Result<(Self, SocketAddr)> {
        let socket = tcp_socket(address)?;
        // The connections of an earlier communicator linger on a fixed port.
        sockopt::set_socket_reuseaddr(&socket, address.port() != 0)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, is_one_family)?;
        }
        net::bind(&socket, &address)?;
        net::listen(&socket, BACKLOG)?;
        let bound = net::getsockname(&socket)?.try_into()?;
        Ok((Self { socket, is_unix: false }, bound))
    }

    /// `None` if nobody is calling, or another user on a Unix socket. An error is a lack of descriptors or memory.
    pub fn accept(&self) -> io::Result<Option<Wire>> {
        match PrivateSocket::new(|| net::accept_with(&self.socket, FLAGS)) {
            Ok(socket) => Ok((!self.is_unix || is_same_user(&socket)).then(|| Wire::new(socket, self.is_unix))),
            Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)) => Err(errno.into()),
            Err(_) => Ok(None),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Refuses callers even if a child that is about to `exec` still holds the descriptor.
        let _ = net::shutdown(&self.socket, net::Shutdown::Both);
    }
}
