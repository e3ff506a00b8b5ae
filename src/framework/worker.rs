//! A thread for the work that callers leave behind.
//!
//! Waking it costs more than a small call, and is in vain if the caller then waits, and could have done the work. After
//! such a waking it only dozes, and callers leave it to find their work by itself.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Error, Result};

const DOZE: Duration = Duration::from_micros(250);

pub trait Work: Send + Sized + 'static {
    const THREAD: &str;

    /// Returns when there is nothing for the thread to do, and tells whether it has done any that nobody waited for.
    fn serve(desk: &Desk<Self>, state: &mut Locked<'_, Self>) -> bool;
}

pub struct State<W> {
    work: W,
    thread: Option<JoinHandle<()>>,
    was_called: bool,
    pub is_closing: bool,
}

pub type Locked<'a, W> = MutexGuard<'a, State<W>>;

pub struct Desk<W> {
    state: Mutex<State<W>>,
    bell: Condvar,
    /// It changes under the lock.
    is_dozing: AtomicBool,
    /// A thread that is done before its caller has rung to the end has only taken the caller's core.
    is_ringing: AtomicBool,
    /// For callers that wait for each other, or for the thread.
    pub changed: Condvar,
}

/// Dropping it waits until the thread has served for a last time.
pub struct Worker<W>(Arc<Desk<W>>);

impl<W: Work> Worker<W> {
    pub fn new(work: W) -> Self {
        let state = State { work, thread: None, was_called: false, is_closing: false };
        let (bell, changed, is_dozing, is_ringing) = Default::default();
        Self(Arc::new(Desk { state: Mutex::new(state), bell, is_dozing, is_ringing, changed }))
    }

    /// For a caller that may leave work behind.
    #[inline]
    pub fn lock_with_thread(&self) -> Result<Locked<'_, W>> {
        let mut state = self.lock();
        if state.thread.is_none() {
            let desk = self.0.clone();
            let thread = thread::Builder::new().name(W::THREAD.into()).spawn(move || desk.attend());
            state.thread = Some(thread.map_err(Error::system("start a thread"))?);
        }
        Ok(state)
    }
}

impl<W: Work> Desk<W> {
    #[inline]
    pub fn lock(&self) -> Locked<'_, W> {
        self.state.lock()
    }

    /// Leaves work to the thread.
    #[inline]
    pub fn call(&self, mut state: Locked<'_, W>) {
        state.was_called = true;
        if !self.is_dozing.load(Relaxed) {
            drop(state);
            self.is_ringing.store(true, Relaxed);
            self.bell.notify_one();
            self.is_ringing.store(false, Relaxed);
        }
    }

    /// Ends a doze, for a caller that will not do the work.
    pub fn rouse(&self) {
        if self.is_dozing.load(Relaxed) {
            self.bell.notify_one();
        }
    }

    /// For the thread, in the middle of its work. Returns whether it was woken.
    pub fn nap(&self, state: &mut Locked<'_, W>, limit: Duration) -> bool {
        !self.bell.wait_for(state, limit).timed_out()
    }

    fn attend(&self) {
        let mut state = self.lock();
        loop {
            let began = Instant::now();
            let was_of_use = (W::serve(self, &mut state) && !self.is_ringing.load(Relaxed)) || began.elapsed() > DOZE;
            if state.is_closing {
                return;
            }
            if std::mem::take(&mut state.was_called) && !was_of_use {
                self.is_dozing.store(true, Relaxed);
                self.nap(&mut state, DOZE);
                self.is_dozing.store(false, Relaxed);
            } else {
                self.bell.wait(&mut state);
            }
        }
    }
}

impl<W> Drop for Worker<W> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_closing = true;
        let thread = state.thread.take();
        drop(state);
        self.0.bell.notify_one();
        thread.map(JoinHandle::join);
    }
}

impl<W> Deref for Worker<W> {
    type Target = Desk<W>;

    #[inline]
    fn deref(&self) -> &Desk<W> {
        &self.0
    }
}

impl<W> Deref for State<W> {
    type Target = W;

    #[inline]
    fn deref(&self) -> &W {
        &self.work
    }
}

impl<W> DerefMut for State<W> {
    #[inline]
    fn deref_mut(&mut self) -> &mut W {
        &mut self.work
    }
}
