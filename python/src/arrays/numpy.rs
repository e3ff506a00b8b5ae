//! Reads NumPy's arrays as its C API does, which takes a tenth of the time of any protocol.

use std::ffi::c_int;

use anyccl::framework::{Array, Axis, ElementType};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::memo::Memo;
use super::{Found, element_named};

/// The start of `PyArrayObject_fields`.
#[repr(C)]
struct Fields {
    head: PyObject,
    data: usize,
    dimensions: c_int,
    shape: *const usize,
    strides: *const isize,
    base: *mut PyObject,
    dtype: *const Dtype,
    flags: c_int,
}

/// The start of `PyArray_Descr`.
#[repr(C)]
struct Dtype {
    head: PyObject,
    scalar_class: *mut PyObject,
    kind: u8,
    letter: u8,
    byte_order: u8,
}

const WRITEABLE: c_int = 0x400;

/// Whether it is a class of arrays, in a version whose ABI has these structures.
pub fn knows(numpy: &Bound<'_, PyAny>, class: &Bound<'_, PyType>) -> PyResult<bool> {
    let (Some(ndarray), Some(version)) = (numpy.getattr_opt("ndarray")?, numpy.getattr_opt("__version__")?) else {
        return Ok(false);
    };
    Ok(class.is_subclass(&ndarray)? && matches!(version.extract::<String>()?.split('.').next(), Some("1" | "2")))
}

/// `None` unless its elements are numbers in the machine's byte order.
///
/// # Safety
/// Its class must be one that this module [`knows`].
#[inline]
pub unsafe fn find(object: &Bound<'_, PyAny>) -> PyResult<Option<Found>> {
    static ELEMENTS: Memo<Option<ElementType>> = Memo::new();

    let fields = object.as_ptr().cast::<Fields>();
    // SAFETY: passed on from the caller. No reference is kept while Python runs.
    let (scalar_class, byte_order) = unsafe { ((*(*fields).dtype).scalar_class, (*(*fields).dtype).byte_order) };
    let element = ELEMENTS.get(scalar_class, || {
        // SAFETY: the type of the elements holds it.
        let class = unsafe { Bound::from_borrowed_ptr(object.py(), scalar_class) };
        Ok((element_named(&class.getattr("__name__")?.extract::<String>()?), class))
    })?;
    let Some(element) = element.filter(|_| byte_order != b'>') else { return Ok(None) };
    // SAFETY: likewise.
    let Fields { data, dimensions, shape, strides, flags, .. } = *unsafe { &*fields };
    // SAFETY: each dimension has a length and a stride.
    let axes = (0..dimensions as usize).map(|at| unsafe { Axis { len: *shape.add(at), stride: *strides.add(at) } });
    Ok(Some(Found { array: Array::strided(data, axes, element), is_writable: flags & WRITEABLE != 0 }))
}
