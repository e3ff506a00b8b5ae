//! Finds PyTorch's tensors through their Python attributes, which is quicker than DLPack and knows more types.

use anyccl::DataType;
use anyccl::framework::{Array, Axis, ElementType};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;

use crate::requests::Source;

const TYPES: [(&str, ElementType); 18] = {
    use DataType::*;
    use ElementType::{Bool, Complex, Number};
    [
        ("float32", Number(F32)),
        ("bfloat16", Number(Bf16)),
        ("float16", Number(F16)),
        ("int64", Number(I64)),
        ("int32", Number(I32)),
        ("uint8", Number(U8)),
        ("float64", Number(F64)),
        ("bool", Bool),
        ("int8", Number(I8)),
        ("uint32", Number(U32)),
        ("uint64", Number(U64)),
        ("float8_e4m3fn", Number(E4M3)),
        ("float8_e5m2", Number(E5M2)),
        ("float8_e4m3fnuz", Number(E4M3Fnuz)),
        ("float8_e5m2fnuz", Number(E5M2Fnuz)),
        ("complex32", Complex(F16)),
        ("complex64", Complex(F32)),
        ("complex128", Complex(F64)),
    ]
};

/// What is known of the module `torch`.
#[pyclass(frozen, module = "anyccl._anyccl")]
pub struct Reader {
    types: Vec<(Py<PyAny>, ElementType)>,
    plain: Py<PyAny>,
    unwrap: Py<PyAny>,
}

#[pymethods]
impl Reader {
    /// `unwrap` turns what is not exactly a `torch.Tensor` into a tensor that has memory.
    #[new]
    fn new(torch: &Bound<'_, PyAny>, unwrap: Py<PyAny>) -> PyResult<Self> {
        let types = TYPES.iter().filter_map(|&(name, element)| Some((torch.getattr(name).ok()?.unbind(), element)));
        Ok(Self { types: types.collect(), plain: torch.getattr("Tensor")?.unbind(), unwrap })
    }
}

/// The tensors of one call.
pub struct Tensors<'a, 'py> {
    reader: &'a Reader,
    /// PyTorch's number for the GPU that all are on, or -1.
    device: i64,
    last: Option<(Bound<'py, PyAny>, Array)>,
    /// Their storages, if the call outlasts the caller's references.
    pub storages: Option<Vec<Py<PyAny>>>,
}

impl<'a, 'py> Tensors<'a, 'py> {
    pub fn new(reader: &'a Reader, gpu: Option<usize>, keeps: bool) -> Self {
        Self { reader, device: gpu.map_or(-1, |gpu| gpu as i64), last: None, storages: keeps.then(Vec::new) }
    }

    fn read(&mut self, tensor: &Bound<'py, PyAny>) -> PyResult<Array> {
        let py = tensor.py();
        if tensor.call_method0(intern!(py, "get_device"))?.extract::<i64>()? != self.device {
            let device = tensor.getattr("device")?;
            return Err(PyValueError::new_err(format!(
                "a call's tensors must be on one device, and one is on {device}"
            )));
        }
        let address = tensor.call_method0(intern!(py, "data_ptr")).map_err(|cause| {
            PyValueError::new_err(format!("only dense tensors can be sent; convert a sparse one first ({cause})"))
        })?;
        let dtype = tensor.getattr(intern!(py, "dtype"))?;
        let element = match self.reader.types.iter().find(|(known, _)| dtype.is(known)) {
            Some(&(_, element)) => element,
            None => ElementType::Opaque { bytes: dtype.getattr("itemsize")?.extract()? },
        };
        let is_lazy = |flag| tensor.call_method0(flag)?.is_truthy();
        if is_lazy(intern!(py, "is_neg"))?
            || (matches!(element, ElementType::Complex(_)) && is_lazy(intern!(py, "is_conj"))?)
        {
            return Err(PyValueError::new_err(
                "a conjugated or negated view needs resolve_conj() or resolve_neg() first",
            ));
        }
        if let Some(storages) = &mut self.storages {
            storages.push(tensor.call_method0(intern!(py, "untyped_storage"))?.unbind());
        }
        if tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()? {
            return Ok(Array::dense(
                address.extract()?,
                tensor.call_method0(intern!(py, "numel"))?.extract()?,
                element,
            ));
        }
        let (shape, strides): (Vec<usize>, Vec<isize>) =
            (tensor.getattr("shape")?.extract()?, tensor.call_method0("stride")?.extract()?);
        let axes = shape.into_iter().zip(strides).map(|(len, stride)| Axis { len, stride });
        Ok(Array::strided(address.extract()?, axes, element))
    }
}

impl<'py> Source<'py> for Tensors<'_, 'py> {
    fn array(&mut self, object: &Bound<'py, PyAny>, _: bool) -> PyResult<Array> {
        // A call in place names its tensor twice.
        if let Some((_, array)) = self.last.as_ref().filter(|(last, _)| last.is(object)) {
            return Ok(array.clone());
        }
        let array = match object.get_type().is(&self.reader.plain) {
            true => self.read(object)?,
            false => self.read(&self.reader.unwrap.bind(object.py()).call1((object,))?)?,
        };
        self.last = Some((object.clone(), array.clone()));
        Ok(array)
    }
}
