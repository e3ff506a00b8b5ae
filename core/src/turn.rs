//! A call that is made a turn at a time, with the communicator free in between.

use crate::communicator::State;
use crate::device::{Device, Work};
use crate::{Call, Communicator, Result};

impl<D: Device> Communicator<D> {
    /// Plans a call as [`submit`](Self::submit) does, but leaves its work to `body`, which also sees why there is none.
    pub fn with_work<R>(&self, call: &Call, body: impl FnOnce(&mut D::Executor, Result<Option<Work<'_>>>) -> R) -> R {
        let State { executor, planner } = &mut *self.state.lock();
        let work = planner.task(call, executor).and_then(|task| self.work(task, call, 0));
        body(executor, work)
    }
}
