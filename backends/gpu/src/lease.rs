//! Tells the owner of an allocation when no other process has it mapped.
//!
//! A lease is the writing end of a pipe. A peer holds it until it has unmapped the memory, or has died.

use std::collections::BTreeMap;
use std::io::PipeReader;
use std::os::fd::OwnedFd;

use anyccl_core::{Error, Result};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::driver::Address;

/// Has an entry for each of the library's own allocations.
static LEASES: Mutex<BTreeMap<Address, Leases>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct Leases(Vec<PipeReader>);

impl Leases {
    pub fn have_ended(&self) -> bool {
        self.0.iter().all(has_ended)
    }
}

fn has_ended(lease: &PipeReader) -> bool {
    poll(&mut [PollFd::new(lease, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

pub fn track(allocation: Address) {
    LEASES.lock().insert(allocation, Leases::default());
}

pub fn untrack(allocation: Address) -> Leases {
    LEASES.lock().remove(&allocation).unwrap_or_default()
}

/// `None` for the application's memory, whose freeing the library cannot put off.
pub fn grant(allocation: Address) -> Result<Option<OwnedFd>> {
    let mut all = LEASES.lock();
    let Some(leases) = all.get_mut(&allocation) else { return Ok(None) };
    let (reader, writer) = std::io::pipe().map_err(Error::system("share device memory"))?;
    leases.0.retain(|lease| !has_ended(lease));
    leases.0.push(reader);
    Ok(Some(writer.into()))
}
