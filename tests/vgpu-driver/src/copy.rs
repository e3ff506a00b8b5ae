//! Copies and fills in stream order.

use std::sync::Arc;
use std::{ptr, slice};

use crate::config::Vendor;
use crate::error::{Error, Result, require, violation};
use crate::gpu::Gpu;
use crate::queues::Work;
use crate::streams::StreamRef;

#[derive(Clone)]
pub enum Source {
    Memory(u64),
    Staged(Arc<[u8]>),
    Byte(u8),
}

#[derive(Clone)]
pub struct Transfer {
    to: u64,
    from: Source,
    bytes: u64,
}

impl Gpu {
    /// The host address of a range's contents, unless it is invalid device memory.
    fn contents(&self, address: u64, bytes: u64) -> Option<*mut u8> {
        match self.regions.at(address) {
            Some(region) => region.holds(address, bytes).then(|| region.translate(address) as *mut u8),
            None => (address != 0 && !self.arena.contains(address)).then_some(address as *mut u8),
        }
    }

    /// Where a network adapter finds a range of device memory, which must be `device`'s if that is given.
    pub fn bus_address(&self, address: u64, bytes: u64, device: Option<usize>) -> Result<u64> {
        let region = self.regions.at(address).filter(|region| region.holds(address, bytes) && region.is_coherent);
        let region = region.filter(|region| region.owner().is_some_and(|owner| device.is_none_or(|it| it == owner)));
        region.map(|region| region.translate(address)).ok_or(Error::InvalidValue)
    }

    /// # Safety
    /// Host memory must stay valid for as long as the vendor's driver would use it.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: u64, stream: StreamRef) -> Result {
        if bytes == 0 {
            return Ok(());
        }
        require(self.contents(to, bytes).is_some() && self.contents(from, bytes).is_some(), Error::InvalidValue)?;
        let is_pageable = |address| self.regions.at(address).is_none();
        let (source, blocks) = match self.config.vendor {
            _ if self.capture_of(stream)?.is_some() => (Source::Memory(from), false),
            // CUDA returns once it has staged pageable data, which may be before the data reaches the device.
            Vendor::Cuda if is_pageable(from) && !is_pageable(to) => {
                // SAFETY: the caller passed this range as the source.
                (Source::Staged(unsafe { slice::from_raw_parts(from as *const u8, bytes as usize) }.into()), false)
            }
            _ => (Source::Memory(from), is_pageable(from) || is_pageable(to)),
        };
        let ticket = self.submit(stream, Work::Transfer(Transfer { to, from: source, bytes }))?;
        if blocks {
            self.wait_for(&mut self.state.lock(), ticket);
        }
        Ok(())
    }

    pub fn fill(&self, to: u64, byte: u8, bytes: u64, stream: StreamRef) -> Result {
        if bytes == 0 {
            return Ok(());
        }
        require(self.regions.at(to).is_some_and(|region| region.holds(to, bytes)), Error::InvalidValue)?;
        self.submit(stream, Work::Transfer(Transfer { to, from: Source::Byte(byte), bytes })).map(drop)
    }
}

impl Transfer {
    pub fn run(&self, gpu: &Gpu) {
        let contents = |address| {
            let freed = || violation(format_args!("a copy or fill uses {address:#x}, which was freed"));
            gpu.contents(address, self.bytes).unwrap_or_else(freed)
        };
        let (to, bytes) = (contents(self.to), self.bytes as usize);
        // SAFETY: device ranges were just checked, and the caller of `copy` keeps host ranges valid.
        unsafe {
            match &self.from {
                Source::Memory(from) => ptr::copy(contents(*from), to, bytes),
                Source::Staged(data) => ptr::copy(data.as_ptr(), to, bytes),
                Source::Byte(byte) => ptr::write_bytes(to, *byte, bytes),
            }
        }
    }
}
