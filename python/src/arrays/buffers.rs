//! Finds the memory of whatever has the buffer protocol. PyO3's wrapper refuses scalars and `ctypes`' arrays.

use std::ffi::CStr;

use anyccl::DataType;
use anyccl::framework::{Array, Axis, ElementType};
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;

use super::Found;

/// Keeps the memory where it is. The protocol allows it to be moved once it has been read.
pub struct View<'py>(ffi::Py_buffer, Python<'py>);

impl Drop for View<'_> {
    fn drop(&mut self) {
        // SAFETY: it was filled or is empty, and the thread is attached.
        unsafe { ffi::PyBuffer_Release(&mut self.0) }
    }
}

/// `None` if it lacks the protocol.
pub fn export<'py>(object: &Bound<'py, PyAny>) -> Option<PyResult<(Found, View<'py>)>> {
    // SAFETY: the object is live.
    (unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0).then(|| {
        let mut view = View(ffi::Py_buffer::new(), object.py());
        // SAFETY: likewise, and there is room for the result.
        if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut view.0, ffi::PyBUF_RECORDS_RO) } != 0 {
            return Err(PyErr::fetch(view.1));
        }
        let ffi::Py_buffer { buf, len, itemsize, readonly, ndim, format, shape, strides, .. } = view.0;
        // SAFETY: a format is a string, or NULL for bytes.
        let format = if format.is_null() { c"B" } else { unsafe { CStr::from_ptr(format) } };
        let element = element(format.to_bytes(), itemsize as usize)?;
        let array = if shape.is_null() || strides.is_null() {
            Array::dense(buf as usize, (len / itemsize.max(1)) as usize, element)
        } else {
            // SAFETY: each dimension has a length and a stride.
            let axis = |at| unsafe { Axis { len: *shape.add(at) as usize, stride: *strides.add(at) } };
            Array::strided(buf as usize, (0..ndim as usize).map(axis), element)
        };
        Ok((Found { array, is_writable: readonly == 0 }, view))
    })
}

/// From a format of the module `struct`.
fn element(format: &[u8], bytes: usize) -> PyResult<ElementType> {
    use DataType::*;
    use ElementType::{Bool, Complex, Number, Opaque};
    let native = if let [b'@' | b'=' | b'<' | b'^', rest @ ..] = format { rest } else { format };
    Ok(match (native, bytes) {
        (b"?", 1) => Bool,
        (b"b", 1) => Number(I8),
        (b"B", 1) => Number(U8),
        (b"i" | b"l", 4) => Number(I32),
        (b"I" | b"L", 4) => Number(U32),
        (b"l" | b"q" | b"n", 8) => Number(I64),
        (b"L" | b"Q" | b"N", 8) => Number(U64),
        (b"e", 2) => Number(F16),
        (b"f", 4) => Number(F32),
        (b"d", 8) => Number(F64),
        (b"Zf" | b"F", 8) => Complex(F32),
        (b"Zd" | b"D", 16) => Complex(F64),
        // The names of fields stand between colons.
        _ if format.split(|&letter| letter == b':').step_by(2).any(|codes| codes.contains(&b'O')) => {
            return Err(PyTypeError::new_err("an array of Python objects cannot be sent"));
        }
        _ => Opaque { bytes },
    })
}
