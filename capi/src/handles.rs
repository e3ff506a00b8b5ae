//! `ncclComm_t` is a slot's number under a serial number, so a stale one is recognised rather than followed.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::comm::Comm;
use crate::fork;
use crate::outcome::{Result, invalid, misuse};

pub const SLOTS: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub usize);

struct Table {
    serial: usize,
    slots: [Option<Arc<Comm>>; SLOTS],
}

static TABLE: RwLock<Table> = RwLock::new(Table { serial: 0, slots: [const { None }; SLOTS] });

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn insert(make: impl FnOnce(Self) -> Comm) -> Result<Arc<Comm>> {
        let Table { serial, slots } = &mut *TABLE.write();
        let slot = slots.iter().position(Option::is_none);
        let slot = slot.ok_or_else(|| misuse(format_args!("a process can hold {SLOTS} communicators")))?;
        *serial += 1;
        Ok(slots[slot].insert(Arc::new(make(Self(*serial * SLOTS + slot)))).clone())
    }

    #[inline(always)]
    pub fn slot(self) -> usize {
        self.0 % SLOTS
    }

    pub fn comm(self) -> Result<Arc<Comm>> {
        fork::check()?;
        TABLE.read().slots[self.slot()].clone().filter(|comm| comm.handle == self).ok_or_else(|| match self {
            Self::NULL => invalid("the communicator is NULL"),
            _ => invalid(format_args!("{:#x} is not a communicator, or has been destroyed", self.0)),
        })
    }

    pub fn remove(self) {
        let removed = TABLE.write().slots[self.slot()].take_if(|comm| comm.handle == self);
        drop(removed);
    }
}
