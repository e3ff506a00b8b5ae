//! Lets the caller of a blocking call see to other things, such as signals, while the call waits long.

use std::cell::Cell;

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

/// Runs `body`, whose calls run `attendant` each time that they are about to sleep. It may abort their communicators,
/// but would wait for ever in a call on one.
#[inline]
pub fn attended<R>(attendant: &dyn Fn(), body: impl FnOnce() -> R) -> R {
    // SAFETY: only the lifetime changes, and the pointer is withdrawn before this returns.
    let attendant = unsafe { std::mem::transmute::<&dyn Fn(), *const (dyn Fn() + 'static)>(attendant) };
    let _restore = Restore(ATTENDANT.replace(Some(attendant)));
    body()
}

#[cold]
pub(crate) fn attend() {
    let restore = Restore(ATTENDANT.take());
    if let Some(attendant) = restore.0 {
        // SAFETY: the `attended` that has set it is still running.
        unsafe { (*attendant)() }
    }
}
