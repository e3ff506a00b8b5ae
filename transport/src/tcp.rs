//! Messages over a TCP connection: each is its label and then its data.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::ops::Range;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use crate::stripes::Stripes;
use crate::{DEPTH, Error, Label, Pipe, Result, Socket};

const HEAD_BYTES: usize = Label::BYTES;
/// In the bytes of a head's label.
const STRIPED: u32 = 1 << 31;
/// A message up to this size takes one system call at each end, and is copied. The rest of a longer one is not.
const SHORT_BYTES: usize = 8 << 10;
pub const SENDING: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

struct Outgoing {
    head: [u8; HEAD_BYTES],
    data: *const u8,
    bytes: usize,
    /// Those that follow the head: all, unless the message is striped.
    first_bytes: usize,
    /// Of the head and those together.
    written: usize,
}

impl Outgoing {
    fn is_striped(&self) -> bool {
        self.first_bytes < self.bytes
    }

    fn has_written_first(&self) -> bool {
        self.written == HEAD_BYTES + self.first_bytes
    }

    fn write_first(&mut self, socket: &Socket, assembly: &mut [u8]) -> Result<()> {
        let head = self.head.get(self.written..).unwrap_or_default();
        let taken = self.written.saturating_sub(HEAD_BYTES);
        let data = match self.first_bytes - taken {
            0 => &[],
            // SAFETY: promised to `send`.
            left => unsafe { std::slice::from_raw_parts(self.data.add(taken), left) },
        };
        let sent = if let Some(whole) = assembly.get_mut(..head.len() + data.len()) {
            whole[..head.len()].copy_from_slice(head);
            whole[head.len()..].copy_from_slice(data);
            net::send(socket, whole, SENDING)
        } else {
            net::sendmsg(socket, &[head, data].map(IoSlice::new), &mut Default::default(), SENDING)
        };
        self.written += moved(sent)?.unwrap_or(0);
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Incoming {
    label: Label,
    /// As for an outgoing message.
    first_bytes: usize,
    /// Of those.
    arrived: usize,
}

pub struct TcpPipe {
    socket: Socket,
    outgoing: VecDeque<Outgoing>,
    /// Joins a short message to its head.
    assembly: Box<[u8]>,
    /// What has been read and not yet delivered is `ahead[unread]`.
    ahead: Box<[u8]>,
    unread: Range<usize>,
    incoming: Option<Incoming>,
    stripes: Option<Stripes>,
}

// SAFETY: the pointers are to memory that is lent to the pipe, not to a thread.
unsafe impl Send for TcpPipe {}

/// `None` if the call would have blocked.
pub fn moved(outcome: rustix::io::Result<usize>) -> Result<Option<usize>> {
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
        Self { socket, outgoing, assembly: buffer(), ahead: buffer(), unread: 0..0, incoming: None, stripes: None }
    }

    pub fn with_stripes(self, stripes: Option<Stripes>) -> Self {
        Self { stripes, ..self }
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

    fn read_head(&mut self) -> Result<Option<Incoming>> {
        if self.unread.len() < HEAD_BYTES && (!self.read_ahead()? || self.unread.len() < HEAD_BYTES) {
            return Ok(None);
        }
        let mut head = [0; HEAD_BYTES];
        self.take_ahead(&mut head);
        let mut label = Label::from_bytes(head);
        let mut first_bytes = label.bytes as usize;
        if let Some(stripes) = self.stripes.as_ref().filter(|_| label.bytes & STRIPED != 0) {
            label.bytes -= STRIPED;
            first_bytes = stripes.first_bytes(label.bytes as usize);
        }
        Ok(Some(Incoming { label, first_bytes, arrived: 0 }))
    }

    /// Returns how much of `into` it has filled.
    fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        let mut filled = self.take_ahead(into);
        if filled < into.len() {
            // The next message's head comes along, which spares that message a call.
            let mut parts = [&mut into[filled..], &mut self.ahead[..HEAD_BYTES]].map(IoSliceMut::new);
            let read = net::recvmsg(&self.socket, &mut parts, &mut Default::default(), RecvFlags::DONTWAIT);
            filled += moved(read.map(|read| read.bytes))?.unwrap_or(0);
            self.unread = 0..filled.saturating_sub(into.len());
        }
        Ok(filled.min(into.len()))
    }
}

impl Pipe for TcpPipe {
    unsafe fn send(&mut self, label: Label, data: *const u8) -> Result<()> {
        let bytes = label.bytes as usize;
        let stripes = self.stripes.as_mut().and_then(|stripes| stripes.accepts(bytes).then_some(stripes));
        let (mark, first_bytes) = stripes.map_or((0, bytes), |stripes| (STRIPED, stripes.first_bytes(bytes)));
        let head = Label { bytes: label.bytes | mark, ..label }.to_bytes();
        self.outgoing.push_back(Outgoing { head, data, bytes, first_bytes, written: 0 });
        self.push().map(drop)
    }

