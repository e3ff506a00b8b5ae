//! Pairs a loaded image with the same source compiled for the host, and launches its kernels.

use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use libloading::Library;

use crate::config::Vendor;
use crate::device::intrinsics::{INTRINSICS, Intrinsics};
use crate::error::{Error, Result, require, violation};
use crate::gpu::Gpu;
use crate::image::Image;
use crate::memory::POISON;
use crate::queues::Work;
use crate::streams::StreamRef;

const MAX_PARAMETER_BYTES: usize = 4096;
/// A multiprocessor runs one large block or this many small ones.
pub const SLOTS_PER_MULTIPROCESSOR: u32 = 2;

/// Modules and functions live as long as the process; their handles are their addresses.
pub struct Module {
    device: usize,
    image: Image,
    library: Library,
}

/// Mirrors `vgpu::Kernel` in `vendor.h`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Kernel {
    pub entry: unsafe extern "C" fn(*const u128),
    parameter_bytes: u32,
    max_threads: u32,
}

pub struct Function {
    pub device: usize,
    pub name: String,
    pub kernel: Kernel,
}

pub struct Launch {
    pub function: &'static Function,
    pub grid: [u32; 2],
    pub threads: u32,
    pub parameter: Vec<u128>,
}

/// The two ways in which both vendors take a kernel's parameters.
pub struct Parameters {
    pub pointers: *const *const u8,
    pub extra: *const usize,
    /// What ends the list in `extra`.
    pub end: usize,
}

impl Parameters {
    /// # Safety
    /// The pointers are null, or as the vendors document them for a kernel with one parameter of `full` bytes.
    unsafe fn bytes(&self, full: usize) -> Result<&[u8]> {
        const BUFFER_POINTER: usize = 1;
        const BUFFER_SIZE: usize = 2;
        require(self.pointers.is_null() != self.extra.is_null(), Error::InvalidValue)?;
        // SAFETY: the caller's promise.
        unsafe {
            if self.extra.is_null() {
                return Ok(slice::from_raw_parts(*self.pointers, full));
            }
            let (mut entry, mut buffer, mut size) = (self.extra, ptr::null(), None);
            while *entry != self.end {
                match *entry {
                    BUFFER_POINTER => buffer = *entry.add(1) as *const u8,
                    BUFFER_SIZE => size = Some(*(*entry.add(1) as *const usize)),
                    _ => return Err(Error::InvalidValue),
                }
                entry = entry.add(2);
            }
            let size = size.filter(|&size| size <= full && !buffer.is_null()).ok_or(Error::InvalidValue)?;
            Ok(slice::from_raw_parts(buffer, size))
        }
    }
}

pub fn slots_of_block(threads: u32) -> u32 {
    if threads <= 256 { 1 } else { SLOTS_PER_MULTIPROCESSOR }
}

impl Module {
    pub fn function(&self, name: &CStr) -> Result<&'static Function> {
        let name = name.to_string_lossy().into_owned();
        require(self.image.kernels.contains(&name), Error::NotFound)?;
        // SAFETY: `ANYCCL_KERNEL` defines this symbol as a `Kernel`.
        let kernel = unsafe { self.library.get::<*const Kernel>(format!("vgpu_kernel_{name}")).map(|found| **found) };
        let kernel = kernel.unwrap_or_else(|_| violation(format_args!("the kernel library lacks `{name}`")));
        require(kernel.parameter_bytes as usize <= MAX_PARAMETER_BYTES, Error::InvalidImage)?;
        Ok(Box::leak(Box::new(Function { device: self.device, name, kernel })))
    }
}

impl Gpu {
    /// # Safety
    /// As for [`Image::read`].
    pub unsafe fn load_module(&self, device: usize, image: *const c_void) -> Result<&'static Module> {
        self.state.lock().check_unsafe_call()?;
        // SAFETY: the caller's promise.
        let image = unsafe { Image::read(image.cast(), &self.config) }?;
        let of_image = if image.has_dispatch_table { "indirect" } else { "switch" };
        let dispatch = self.config.dispatch.as_deref().unwrap_or(of_image);
        let folder = self.config.kernels.as_ref().unwrap_or_else(|| violation("VGPU_KERNELS is not set"));
        let path = folder.join(format!("warp{}-{dispatch}.so", self.config.warp_size()));
        // SAFETY: a kernel library has no initialisers, and `vendor.h` defines `vgpu_attach` with this signature.
        let library = unsafe {
            Library::new(&path).and_then(|library| {
                library.get::<unsafe extern "C" fn(&'static Intrinsics)>("vgpu_attach")?(&INTRINSICS);
                Ok(library)
            })
        };
        let library = library.unwrap_or_else(|error| violation(format_args!("{}: {error:?}", path.display())));
        Ok(Box::leak(Box::new(Module { device, image, library })))
    }

    pub fn max_threads(&self, function: &Function) -> u32 {
        self.config.max_block_threads.min(function.kernel.max_threads)
    }

    pub fn resident_blocks(&self, function: &Function, threads: u32) -> u32 {
        if threads > self.max_threads(function) { 0 } else { SLOTS_PER_MULTIPROCESSOR / slots_of_block(threads) }
    }

    /// # Safety
    /// As for [`Parameters::bytes`].
    pub unsafe fn launch(
        &self,
        function: &'static Function,
        grid: [u32; 3],
        block: [u32; 3],
        parameters: Parameters,
        stream: StreamRef,
    ) -> Result {
        require(stream.current.ok_or(Error::InvalidContext)? == function.device, Error::InvalidHandle)?;
        let ([x, y @ ..=65535, 1], [threads, 1, 1]) = (grid, block) else { return Err(Error::InvalidValue) };
        require(x > 0 && y > 0 && (1..=self.max_threads(function)).contains(&threads), Error::InvalidValue)?;
        let full = function.kernel.parameter_bytes as usize;
        // SAFETY: the caller's promise.
        let given = unsafe { parameters.bytes(full) }?;
        // HIP reads the whole parameter, however short the buffer is said to be.
        require(given.len() == full || self.config.vendor == Vendor::Cuda, Error::InvalidValue)?;
        let mut parameter = vec![u128::from_ne_bytes([POISON; 16]); full.div_ceil(16)];
        bytemuck::cast_slice_mut(&mut parameter)[..given.len()].copy_from_slice(given);
        self.submit(stream, Work::Kernel(Arc::new(Launch { function, grid: [x, y], threads, parameter }))).map(drop)
    }
}
