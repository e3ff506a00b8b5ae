//! Between `ncclGroupStart` and the outermost `ncclGroupEnd`, a thread's calls are only noted. A lone call that takes
//! more than one submission is a group of its own.

use std::sync::Arc;

use crate::caller::Caller;
use crate::comm::Comm;
use crate::deferred::Deferred;
use crate::errands::Errand;
use crate::fork;
use crate::handles::Handle;
use crate::outcome::{Code, Failure, Result, catch, misuse};
use crate::values::required;
use crate::versioned::{Field, Head, Versioned};

/// Lets `note` add to the open group, or to one that ends at once.
#[inline]
pub fn defer(note: impl FnOnce(&mut Deferred) -> Result<()>) -> Result<Code> {
    fork::check()?;
    let caller = Caller::current();
    let mut deferred = caller.deferred.borrow_mut();
    match (catch(|| note(&mut deferred)), caller.depth.get()) {
        (Ok(()), 0) => deferred.finish(),
        (Ok(()), _) => Ok(Code::Success),
        (Err(failure), 0) => {
            deferred.cancel();
            Err(failure)
        }
        (Err(failure), _) => {
            deferred.failure.get_or_insert_with(|| failure.clone());
            Err(failure)
        }
    }
}

/// Defers the errand that `plan` makes for a communicator, if it makes one.
pub fn defer_errand(handle: Handle, plan: impl FnOnce(Arc<Comm>) -> Result<Option<Errand>>) -> Result<Code> {
    defer(|group| plan(handle.comm()?).map(|errand| group.errands.extend(errand)))
}

pub fn start() -> Result<()> {
    fork::check()?;
    let depth = &Caller::current().depth;
    depth.set(depth.get().saturating_add(1));
    Ok(())
}

/// Closes one level, and gives `conclude` the calls if it was the outermost.
fn close(conclude: impl FnOnce(&mut Deferred) -> Result<Code>) -> Result<Code> {
    fork::check()?;
    let caller = Caller::current();
    caller.depth.set(caller.depth.get().checked_sub(1).ok_or_else(|| misuse("no group is open"))?);
    if caller.depth.get() > 0 {
        return Ok(Code::Success);
    }
    let mut deferred = caller.deferred.borrow_mut();
    let aborts = std::mem::take(&mut deferred.aborts);
    let outcome = conclude(&mut deferred);
    aborts.into_iter().for_each(|finish| finish());
    outcome
}

/// Runs `finish` when the open group has ended, or else now.
pub fn after_group(finish: impl FnOnce() + Send + 'static) {
    let caller = Caller::current();
    // A signal handler may have interrupted a call.
    match caller.deferred.try_borrow_mut().ok().filter(|_| caller.depth.get() > 0) {
        Some(mut deferred) => deferred.aborts.push(Box::new(finish)),
        None => finish(),
    }
}

pub fn end() -> Result<Code> {
    close(Deferred::finish)
}

/// Drops the calls, and writes how many microseconds they would have taken into an `ncclSimInfo_t`.
pub unsafe fn simulate_end(info: *mut Head) -> Result<Code> {
    close(|group| {
        let (failure, microseconds) = (group.failure.take(), group.estimate().as_secs_f32() * 1e6);
        group.cancel();
        failure.map_or(Ok(()), Err)?;
        // SAFETY: the caller's pointer.
        let info = required(unsafe { Versioned::new(info, 0x7468_5283, "NCCL_SIM_INFO_INITIALIZER") }?, "simInfo")?;
        // SAFETY: `estimatedTime` is a float.
        unsafe { info.set(Field(16, 0), microseconds) };
        Ok(Code::Success)
    })
}

/// Fails a call, and with it the open group.
pub fn refuse(failure: Failure) -> Result<Code> {
    defer(|_| Err(failure))
}
