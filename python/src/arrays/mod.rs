//! Finds the memory of Python's arrays, each kind in its quickest way.

mod buffers;
mod dlpack;
mod memo;
mod numpy;
pub mod torch;

use anyccl::framework::{Array, ElementType};
use anyccl::{DataType, Device};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyType};
use smallvec::SmallVec;

use self::memo::Memo;

/// What a type of array is.
#[derive(Clone, Copy)]
enum Kind {
    NumPy,
    /// Only PyTorch's own classes are sure to be what its C interface takes them for.
    Torch(Option<dlpack::Describer>),
    Other,
}

impl Kind {
    #[inline]
    fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        static KINDS: Memo<Kind> = Memo::new();

        KINDS.get(object.get_type_ptr().cast(), || {
            let class = object.get_type();
            Ok((Self::find(&class)?, class.into_any()))
        })
    }

    /// It imports nothing.
    fn find(class: &Bound<'_, PyType>) -> PyResult<Self> {
        let modules = class.py().import("sys")?.getattr("modules")?.cast_into::<PyDict>()?;
        let module = |name| modules.get_item(name).map(|module| module.filter(|module| !module.is_none()));
        if let Some(numpy) = module("numpy")?
            && numpy::knows(&numpy, class)?
        {
            return Ok(Self::NumPy);
        }
        if let Some(torch) = module("torch")?
            && let Some(tensor) = torch.getattr_opt("Tensor")?
            && class.is_subclass(&tensor)?
        {
            let is_plain = class.is(&tensor) || class.is(&torch.getattr("nn")?.getattr("Parameter")?);
            return Ok(Self::Torch(if is_plain { dlpack::Describer::of(class)? } else { None }));
        }
        Ok(Self::Other)
    }
}

/// By the name that PyTorch and NumPy give it. NumPy has the narrow floats from `ml_dtypes`.
fn element_named(name: &str) -> Option<ElementType> {
    use DataType::*;
    use ElementType::{Bool, Complex, Number, Opaque};
    Some(match name {
        "bool" => Bool,
        "int8" => Number(I8),
        "uint8" => Number(U8),
        "int16" | "uint16" => Opaque { bytes: 2 },
        "int32" => Number(I32),
        "uint32" => Number(U32),
        "int64" => Number(I64),
        "uint64" => Number(U64),
        "float8_e4m3fn" => Number(E4M3),
        "float8_e5m2" => Number(E5M2),
        "float8_e4m3fnuz" => Number(E4M3Fnuz),
        "float8_e5m2fnuz" => Number(E5M2Fnuz),
        "bfloat16" => Number(Bf16),
        "float16" => Number(F16),
        "float32" => Number(F32),
        "float64" => Number(F64),
        "complex32" => Complex(F16),
        "complex64" => Complex(F32),
        "complex128" => Complex(F64),
        _ => return None,
    })
}

#[derive(Clone)]
pub struct Found {
    pub array: Array,
    pub is_writable: bool,
}

impl Found {
    #[inline]
    pub fn written(self) -> PyResult<Array> {
        if self.is_writable { Ok(self.array) } else { Err(PyValueError::new_err("the output is read-only")) }
    }
}

/// The arrays of one call of the direct API. They stay valid while this and their objects live.
pub struct Arrays<'py> {
    device: Device,
    /// On which the call will be. Without one, the call waits for the default stream.
    stream: Option<usize>,
    views: SmallVec<[buffers::View<'py>; 2]>,
    /// They are not consumed, and so release the memory when they are dropped.
    capsules: Vec<Bound<'py, PyCapsule>>,
    pub is_on_gpu: Option<bool>,
}

impl<'py> Arrays<'py> {
    #[inline]
    pub fn new(device: Device, stream: Option<usize>) -> Self {
        Self { device, stream, views: SmallVec::new(), capsules: Vec::new(), is_on_gpu: None }
    }

    #[inline(always)]
    pub fn find(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Found> {
        let on_host = match Kind::of(object)? {
            // SAFETY: that is its kind.
            Kind::NumPy => unsafe { numpy::find(object) }?,
            Kind::Torch(describer) => torch::find_on_host(object, describer)?,
            Kind::Other => None,
        };
        let (found, is_on_gpu) = match on_host {
            Some(found) => (found, false),
            None => self.export(object)?,
        };
        if *self.is_on_gpu.get_or_insert(is_on_gpu) != is_on_gpu {
            return Err(PyValueError::new_err("a call's arrays must be on one device"));
        }
        Ok(found)
    }

    /// Also tells whether it is on the rank's GPU.
    #[inline(never)]
    fn export(&mut self, object: &Bound<'py, PyAny>) -> PyResult<(Found, bool)> {
        match buffers::export(object) {
            Some(Ok((found, view))) => {
                self.views.push(view);
                return Ok((found, false));
            }
            // An array on a GPU may offer the protocol, only to refuse.
            Some(Err(error)) if !object.hasattr("__dlpack__")? || matches!(Kind::of(object)?, Kind::NumPy) => {
                return Err(error);
            }
            _ => (),
        }
        let is_on_gpu = dlpack::is_on_gpu(object, self.device)?;
        let (found, capsule) = dlpack::export(object, is_on_gpu.then_some(self.device), self.stream)?;
        self.capsules.push(capsule);
        Ok((found, is_on_gpu))
    }
}
