//! The socket of a pipe whose messages go another way: a doorbell, and a sign of life.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use crate::Socket;

/// How often a pipe that is polled, and never slept on, looks at its socket.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub struct Lifeline {
    socket: Socket,
    checked_at: Instant,
    closed_at: Option<Instant>,
}

impl Lifeline {
    pub fn new(socket: Socket) -> Self {
        // A doorbell must not wait for an acknowledgement. Only a socket that has no such delay refuses.
        let _ = net::sockopt::set_tcp_nodelay(&socket, true);
        Self { socket, checked_at: Instant::now(), closed_at: None }
    }

    /// Failure is harmless: either the peer is gone, or it has plenty to wake it.
    pub fn tell(&self, message: &[u8]) {
        let _ =
            rustix::io::retry_on_intr(|| net::send(&self.socket, message, SendFlags::DONTWAIT | SendFlags::NOSIGNAL));
    }

    /// Takes what has come, and returns when the socket was first found closed.
    pub fn check(&mut self) -> Option<Instant> {
        self.check_with(|_| {})
    }

    /// Likewise, where what has come means something.
    pub fn check_with(&mut self, hear: impl FnOnce(&[u8])) -> Option<Instant> {
        self.checked_at = Instant::now();
        if self.closed_at.is_none() {
            let mut buffer = [0; 256];
            match net::recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                Ok((0, _)) | Err(_) => self.closed_at = Some(self.checked_at),
                Ok((bytes, _)) => hear(&buffer[..bytes]),
            }
        }
        self.closed_at
    }

    /// As [`check`](Self::check), but seldom makes a system call.
    pub fn check_if_due(&mut self) -> Option<Instant> {
        self.check_if_due_with(|_| {})
    }

    pub fn check_if_due_with(&mut self, hear: impl FnOnce(&[u8])) -> Option<Instant> {
        if self.checked_at.elapsed() < CHECK_INTERVAL { self.closed_at } else { self.check_with(hear) }
    }

    pub fn poll_file(&self) -> PollFd<'_> {
        PollFd::new(&self.socket, PollFlags::IN)
    }
}
