//! Packets, each with at most one file descriptor, between processes of one user.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::private::PrivateSocket;

const MAX_PACKET_BYTES: usize = 4096;

fn socket(flags: SocketFlags) -> rustix::io::Result<PrivateSocket> {
    PrivateSocket::new(|| {
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC | flags, None)
    })
}

pub struct Listener(PrivateSocket);

impl Listener {
    /// `None` if the address is taken.
    pub fn bind(address: &SocketAddrUnix) -> Result<Option<Self>> {
        let socket = socket(SocketFlags::NONBLOCK)?;
        match net::bind(&socket, address) {
            Err(Errno::ADDRINUSE) => return Ok(None),
            other => other?,
        }
        net::listen(&socket, 4096)?;
        Ok(Some(Self(socket)))
    }

    /// `None` if nobody of this user is calling.
    pub fn accept(&self) -> Result<Option<Connection>> {
        match PrivateSocket::new(|| net::accept_with(&self.0, SocketFlags::CLOEXEC)) {
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => Ok(None),
            other => Connection::if_same_user(other?),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Refuses callers even if a forked child still holds the descriptor.
        let _ = net::shutdown(&self.0, net::Shutdown::Both);
        while let Ok(Some(_)) = self.accept() {}
    }
}

pub struct Connection(PrivateSocket);

impl Connection {
    /// `None` if nobody of this user listens there.
    pub fn open(address: &SocketAddrUnix) -> Result<Option<Self>> {
        let socket = socket(SocketFlags::empty())?;
        match retry_on_intr(|| net::connect(&socket, address)) {
            Err(Errno::CONNREFUSED) => return Ok(None),
            other => other?,
        }
        Self::if_same_user(socket)
    }

    fn if_same_user(socket: PrivateSocket) -> Result<Option<Self>> {
        let same = net::sockopt::socket_peercred(&socket)?.uid == rustix::process::geteuid();
        Ok(same.then_some(Self(socket)))
    }

    /// False if the other end has closed.
    pub fn send(&self, message: &impl Serialize, file: Option<BorrowedFd<'_>>) -> Result<bool> {
        let bytes = postcard::to_stdvec(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        match retry_on_intr(|| net::sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)) {
            Err(Errno::PIPE | Errno::CONNRESET) => Ok(false),
            other => Ok(other.map(|_| true)?),
        }
    }

    /// `None` if the other end has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<(T, Option<OwnedFd>)>> {
        let mut bytes = [0; MAX_PACKET_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive =
            || net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC);
        let received = match retry_on_intr(receive) {
            Err(Errno::CONNRESET) => return Ok(None),
            other => other?,
        };
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::from(Errno::MFILE).into());
        }
        if received.bytes == 0 {
            return Ok(None);
        }
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        Ok(Some((postcard::from_bytes(&bytes[..received.bytes])?, file)))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
