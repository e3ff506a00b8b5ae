//! Finds the memory of whatever has `__dlpack__`.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use anyccl::framework::{Array, Axis, ElementType};
use anyccl::{Backend, DataType, Device};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyType};
use pyo3::{ffi, intern};

use super::Found;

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

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct Exchange {
    version: [u32; 2],
    older: *const c_void,
    for_managed_tensors: [*const c_void; 3],
    describe: Option<Describe>,
}

type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int;

const CPU: i32 = 1;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// A class's C function that tells where its arrays are. It neither holds their memory nor waits for a stream.
#[derive(Clone, Copy)]
pub struct Describer(Describe);

impl Describer {
    pub fn of(class: &Bound<'_, PyType>) -> PyResult<Option<Self>> {
        let table = class.getattr_opt("__dlpack_c_exchange_api__")?.and_then(|it| it.cast_into::<PyCapsule>().ok());
        let Some(table) = table else { return Ok(None) };
        let table = table.pointer_checked(Some(c"dlpack_exchange_api"))?.cast::<Exchange>().as_ptr();
        // SAFETY: every version begins with its number, and the table lasts as long as the process.
        Ok(unsafe { if (*table).version[0] == 1 { (*table).describe.map(Self) } else { None } })
    }

    /// `None` if it is elsewhere, or DLPack cannot describe it.
    ///
    /// # Safety
    /// The object must be of the class.
    #[inline]
    pub unsafe fn on_cpu(self, object: &Bound<'_, PyAny>) -> Option<Array> {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: passed on from the caller.
        if unsafe { self.0(object.as_ptr(), tensor.as_mut_ptr()) } != 0 {
            drop(PyErr::take(object.py()));
            return None;
        }
        // SAFETY: it has succeeded.
        let tensor: Tensor = unsafe { tensor.assume_init() };
        if tensor.device_type == CPU { tensor.array().ok() } else { None }
    }
}

/// Whether it is on the rank's `device`, a GPU. The other case is the host's memory.
pub fn is_on_gpu(object: &Bound<'_, PyAny>, device: Device) -> PyResult<bool> {
    let Some(ask) = object.getattr_opt(intern!(object.py(), "__dlpack_device__"))? else {
        let class = object.get_type().name()?;
        return Err(PyTypeError::new_err(format!("{class} is not an array: it has neither DLPack nor a buffer")));
    };
    let (kind, ordinal): (i32, usize) = ask.call0()?.extract()?;
    let backend = match kind {
        CPU | 3 | 11 => return Ok(false),
        2 | 13 => Backend::Cuda,
        10 => Backend::Hip,
        _ => return Err(PyValueError::new_err(format!("there is no backend for DLPack's device type {kind}"))),
    };
    if (backend, ordinal) != (device.backend(), device.ordinal()) {
        return Err(PyValueError::new_err(format!("a rank on {device} cannot use an array on {backend}:{ordinal}")));
    }
    Ok(true)
}

/// An array on a `gpu` is made ready for `stream`, or else for the default one. The capsule holds its memory.
pub fn export<'py>(
    object: &Bound<'py, PyAny>,
    gpu: Option<Device>,
    stream: Option<usize>,
) -> PyResult<(Found, Bound<'py, PyCapsule>)> {
    let (py, options) = (object.py(), PyDict::new(object.py()));
    if let Some(gpu) = gpu {
        // DLPack numbers CUDA's default stream 1, and HIP's 0.
        let default = usize::from(gpu.backend() == Backend::Cuda);
        options.set_item(intern!(py, "stream"), stream.filter(|&stream| stream != 0).unwrap_or(default))?;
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
    if flags & IS_COPIED != 0 && stream.is_some() {
        return Err(PyValueError::new_err("the array exports only a copy, which would not outlive this call"));
    }
    Ok((Found { array: tensor.array()?, is_writable: flags & (READ_ONLY | IS_COPIED) == 0 }, capsule))
}

impl Tensor {
    #[inline]
    fn array(&self) -> PyResult<Array> {
        let (address, element) = (self.data as usize + self.byte_offset as usize, self.element()?);
        // SAFETY: DLPack gives a length for each dimension, and a stride for each or for none.
        let at = |values: *const i64, dimension| unsafe { values.offset(dimension as isize).read() };
        let lens = (0..self.dimensions).map(|dimension| at(self.shape, dimension) as usize);
        if self.strides.is_null() {
            return Ok(Array::dense(address, lens.product(), element));
        }
        let stride = |dimension| (at(self.strides, dimension) as isize).wrapping_mul(element.bytes() as isize);
        let axes = lens.zip(0..self.dimensions).map(|(len, dimension)| Axis { len, stride: stride(dimension) });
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
