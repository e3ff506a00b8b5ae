//! The arguments that are not arrays. A number out of range is a `ValueError`.

use anyccl::framework::{Array, Fold, Side};
use anyccl::{Backend, Device, Seat, UniqueId};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors::to_python;

#[inline]
pub fn number<T: TryFrom<i64>>(number: i64, what: &str) -> PyResult<T> {
    number.try_into().map_err(|_| PyValueError::new_err(format!("{number} is not {what}")))
}

#[inline]
pub fn rank(rank: i64) -> PyResult<usize> {
    number(rank, "a rank")
}

#[inline]
pub fn fold(name: &str) -> PyResult<Fold> {
    name.parse()
        .map_err(|_| PyValueError::new_err(format!("op must be one of {}, not '{name}'", Fold::NAMES.join(", "))))
}

/// The blocks are equal, or have so many elements.
#[inline(always)]
pub fn in_blocks(array: Array, counts: Option<&Bound<'_, PyAny>>) -> PyResult<Side> {
    match counts {
        Some(given) => Ok(Side::Split(array, self::counts(given)?)),
        None => Ok(Side::Whole(array)),
    }
}

fn counts(given: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
    let count = |count: Bound<'_, PyAny>| {
        let count: i64 = count.extract()?;
        count.try_into().map_err(|_| PyValueError::new_err(format!("a block cannot have {count} elements")))
    };
    // A list needs no iterator object.
    match given.cast::<PyList>() {
        Ok(list) => list.iter().map(count).collect(),
        Err(_) => given.try_iter()?.map(|item| count(item?)).collect(),
    }
}

pub fn seat(id: &[u8], own: i64, ranks: i64) -> PyResult<Seat> {
    let id = UniqueId::from_bytes(id).map_err(to_python)?;
    Seat::new(id, rank(own)?, number(ranks, "a number of ranks")?).map_err(to_python)
}

/// From `cpu`, `cuda`, `hip:1` and the like. `usual` chooses where the name has no number.
pub fn device_or(name: &str, usual: impl FnOnce(Backend) -> anyccl::Result<Device>) -> PyResult<Device> {
    let unknown = || PyValueError::new_err(format!("a device is like \"cpu\", \"cuda:0\" or \"hip:1\", not {name:?}"));
    let (backend, ordinal) = name.split_once(':').map_or((name, None), |(backend, ordinal)| (backend, Some(ordinal)));
    let backend = if backend == "cpu" { Backend::Host } else { backend.parse().map_err(|_| unknown())? };
    match ordinal {
        Some(ordinal) => Device::new(backend, ordinal.parse().map_err(|_| unknown())?),
        None => usual(backend),
    }
    .map_err(to_python)
}

pub fn device(name: &str) -> PyResult<Device> {
    device_or(name, |backend| Device::new(backend, 0))
}
