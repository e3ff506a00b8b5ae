//! What wakes a proxy, and what keeps it awake.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::Duration;

use anyccl_core::{Error, Result};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

const QUIET: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

pub struct Bell {
    file: OwnedFd,
    /// Spares the system call unless the proxy sleeps.
    state: AtomicU8,
    announced_blocks: AtomicU32,
}

impl Bell {
    pub fn new() -> Result<Self> {
        let file = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let file = file.map_err(Error::system("create the proxy's eventfd"))?;
        Ok(Self { file, state: AtomicU8::new(QUIET), announced_blocks: AtomicU32::new(0) })
    }

    /// Call after the change that the proxy should see.
    pub fn ring(&self) {
        if self.state.swap(RUNG, AcqRel) == ASLEEP {
            // It fails only if it is readable already.
            let _ = rustix::io::write(&self.file, &1u64.to_ne_bytes());
        }
    }

    /// Keeps the proxy awake until so many more blocks have ended. The count wraps.
    pub fn announce(&self, blocks: u32) {
        self.announced_blocks.fetch_add(blocks, Release);
        self.ring();
    }

    pub fn announced_blocks(&self) -> u32 {
        self.announced_blocks.load(Acquire)
    }

    /// Whether it has rung since this was last asked.
    pub fn answer(&self) -> bool {
        self.state.load(Acquire) == RUNG && self.state.swap(QUIET, AcqRel) == RUNG
    }

    /// Returns when it has rung, when one of the files is ready, or earlier.
    pub fn sleep<'a>(&'a self, mut files: Vec<PollFd<'a>>, limit: Option<Duration>) {
        if self.state.compare_exchange(QUIET, ASLEEP, AcqRel, Acquire).is_err() {
            return;
        }
        files.push(PollFd::new(&self.file, PollFlags::IN));
        // Whyever it returns, the proxy looks at everything.
        let _ = poll(&mut files, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref());
        let _ = self.state.compare_exchange(ASLEEP, QUIET, AcqRel, Acquire);
        if files.last().is_some_and(|own| !own.revents().is_empty()) {
            let _ = rustix::io::read(&self.file, &mut [0; 8]);
        }
    }
}
