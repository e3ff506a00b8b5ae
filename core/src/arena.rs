//! Room for the lists that a group of calls needs, which each thread keeps for its next group.

use std::cell::RefCell;
use std::rc::Rc;

pub use bumpalo::Bump;
pub use bumpalo::collections::Vec as List;

thread_local! {
    static ARENA: Rc<RefCell<Bump>> = Rc::default();
}

/// What `body` puts into the arena lasts until the thread's outermost `with_arena` returns.
#[inline(always)]
pub fn with_arena<R>(body: impl FnOnce(&Bump) -> R) -> R {
    // An exit handler may make calls after its thread's has gone.
    let arena = ARENA.try_with(Rc::clone).unwrap_or_default();
    let result = body(&arena.borrow());
    if let Ok(mut outermost) = arena.try_borrow_mut() {
        outermost.reset();
    }
    result
}
