//! Messages over a TCP connection: each is its label and then its data.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::ops::Range;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use crate::{DEPTH, Error, Label, Pipe, Result, Socket};

const HEAD_BYTES: usize = 8;
/// A message up to this size takes one system call at each end, and is copied. The rest of a longer one is not.
const SHORT_BYTES: usize = 8 << 10;
const SENDING: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

struct Outgoing {
    head: [u8; HEAD_BYTES],
    data: *const u8,
    bytes: usize,
    /// Of head and data together.
    written: usize,
}

pub struct TcpPipe {
    socket: Socket,
    outgoing: VecDeque<Outgoing>,
    /// Joins a short message to its head.
    assembly: Box<[u8]>,
    /// What has been read and not yet delivered is `ahead[unread]`.
    ahead: Box<[u8]>,
    unread: Range<usize>,
    /// The message that is arriving, and how much of it has.
    incoming: Option<(Label, usize)>,
}

// SAFETY: the pointers are to memory that is lent to the pipe, not to a thread.
unsafe impl Send for TcpPipe {}

/// `None` if the call would have blocked.
fn moved(outcome: rustix::io::Result<usize>) -> Result<Option<usize>> {
    match outcome {
        Ok(0) | Err(Errno::PIPE | Errno::CONNRESET) => Err(Error::Closed),
        Ok(bytes) => Ok(Some(bytes)),
        Err(Errno::AGAIN | Errno::INTR) => Ok(None),
        Err(errno) => Err(Error::Io(errno.into())),
    }
}

impl TcpPipe {
    pub fn new(socket: Socket) -> Self {
        let buffer = || vec![0; HEAD_BYTES + SHORT_BYTES].into();
        let outgoing = VecDeque::with_capacity(DEPTH);
        Self { socket, outgoing, assembly: buffer(), ahead: buffer(), unread: 0..0, incoming: None }
    }

    /// Reads on into `ahead`. False if nothing has come.
    fn read_ahead(&mut self) -> Result<bool> {
        self.ahead.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let read = net::recv(&self.socket, &mut self.ahead[self.unread.end..], RecvFlags::DONTWAIT);
        Ok(moved(read.map(|(bytes, _)| bytes))?.inspect(|bytes| self.unread.end += bytes).is_some())
    }

    fn take_ahead(&mut self, into: &mut [u8]) -> usize {
        let bytes = into.len().min(self.unread.len());
        into[..bytes].copy_from_slice(&self.ahead[self.unread.start..][..bytes]);
        self.unread.start += bytes;
        bytes
    }
}

impl Pipe for TcpPipe {
    unsafe fn send(&mut self, label: Label, data: *const u8) -> Result<()> {
        let head = (u64::from(label.fingerprint) << 32 | u64::from(label.bytes)).to_le_bytes();
        self.outgoing.push_back(Outgoing { head, data, bytes: label.bytes as usize, written: 0 });
        self.push().map(drop)
    }

    unsafe fn send_now(&mut self, label: Label, data: *const u8, spare: *mut u8) -> Result<()> {
        // SAFETY: what the kernel does not take at once is moved to `spare`.
        let outcome = unsafe { self.send(label, data) };
        if let Some(last) = self.outgoing.back_mut() {
            let taken = last.written.saturating_sub(HEAD_BYTES);
            if last.bytes > taken {
                // SAFETY: both hold the message.
                unsafe { data.add(taken).copy_to_nonoverlapping(spare.add(taken), last.bytes - taken) };
            }
            last.data = spare;
        }
        outcome
    }

    unsafe fn send_lent(&mut self, label: Label, data: *const u8, _: *mut u8) -> Result<()> {
        // SAFETY: this pipe registers nothing.
        unsafe { self.send(label, data) }
    }

    fn push(&mut self) -> Result<usize> {
        while let Some(message) = self.outgoing.front_mut() {
            let head = message.head.get(message.written..).unwrap_or_default();
            let taken = message.written.saturating_sub(HEAD_BYTES);
            let data = match message.bytes - taken {
                0 => &[],
                // SAFETY: promised to `send`.
                left => unsafe { std::slice::from_raw_parts(message.data.add(taken), left) },
            };
            let sent = if let Some(whole) = self.assembly.get_mut(..head.len() + data.len()) {
                whole[..head.len()].copy_from_slice(head);
                whole[head.len()..].copy_from_slice(data);
                net::send(&self.socket, whole, SENDING)
            } else {
                net::sendmsg(&self.socket, &[head, data].map(IoSlice::new), &mut Default::default(), SENDING)
            };
            message.written += moved(sent)?.unwrap_or(0);
            if message.written < HEAD_BYTES + message.bytes {
                break;
            }
            self.outgoing.pop_front();
        }
        Ok(self.outgoing.len())
    }

    unsafe fn receive(&mut self, into: *mut u8, capacity: usize, _: bool) -> Result<Option<Label>> {
        let (label, mut arrived) = match self.incoming {
            Some(incoming) => incoming,
            None => {
                if self.unread.len() < HEAD_BYTES && (!self.read_ahead()? || self.unread.len() < HEAD_BYTES) {
                    return Ok(None);
                }
                let mut head = [0; HEAD_BYTES];
                self.take_ahead(&mut head);
                let head = u64::from_le_bytes(head);
                (Label { fingerprint: (head >> 32) as u32, bytes: head as u32 }, 0)
            }
        };
        self.incoming = Some((label, arrived));
        let bytes = label.bytes as usize;
        if bytes > capacity {
            return Err(Error::TooLong { bytes, capacity });
        }
        if bytes > 0 {
            // SAFETY: passed on from the caller.
            let into = unsafe { std::slice::from_raw_parts_mut(into, bytes) };
            arrived += self.take_ahead(&mut into[arrived..]);
            if arrived < bytes {
                // The next message's head comes along, which spares that message a call.
                let mut parts = [&mut into[arrived..], &mut self.ahead[..HEAD_BYTES]].map(IoSliceMut::new);
                let read = net::recvmsg(&self.socket, &mut parts, &mut Default::default(), RecvFlags::DONTWAIT);
                arrived += moved(read.map(|read| read.bytes))?.unwrap_or(0);
                self.unread = 0..arrived.saturating_sub(bytes);
            }
        }
        self.incoming = (arrived < bytes).then_some((label, arrived));
        Ok(self.incoming.is_none().then_some(label))
    }

    fn prepare_to_sleep<'a>(&'a mut self, receiving: bool, files: &mut Vec<PollFd<'a>>) -> bool {
        let mut events = PollFlags::empty();
        events.set(PollFlags::IN, receiving);
        events.set(PollFlags::OUT, !self.outgoing.is_empty());
        if !events.is_empty() {
            files.push(PollFd::new(&self.socket, events));
        }
        !receiving || self.unread.len() < HEAD_BYTES
    }
}
