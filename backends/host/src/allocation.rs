use std::collections::BTreeMap;

use anyccl_core::device::Export;
use anyccl_core::{Error, Result, SharedMemory};
use parking_lot::Mutex;

/// The live allocations, by address.
static EXPORTS: Mutex<BTreeMap<usize, Export>> = Mutex::new(BTreeMap::new());

/// Zeroed memory that other processes can map. It holds one file descriptor.
pub struct Allocation(SharedMemory);

impl Allocation {
    pub fn new(bytes: usize) -> Result<Self> {
        // Shared memory is not charged until it is touched, so ask the kernel whether it would lend as much.
        memmap2::MmapMut::map_anon(bytes).map_err(Error::system("allocate memory"))?;
        let (memory, export) = SharedMemory::new(bytes.max(1))?;
        EXPORTS.lock().insert(memory.pointer() as usize, export);
        Ok(Self(memory))
    }

    pub fn pointer(&self) -> *mut u8 {
        self.0.pointer()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        EXPORTS.lock().remove(&(self.pointer() as usize));
    }
}

/// `None` unless the buffer lies within one [`Allocation`].
pub fn export(address: usize, bytes: usize) -> Result<Option<Export>> {
    let exports = EXPORTS.lock();
    let below = exports.range(..=address).next_back().map(|(_, export)| export);
    let Some(export) = below.filter(|export| (address + bytes) as u64 <= export.address + export.bytes) else {
        return Ok(None);
    };
    let file = export.file.as_ref().map(|file| file.try_clone()).transpose();
    Ok(Some(Export { token: Vec::new(), file: file.map_err(Error::system("share a buffer"))?, ..*export }))
}
