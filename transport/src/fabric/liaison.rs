//! What the ends of an open pipe tell each other on their socket, which works when the fabric does not.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::PollFd;

use super::stall::{SHORTEST_LIMIT, Stall};
use crate::lifeline::Lifeline;
use crate::opening::say;
use crate::{Result, Socket};

/// A kind, and two numbers.
const NOTE_BYTES: usize = 17;
/// With the counts, as the pipe is dropped, since the fabric may lose its last acknowledgements.
const FAREWELL: u8 = b'F';
const COUNTS: u8 = b'C';
/// How far the ring has been read.
const CREDIT: u8 = b'R';
/// The receiver waits for this message. It asks no more until it has an answer or the message.
const QUERY: u8 = b'?';
/// The sender is at it, with sends that have yet to finish.
const ANSWER: u8 = b'!';

/// Of an end's messages: how many it has handed over, and how many sends have finished.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub received: u64,
    pub sent: u64,
}

/// Speaks for a pipe whose owner is elsewhere.
pub struct Herald {
    socket: Arc<Socket>,
    /// As they are, and as they were last told.
    counts: Mutex<[Counts; 2]>,
}

impl Herald {
    /// Failure is harmless: the notes that a peer has yet to read are few, so it has gone.
    fn tell(&self, kind: u8, first: u64, second: u64) {
        let mut note = [kind; NOTE_BYTES];
        note[1..].copy_from_slice([first, second].map(u64::to_le_bytes).as_flattened());
        let _ = say(&self.socket, &note);
    }

    pub fn announce(&self) {
        let [counts, told] = &mut *self.counts.lock();
        if std::mem::replace(told, *counts) != *counts {
            self.tell(COUNTS, counts.received, counts.sent);
        }
    }
}

/// What the peer has said.
#[derive(Default)]
pub struct Heard {
    pub counts: Counts,
    pub is_farewell: bool,
    pub credit: u64,
    query: Option<u64>,
    answer: Option<u64>,
    /// The start of a note.
    partial: Vec<u8>,
}

impl Heard {
    fn take_in(&mut self, bytes: &[u8]) {
        self.partial.extend(bytes);
        let (notes, rest) = self.partial.as_chunks::<NOTE_BYTES>();
        for [kind, numbers @ ..] in notes {
            let numbers = u128::from_le_bytes(*numbers);
            let (first, second) = (numbers as u64, (numbers >> 64) as u64);
            match *kind {
                FAREWELL | COUNTS if !self.is_farewell => {
                    (self.counts, self.is_farewell) = (Counts { received: first, sent: second }, *kind == FAREWELL);
                }
                CREDIT => self.credit = first,
                QUERY => self.query = Some(first),
                ANSWER => self.answer = Some(first),
                _ => {}
            }
        }
        self.partial.drain(..self.partial.len() - rest.len());
    }
}

pub struct Liaison {
    lifeline: Lifeline,
    pub herald: Arc<Herald>,
    pub heard: Heard,
    /// For how long the fabric may fail to deliver.
    limit: Option<Duration>,
    asked_for: Option<u64>,
    sending: Stall,
    receiving: Stall,
}

impl Liaison {
    pub fn new(socket: Socket, limit: Option<Duration>) -> Self {
        let socket = Arc::new(socket);
        Self {
            lifeline: Lifeline::new(Box::new(socket.clone())),
            herald: Arc::new(Herald { socket, counts: Mutex::default() }),
            heard: Heard::default(),
            limit: limit.map(|limit| limit.max(SHORTEST_LIMIT)),
            asked_for: None,
            sending: Stall::new(),
            receiving: Stall::new(),
        }
    }

    /// Takes what has come. Returns whether anything had, and when the socket was first found closed.
    pub fn listen(&mut self) -> (bool, Option<Instant>) {
        let mut has_news = false;
        let closed_at = self.lifeline.check_with(|bytes| {
            self.heard.take_in(bytes);
            has_news = true;
        });
        (has_news, closed_at)
    }

    /// Returns when the socket was first found closed, and seldom makes a system call.
    pub fn listen_if_due(&mut self) -> Option<Instant> {
        self.lifeline.check_if_due_with(|bytes| self.heard.take_in(bytes))
    }

    pub fn poll_file(&self) -> PollFd<'_> {
        self.lifeline.poll_file()
    }

    pub fn count(&self, counts: Counts) {
        self.herald.counts.lock()[0] = counts;
    }

    pub fn give_credit(&self, read: u64) {
        self.herald.tell(CREDIT, read, 0);
    }

    pub fn say_farewell(&self, counts: Counts) {
        self.herald.tell(FAREWELL, counts.received, counts.sent);
    }

    /// While send `number` is the first that has yet to finish.
    pub fn await_send(&mut self, number: u64) -> Result<()> {
        self.heard.query.take().inspect(|&awaited| self.herald.tell(ANSWER, awaited, 0));
        let lasted = self.sending.round(number, || self.heard.counts.received > number);
        self.judge(lasted)
    }

    /// While message `number` has yet to come.
    pub fn await_message(&mut self, number: u64) -> Result<()> {
        let lasted = self.receiving.round(number, || {
            let has_answer = self.heard.answer.take() == Some(number);
            if self.asked_for.replace(number) != Some(number) || has_answer {
                self.herald.tell(QUERY, number, 0);
            }
            has_answer || self.heard.counts.sent > number
        });
        self.judge(lasted)
    }

    fn judge(&self, lasted: Option<Duration>) -> Result<()> {
        let Some(limit) = self.limit.filter(|&limit| lasted >= Some(limit)) else { return Ok(()) };
        let text = format!("libfabric has delivered nothing for {limit:?}, though both ends have done their part");
        Err(io::Error::new(ErrorKind::TimedOut, text).into())
    }
}
