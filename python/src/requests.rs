//! From Python's description of a call to a request.

use anyccl::framework::{Array, Fold, Prepared, Request, Side};
use anyccl::raw::Collective;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};

use crate::errors::to_python;

/// A way to find Python objects' memory, which keeps what that needs.
pub trait Source<'py> {
    fn array(&mut self, object: &Bound<'py, PyAny>, is_written: bool) -> PyResult<Array>;
}

/// Adds a tuple of collective, input, output, fold, root and factor. The input and the output are each an array, a
/// list of arrays, an array and its blocks' lengths, or `None`.
#[inline]
pub fn add<'py>(prepared: &mut Prepared, call: &Bound<'py, PyAny>, source: &mut impl Source<'py>) -> PyResult<()> {
    let request = request(call, source)?;
    prepared.add(request).map_err(to_python)
}

pub fn request<'py>(call: &Bound<'py, PyAny>, source: &mut impl Source<'py>) -> PyResult<Request> {
    type Name<'py> = Bound<'py, PyString>;
    let (collective, input, output, fold, root, factor): (
        Name<'_>,
        Bound<'_, _>,
        Bound<'_, _>,
        Name<'_>,
        i64,
        Bound<'_, PyAny>,
    ) = call.extract()?;
    let unknown = |_| PyValueError::new_err(format!("op must be one of {}, not {fold:?}", Fold::NAMES.join(", ")));
    Ok(Request {
        collective: parse_collective(collective.to_str()?)?,
        input: side(&input, false, source)?,
        output: side(&output, true, source)?,
        fold: fold.to_str()?.parse().map_err(unknown)?,
        root: rank(root)?,
        factor: (!factor.is_none()).then(|| source.array(&factor, false)).transpose()?,
    })
}

pub fn parse_collective(name: &str) -> PyResult<Collective> {
    name.parse().map_err(|_| PyValueError::new_err(format!("there is no collective {name:?}")))
}

pub fn rank(number: i64) -> PyResult<usize> {
    number.try_into().map_err(|_| PyValueError::new_err(format!("{number} is not a rank")))
}

fn side<'py>(object: &Bound<'py, PyAny>, is_written: bool, source: &mut impl Source<'py>) -> PyResult<Side> {
    if object.is_none() {
        Ok(Side::Unused)
    } else if let Ok(list) = object.cast::<PyList>() {
        list.iter().map(|item| source.array(&item, is_written)).collect::<PyResult<_>>().map(Side::List)
    } else if let Ok(pair) = object.cast::<PyTuple>() {
        let (array, counts): (Bound<'_, PyAny>, Vec<i64>) = pair.extract()?;
        let count = |count: i64| {
            count.try_into().map_err(|_| PyValueError::new_err(format!("a block cannot have {count} elements")))
        };
        Ok(Side::Split(source.array(&array, is_written)?, counts.into_iter().map(count).collect::<PyResult<_>>()?))
    } else {
        source.array(object, is_written).map(Side::Whole)
    }
}
