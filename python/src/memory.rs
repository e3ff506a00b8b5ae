use std::ffi::c_int;

use anyccl::Buffer;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::handle::Handle;

/// The bytes behind `Communicator.buffer`.
#[pyclass(frozen, module = "anyccl._anyccl")]
pub struct Memory {
    address: usize,
    len: usize,
    _buffer: Handle<Buffer<u8>>,
}

impl Memory {
    /// The buffer must be the host's.
    pub fn new(buffer: Buffer<u8>) -> Self {
        Self { address: buffer.address(), len: buffer.len(), _buffer: Handle::new(buffer) }
    }
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let Self { address, len, .. } = *this.get();
        // SAFETY: Python gives room for the view, which keeps this object and so the memory.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), address as *mut _, len as isize, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
