//! Runs jobs one at a time, in order. A thread of its own takes those that nobody waits for; a thread that waits does
//! the work itself, which saves two changes of thread.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle, ThreadId};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Patience, Ticket};
use crate::{Error, Result};

/// It is told how to ask whether the thread that runs it has been interrupted.
pub type Job = Box<dyn FnOnce(&dyn Fn() -> bool) -> Result<()> + Send>;

#[derive(Default)]
struct State {
    jobs: VecDeque<(Job, Ticket)>,
    runner: Option<ThreadId>,
    is_closing: bool,
    thread: Option<JoinHandle<()>>,
}

impl State {
    #[inline]
    fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.runner.is_none()
    }
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
    job_ended: Condvar,
}

#[derive(Default)]
pub struct Sequencer(Arc<Shared>);

/// No job runs while it exists.
pub struct Turn<'a>(&'a Shared);

impl Sequencer {
    pub fn push(&self, job: Job) -> Result<Ticket> {
        let (ticket, mut state) = (Ticket::new(false), self.0.state.lock());
        if state.thread.is_none() {
            let shared = self.0.clone();
            let thread = thread::Builder::new().name("anyccl-calls".into()).spawn(move || shared.serve());
            state.thread = Some(thread.map_err(Error::system("start a thread for calls"))?);
        }
        state.jobs.push_back((job, ticket.clone()));
        drop(state);
        self.0.has_work.notify_one();
        Ok(ticket)
    }

    pub fn is_idle(&self) -> bool {
        self.0.state.lock().is_idle()
    }

    /// Returns once all jobs are over.
    #[inline]
    pub fn take_turn(&self, patience: &Patience<'_>) -> Result<Turn<'_>> {
        let mut state = self.0.wait(State::is_idle, patience, true)?;
        state.runner = Some(this_thread());
        Ok(Turn(&self.0))
    }

    /// A thread that `helps` may stay for as long as a job's own limit allows.
    pub fn wait(&self, ticket: &Ticket, patience: &Patience<'_>, helps: bool) -> Result<()> {
        self.0.wait(|_| ticket.is_over(), patience, helps).map(drop)
    }
}

impl Shared {
    #[inline]
    fn wait(
        &self,
        is_over: impl Fn(&State) -> bool,
        patience: &Patience<'_>,
        helps: bool,
    ) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        while !is_over(&state) {
            if state.runner == Some(this_thread()) {
                return Err(Error::InvalidUsage(
                    "a signal handler cannot use the group whose call it interrupts".into(),
                ));
            }
            if helps && self.run_next(&mut state, patience.is_interrupted) {
                continue;
            }
            if MutexGuard::unlocked(&mut state, || patience.is_spent()) && !is_over(&state) {
                return Err(patience.error());
            }
            if !is_over(&state) {
                self.job_ended.wait_for(&mut state, Patience::INTERVAL);
            }
        }
        if state.runner.is_none() && !state.jobs.is_empty() {
            self.has_work.notify_one();
        }
        Ok(state)
    }

    /// False if there is no job, or one is running.
    fn run_next(&self, state: &mut MutexGuard<'_, State>, is_interrupted: &dyn Fn() -> bool) -> bool {
        let next = if state.runner.is_none() { state.jobs.pop_front() } else { None };
        let Some((job, ticket)) = next else { return false };
        state.runner = Some(this_thread());
        MutexGuard::unlocked(state, || {
            let outcome = catch_unwind(AssertUnwindSafe(|| job(is_interrupted)));
            ticket.end(outcome.unwrap_or(Err(Error::Aborted)).map(|()| None));
        });
        state.runner = None;
        self.job_ended.notify_all();
        true
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        while !(state.is_closing && state.jobs.is_empty()) {
            if !self.run_next(&mut state, &|| false) {
                self.has_work.wait(&mut state);
            }
        }
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.runner = None;
        self.0.job_ended.notify_all();
        if !state.jobs.is_empty() {
            self.0.has_work.notify_one();
        }
    }
}

impl Drop for Sequencer {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_closing = true;
        let thread = state.thread.take();
        drop(state);
        self.0.has_work.notify_one();
        thread.map(JoinHandle::join);
    }
}

#[inline]
fn this_thread() -> ThreadId {
    thread_local!(static ID: ThreadId = thread::current().id());
    ID.with(|id| *id)
}
