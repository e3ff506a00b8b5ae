//! Drives one end of a pipe through lists of messages, and checks each that arrives.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyccl_transport::{DEPTH, Label, Pipe, Result};
use rustix::event::{Timespec, poll};

use crate::message::{self, MAX_BYTES};

/// Turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);
pub const UNTOUCHED: u8 = 0xa5;
const GUARD_BYTES: usize = 256;

pub struct End {
    /// First, so that it is dropped before the memory that it borrows.
    pub pipe: Box<dyn Pipe>,
    pub to_send: VecDeque<Label>,
    pub to_receive: VecDeque<Label>,
    pub unfinished: usize,
    pub uses_send_now: bool,
    pub lends: bool,
    pub lasts: bool,
    pub capacity: usize,
    pub inbox: Vec<u8>,
    pub slots: [Vec<u8>; DEPTH],
    started: usize,
}

impl End {
    pub fn new(pipe: Box<dyn Pipe>) -> Self {
        Self {
            pipe,
            to_send: VecDeque::new(),
            to_receive: VecDeque::new(),
            unfinished: 0,
            uses_send_now: false,
            lends: false,
            lasts: true,
            capacity: MAX_BYTES,
            inbox: vec![UNTOUCHED; MAX_BYTES + GUARD_BYTES],
            slots: std::array::from_fn(|_| vec![0; MAX_BYTES]),
            started: 0,
        }
    }

    pub fn will_send(&mut self, receiver: &mut Self, labels: &[Label]) {
        self.to_send.extend(labels);
        receiver.to_receive.extend(labels);
    }

    pub fn is_done(&self) -> bool {
        self.to_send.is_empty() && self.unfinished == 0 && self.to_receive.is_empty()
    }

    fn start_send(&mut self, label: Label) -> Result<()> {
        // Reusing a slot as soon as its send has finished shows up a send that finishes early.
        let (slot, data) = (&mut self.slots[self.started % DEPTH], message::data(label));
        self.started += 1;
        self.unfinished += 1;
        if self.lends {
            // SAFETY: the data is static, and the slot outlives the pipe and is left alone until the send has finished.
            unsafe { self.pipe.send_lent(label, data.as_ptr(), slot.as_mut_ptr()) }
        } else if self.uses_send_now {
            let mut fleeting = data.to_vec();
            // SAFETY: the slot outlives the pipe, and is left alone until the send has finished.
            let outcome = unsafe { self.pipe.send_now(label, fleeting.as_ptr(), slot.as_mut_ptr()) };
            fleeting.fill(0);
            std::hint::black_box(fleeting);
            outcome
        } else {
            slot[..data.len()].copy_from_slice(data);
            // SAFETY: as above.
            unsafe { self.pipe.send(label, slot.as_ptr()) }
        }
    }

    fn receive(&mut self, expected: Label) -> Result<bool> {
        // SAFETY: the inbox outlives the pipe.
        let label = unsafe { self.pipe.receive(self.inbox.as_mut_ptr(), self.capacity, self.lasts) }?;
        let Some(label) = label else { return Ok(false) };
        assert_eq!(label, expected);
        let (data, beyond) = self.inbox.split_at_mut(label.bytes as usize);
        assert!(data == message::data(label), "{label:?} has the wrong data");
        assert!(beyond[..GUARD_BYTES] == [UNTOUCHED; GUARD_BYTES], "{label:?} wrote beyond its end");
        data.fill(UNTOUCHED);
        self.to_receive.pop_front();
        Ok(true)
    }

    /// True if a message started, finished or arrived.
    pub fn step(&mut self) -> Result<bool> {
        let mut has_moved = false;
        if self.unfinished < DEPTH
            && let Some(label) = self.to_send.pop_front()
        {
            self.start_send(label)?;
            has_moved = true;
        }
        if self.unfinished > 0 {
            let unfinished = self.pipe.push()?;
            assert!(unfinished <= self.unfinished);
            has_moved |= unfinished < self.unfinished;
            self.unfinished = unfinished;
        }
        if let Some(&expected) = self.to_receive.front() {
            has_moved |= self.receive(expected)?;
        }
        Ok(has_moved)
    }

    /// Steps until nothing has moved for a while.
    pub fn run_until_stuck(&mut self) -> Result<()> {
        for _ in 0..20 {
            while self.step()? {}
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn finish(&mut self, waiting: Waiting) -> Result<()> {
        finish(&mut [self], waiting)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Waiting {
    Spin,
    Sleep,
}

/// Drives all the ends from this thread until they are done.
pub fn finish(ends: &mut [&mut End], waiting: Waiting) -> Result<()> {
    let start = Instant::now();
    while !ends.iter().all(|end| end.is_done()) {
        assert!(start.elapsed() < PATIENCE, "the pipes are stuck");
        if ends.iter_mut().try_fold(false, |has_moved, end| end.step().map(|now| now | has_moved))? {
            continue;
        }
        let mut files = Vec::new();
        if waiting == Waiting::Sleep
            && ends.iter_mut().all(|end| end.pipe.prepare_to_sleep(!end.to_receive.is_empty(), &mut files))
        {
            let timeout = Timespec::try_from(PATIENCE).unwrap();
            assert_ne!(poll(&mut files, Some(&timeout)), Ok(0), "a wake-up was missed");
        } else {
            std::thread::yield_now();
        }
    }
    Ok(())
}

/// Drives each end from a thread of its own.
pub fn finish_apart<'a>(ends: impl IntoIterator<Item = &'a mut End>, waiting: Waiting) {
    std::thread::scope(|scope| {
        for end in ends {
            scope.spawn(move || end.finish(waiting).unwrap());
        }
    });
}
