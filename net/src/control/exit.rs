//! Tells a process that exits from one that is killed: each rank that it still has says farewell.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use super::shared::{Event, Shared};
use crate::private::between_forks;

/// How long an exit waits for the control threads.
const PATIENCE: Duration = Duration::from_secs(1);

/// Each with its process, since a forked child inherits the list but not the threads.
type Ranks = Vec<(u32, Weak<Shared>)>;

fn with_ranks<R>(body: impl FnOnce(&mut Option<Ranks>) -> R) -> R {
    static RANKS: Mutex<Option<Ranks>> = Mutex::new(None);
    between_forks(|| body(&mut RANKS.lock().unwrap_or_else(PoisonError::into_inner)))
}

pub fn enrol(shared: &Arc<Shared>) {
    let is_first = with_ranks(|ranks| {
        let (is_first, ranks) = (ranks.is_none(), ranks.get_or_insert_default());
        ranks.retain(|(_, shared)| shared.strong_count() > 0);
        ranks.push((std::process::id(), Arc::downgrade(shared)));
        is_first
    });
    if is_first {
        // SAFETY: the handler takes no arguments, and does not unwind.
        unsafe { libc::atexit(say_farewell) };
    }
}

extern "C" fn say_farewell() {
    let ranks = with_ranks(|ranks| ranks.clone()).into_iter().flatten();
    let own = ranks.filter(|(process, _)| *process == std::process::id()).filter_map(|(_, shared)| shared.upgrade());
    let (unfinished, finished) = mpsc::channel();
    own.for_each(|shared| shared.tell(Event::Farewell(unfinished.clone())));
    drop(unfinished);
    let Err(RecvTimeoutError::Disconnected | RecvTimeoutError::Timeout) = finished.recv_timeout(PATIENCE);
}
