use std::marker::PhantomData;
use std::ops::RangeBounds;

use anyccl_core::Registration;
use bytemuck::Pod;

use crate::{Device, Error, Result, View, ViewMut};

enum Memory {
    Host(anyccl_host::Allocation),
    Gpu(anyccl_gpu::Allocation),
}

/// An array on a device, in memory that other ranks can map: see
/// [`Communicator::register`](crate::Communicator::register).
pub struct Buffer<T> {
    /// First, so that the peers unmap the memory before it is freed.
    pub(crate) registrations: Vec<Registration>,
    memory: Memory,
    device: Device,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    pub fn zeroed(device: Device, len: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= 256, "a buffer is aligned to 256 bytes") };
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize);
        let bytes = bytes.ok_or_else(|| Error::InvalidArgument(format!("a buffer of {len} elements overflows")))?;
        let memory = match device.gpu {
            Some(gpu) => Memory::Gpu(anyccl_gpu::Allocation::new(gpu, bytes)?),
            None => Memory::Host(anyccl_host::Allocation::new(bytes)?),
        };
        Ok(Self { registrations: Vec::new(), memory, device, len, element: PhantomData })
    }

    pub fn from_slice(device: Device, values: &[T]) -> Result<Self> {
        let mut buffer = Self::zeroed(device, values.len())?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    pub fn device(&self) -> Device {
        self.device
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// As the device addresses it.
    pub fn address(&self) -> usize {
        match &self.memory {
            Memory::Host(memory) => memory.pointer() as usize,
            Memory::Gpu(memory) => memory.address() as usize,
        }
    }

    /// Copies `values` in, from element `start` on.
    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        let to = self.address_of(start, values.len())?;
        // SAFETY: both are borrowed, and the range is within the buffer.
        unsafe { self.copy(to, values.as_ptr() as usize, size_of_val(values)) }
    }

    /// Copies elements out, from `start` on.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        let from = self.address_of(start, values.len())?;
        // SAFETY: both are borrowed, and the range is within the buffer.
        unsafe { self.copy(values.as_mut_ptr() as usize, from, size_of_val(values)) }
    }

    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = Vec::new();
        values.try_reserve_exact(self.len).map_err(Error::system("allocate a copy of a buffer"))?;
        values.resize(self.len, T::zeroed());
        self.read(0, &mut values).map(|()| values)
    }

    /// `None` on a GPU.
    pub fn as_slice(&self) -> Option<&[T]> {
        // SAFETY: it is page-aligned, initialised host memory, which calls write only through a mutable borrow.
        self.device.gpu.is_none().then(|| unsafe { std::slice::from_raw_parts(self.address() as *const T, self.len) })
    }

    /// `None` on a GPU.
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        let (pointer, len) = (self.address() as *mut T, self.len);
        // SAFETY: as for `as_slice`.
        self.device.gpu.is_none().then(|| unsafe { std::slice::from_raw_parts_mut(pointer, len) })
    }

    /// Panics if the range is out of bounds.
    pub fn view(&self, range: impl RangeBounds<usize>) -> View<'_, T> {
        View::from(self).slice(range)
    }

    /// Panics if the range is out of bounds.
    pub fn view_mut(&mut self, range: impl RangeBounds<usize>) -> ViewMut<'_, T> {
        ViewMut::from(self).slice(range)
    }

    fn address_of(&self, start: usize, len: usize) -> Result<usize> {
        if start > self.len || len > self.len - start {
            let cause = format!("{len} elements from {start} on do not fit a buffer of {}", self.len);
            return Err(Error::InvalidArgument(cause));
        }
        Ok(self.address() + start * size_of::<T>())
    }

    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.device.gpu {
                Some(gpu) if bytes > 0 => gpu.copy(to as u64, from as u64, bytes)?,
                _ => std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes),
            }
        }
        Ok(())
    }
}

impl<T> std::fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} x {} on {})", self.len, std::any::type_name::<T>(), self.device)
    }
}
