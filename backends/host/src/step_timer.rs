//! Times a lane's steps for a trace. Only then does a program have instructions for that.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyccl_core::profile::{RankLog, Span, ticks};
use anyccl_core::schedule::Form;

/// One call at a time runs a lane of a program, so the program can hold this.
pub struct StepTimer {
    log: Arc<RankLog>,
    lane: u32,
    began: AtomicU64,
}

impl StepTimer {
    pub fn new(log: &Option<Arc<RankLog>>, lane: usize) -> Option<Arc<Self>> {
        let log = log.clone().filter(|log| log.process.is_tracing())?;
        Some(Arc::new(Self { log, lane: lane as u32, began: AtomicU64::new(0) }))
    }

    #[cold]
    pub fn enter(&self) {
        self.began.store(ticks(), Relaxed);
    }

    #[cold]
    pub fn leave(&self, form: Form, bytes: usize) {
        let span =
            Span { name: form as u8, start: self.began.load(Relaxed), end: ticks(), bytes: bytes as u64, root: 0 };
        self.log.note_step(&span, self.lane);
    }
}
