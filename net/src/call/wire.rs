//! Frames on a stream socket that never blocks. A frame is four bytes of length and a body, and on a Unix socket may
//! have a file descriptor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::{Deserialize, Serialize};

use crate::patience::{Patience, Watch};
use crate::private::PrivateSocket;
use crate::{Error, Result};

/// The longest frame from a peer that has proved itself.
pub const MAX_FRAME: usize = 1 << 28;
const HEADER: usize = 4;
/// Memory is taken as bytes arrive, not as a header promises them.
const READ_STEP: usize = 1 << 16;

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("our own messages can be encoded")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    match postcard::take_from_bytes(bytes)? {
        (message, []) => Ok(message),
        _ => Err(Error::NONSENSE),
    }
}

pub struct Wire {
    socket: PrivateSocket,
    is_unix: bool,
    /// The frame that is arriving. Nothing beyond it is read, so the socket can be handed on.
    arriving: Vec<u8>,
    arrived_file: io::Result<Option<OwnedFd>>,
    outbox: Vec<u8>,
    sent: usize,
}

impl Wire {
    pub fn new(socket: PrivateSocket, is_unix: bool) -> Self {
        Self { socket, is_unix, arriving: Vec::new(), arrived_file: Ok(None), outbox: Vec::new(), sent: 0 }
    }

    pub fn is_unix(&self) -> bool {
        self.is_unix
    }

    pub fn into_socket(self) -> PrivateSocket {
        self.socket
    }

    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty()
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        watch.add(self.as_fd(), if self.is_flushed() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT });
    }

    pub fn queue(&mut self, body: &[u8]) {
        self.outbox.extend((body.len() as u32).to_le_bytes());
        self.outbox.extend(body);
    }

    /// Sends what the socket takes now. If it is broken, the next read tells, after whatever has arrived.
    pub fn post(&mut self, body: &[u8]) {
        self.queue(body);
        let _ = self.flush();
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.flush_with(&mut None)
    }

    /// Takes `file` when it has gone out.
    fn flush_with(&mut self, file: &mut Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut outcome = Ok(());
        while outcome.is_ok() && self.sent < self.outbox.len() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let (mut control, files) = (SendAncillaryBuffer::new(&mut space), *file);
            if self.is_unix && files.is_some() {
                control.push(SendAncillaryMessage::ScmRights(files.as_slice()));
            }
            let bytes = [IoSlice::new(&self.outbox[self.sent..])];
            match retry_on_intr(|| net::sendmsg(&self.socket, &bytes, &mut control, SendFlags::NOSIGNAL)) {
                Ok(sent) => (self.sent, *file) = (self.sent + sent, None),
                Err(Errno::AGAIN) => return Ok(()),
                Err(errno) => outcome = Err(errno.into()),
            }
        }
        (self.outbox, self.sent) = (Vec::new(), 0);
        outcome
    }

    /// `None` if no whole frame has arrived. After an error the connection is useless.
    pub fn try_receive(&mut self, limit: usize) -> io::Result<Option<Vec<u8>>> {
        loop {
            let body = self.arriving.first_chunk().map_or(0, |&header| u32::from_le_bytes(header) as usize);
            if body > limit {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is too long"));
            }
            match HEADER + body - self.arriving.len() {
                0 => return Ok(Some(std::mem::take(&mut self.arriving).split_off(HEADER))),
                lacking if self.read(lacking.min(READ_STEP))? => {}
                _ => return Ok(None),
            }
        }
    }

    /// False if nothing has arrived.
    fn read(&mut self, most: usize) -> io::Result<bool> {
        let had = self.arriving.len();
        self.arriving.resize(had + most, 0);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut bytes = [IoSliceMut::new(&mut self.arriving[had..])];
        let outcome = retry_on_intr(|| net::recvmsg(&self.socket, &mut bytes, &mut control, RecvFlags::CMSG_CLOEXEC));
        self.arriving.truncate(had + outcome.as_ref().map_or(0, |received| received.bytes));
        let received = match outcome {
            Err(Errno::AGAIN) => return Ok(false),
            other => other?,
        };
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            self.arrived_file = Err(Errno::MFILE.into());
        } else if let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() {
            self.arrived_file = Ok(files.next());
        }
        Ok(true)
    }

    /// The file that came with the last frame. An error if this process had no room for it.
    pub fn take_file(&mut self) -> io::Result<Option<OwnedFd>> {
        std::mem::replace(&mut self.arrived_file, Ok(None))
    }

    pub fn send(&mut self, body: &[u8], mut file: Option<BorrowedFd<'_>>, patience: Patience<'_>) -> Result<()> {
        self.queue(body);
        loop {
            self.flush_with(&mut file)?;
            if self.is_flushed() {
                return Ok(());
            }
            self.wait(PollFlags::OUT, patience)?;
        }
    }

    pub fn receive(&mut self, patience: Patience<'_>) -> Result<Vec<u8>> {
        loop {
            if let Some(frame) = self.try_receive(MAX_FRAME)? {
                return Ok(frame);
            }
            self.wait(PollFlags::IN, patience)?;
        }
    }

    fn wait(&self, events: PollFlags, patience: Patience<'_>) -> Result<()> {
        let slice = patience.slice()?.ok_or(io::Error::from(io::ErrorKind::TimedOut))?;
        let mut watch = Watch::default();
        watch.add(self.as_fd(), events);
        watch.wake_by(Some(Instant::now() + slice));
        watch.wait().map(drop)
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
