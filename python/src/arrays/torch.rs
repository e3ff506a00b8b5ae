//! Finds PyTorch's tensors: through its C interface for DLPack where that serves, and else through their attributes.

use anyccl::framework::{Array, Axis, ElementType};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::dlpack::Describer;
use super::memo::Memo;
use super::{Found, Kind, element_named};

/// `None` if that takes another way. The describer must be that of the tensor's class.
#[inline]
pub(super) fn find_on_host(tensor: &Bound<'_, PyAny>, describer: Option<Describer>) -> PyResult<Option<Found>> {
    // SAFETY: only `Kind::of` makes describers, and from this tensor.
    let array = describer.and_then(|describer| unsafe { describer.on_cpu(tensor) });
    let may_be_complex = array.as_ref().is_none_or(|array| matches!(array.element(), ElementType::Complex(_)));
    // DLPack would hand over the memory of such views as it is.
    let (py, is_lazy) = (tensor.py(), |flag| tensor.call_method0(flag)?.is_truthy());
    if is_lazy(intern!(py, "is_neg"))? || (may_be_complex && is_lazy(intern!(py, "is_conj"))?) {
        return Err(PyValueError::new_err("a conjugated or negated view needs resolve_conj() or resolve_neg() first"));
    }
    Ok(array.map(|array| Found { array, is_writable: true }))
}

/// The tensors of one call of a process group.
pub struct Tensors<'a, 'py> {
    /// Turns a subclass's object into a tensor that has memory.
    unwrap: &'a Bound<'py, PyAny>,
    /// PyTorch's number for the GPU that all are on.
    gpu: Option<usize>,
    /// Their storages, if the call outlasts the caller's references.
    pub storages: Option<SmallVec<[Py<PyAny>; 2]>>,
}

impl<'a, 'py> Tensors<'a, 'py> {
    #[inline]
    pub fn new(unwrap: &'a Bound<'py, PyAny>, gpu: Option<usize>, keeps: bool) -> Self {
        Self { unwrap, gpu, storages: keeps.then(SmallVec::new) }
    }

    pub fn find(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Array> {
        let unwrapped;
        let (tensor, describer) = match Kind::of(object)? {
            Kind::Torch(Some(describer)) => (object, Some(describer).filter(|_| self.gpu.is_none())),
            _ => {
                unwrapped = self.unwrap.call1((object,))?;
                (&unwrapped, None)
            }
        };
        let array = match find_on_host(tensor, describer)? {
            Some(found) => found.array,
            None => self.read_attributes(tensor)?,
        };
        if let Some(storages) = &mut self.storages {
            storages.push(tensor.call_method0(intern!(tensor.py(), "untyped_storage"))?.unbind());
        }
        Ok(array)
    }

    fn read_attributes(&self, tensor: &Bound<'py, PyAny>) -> PyResult<Array> {
        let py = tensor.py();
        let ordinal = usize::try_from(tensor.call_method0(intern!(py, "get_device"))?.extract::<i64>()?).ok();
        if ordinal != self.gpu || (ordinal.is_none() && !tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()?) {
            let device = tensor.getattr("device")?;
            let cause = format!("a call's tensors must be on one device, and one is on {device}");
            return Err(PyValueError::new_err(cause));
        }
        let address = tensor.call_method0(intern!(py, "data_ptr")).map_err(|cause| {
            PyValueError::new_err(format!("only dense tensors can be sent; convert a sparse one first ({cause})"))
        })?;
        let (address, element) = (address.extract()?, element(tensor.getattr(intern!(py, "dtype"))?)?);
        if tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()? {
            return Ok(Array::dense(address, tensor.call_method0(intern!(py, "numel"))?.extract()?, element));
        }
        let (shape, strides): (Vec<usize>, Vec<isize>) =
            (tensor.getattr("shape")?.extract()?, tensor.call_method0("stride")?.extract()?);
        let axis = |(len, stride): (usize, isize)| Axis { len, stride: stride.wrapping_mul(element.bytes() as isize) };
        Ok(Array::strided(address, shape.into_iter().zip(strides).map(axis), element))
    }
}

fn element(dtype: Bound<'_, PyAny>) -> PyResult<ElementType> {
    static ELEMENTS: Memo<ElementType> = Memo::new();

    ELEMENTS.get(dtype.as_ptr(), || {
        let opaque = ElementType::Opaque { bytes: dtype.getattr("itemsize")?.extract()? };
        Ok((element_named(dtype.str()?.to_str()?.trim_start_matches("torch.")).unwrap_or(opaque), dtype))
    })
}
