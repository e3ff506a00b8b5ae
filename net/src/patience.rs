//! Waits that end: at a deadline, or when their caller gives up.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::{Error, Result};

/// How often a wait asks whether to give up.
const SLICE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Patience<'a> {
    deadline: Option<Instant>,
    pub give_up: &'a dyn Fn() -> bool,
}

impl<'a> Patience<'a> {
    pub fn new(limit: Duration, give_up: &'a dyn Fn() -> bool) -> Self {
        Self { deadline: Instant::now().checked_add(limit), give_up }
    }

    pub fn left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// How long to sleep before asking again. `None` when the time is up.
    pub fn slice(&self) -> Result<Option<Duration>> {
        if (self.give_up)() {
            return Err(Error::GivenUp);
        }
        Ok(Some(self.left().min(SLICE)).filter(|slice| !slice.is_zero()))
    }

    /// False if the time is up. Unparking the thread makes it ask at once whether to give up.
    pub fn sleep(&self, pause: Duration) -> Result<bool> {
        let until = Instant::now() + pause;
        while let Some(slice) = self.slice()? {
            let Some(left) = until.checked_duration_since(Instant::now()) else { return Ok(true) };
            std::thread::park_timeout(left.min(slice));
        }
        Ok(false)
    }
}

/// What one `poll` waits for.
#[derive(Default)]
pub struct Watch<'a> {
    files: Vec<PollFd<'a>>,
    alarm: Option<Instant>,
}

impl<'a> Watch<'a> {
    pub fn add(&mut self, file: BorrowedFd<'a>, events: PollFlags) {
        self.files.push(PollFd::from_borrowed_fd(file, events));
    }

    pub fn wake_by(&mut self, time: Option<Instant>) {
        self.alarm = self.alarm.into_iter().chain(time).min();
    }

    pub fn wait(mut self) -> Result<Ready> {
        let limit =
            self.alarm.and_then(|alarm| Timespec::try_from(alarm.saturating_duration_since(Instant::now())).ok());
        match poll(&mut self.files, limit.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let ready = self.files.iter().filter(|file| !file.revents().is_empty());
        Ok(Ready(ready.map(|file| file.as_fd().as_raw_fd()).collect()))
    }
}

pub struct Ready(Vec<RawFd>);

impl Ready {
    pub fn has(&self, file: &impl AsFd) -> bool {
        self.0.contains(&file.as_fd().as_raw_fd())
    }
}
