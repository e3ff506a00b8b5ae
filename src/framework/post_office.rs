//! Keeps a mailbox's transfers moving: threads that wait for one do, and otherwise a thread of its own.

use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::Patience;
use super::mailbox::Mailbox;
use super::patience::{nap_after, rest};
use super::worker::{Desk, Locked, Work, Worker};
use crate::Result;

struct Counter {
    mailbox: Mailbox,
    waiters: usize,
}

impl Counter {
    fn needs_thread(&self) -> bool {
        self.waiters == 0 && self.mailbox.is_busy()
    }
}

impl Work for Counter {
    const THREAD: &str = "anyccl-post";

    fn serve(desk: &Desk<Self>, counter: &mut Locked<'_, Self>) -> bool {
        let (mut moved_at, mut has_moved) = (Instant::now(), false);
        while counter.needs_thread() && !counter.is_closing {
            if counter.mailbox.advance() {
                (moved_at, has_moved) = (Instant::now(), true);
                MutexGuard::bump(counter);
                continue;
            }
            match nap_after(moved_at.elapsed()) {
                Duration::ZERO => MutexGuard::unlocked_fair(counter, std::thread::yield_now),
                nap if desk.nap(counter, nap) => moved_at = Instant::now(),
                _ => (),
            }
        }
        has_moved && counter.waiters == 0
    }
}

pub struct PostOffice(Worker<Counter>);

impl PostOffice {
    pub fn new(mailbox: Mailbox) -> Self {
        Self(Worker::new(Counter { mailbox, waiters: 0 }))
    }

    /// Lets `post` begin a transfer, and takes it as far as it goes at once.
    pub fn post(&self, post: impl FnOnce(&mut Mailbox) -> Result<()>) -> Result<()> {
        let mut counter = self.0.lock_with_thread()?;
        post(&mut counter.mailbox)?;
        counter.mailbox.advance();
        self.leave(counter);
        Ok(())
    }

    pub fn wait(&self, is_over: impl Fn(&Mailbox) -> bool, patience: &Patience<'_>) -> Result<()> {
        let (mut counter, mut stuck_since, mut outcome) = (self.0.lock(), None, Ok(()));
        counter.waiters += 1;
        while outcome.is_ok() && !is_over(&counter.mailbox) {
            if counter.mailbox.advance() {
                stuck_since = None;
                MutexGuard::bump(&mut counter);
                continue;
            }
            outcome = MutexGuard::unlocked_fair(&mut counter, || {
                rest(nap_after(stuck_since.get_or_insert_with(Instant::now).elapsed()));
                if patience.is_spent() { Err(patience.error()) } else { Ok(()) }
            });
        }
        counter.waiters -= 1;
        self.leave(counter);
        outcome
    }

    pub fn rouse(&self) {
        self.0.rouse();
    }

    fn leave(&self, counter: Locked<'_, Counter>) {
        if counter.needs_thread() {
            self.0.call(counter);
        }
    }
}
