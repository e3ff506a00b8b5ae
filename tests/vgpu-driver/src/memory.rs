//! Allocation of device memory and registration of host memory.

use std::ptr;

use rustix::mm::MsyncFlags;

use crate::config::Vendor;
use crate::error::{Error, Result, require, violation};
use crate::gpu::Gpu;
use crate::regions::{Kind, Region};

/// Repeated, it is a huge number in every element type, so that it shows in a sum.
pub const POISON: u8 = 0x7b;

fn is_mapped(address: u64, bytes: u64) -> bool {
    let start = address - address % rustix::param::page_size() as u64;
    // SAFETY: an asynchronous `msync` changes nothing, and fails if part of the range is unmapped.
    unsafe { rustix::mm::msync(start as *mut _, (address - start + bytes) as usize, MsyncFlags::ASYNC) }.is_ok()
}

impl Gpu {
    pub fn free_bytes(&self, device: usize) -> u64 {
        let regions = self.regions.by_start.read();
        let own = regions.values().filter(|region| region.kind == Kind::Device { owner: device });
        self.config.memory_bytes.saturating_sub(own.map(|region| region.bytes).sum())
    }

    pub fn allocate(&self, device: usize, bytes: u64, is_coherent: bool) -> Result<u64> {
        self.state.lock().check_unsafe_call()?;
        require(bytes > 0, Error::InvalidValue)?;
        require(bytes <= self.free_bytes(device), Error::OutOfMemory)?;
        let start = self.arena.reserve(bytes)?;
        let backing = self.arena.backing(start);
        // SAFETY: the range was just reserved, so it is mapped and unused.
        unsafe { ptr::write_bytes(backing as *mut u8, POISON, bytes as usize) };
        self.regions.insert(Region { start, bytes, backing, kind: Kind::Device { owner: device }, is_coherent });
        Ok(start)
    }

    pub fn free(&self, address: u64) -> Result {
        self.state.lock().check_unsafe_call()?;
        if address == 0 {
            return Ok(());
        }
        let (bytes, owner) = match self.regions.at(address) {
            Some(Region { start, bytes, kind: Kind::Device { owner }, .. }) if start == address => (bytes, owner),
            None if self.arena.contains(address) => violation(format_args!("{address:#x} is freed twice")),
            _ => return Err(Error::InvalidValue),
        };
        self.drain(Some(owner));
        if let Some(process) = self.importer_of(address) {
            violation(format_args!("{address:#x} is freed while process {process} has it open through IPC"));
        }
        self.regions.remove(address);
        self.arena.discard(address, bytes);
        Ok(())
    }

    pub fn register(&self, host: u64, bytes: u64) -> Result {
        let mut state = self.state.lock();
        state.check_unsafe_call()?;
        require(bytes > 0 && !self.arena.contains(host) && is_mapped(host, bytes), Error::InvalidValue)?;
        require(self.regions.overlapping(host, bytes).is_none(), Error::AlreadyRegistered)?;
        let pinned = Region { start: host, bytes, backing: host, kind: Kind::Pinned, is_coherent: true };
        match self.config.vendor {
            Vendor::Cuda => self.regions.insert(pinned),
            // HIP does not promise that the two addresses are equal.
            Vendor::Hip => {
                let skew = host % 256;
                let device_address = self.arena.reserve(skew + bytes)? + skew;
                self.regions.insert(Region { start: device_address, ..pinned });
                self.regions.insert(Region { kind: Kind::PinnedAlias { device_address }, ..pinned });
            }
        }
        Ok(())
    }

    pub fn unregister(&self, host: u64) -> Result {
        self.state.lock().check_unsafe_call()?;
        let region = self.regions.at(host).filter(|region| region.owner().is_none() && region.backing == host);
        let region = region.ok_or(Error::NotRegistered)?;
        if !is_mapped(host, region.bytes) {
            violation(format_args!("host memory at {host:#x} was unmapped while it was registered"));
        }
        self.drain(None);
        if let Kind::PinnedAlias { device_address } = region.kind {
            self.regions.remove(device_address);
        }
        self.regions.remove(host);
        Ok(())
    }

    pub fn device_address(&self, host: u64) -> Result<u64> {
        let region = self.regions.at(host).filter(|region| region.owner().is_none());
        Ok(region.ok_or(Error::InvalidValue)?.device_address(host))
    }
}
