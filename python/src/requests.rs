//! From the PyTorch backend's description of a call to a request.

use anyccl::framework::{Prepared, Request, Side};
use anyccl::raw::Collective;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};

use crate::arguments;
use crate::arrays::torch::Tensors;
use crate::errors::to_python;

/// Adds a call, or a list of them.
#[inline]
pub fn add_all<'py>(
    prepared: &mut Prepared,
    calls: &Bound<'py, PyAny>,
    tensors: &mut Tensors<'_, 'py>,
) -> PyResult<()> {
    match calls.cast::<PyList>() {
        Ok(calls) => calls.iter().try_for_each(|call| add(prepared, &call, tensors)),
        Err(_) => add(prepared, calls, tensors),
    }
}

/// Adds a tuple of collective, input, output, fold, root and factor. The input and the output are each a tensor, a
/// list of tensors, a tensor and its blocks' lengths, or `None`.
fn add<'py>(prepared: &mut Prepared, call: &Bound<'py, PyAny>, tensors: &mut Tensors<'_, 'py>) -> PyResult<()> {
    type Name<'py> = Bound<'py, PyString>;
    type Any<'py> = Bound<'py, PyAny>;
    let (collective, input, output, fold, root, factor): (Name<'_>, Any<'_>, Any<'_>, Name<'_>, i64, Any<'_>) =
        call.extract()?;
    let read = side(&input, tensors)?;
    let mut request = Request {
        collective: parse_collective(collective.to_str()?)?,
        output: if output.is(&input) { read.clone() } else { side(&output, tensors)? },
        input: read,
        fold: arguments::fold(fold.to_str()?)?,
        root: arguments::rank(root)?,
        factor: (!factor.is_none()).then(|| tensors.find(&factor)).transpose()?,
    };
    prepared.add(&mut request).map_err(to_python)
}

pub fn parse_collective(name: &str) -> PyResult<Collective> {
    name.parse().map_err(|_| PyValueError::new_err(format!("there is no collective {name:?}")))
}

fn side<'py>(object: &Bound<'py, PyAny>, tensors: &mut Tensors<'_, 'py>) -> PyResult<Side> {
    if object.is_none() {
        Ok(Side::Unused)
    } else if let Ok(list) = object.cast::<PyList>() {
        list.iter().map(|item| tensors.find(&item)).collect::<PyResult<_>>().map(Side::List)
    } else if let Ok(pair) = object.cast::<PyTuple>() {
        let (tensor, counts): (Bound<'_, PyAny>, Bound<'_, PyAny>) = pair.extract()?;
        arguments::in_blocks(tensors.find(&tensor)?, Some(&counts))
    } else {
        tensors.find(object).map(Side::Whole)
    }
}
