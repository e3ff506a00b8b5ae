use std::alloc::{Layout, alloc_zeroed};
use std::collections::BTreeMap;
use std::ptr::NonNull;

use anyccl_core::device::Export;
use anyccl_core::{Error, Result, SharedMemory};
use parking_lot::Mutex;
use rustix::io::Errno;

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

/// As `vec![0; bytes]`, but a lack of memory is an error. `bytes` must not be zero.
pub fn zeros(bytes: usize) -> std::io::Result<Vec<u8>> {
    let layout = Layout::array::<u8>(bytes).ok().filter(|layout| layout.size() > 0).ok_or(Errno::NOMEM)?;
    // SAFETY: the layout is not empty.
    let start = NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or(Errno::NOMEM)?;
    // SAFETY: the global allocator has given that many bytes, all initialised.
    Ok(unsafe { Vec::from_raw_parts(start.as_ptr(), bytes, bytes) })
}
