//! How a CPU rank waits: it spins, then yields, then sleeps.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, poll};
use rustix::thread::futex::{self, Flags, Timespec};

/// A word in a rank's inbox that is 1 while the rank sleeps.
#[repr(transparent)]
pub struct Doorbell(AtomicU32);

impl Doorbell {
    /// Call after a store that the owner may be waiting for. No fence stands between the two, since that would cost
    /// every message a trip to the peer's cache; the owner makes up for it by keeping its first sleep short.
    #[inline(always)]
    pub fn ring(&self) {
        if self.0.load(Relaxed) != 0 {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        if self.0.swap(0, SeqCst) != 0 {
            // It fails only for a bad address.
            let _ = futex::wake(&self.0, Flags::empty(), u32::MAX >> 1);
        }
    }

    /// Returns whether it was set already.
    fn set(&self) -> bool {
        self.0.swap(1, SeqCst) != 0
    }

    fn sleep(&self, limit: Duration) {
        let limit = Timespec { tv_sec: 0, tv_nsec: limit.subsec_nanos().into() };
        // Whyever it returns, the caller polls again.
        let _ = futex::wait(&self.0, Flags::empty(), 1, Some(&limit));
    }
}

/// For a receiver that has caught up with a stream of messages. At the sender's heels, it would take from it each line
/// that it is about to write.
#[cold]
pub fn let_sender_gain() {
    let since = Instant::now();
    while since.elapsed() < Duration::from_micros(1) {
        std::hint::spin_loop();
    }
}

/// Paces the polls of one wait.
pub struct Backoff {
    spins: u32,
    crowded: bool,
    yielding_since: Option<Instant>,
    sleeps: u32,
}

impl Backoff {
    /// Some tens of microseconds.
    pub const SPINS: u32 = 1024;
    const SPINS_WITH_SYSTEM_CALLS: u32 = 128;
    const SPINS_THAT_YIELD: u32 = 8;
    const YIELD_FOR: Duration = Duration::from_millis(2);
    const FIRST_SLEEP: Duration = Duration::from_micros(50);
    const LONGEST_SLEEP: Duration = Duration::from_millis(100);
    /// A thread that drives several ranks hears only one's doorbell.
    const LONGEST_DEAF_SLEEP: Duration = Duration::from_micros(500);

    /// With more ranks than cores, the peer that is waited for probably needs this core, so each spin yields.
    #[inline(always)]
    pub fn new(crowded: bool, polls_pipes: bool) -> Self {
        let spins = if polls_pipes { Self::SPINS_WITH_SYSTEM_CALLS } else { Self::SPINS };
        Self { spins: if crowded { Self::SPINS_THAT_YIELD } else { spins }, crowded, yielding_since: None, sleeps: 0 }
    }

    /// False once it is time to yield instead.
    #[inline(always)]
    pub fn spin(&mut self) -> bool {
        if self.spins == 0 {
            return false;
        }
        if self.crowded && self.spins == Self::SPINS_THAT_YIELD {
            crate::attendant::attend();
        }
        self.spins -= 1;
        if self.crowded {
            rustix::thread::sched_yield()
        } else {
            std::hint::spin_loop()
        }
        true
    }

    /// False once it is time to sleep instead.
    pub fn yields(&mut self) -> bool {
        if self.yielding_since.is_none() {
            crate::attendant::attend();
        }
        let is_early = self.yielding_since.get_or_insert_with(Instant::now).elapsed() < Self::YIELD_FOR;
        if is_early {
            std::thread::yield_now();
        } else {
            crate::attendant::attend();
        }
        is_early
    }

    pub fn sleep(&mut self, doorbell: &Doorbell, hears_all: bool) {
        if doorbell.set() {
            doorbell.sleep(self.next_sleep(hears_all));
        } else {
            // Only just set: poll once more before sleeping.
            self.sleeps = 0;
        }
    }

    /// It hears no doorbell, and so no abort, until the sleep ends.
    pub fn sleep_on(&mut self, files: &mut [PollFd<'_>], hears_all: bool) {
        let limit = Timespec { tv_sec: 0, tv_nsec: self.next_sleep(hears_all).subsec_nanos().into() };
        // Whyever it returns, the caller polls again.
        let _ = poll(files, Some(&limit));
    }

    fn next_sleep(&mut self, hears_all: bool) -> Duration {
        let longest = if hears_all { Self::LONGEST_SLEEP } else { Self::LONGEST_DEAF_SLEEP };
        self.sleeps = self.sleeps.saturating_add(2);
        longest.min(Self::FIRST_SLEEP * (1 << (self.sleeps - 2).min(12)))
    }
}
