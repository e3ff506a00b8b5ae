//! Sockets that a forked child does not keep. Otherwise a child that outlives a rank would make it look alive.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

type Open = MutexGuard<'static, Vec<RawFd>>;

/// The standard lock, because a child can release it without touching what other threads held.
static OPEN: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// Without a destructor, so that an exit handler can fork too.
    static HELD_OVER_FORK: Cell<Option<ManuallyDrop<Open>>> = const { Cell::new(None) };
}

fn lock() -> Open {
    /// The C library's, since a child would wait for ever on a `Once` that another thread had begun.
    static mut WATCH_FORKS: libc::pthread_once_t = libc::PTHREAD_ONCE_INIT;
    extern "C" fn watch_forks() {
        // SAFETY: the child's handler makes only system calls.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
    // SAFETY: nothing else touches it.
    unsafe { libc::pthread_once(&raw mut WATCH_FORKS, watch_forks) };
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    HELD_OVER_FORK.set(Some(ManuallyDrop::new(lock())));
}

extern "C" fn in_parent() {
    drop(HELD_OVER_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let open = HELD_OVER_FORK.take().map(ManuallyDrop::into_inner);
    let (Some(open), Ok(inert)) = (open, eventfd(0, EventfdFlags::CLOEXEC)) else { return };
    for &socket in open.iter() {
        // SAFETY: the number stays open, so its owner can still close it.
        unsafe { libc::dup3(inert.as_raw_fd(), socket, libc::O_CLOEXEC) };
    }
}

/// Keeps forks out while `body` runs, so that a child never inherits a lock that it takes. It must not open or close
/// a socket.
pub fn between_forks<R>(body: impl FnOnce() -> R) -> R {
    let _all = lock();
    body()
}

pub struct PrivateSocket(ManuallyDrop<OwnedFd>);

impl PrivateSocket {
    /// `open` must not block, since forks wait for it.
    pub fn new(open: impl FnOnce() -> rustix::io::Result<OwnedFd>) -> rustix::io::Result<Self> {
        let mut all = lock();
        let socket = open()?;
        all.push(socket.as_raw_fd());
        Ok(Self(ManuallyDrop::new(socket)))
    }
}

impl AsFd for PrivateSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for PrivateSocket {
    fn drop(&mut self) {
        let mut all = lock();
        all.retain(|&socket| socket != self.0.as_raw_fd());
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}
