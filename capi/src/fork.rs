//! A child that is forked while the library is in use has its state but not its threads, so it may not call it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use anyccl::Device;

use crate::outcome::{Result, misuse};
use crate::shortcut;

static USES: AtomicUsize = AtomicUsize::new(0);
static IS_BARRED: AtomicBool = AtomicBool::new(false);

extern "C" fn in_child() {
    if USES.load(Relaxed) > 0 {
        IS_BARRED.store(true, Relaxed);
        shortcut::close_all();
    }
}

#[inline]
pub fn check() -> Result<()> {
    if IS_BARRED.load(Relaxed) {
        return Err(misuse("this process was forked from one that was using anyccl; fork earlier, or call exec"));
    }
    Ok(())
}

/// Bars the children that are forked while it exists.
pub struct Use(());

impl Use {
    pub fn begin() -> Result<Self> {
        // Not a `Once`, which a child could inherit half done.
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        check()?;
        if !IS_WATCHING.swap(true, SeqCst) {
            // SAFETY: the handler only writes atomics.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
        USES.fetch_add(1, SeqCst);
        Ok(Self(()))
    }

    /// A GPU's driver stays in use for good.
    pub fn extend_to(&self, device: Device) {
        USES.fetch_add(usize::from(device != Device::HOST), SeqCst);
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        USES.fetch_sub(1, SeqCst);
    }
}
