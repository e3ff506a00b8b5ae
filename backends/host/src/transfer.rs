//! Sends and receives that never wait, so that one thread can begin others while they are on their way.

use std::time::Instant;

use anyccl_core::{Call, Error, Result};

use crate::far::FarLink;
use crate::run::Progress;
use crate::{Communicator, drive};

/// What a turn has achieved, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    Stuck,
    Moved,
    Done,
}

/// A send or a receive on its way.
pub struct Transfer {
    call: Call,
    pub(crate) progress: Option<Progress>,
    /// Whether all that is left is for a pipe to take what was sent.
    pub(crate) is_handed_over: bool,
    pub(crate) forsaken_since: Option<Instant>,
    /// For the profiler.
    pub(crate) began: Option<u64>,
}

impl Transfer {
    pub fn new(call: Call) -> Self {
        Self { call, progress: None, is_handed_over: false, forsaken_since: None, began: None }
    }
}

impl Communicator {
    /// Takes a transfer as far as it goes without waiting. After an error, no transfer's buffer is in use.
    ///
    /// # Safety
    /// From its first turn until it is done, a turn has failed or the communicator is dropped, its buffer must be valid
    /// and otherwise untouched, and no other transfer may go the same way between the two ranks.
    pub unsafe fn take_turn(&self, transfer: &mut Transfer) -> Result<Turn> {
        let call = transfer.call;
        if !call.shape.collective.is_transfer() || call.shape.root == self.core.rank() {
            return Err(Error::InvalidUsage("only a transfer with another rank can be made in turns".into()));
        }
        let turn = self.core.with_work(&call, |executor, work| {
            // SAFETY: passed on from the caller.
            let turn = |work| unsafe { drive::turn(executor, &work, transfer) };
            work.and_then(|work| work.map_or(Ok(Turn::Done), turn)).inspect_err(|_| {
                executor.bench.far_links().for_each(FarLink::close);
            })
        });
        turn.map_err(|error| self.core.explain(error))
    }
}
