use std::os::fd::OwnedFd;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};

use crate::device::{Export, Mapping};
use crate::{Error, Result};

/// A mapping of a `memfd`. It starts as zeros, takes memory only where it is touched, and leaves nothing behind.
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// Returns the memory and its description for other processes.
    pub fn new(bytes: usize) -> Result<(Self, Export)> {
        let create = || {
            let file = fs::memfd_create("anyccl", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            fs::ftruncate(&file, bytes as u64)?;
            // A peer can then rely on the size that it finds.
            fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW).map(|()| file)
        };
        let file = create().map_err(Error::system("create shared memory"))?;
        let memory = Self::map(&file)?;
        let export = Export { address: memory.address(), bytes: bytes as u64, token: Vec::new(), file: Some(file) };
        Ok((memory, export))
    }

    /// Maps what another rank exported, which must have at least `bytes` bytes.
    pub fn import(export: &Export, bytes: usize) -> Result<Self> {
        let memory = export.file.as_ref().map(Self::map).transpose()?;
        let memory = memory.filter(|memory| memory.bytes() >= bytes);
        memory.ok_or_else(|| Error::Connection("a peer's shared memory is missing or too small".into()))
    }

    /// Whether what is written through one mapping fails to show in another, as in a sandbox that only pretends to
    /// share them. Any other failure shows again, with a better message.
    pub fn loses_writes() -> bool {
        const KNOWN: u64 = 0x9e37_79b9_7f4a_7c15;
        let Ok((first, export)) = Self::new(size_of_val(&KNOWN)) else { return false };
        // SAFETY: both are aligned to a page and hold a word, and nothing else knows of them.
        Self::import(&export, size_of_val(&KNOWN)).is_ok_and(|second| unsafe {
            first.pointer().cast::<u64>().write_volatile(KNOWN);
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            second.pointer().cast::<u64>().read_volatile() != KNOWN
        })
    }

    fn map(file: &OwnedFd) -> Result<Self> {
        let map = MmapOptions::new().map_raw(file).map_err(Error::system("map shared memory"))?;
        // Only a hint: most systems give shared memory no huge pages.
        let _ = map.advise(Advice::HugePage);
        Ok(Self(map))
    }

    #[inline]
    pub fn pointer(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

impl Mapping for SharedMemory {
    fn address(&self) -> u64 {
        self.pointer() as u64
    }
}
