//! Tells a process that exits from one that is killed: each rank that it still has says farewell.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use super::shared::{Event, Shared};
use crate::Mesh;
use crate::private::between_forks;

/// How long an exit waits for the control threads.
const PATIENCE: Duration = Duration::from_secs(1);

pub type Hook = dyn Fn() + Send + Sync;

enum Duty {
    Call(Weak<Hook>),
    SayFarewell(Weak<Shared>),
}

/// Each with its process, since a forked child inherits the list but not the threads.
type Duties = Vec<(u32, Duty)>;

fn with_duties<R>(body: impl FnOnce(&mut Option<Duties>) -> R) -> R {
    static DUTIES: Mutex<Option<Duties>> = Mutex::new(None);
    between_forks(|| body(&mut DUTIES.lock().unwrap_or_else(PoisonError::into_inner)))
}

fn add(duty: Duty) {
    let is_first = with_duties(|duties| {
        let (is_first, duties) = (duties.is_none(), duties.get_or_insert_default());
        duties.retain(|(_, duty)| match duty {
            Duty::Call(hook) => hook.strong_count() > 0,
            Duty::SayFarewell(shared) => shared.strong_count() > 0,
        });
        duties.push((std::process::id(), duty));
        is_first
    });
    if is_first {
        // SAFETY: the handler takes no arguments, and does not unwind.
        unsafe { libc::atexit(on_exit) };
    }
}

pub fn enrol(shared: &Arc<Shared>) {
    add(Duty::SayFarewell(Arc::downgrade(shared)));
}

impl Mesh {
    /// Has a process that exits call `hook` before this rank says farewell, for as long as the result is kept.
    pub fn before_exit(&self, hook: Arc<Hook>) -> Arc<Hook> {
        add(Duty::Call(Arc::downgrade(&hook)));
        hook
    }
}

extern "C" fn on_exit() {
    let (unfinished, finished) = mpsc::channel();
    let duties = with_duties(|duties| std::mem::take(duties.get_or_insert_default()));
    // A rank's hooks were added after it.
    for (_, duty) in duties.into_iter().rev().filter(|(process, _)| *process == std::process::id()) {
        match duty {
            Duty::Call(hook) => hook.upgrade().iter().for_each(|hook| hook()),
            Duty::SayFarewell(shared) => {
                shared.upgrade().iter().for_each(|shared| shared.tell(Event::Farewell(unfinished.clone())));
            }
        }
    }
    drop(unfinished);
    let Err(RecvTimeoutError::Disconnected | RecvTimeoutError::Timeout) = finished.recv_timeout(PATIENCE);
}
