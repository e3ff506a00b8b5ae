//! A TCP pipe's further sockets, for networks that cap each flow.
//!
//! A long message is cut into stripes. The first follows the head on the pipe's own socket, and each other has a
//! socket to itself. Only the oldest message in each direction is worked on; the kernel's buffers keep the flows busy.

use std::ops::Range;
use std::os::fd::AsRawFd;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use rustix::net::{self, RecvFlags};
use rustix::process::{Resource, getrlimit};

use crate::tcp::{SENDING, moved};
use crate::{Error, Result, Socket};

/// Makes a pipe's further connection with this number, from 1 on. It may wait for the peer's process, but not for the
/// peer's end of the pipe, and not at all if that end has the connection already.
pub type Dial = Box<dyn FnMut(usize) -> Result<Socket> + Send>;

pub const USUAL_SOCKETS: usize = 4;
pub const MOST_SOCKETS: usize = 16;
/// Each stripe costs a system call at both ends.
const LEAST_STRIPE_BYTES: usize = 32 << 10;
const LEAST_MESSAGE_BYTES: usize = USUAL_SOCKETS * LEAST_STRIPE_BYTES;

struct Strand {
    socket: Socket,
    /// Of its stripe of the message that is leaving.
    sent: usize,
    /// Likewise of the one that is arriving.
    arrived: usize,
}

pub struct Stripes {
    dial: Dial,
    /// With the pipe's own. The same at both ends.
    sockets: usize,
    /// Whether this end cuts what it sends.
    is_wanted: bool,
    strands: Vec<Strand>,
}

/// Whether the two ends have different addresses, as they do unless they share a network stack.
pub fn leaves_machine(socket: &Socket) -> bool {
    let host = |address| std::net::SocketAddr::try_from(address).ok().map(|address| address.ip());
    let peer = net::getpeername(socket).ok().flatten().and_then(host);
    peer.is_some_and(|peer| !peer.is_loopback() && Some(peer) != net::getsockname(socket).ok().and_then(host))
}

/// Stripes only add speed, so they leave half of the process's descriptors to what cannot do without.
fn has_descriptors_to_spare() -> bool {
    let lowest_free = eventfd(0, EventfdFlags::CLOEXEC).map(|file| file.as_raw_fd() as u64);
    lowest_free.is_ok_and(|number| getrlimit(Resource::Nofile).current.is_none_or(|limit| number < limit / 2))
}

fn stripe_bytes(bytes: usize, sockets: usize) -> usize {
    bytes.div_ceil(sockets).max(LEAST_STRIPE_BYTES).next_multiple_of(4096)
}

/// Where each strand's stripe lies in a message. The last may be empty.
fn ranges(bytes: usize, sockets: usize) -> impl Iterator<Item = Range<usize>> {
    let start = move |stripe: usize| bytes.min(stripe * stripe_bytes(bytes, sockets));
    (1..sockets).map(move |stripe| start(stripe)..start(stripe + 1))
}

impl Stripes {
    pub fn new(dial: Dial, sockets: usize, is_wanted: bool) -> Self {
        Self { dial, sockets, is_wanted, strands: Vec::new() }
    }

    /// A pipe that is never asked to stripe has no further sockets.
    pub fn connect(&mut self) -> Result<()> {
        for number in self.strands.len() + 1..self.sockets {
            self.strands.push(Strand { socket: (self.dial)(number)?, sent: 0, arrived: 0 });
        }
        Ok(())
    }

    /// Whether to stripe a message. If so, the sockets are there.
    pub fn accepts(&mut self, bytes: usize) -> bool {
        if bytes < LEAST_MESSAGE_BYTES || !self.is_wanted {
            return false;
        }
        match (!self.strands.is_empty() || has_descriptors_to_spare()).then(|| self.connect()) {
            Some(Ok(())) => return true,
            // The pipe's own socket tells.
            Some(Err(Error::Closed)) => {}
            None => log::info!("long messages to a peer keep to one socket, since half of `ulimit -n` is in use"),
            Some(Err(error)) => log::warn!("long messages to a peer keep to one socket: {error}"),
        }
        self.is_wanted = false;
        false
    }

    /// What goes over the pipe's own socket.
    pub fn first_bytes(&self, bytes: usize) -> usize {
        bytes.min(stripe_bytes(bytes, self.sockets))
    }

    /// What each strand has yet to send of the message that is leaving.
    pub fn unsent(&self, bytes: usize) -> impl Iterator<Item = Range<usize>> {
        ranges(bytes, self.sockets).zip(&self.strands).map(|(stripe, strand)| stripe.start + strand.sent..stripe.end)
    }

    /// True when all stripes but the first have gone.
    ///
    /// # Safety
    /// `data` must be valid in the ranges that are [`unsent`](Self::unsent).
    pub unsafe fn push(&mut self, data: *const u8, bytes: usize) -> Result<bool> {
        let mut is_done = true;
        for (stripe, strand) in ranges(bytes, self.sockets).zip(&mut self.strands) {
            let left = stripe.len() - strand.sent;
            if left > 0 {
                // SAFETY: passed on from the caller.
                let rest = unsafe { std::slice::from_raw_parts(data.add(stripe.end - left), left) };
                strand.sent += moved(net::send(&strand.socket, rest, SENDING))?.unwrap_or(0);
                is_done &= strand.sent == stripe.len();
            }
        }
        Ok(is_done)
    }

    /// True when all stripes but the first have come.
    pub fn receive(&mut self, message: &mut [u8]) -> Result<bool> {
        let mut is_done = true;
        for (stripe, strand) in ranges(message.len(), self.sockets).zip(&mut self.strands) {
            if strand.arrived < stripe.len() {
                let rest = &mut message[stripe.start + strand.arrived..stripe.end];
                let read = net::recv(&strand.socket, rest, RecvFlags::DONTWAIT);
                strand.arrived += moved(read.map(|(bytes, _)| bytes))?.unwrap_or(0);
                is_done &= strand.arrived == stripe.len();
            }
        }
        Ok(is_done)
    }

    pub fn finish_sending(&mut self) {
        self.strands.iter_mut().for_each(|strand| strand.sent = 0);
    }

    pub fn finish_receiving(&mut self) {
        self.strands.iter_mut().for_each(|strand| strand.arrived = 0);
    }

    /// With the bytes of the striped messages that are leaving and arriving, or 0.
    pub fn watch<'a>(&'a self, leaving: usize, arriving: usize, files: &mut Vec<PollFd<'a>>) {
        let stripes = ranges(leaving, self.sockets).zip(ranges(arriving, self.sockets));
        for ((leaving, arriving), strand) in stripes.zip(&self.strands) {
            let mut events = PollFlags::empty();
            events.set(PollFlags::OUT, strand.sent < leaving.len());
            events.set(PollFlags::IN, strand.arrived < arriving.len());
            files.extend((!events.is_empty()).then(|| PollFd::new(&strand.socket, events)));
        }
    }
}
