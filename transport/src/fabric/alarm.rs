//! Wakes a sleeping pipe after a time, or when another thread has read its completions.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use crate::Result;

pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> Result<Self> {
        Ok(Self(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?))
    }

    /// Also silences it until then.
    pub fn set(&self, delay: Duration) {
        let it_value = Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().into() };
        let time = Itimerspec { it_interval: Timespec::default(), it_value };
        // It fails only on a bad descriptor or time.
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &time);
    }

    pub fn ring(&self) {
        self.set(Duration::from_nanos(1));
    }

    pub fn poll_file(&self) -> PollFd<'_> {
        PollFd::new(&self.0, PollFlags::IN)
    }
}
