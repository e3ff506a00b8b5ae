//! Between `ncclGroupStart` and the outermost `ncclGroupEnd`, a thread's calls are only noted.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use anyccl::raw::{self, Call, Submission};
use anyccl::{Communicator, Error, Result};

use crate::communicator::Join;
use crate::handles::Handle;
use crate::outcome::{Code, guard};

#[derive(Default)]
struct Deferred {
    joins: Vec<Join>,
    calls: Vec<(Arc<Communicator>, Call, usize)>,
    /// The first mistake. It cancels the group, or peers would be left with half of it.
    failure: Option<String>,
}

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static DEFERRED: RefCell<Deferred> = RefCell::default();
}

pub fn join(join: Join) -> Result<()> {
    if DEPTH.get() == 0 {
        return join.run();
    }
    DEFERRED.with_borrow_mut(|deferred| deferred.joins.push(join));
    Ok(())
}

/// # Safety
/// As for [`Communicator::submit`].
#[inline(always)]
pub unsafe fn submit(handle: Handle, stream: usize, call: impl FnOnce() -> Result<Call>) -> Result<()> {
    if DEPTH.get() == 0 {
        // SAFETY: passed on from the caller.
        return handle.with(|communicator| unsafe { communicator.submit(&call()?, stream) });
    }
    defer(handle, stream, call())
}

#[inline(never)]
fn defer(handle: Handle, stream: usize, call: Result<Call>) -> Result<()> {
    let checked = handle.with(|communicator| {
        let call = call?;
        communicator.validate(&call).map(|()| (communicator.clone(), call, stream))
    });
    DEFERRED.with_borrow_mut(|deferred| {
        let call = checked.inspect_err(|error| _ = deferred.failure.get_or_insert_with(|| error.to_string()))?;
        deferred.calls.push(call);
        Ok(())
    })
}

impl Deferred {
    fn run(&mut self) -> Result<()> {
        if let Some(cause) = self.failure.take() {
            return Err(Error::InvalidArgument(format!("the group was dropped because a call in it failed: {cause}")));
        }
        if !self.joins.is_empty() {
            // Ranks of one communicator wait for each other.
            std::thread::scope(|scope| {
                let threads: Vec<_> = self.joins.drain(..).map(|join| scope.spawn(|| join.run())).collect();
                threads.into_iter().try_for_each(|thread| thread.join().expect("joining does not panic"))
            })?;
        }
        let submissions =
            self.calls.iter().map(|(communicator, call, stream)| Submission { communicator, call, stream: *stream });
        // SAFETY: promised to `submit`.
        unsafe { raw::submit_group(submissions) }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGroupStart() -> Code {
    DEPTH.set(DEPTH.get().saturating_add(1));
    Code::Success
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGroupEnd() -> Code {
    guard("ncclGroupEnd", || {
        DEPTH.set(DEPTH.get().checked_sub(1).ok_or_else(|| Error::InvalidUsage("no group is open".into()))?);
        if DEPTH.get() > 0 {
            return Ok(());
        }
        let mut deferred = DEFERRED.take();
        let outcome = deferred.run();
        // The vectors keep their room for the next group.
        deferred.joins.clear();
        deferred.calls.clear();
        DEFERRED.set(deferred);
        outcome
    })
}
