use std::sync::Arc;

use anyccl_host::Transfer;

use super::array::room;
use super::{Array, Failure, Owner, Ticket};
use crate::raw::{Call, Collective, Shape};
use crate::{DataType, Error, Result};

/// What a send reads, or a receive writes. Dropping it ends its ticket.
pub struct Letter {
    pub tag: i64,
    pub array: Array,
    /// Stands in for an array with gaps.
    pub dense: Option<Vec<u8>>,
    owner: Option<Owner>,
    pub ticket: Ticket,
}

impl Letter {
    pub fn new(array: Array, tag: i64, owner: Owner) -> Result<Self> {
        array.check_memory()?;
        let dense = (!array.is_dense()).then(|| room(array.bytes())).transpose()?;
        Ok(Self { tag, array, dense, owner: Some(owner), ticket: Ticket::new(true) })
    }

    pub fn transfer(&mut self, collective: Collective, peer: usize) -> Transfer {
        let address = self.dense.as_mut().map_or(self.array.address, |dense| dense.as_mut_ptr() as usize);
        transfer(collective, peer, address, self.array.bytes())
    }

    pub fn end(mut self, outcome: std::result::Result<Option<usize>, Failure>) {
        self.owner = None;
        self.ticket.end_with(outcome);
    }

    /// Ends a receive with a message that is elsewhere.
    pub fn fill(self, sender: usize, message: &[u8]) {
        let (sent, expected) = (message.len(), self.array.bytes());
        if sent != expected {
            let cause = format!("rank {sender} has sent {sent} bytes to a receive of {expected}");
            return self.end(Err(Arc::new(Error::InvalidUsage(cause))));
        }
        // SAFETY: the owner keeps the array valid.
        unsafe { self.array.write(message) };
        self.end(Ok(Some(sender)));
    }
}

impl Drop for Letter {
    fn drop(&mut self) {
        if self.owner.take().is_some() {
            self.ticket.end(Err(Error::Aborted));
        }
    }
}

pub fn transfer(collective: Collective, peer: usize, address: usize, bytes: usize) -> Transfer {
    Transfer::new(call(collective, peer, address, bytes))
}

/// A send or a receive.
pub fn call(collective: Collective, peer: usize, address: usize, bytes: usize) -> Call {
    let (input, output) = if collective == Collective::Send { (address, 0) } else { (0, address) };
    Call::new(Shape { root: peer, ..Shape::new(collective, bytes, DataType::U8) }, input, output)
}
