//! Keeps a mailbox's transfers moving: threads that wait for one do, and otherwise a thread of its own.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Patience;
use super::mailbox::Mailbox;
use super::patience::{nap_after, rest};
use crate::{Error, Result};

struct State {
    mailbox: Mailbox,
    is_closing: bool,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
    waiters: AtomicUsize,
}

pub struct PostOffice(ManuallyDrop<Arc<Shared>>);

impl PostOffice {
    pub fn new(mailbox: Mailbox) -> Self {
        let state = Mutex::new(State { mailbox, is_closing: false, thread: None });
        Self(ManuallyDrop::new(Arc::new(Shared { state, has_work: Condvar::new(), waiters: AtomicUsize::new(0) })))
    }

    /// Lets `post` begin a transfer, and takes it as far as it goes at once.
    pub fn post(&self, post: impl FnOnce(&mut Mailbox) -> Result<()>) -> Result<()> {
        let mut state = self.0.state.lock();
        if state.thread.is_none() {
            let shared = Arc::clone(&self.0);
            let thread = thread::Builder::new().name("anyccl-post".into()).spawn(move || shared.serve());
            state.thread = Some(thread.map_err(Error::system("start a thread for transfers"))?);
        }
        post(&mut state.mailbox)?;
        state.mailbox.advance();
        self.0.hand_over(state);
        Ok(())
    }

    pub fn wait(&self, is_over: impl Fn(&Mailbox) -> bool, patience: &Patience<'_>) -> Result<()> {
        self.0.waiters.fetch_add(1, SeqCst);
        let (mut state, mut moved_at, mut outcome) = (self.0.state.lock(), Instant::now(), Ok(()));
        while outcome.is_ok() && !is_over(&state.mailbox) {
            if state.mailbox.advance() {
                moved_at = Instant::now();
                MutexGuard::bump(&mut state);
                continue;
            }
            outcome = MutexGuard::unlocked_fair(&mut state, || {
                rest(nap_after(moved_at.elapsed()));
                if patience.is_spent() { Err(patience.error()) } else { Ok(()) }
            });
        }
        self.0.waiters.fetch_sub(1, SeqCst);
        self.0.hand_over(state);
        outcome
    }
}

impl Shared {
    fn hand_over(&self, state: MutexGuard<'_, State>) {
        if state.mailbox.is_busy() {
            drop(state);
            self.has_work.notify_one();
        }
    }

    fn serve(&self) {
        let (mut state, mut moved_at) = (self.state.lock(), Instant::now());
        while !state.is_closing {
            if self.waiters.load(SeqCst) > 0 || !state.mailbox.is_busy() {
                self.has_work.wait(&mut state);
                moved_at = Instant::now();
            } else if state.mailbox.advance() {
                moved_at = Instant::now();
                MutexGuard::bump(&mut state);
            } else {
                match nap_after(moved_at.elapsed()) {
                    Duration::ZERO => MutexGuard::unlocked_fair(&mut state, thread::yield_now),
                    nap if self.has_work.wait_for(&mut state, nap).timed_out() => (),
                    _ => moved_at = Instant::now(),
                }
            }
        }
    }
}

impl Drop for PostOffice {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_closing = true;
        let thread = state.thread.take();
        drop(state);
        self.0.has_work.notify_one();
        thread.map(JoinHandle::join);
        // SAFETY: nothing uses it after this.
        if let Some(shared) = Arc::into_inner(unsafe { ManuallyDrop::take(&mut self.0) }) {
            shared.state.into_inner().mailbox.close();
        }
    }
}
