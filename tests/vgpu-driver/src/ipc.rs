//! Device memory shared between processes.
//!
//! An importer maps the exporter's arena and holds a read lock on the allocation's first byte. The lock ends with
//! the importer's process, so it tells the exporter exactly whether a live process has the allocation open.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::{mem, process};

use bytemuck::{Pod, Zeroable};

use crate::arena::{HEADER_BYTES, map_contents};
use crate::error::{Error, Result, require, violation};
use crate::gpu::Gpu;
use crate::regions::{Kind, Region};

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct Handle {
    uuid: [u8; 16],
    process: u32,
    descriptor: i32,
    owner: u64,
    offset: u64,
    bytes: u64,
    is_coherent: u8,
    unused: [u8; 15],
}

/// The arenas of other processes, with the address of their contents.
pub type Exporters = HashMap<u32, (File, u64)>;

fn lock_byte(file: &File, command: i32, kind: i32, offset: u64) -> libc::flock {
    // SAFETY: zero is valid for every field of `flock`.
    let mut lock: libc::flock = unsafe { mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (kind as i16, offset as i64, 1);
    // SAFETY: the descriptor is open, and the lock commands take a pointer to a `flock`.
    let status = unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) };
    assert_eq!(status, 0, "a lock on a memfd");
    lock
}

impl Gpu {
    pub fn importer_of(&self, address: u64) -> Option<i32> {
        let lock = lock_byte(&self.arena.file, libc::F_GETLK, libc::F_WRLCK, self.arena.offset(address));
        (i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid)
    }

    pub fn export(&self, address: u64) -> Result<Handle> {
        require(self.config.ipc, Error::NotSupported)?;
        let Some(Region { start, bytes, kind: Kind::Device { owner }, is_coherent, .. }) = self.regions.at(address)
        else {
            return Err(Error::InvalidValue);
        };
        require(start == address, Error::InvalidValue)?;
        let handle = Handle {
            uuid: self.uuid(owner),
            process: process::id(),
            descriptor: self.arena.file.as_raw_fd(),
            owner: owner as u64,
            offset: self.arena.offset(start),
            bytes,
            is_coherent: is_coherent.into(),
            unused: [0; 15],
        };
        // Freeing erases this copy, by which an importer knows a stale handle.
        self.arena.file.write_all_at(bytemuck::bytes_of(&handle), handle.offset - HEADER_BYTES).expect("a header");
        Ok(handle)
    }

    pub fn import(&self, device: usize, handle: Handle, flags: u32) -> Result<u64> {
        const LAZY_ENABLE_PEER_ACCESS: u32 = 1;
        self.state.lock().check_unsafe_call()?;
        require(self.config.ipc, Error::NotSupported)?;
        let (Handle { process, offset, bytes, .. }, owner) = (handle, handle.owner as usize);
        require(flags == LAZY_ENABLE_PEER_ACCESS && handle.uuid == self.uuid(owner), Error::InvalidValue)?;
        require(process != process::id(), Error::InvalidContext)?;
        require(owner == device || self.config.peer_access, Error::PeerAccessUnsupported)?;

        let mut exporters = self.exporters.lock();
        let (file, contents) = match exporters.entry(process) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let path = format!("/proc/{process}/fd/{}", handle.descriptor);
                let file = File::options().read(true).write(true).open(path).map_err(|_| Error::InvalidHandle)?;
                let contents = map_contents(&file);
                unknown.insert((file, contents))
            }
        };
        let mut header = Handle::zeroed();
        let read = file.read_exact_at(bytemuck::bytes_of_mut(&mut header), offset.wrapping_sub(HEADER_BYTES));
        require(read.is_ok() && header == handle, Error::InvalidHandle)?;
        lock_byte(file, libc::F_SETLK, libc::F_RDLCK, offset);

        let backing = *contents + offset;
        for region in self.regions.by_start.write().values_mut().filter(|region| region.backing == backing) {
            if let Kind::Imported { opener, opens, .. } = &mut region.kind
                && *opener == device
            {
                *opens += 1;
                return Ok(region.start);
            }
        }
        let start = self.arena.reserve(bytes)?;
        let kind = Kind::Imported { owner, opener: device, opens: 1, process, offset };
        self.regions.insert(Region { start, bytes, backing, kind, is_coherent: handle.is_coherent != 0 });
        Ok(start)
    }

    pub fn close_import(&self, address: u64) -> Result {
        self.state.lock().check_unsafe_call()?;
        let Some(Region { kind: Kind::Imported { opener, .. }, .. }) = self.regions.at(address) else {
            return Err(Error::InvalidValue);
        };
        self.drain(Some(opener));
        let exporters = self.exporters.lock();
        let mut regions = self.regions.by_start.write();
        let Some(Region { backing, kind: Kind::Imported { opens, process, offset, .. }, .. }) =
            regions.get_mut(&address)
        else {
            violation(format_args!("{address:#x} is not the start of an open IPC mapping"));
        };
        *opens -= 1;
        if *opens == 0 {
            let (backing, process, offset) = (*backing, *process, *offset);
            if regions.values().filter(|region| region.backing == backing).count() == 1 {
                lock_byte(&exporters[&process].0, libc::F_SETLK, libc::F_UNLCK, offset);
            }
            drop(regions);
            self.regions.remove(address);
        }
        Ok(())
    }
}
