//! Finds the memory of whatever has `__dlpack__`.

use std::ffi::c_void;

use anyccl::framework::{Array, Axis, ElementType};
use anyccl::{Backend, DataType, Device};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::requests::Source;

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`. The older `DLManagedTensor` begins with the tensor.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// The arrays of one call. Their capsules are not consumed, and so release the memory when they are dropped.
pub struct Exports<'py> {
    device: Device,
    /// On which the call will be. Without one, the call waits for the default stream.
    stream: Option<usize>,
    capsules: Vec<Bound<'py, PyCapsule>>,
    last: Option<(Bound<'py, PyAny>, Array, u64)>,
    pub is_on_gpu: Option<bool>,
}

impl<'py> Exports<'py> {
    pub fn new(device: Device, stream: Option<usize>) -> Self {
        Self { device, stream, capsules: Vec::new(), last: None, is_on_gpu: None }
    }

    /// Whether it is on the rank's GPU. The other case is the host's memory.
    fn locate(&mut self, object: &Bound<'py, PyAny>) -> PyResult<bool> {
        let Some(ask) = object.getattr_opt(intern!(object.py(), "__dlpack_device__"))? else {
            return Err(PyTypeError::new_err(format!("{} is not an array with DLPack", object.get_type().name()?)));
        };
        let (kind, ordinal): (i32, usize) = ask.call0()?.extract()?;
        let backend = match kind {
            1 | 3 | 11 => Backend::Host,
            2 | 13 => Backend::Cuda,
            10 => Backend::Hip,
            _ => return Err(PyValueError::new_err(format!("there is no backend for DLPack's device type {kind}"))),
        };
        let is_on_gpu = backend != Backend::Host;
        if is_on_gpu && (backend, ordinal) != (self.device.backend(), self.device.ordinal()) {
            return Err(PyValueError::new_err(format!(
                "a rank on {} cannot use an array on {backend}:{ordinal}",
                self.device
            )));
        }
        if *self.is_on_gpu.get_or_insert(is_on_gpu) != is_on_gpu {
            return Err(PyValueError::new_err("a call's arrays must be on one device"));
        }
        Ok(is_on_gpu)
    }

    fn export(&mut self, object: &Bound<'py, PyAny>) -> PyResult<(Array, u64)> {
        let (py, options) = (object.py(), PyDict::new(object.py()));
        if self.locate(object)? {
            // DLPack numbers CUDA's default stream 1, and HIP's 0.
            let default = usize::from(self.device.backend() == Backend::Cuda);
            options.set_item(intern!(py, "stream"), self.stream.filter(|&stream| stream != 0).unwrap_or(default))?;
        }
        let (export, version) = (intern!(py, "__dlpack__"), intern!(py, "max_version"));
        options.set_item(version, (1, 1))?;
        let capsule = match object.call_method(export, (), Some(&options)) {
            // The protocol's way to meet a producer from before version 1.
            Err(error) if error.is_instance_of::<PyTypeError>(py) => {
                options.del_item(version)?;
                object.call_method(export, (), Some(&options))
            }
            outcome => outcome,
        };
        let capsule = capsule?.cast_into::<PyCapsule>()?;
        let (tensor, flags) = if capsule.is_valid_checked(Some(c"dltensor_versioned")) {
            let managed = capsule.pointer_checked(Some(c"dltensor_versioned"))?.cast::<Versioned>();
            // SAFETY: every version begins with its number.
            let major = unsafe { managed.cast::<u32>().read() };
            if major != 1 {
                return Err(PyValueError::new_err(format!("DLPack {major} is unknown")));
            }
            // SAFETY: that is what the capsule's name and the version promise.
            let managed = unsafe { managed.as_ref() };
            (&managed.tensor, managed.flags)
        } else {
            // SAFETY: that is what the capsule's name promises.
            (unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref() }, 0)
        };
        let array = tensor.array()?;
        self.capsules.push(capsule);
        Ok((array, flags))
    }
}

impl<'py> Source<'py> for Exports<'py> {
    fn array(&mut self, object: &Bound<'py, PyAny>, is_written: bool) -> PyResult<Array> {
        // A call in place names its array twice.
        let (array, flags) = match self.last.take().filter(|(last, ..)| last.is(object)) {
            Some((_, array, flags)) => (array, flags),
            None => self.export(object)?,
        };
        if is_written && flags & (READ_ONLY | IS_COPIED) != 0 {
            return Err(PyValueError::new_err("the output is read-only"));
        }
        if flags & IS_COPIED != 0 && self.stream.is_some() {
            return Err(PyValueError::new_err("the input exports only a copy, which would not outlive this call"));
        }
        self.last = Some((object.clone(), array.clone(), flags));
        Ok(array)
    }
}

impl Tensor {
    fn array(&self) -> PyResult<Array> {
        let (address, element) = (self.data as usize + self.byte_offset as usize, self.element()?);
        // SAFETY: DLPack gives a length for each dimension, and a stride for each or for none.
        let at = |values: *const i64, dimension| unsafe { values.offset(dimension as isize).read() };
        let lens = (0..self.dimensions).map(|dimension| at(self.shape, dimension) as usize);
        if self.strides.is_null() {
            return Ok(Array::dense(address, lens.product(), element));
        }
        let axes = lens.zip(0..).map(|(len, dimension)| Axis { len, stride: at(self.strides, dimension) as isize });
        Ok(Array::strided(address, axes, element))
    }

    fn element(&self) -> PyResult<ElementType> {
        use DataType::*;
        use ElementType::{Bool, Complex, Number, Opaque};
        Ok(match (self.code, self.bits, self.lanes) {
            (0, 8, 1) => Number(I8),
            (0, 32, 1) => Number(I32),
            (0, 64, 1) => Number(I64),
            (1, 8, 1) => Number(U8),
            (1, 32, 1) => Number(U32),
            (1, 64, 1) => Number(U64),
            (2, 16, 1) => Number(F16),
            (2, 32, 1) => Number(F32),
            (2, 64, 1) => Number(F64),
            (4, 16, 1) => Number(Bf16),
            (5, 32, 1) => Complex(F16),
            (5, 64, 1) => Complex(F32),
            (5, 128, 1) => Complex(F64),
            (6, 8, 1) => Bool,
            (10, 8, 1) => Number(E4M3),
            (11, 8, 1) => Number(E4M3Fnuz),
            (12, 8, 1) => Number(E5M2),
            (13, 8, 1) => Number(E5M2Fnuz),
            (_, bits, lanes) => match usize::from(bits) * usize::from(lanes) {
                bits if bits % 8 == 0 => Opaque { bytes: bits / 8 },
                bits => return Err(PyValueError::new_err(format!("elements of {bits} bits cannot be sent"))),
            },
        })
    }
}
