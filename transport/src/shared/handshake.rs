//! Hands the rings' file to the peer, and to nobody else.
//!
//! The host listens on an abstract Unix socket, and sends an invitation over the authenticated one. The guest calls
//! and gives the invitation's password. The host answers with the countersign and the file. Each then says over the
//! authenticated socket that it has done its part, so nobody waits on a stranger's connection. The guest says it by
//! naming the largest rings that it wants. A guest that cannot call,
//! being another user or in another network namespace, says so, and both use TCP.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::pipe::SharedPipe;
use super::ring::{self, Size};
use crate::opening::{Stage, random, say};
use crate::tcp::TcpPipe;
use crate::{Error, Result, Socket};

const TOKEN_BYTES: usize = 16;
const INVITATION_BYTES: usize = 3 * TOKEN_BYTES;
const DONE: &[u8] = b"S";
const USE_TCP: &[u8] = b"T";
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 64;

type Token = [u8; TOKEN_BYTES];

struct Invitation {
    name: Token,
    password: Token,
    countersign: Token,
}

impl Invitation {
    fn from_bytes(bytes: &[u8]) -> Self {
        let tokens = bytes.as_chunks().0;
        Self { name: tokens[0], password: tokens[1], countersign: tokens[2] }
    }

    fn address(&self) -> Result<SocketAddrUnix> {
        let name = format!("anyccl-pipe-{:032x}", u128::from_le_bytes(self.name));
        Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
    }
}

pub fn start(socket: Socket, is_host: bool, most: Size) -> Result<Stage> {
    if is_host {
        return invite(socket, most);
    }
    Ok(Stage::after_reading(socket, INVITATION_BYTES, move |socket, bytes| follow_invitation(socket, bytes, most)))
}

fn invite(socket: Socket, most: Size) -> Result<Stage> {
    let bytes = random::<INVITATION_BYTES>()?;
    let (invitation, listener) = (Invitation::from_bytes(&bytes), unix_socket()?);
    net::bind(&listener, &invitation.address()?)?;
    net::listen(&listener, BACKLOG)?;
    say(&socket, &bytes)?;
    Ok(Stage::after_reading(socket, DONE.len(), move |socket, reply| match Size::from_byte(reply[0]) {
        Some(wanted) => admit_guest(socket, &listener, &invitation, wanted.min(most)),
        None if reply == USE_TCP => Ok(Stage::Open(Box::new(TcpPipe::new(socket)))),
        _ => Err(Error::invalid("no reply to an invitation")),
    }))
}

fn follow_invitation(socket: Socket, invitation: &[u8], most: Size) -> Result<Stage> {
    let (invitation, host) = (Invitation::from_bytes(invitation), unix_socket()?);
    let has_called = net::connect(&host, &invitation.address()?).is_ok()
        && is_same_user(&host)
        && net::send(&host, &invitation.password, SendFlags::NOSIGNAL).is_ok();
    if !has_called {
        log::info!("a peer on this machine is out of reach of shared memory, so TCP is used");
        say(&socket, USE_TCP)?;
        return Ok(Stage::Open(Box::new(TcpPipe::new(socket))));
    }
    say(&socket, &[most.to_byte()])?;
    Ok(Stage::after_reading(socket, DONE.len(), move |socket, reply| {
        let file = (reply == DONE).then(|| take_file(&host, &invitation.countersign)).flatten();
        let file = file.ok_or_else(|| Error::invalid("no shared memory, or this process has too many open files"))?;
        Ok(Stage::Open(Box::new(SharedPipe::new(socket, ring::map(&file, false)?))))
    }))
}

fn admit_guest(socket: Socket, listener: &OwnedFd, invitation: &Invitation, size: Size) -> Result<Stage> {
    let guest = loop {
        let caller = match net::accept_with(listener, FLAGS) {
            Err(Errno::AGAIN) => return Err(Error::invalid("no password for shared memory")),
            other => other?,
        };
        let mut password = Token::default();
        if is_same_user(&caller)
            && net::recv(&caller, &mut password, RecvFlags::empty()).is_ok()
            && password == invitation.password
        {
            break caller;
        }
    };
    let file = ring::create_file(size)?;
    let cursors = ring::map(&file, true)?;
    give_file(&guest, &invitation.countersign, &file)?;
    say(&socket, DONE)?;
    Ok(Stage::Open(Box::new(SharedPipe::new(socket, cursors))))
}

