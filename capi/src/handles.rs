//! `ncclComm_t` is a slot's number under its generation, so a stale one is recognised rather than followed.

use std::sync::Arc;

use anyccl::{Communicator, Error, Result};
use parking_lot::RwLock;

use crate::outcome::invalid;

const SLOTS: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

/// On a cache line of its own, since ranks in different threads lock neighbouring slots.
#[repr(align(128))]
struct Slot(RwLock<Occupant>);

struct Occupant {
    generation: usize,
    communicator: Option<Arc<Communicator>>,
}

static TABLE: [Slot; SLOTS] = [const { Slot(RwLock::new(Occupant { generation: 0, communicator: None })) }; SLOTS];

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn new(communicator: Communicator) -> Result<Self> {
        for (index, slot) in TABLE.iter().enumerate() {
            if let Some(mut occupant) = slot.0.try_write().filter(|occupant| occupant.communicator.is_none()) {
                *occupant =
                    Occupant { generation: occupant.generation + 1, communicator: Some(Arc::new(communicator)) };
                return Ok(Self(occupant.generation * SLOTS + index));
            }
        }
        Err(Error::InvalidUsage(format!("a process can hold {SLOTS} communicators")))
    }

    #[inline(always)]
    pub fn with<R>(self, body: impl FnOnce(&Arc<Communicator>) -> Result<R>) -> Result<R> {
        // Not behind a waiting writer: an abort must reach the call that the writer is waiting for.
        let occupant = TABLE[self.0 % SLOTS].0.read_recursive();
        match &occupant.communicator {
            Some(communicator) if occupant.generation == self.0 / SLOTS => body(communicator),
            _ => Err(self.stale()),
        }
    }

    /// Waits for the calls that other threads are making with it.
    pub fn take(self) -> Result<Arc<Communicator>> {
        self.with(|_| Ok(()))?;
        let mut occupant = TABLE[self.0 % SLOTS].0.write();
        let is_current = occupant.generation == self.0 / SLOTS;
        occupant.communicator.take_if(|_| is_current).ok_or_else(|| self.stale())
    }

    #[cold]
    fn stale(self) -> Error {
        invalid(match self {
            Self::NULL => "the communicator is NULL".into(),
            _ => format!("{:#x} is not a communicator, or has been destroyed", self.0),
        })
    }
}
