use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::{Error, Result};

/// An error that several may ask for.
pub type Failure = Arc<Error>;

/// Whatever keeps an operation's arrays valid. It is dropped, on any thread, once they are out of use.
pub type Owner = Box<dyn Send>;

type Listener = Box<dyn FnOnce() + Send>;

/// Shows when an operation of a [`ProcessGroup`](super::ProcessGroup) is over.
#[derive(Clone)]
pub struct Ticket(Arc<Stub>);

struct Stub {
    is_transfer: bool,
    outcome: OnceLock<std::result::Result<Option<usize>, Failure>>,
    listeners: Mutex<Vec<Listener>>,
}

impl Ticket {
    pub(super) fn new(is_transfer: bool) -> Self {
        Self(Arc::new(Stub { is_transfer, outcome: OnceLock::new(), listeners: Mutex::default() }))
    }

    pub(super) fn is_transfer(&self) -> bool {
        self.0.is_transfer
    }

    pub fn is_over(&self) -> bool {
        self.0.outcome.get().is_some()
    }

    /// `None` until it is over. A receive tells the rank that has sent.
    pub fn outcome(&self) -> Option<std::result::Result<Option<usize>, Failure>> {
        self.0.outcome.get().cloned()
    }

    /// Calls `listener` now, or from the thread that ends the operation. It must neither wait nor use the group.
    pub fn when_over(&self, listener: impl FnOnce() + Send + 'static) {
        let mut listeners = self.0.listeners.lock();
        if self.is_over() { listener() } else { listeners.push(Box::new(listener)) }
    }

    pub(super) fn end(&self, outcome: Result<Option<usize>>) {
        self.end_with(outcome.map_err(Arc::new));
    }

    pub(super) fn end_with(&self, outcome: std::result::Result<Option<usize>, Failure>) {
        self.0.outcome.get_or_init(|| outcome);
        self.0.listeners.lock().drain(..).for_each(|listener| listener());
    }
}
