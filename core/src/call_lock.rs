//! The lock round a rank's calls.
//!
//! An atomic read-modify-write costs a tenth of a small call between CPUs, and stalls until the last message has left
//! the core. So the first thread to make many calls in a row becomes the *resident*, which enters with plain loads and
//! stores. Any other thread ends that for good, and pays for the fence that the resident has left out.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

const CALLS_TO_MOVE_IN: u32 = 16;
const NOBODY: usize = 0;

pub struct CallLock<T> {
    resident: AtomicUsize,
    resident_is_inside: AtomicBool,
    visitors: Mutex<Streak>,
    value: UnsafeCell<T>,
}

/// Who made the last calls, and how many.
struct Streak {
    thread: usize,
    calls: u32,
    may_move_in: bool,
}

// SAFETY: one thread at a time holds a guard.
unsafe impl<T: Send> Sync for CallLock<T> {}

/// Distinct among live threads, and not `NOBODY`.
#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

impl<T> CallLock<T> {
    pub fn new(value: T) -> Self {
        let may_move_in = membarrier_query().contains_command(MembarrierCommand::PrivateExpedited);
        Self {
            resident: AtomicUsize::new(NOBODY),
            resident_is_inside: AtomicBool::new(false),
            visitors: Mutex::new(Streak { thread: NOBODY, calls: 0, may_move_in }),
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let thread = this_thread();
        if self.resident.load(Relaxed) == thread && !self.resident_is_inside.load(Relaxed) {
            self.resident_is_inside.store(true, Relaxed);
            // `evict` turns this into a full fence.
            compiler_fence(SeqCst);
            if self.resident.load(Relaxed) == thread {
                return Guard { lock: self, visit: None, value: PhantomData };
            }
            self.resident_is_inside.store(false, Release);
        }
        Guard { lock: self, visit: Some(self.visit(thread)), value: PhantomData }
    }

    #[inline(never)]
    fn visit(&self, thread: usize) -> MutexGuard<'_, Streak> {
        let mut streak = self.visitors.lock();
        if self.resident.load(Relaxed) != NOBODY {
            self.evict();
        } else if streak.may_move_in {
            streak.calls = if streak.thread == thread { streak.calls + 1 } else { 1 };
            streak.thread = thread;
            if streak.calls == CALLS_TO_MOVE_IN {
                streak.may_move_in = false;
                self.resident.store(thread, Relaxed);
            }
        }
        streak
    }

    #[cold]
    fn evict(&self) {
        let resident = self.resident.swap(NOBODY, SeqCst);
        let fenced = membarrier(MembarrierCommand::RegisterPrivateExpedited)
            .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited));
        if let Err(error) = fenced {
            self.resident.store(resident, Relaxed);
            panic!("the system offered membarrier and now refuses it: {error}");
        }
        while self.resident_is_inside.load(Acquire) {
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

pub struct Guard<'a, T> {
    lock: &'a CallLock<T>,
    visit: Option<MutexGuard<'a, Streak>>,
    /// Threads may share the guard only if they may share a `T`.
    value: PhantomData<&'a mut T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.visit.is_none() {
            self.lock.resident_is_inside.store(false, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_when_a_resident_is_evicted() {
        const UPDATES: u64 = 2000;
        for _ in 0..200 {
            let lock = CallLock::new(0);
            let update = || {
                let mut value = lock.lock();
                *value = std::hint::black_box(*value) + 1;
            };
            let mut own = u64::from(CALLS_TO_MOVE_IN);
            (0..own).for_each(|_| update());
            std::thread::scope(|scope| {
                let visitor = scope.spawn(|| (0..UPDATES).for_each(|_| update()));
                while !visitor.is_finished() {
                    update();
                    own += 1;
                }
            });
            assert_eq!(*lock.lock(), own + UPDATES);
        }
    }
}
