//! Runs jobs one at a time, in order. A thread of its own takes those that nobody waits for; a thread that waits does
//! the work itself, which saves two changes of thread.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, ThreadId};

use parking_lot::MutexGuard;

use super::worker::{Desk, Locked, Work, Worker};
use super::{Patience, Ticket};
use crate::{Error, Result};

/// It is told how to ask whether the thread that runs it has been interrupted.
pub type Job = Box<dyn FnOnce(&dyn Fn() -> bool) -> Result<()> + Send>;

#[derive(Default)]
struct Line {
    jobs: VecDeque<(Job, Ticket)>,
    runner: Option<ThreadId>,
    /// Whether a caller has waited since the thread began to serve.
    is_awaited: bool,
}

impl Line {
    #[inline]
    fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.runner.is_none()
    }
}

impl Work for Line {
    const THREAD: &str = "anyccl-calls";

    fn serve(desk: &Desk<Self>, line: &mut Locked<'_, Self>) -> bool {
        line.is_awaited = false;
        let jobs = std::iter::from_fn(|| run_next(desk, line, &|| false).then_some(())).count();
        jobs > 0 && !line.is_awaited
    }
}

pub struct Sequencer(Worker<Line>);

/// No job runs while it exists.
pub struct Turn<'a>(&'a Sequencer);

impl Sequencer {
    pub fn new() -> Self {
        Self(Worker::new(Line::default()))
    }

    pub fn push(&self, job: Job) -> Result<Ticket> {
        let (ticket, mut line) = (Ticket::new(false), self.0.lock_with_thread()?);
        line.jobs.push_back((job, ticket.clone()));
        self.0.call(line);
        Ok(ticket)
    }

    pub fn rouse(&self) {
        self.0.rouse();
    }

    pub fn is_idle(&self) -> bool {
        self.0.lock().is_idle()
    }

    /// Returns once all jobs are over.
    #[inline]
    pub fn take_turn(&self, patience: &Patience<'_>) -> Result<Turn<'_>> {
        let mut line = self.wait_until(Line::is_idle, patience, true)?;
        line.runner = Some(this_thread());
        Ok(Turn(self))
    }

    /// A thread that `helps` may stay for as long as a job's own limit allows.
    pub fn wait(&self, ticket: &Ticket, patience: &Patience<'_>, helps: bool) -> Result<()> {
        self.wait_until(|_| ticket.is_over(), patience, helps).map(|line| self.leave(line))
    }

    #[inline]
    fn wait_until(
        &self,
        is_over: impl Fn(&Line) -> bool,
        patience: &Patience<'_>,
        helps: bool,
    ) -> Result<Locked<'_, Line>> {
        let mut line = self.0.lock();
        while !is_over(&line) {
            if line.runner == Some(this_thread()) {
                let cause = "a signal handler cannot use the group whose call it interrupts";
                return Err(Error::InvalidUsage(cause.into()));
            }
            line.is_awaited = true;
            if helps && run_next(&self.0, &mut line, patience.is_interrupted) {
                continue;
            }
            if MutexGuard::unlocked(&mut line, || patience.is_spent()) && !is_over(&line) {
                self.leave(line);
                return Err(patience.error());
            }
            if !is_over(&line) {
                self.0.changed.wait_for(&mut line, Patience::INTERVAL);
            }
        }
        Ok(line)
    }

    /// The thread may have found this one running a job, and gone to sleep.
    #[inline]
    fn leave(&self, line: Locked<'_, Line>) {
        if line.runner.is_none() && !line.jobs.is_empty() {
            self.0.call(line);
        }
    }
}

/// False if there is no job, or one is running.
fn run_next(desk: &Desk<Line>, line: &mut Locked<'_, Line>, is_interrupted: &dyn Fn() -> bool) -> bool {
    let next = if line.runner.is_none() { line.jobs.pop_front() } else { None };
    let Some((job, ticket)) = next else { return false };
    line.runner = Some(this_thread());
    MutexGuard::unlocked(line, || {
        let outcome = catch_unwind(AssertUnwindSafe(|| job(is_interrupted)));
        ticket.end(outcome.unwrap_or(Err(Error::Aborted)).map(|()| None));
    });
    line.runner = None;
    desk.changed.notify_all();
    true
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        let mut line = self.0.0.lock();
        line.runner = None;
        self.0.0.changed.notify_all();
        self.0.leave(line);
    }
}

#[inline]
fn this_thread() -> ThreadId {
    thread_local!(static ID: ThreadId = thread::current().id());
    ID.with(|id| *id)
}