    unsafe fn send_now(&mut self, label: Label, data: *const u8, spare: *mut u8) -> Result<()> {
        // SAFETY: what the kernel does not take at once is moved to `spare`.
        let outcome = unsafe { self.send(label, data) };
        // SAFETY: both hold the message, and each range is a part of it.
        let keep =
            |Range { start, end }| unsafe { data.add(start).copy_to_nonoverlapping(spare.add(start), end - start) };
        let has_begun = self.outgoing.len() == 1;
        if let Some(last) = self.outgoing.back_mut() {
            keep(last.written.saturating_sub(HEAD_BYTES)..if has_begun { last.first_bytes } else { last.bytes });
            if let Some(stripes) = self.stripes.as_ref().filter(|_| has_begun && last.is_striped()) {
                stripes.unsent(last.bytes).for_each(keep);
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
            if !message.has_written_first() {
                message.write_first(&self.socket, &mut self.assembly)?;
            }
            if let Some(stripes) = self.stripes.as_mut().filter(|_| message.is_striped()) {
                // SAFETY: promised to `send`.
                if !unsafe { stripes.push(message.data, message.bytes) }? || !message.has_written_first() {
                    break;
                }
                stripes.finish_sending();
            } else if !message.has_written_first() {
                break;
            }
            self.outgoing.pop_front();
        }
        Ok(self.outgoing.len())
    }

    unsafe fn receive(&mut self, into: *mut u8, capacity: usize, _: bool) -> Result<Option<Label>> {
        if self.incoming.is_none() {
            self.incoming = self.read_head()?;
        }
        let Some(mut message) = self.incoming else { return Ok(None) };
        let bytes = message.label.bytes as usize;
        if bytes > capacity {
            return Err(Error::TooLong { bytes, capacity });
        }
        let mut is_whole = true;
        if bytes > 0 {
            // SAFETY: passed on from the caller.
            let into = unsafe { std::slice::from_raw_parts_mut(into, bytes) };
            message.arrived += self.read(&mut into[message.arrived..message.first_bytes])?;
            self.incoming = Some(message);
            is_whole = message.arrived == message.first_bytes;
            if let Some(stripes) = self.stripes.as_mut().filter(|_| message.first_bytes < bytes) {
                stripes.connect()?;
                is_whole &= stripes.receive(into)?;
                if is_whole {
                    stripes.finish_receiving();
                }
            }
        }
        Ok(self.incoming.take_if(|_| is_whole).map(|message| message.label))
    }

    fn prepare_to_sleep<'a>(&'a mut self, receiving: bool, files: &mut Vec<PollFd<'a>>) -> bool {
        let (leaving, arriving) = (self.outgoing.front(), self.incoming.filter(|_| receiving));
        let mut events = PollFlags::empty();
        events.set(PollFlags::IN, receiving && arriving.is_none_or(|message| message.arrived < message.first_bytes));
        events.set(PollFlags::OUT, leaving.is_some_and(|message| !message.has_written_first()));
        if !events.is_empty() {
            files.push(PollFd::new(&self.socket, events));
        }
        if let Some(stripes) = &self.stripes {
            let leaving = leaving.filter(|message| message.is_striped()).map_or(0, |message| message.bytes);
            let arriving = arriving.filter(|message| message.first_bytes < message.label.bytes as usize);
            stripes.watch(leaving, arriving.map_or(0, |message| message.label.bytes as usize), files);
        }
        !events.contains(PollFlags::IN) || self.unread.len() < HEAD_BYTES
    }
}