fn unix_socket() -> Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}

fn is_same_user(connection: &OwnedFd) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: !0, gid: !0 };
    let (socket, mut bytes) = (connection.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the option is of this type. rustix's type cannot hold the pid 0 of a peer in another pid namespace.
    let status =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut bytes) };
    status == 0 && peer.uid == rustix::process::geteuid().as_raw()
}

fn give_file(guest: &OwnedFd, countersign: &Token, file: &OwnedFd) -> Result<()> {
    let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    match net::sendmsg(guest, &[IoSlice::new(countersign)], &mut control, SendFlags::NOSIGNAL) {
        Err(Errno::PIPE | Errno::CONNRESET) => Err(Error::Closed),
        other => Ok(other.map(drop)?),
    }
}

fn take_file(host: &OwnedFd, countersign: &Token) -> Option<OwnedFd> {
    let (mut space, mut token) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], Token::default());
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(host, &mut [IoSliceMut::new(&mut token)], &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
    match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut files) if token == *countersign => files.next(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::opening::OpeningPipe;
    use crate::{Label, Pipe};

    /// One end of a pipe, and the socket through which the test plays the other.
    fn open(is_host: bool) -> (OpeningPipe, UnixStream) {
        let (near, far) = UnixStream::pair().unwrap();
        (OpeningPipe::new(start(Box::new(near), is_host, Size::MOST).unwrap()), far)
    }

    fn read<const BYTES: usize>(socket: &mut UnixStream) -> [u8; BYTES] {
        let mut bytes = [0; BYTES];
        socket.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn only_the_caller_with_the_password_gets_the_file() {
        let (mut host, mut socket) = open(true);
        let invitation = Invitation::from_bytes(&read::<INVITATION_BYTES>(&mut socket));
        let callers = [None, Some([7; TOKEN_BYTES]), Some(invitation.password)].map(|password| {
            let caller = unix_socket().unwrap();
            net::connect(&caller, &invitation.address().unwrap()).unwrap();
            if let Some(password) = password {
                net::send(&caller, &password, SendFlags::empty()).unwrap();
            }
            caller
        });
        socket.write_all(&[Size::MOST.to_byte()]).unwrap();
        host.push().unwrap();
        assert_eq!(callers.map(|caller| take_file(&caller, &invitation.countersign).is_some()), [false, false, true]);
    }

    #[test]
    fn a_file_without_the_countersign_is_refused() {
        let ((mut guest, mut socket), bytes) = (open(false), random::<INVITATION_BYTES>().unwrap());
        let listener = unix_socket().unwrap();
        net::bind(&listener, &Invitation::from_bytes(&bytes).address().unwrap()).unwrap();
        net::listen(&listener, 1).unwrap();
        socket.write_all(&bytes).unwrap();
        guest.push().unwrap();
        give_file(&net::accept(&listener).unwrap(), &[7; TOKEN_BYTES], &ring::create_file(Size::MOST).unwrap())
            .unwrap();
        socket.write_all(DONE).unwrap();
        assert!(matches!(guest.push(), Err(Error::Io(_))));
    }

    #[test]
    fn both_ends_use_the_socket_if_the_guest_cannot_call() {
        let ((mut host, mut to_host), (mut guest, mut to_guest)) = (open(true), open(false));
        let mut invitation = read::<INVITATION_BYTES>(&mut to_host);
        invitation[0] ^= 1;
        to_guest.write_all(&invitation).unwrap();
        let (label, mut byte) = (Label { fingerprint: 5, bytes: 1 }, 0);
        // SAFETY: the data is static.
        unsafe { guest.send(label, &9) }.unwrap();
        to_host.write_all(&read::<{ USE_TCP.len() + Label::BYTES + 1 }>(&mut to_guest)).unwrap();
        // SAFETY: the message has arrived, so this call is the last.
        assert_eq!(unsafe { host.receive(&mut byte, 1, false) }.unwrap(), Some(label));
        assert_eq!(byte, 9);
    }
}
