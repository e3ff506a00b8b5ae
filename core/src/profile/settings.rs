//! The profiler is set up once for each process, whatever a communicator's `Config` says.

use std::path::PathBuf;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use anyccl_profile::{ProcessLog, warn};
use parking_lot::Mutex;

use crate::settings::Settings;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profiling {
    /// `ANYCCL_PROFILE`.
    pub folder: Option<PathBuf>,
    /// `ANYCCL_PROFILE_EVENTS`.
    pub events: usize,
    /// `ANYCCL_PROFILE_SUMMARY`.
    pub summary: Option<bool>,
}

struct Open {
    log: ProcessLog,
    summarizes: bool,
}

/// Apart from the lock below, which a forked child may inherit locked.
static OPEN: AtomicPtr<Open> = AtomicPtr::new(std::ptr::null_mut());

pub(super) fn process_log() -> Option<&'static ProcessLog> {
    static DECIDED: Mutex<(u32, Option<&ProcessLog>)> = Mutex::new((0, None));
    let (mut decided, pid) = (DECIDED.lock(), std::process::id());
    if decided.0 != pid {
        *decided = (pid, open());
    }
    decided.1
}

fn open() -> Option<&'static ProcessLog> {
    let Profiling { folder, events, summary } = Settings::from_env()
        .inspect_err(|error| {
            std::env::var_os("ANYCCL_PROFILE").inspect(|_| warn(format_args!("there will be no profile: {error}")));
        })
        .ok()?
        .profiling;
    let folder = folder?;
    let refused = |error: &_| warn(format_args!("ANYCCL_PROFILE: cannot write in {}: {error}", folder.display()));
    let log = ProcessLog::create(&folder, super::names(), events).inspect_err(refused).ok()?;
    let open: &Open = Box::leak(Box::new(Open { log, summarizes: summary.unwrap_or(true) }));
    if OPEN.swap(std::ptr::from_ref(open).cast_mut(), AcqRel).is_null() {
        // SAFETY: the C library calls it before it unloads this one.
        unsafe { libc::atexit(at_exit) };
    }
    Some(&open.log)
}

extern "C" fn at_exit() {
    // SAFETY: it was set before this was registered, and is never freed.
    let open = unsafe { &*OPEN.load(Acquire) };
    // A panic has been reported, and must not change the program's exit status.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| open.log.end(open.summarizes)));
}
