//! Lets the caller of a blocking call see to other things, such as signals, while the call waits long.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

thread_local! {
    static ATTENDANT: Cell<Option<*const dyn Fn()>> = const { Cell::new(None) };
}

/// Puts an attendant back, even after a panic.
struct Restore(Option<*const dyn Fn()>);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        ATTENDANT.set(self.0);
    }
}

/// Runs `body`, whose calls run `attendant` when they first yield, and before each sleep. It may abort their
/// communicators, but would wait for ever in a call on one.
///
/// If it panics it is not run again, and the panic goes on after `body`: peers may be in a call's buffers until its end.
#[inline]
pub fn attended<R>(attendant: &dyn Fn(), body: impl FnOnce() -> R) -> R {
    let panic = Cell::new(None);
    let guarded = || panic.set(panic.take().or_else(|| catch_unwind(AssertUnwindSafe(attendant)).err()));
    // SAFETY: only the lifetime changes, and the pointer is withdrawn before this returns.
    let guarded = unsafe { std::mem::transmute::<&dyn Fn(), *const (dyn Fn() + 'static)>(&guarded) };
    let restore = Restore(ATTENDANT.replace(Some(guarded)));
    let outcome = body();
    drop(restore);
    panic.take().map_or(outcome, |panic| resume_unwind(panic))
}

#[inline]
pub(crate) fn attend() {
    let restore = Restore(ATTENDANT.take());
    if let Some(attendant) = restore.0 {
        // SAFETY: the `attended` that has set it is still running.
        unsafe { (*attendant)() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_of_the_attendant_waits_for_the_end_of_the_call() {
        let (visits, has_ended) = (Cell::new(0), Cell::new(false));
        let attendant = || {
            visits.set(visits.get() + 1);
            panic!("in mid-call");
        };
        let call = || {
            attend();
            attend();
            has_ended.set(true);
        };
        let panic = catch_unwind(AssertUnwindSafe(|| attended(&attendant, call))).unwrap_err();
        assert_eq!((panic.downcast_ref(), visits.get(), has_ended.get()), (Some(&"in mid-call"), 1, true));
    }
}
