use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(anyccl, Error, PyRuntimeError, "A call has failed for another cause than a bad argument.");
pyo3::create_exception!(anyccl, Timeout, Error, "Other ranks have been waited for too long.");

pub fn to_python(error: impl std::borrow::Borrow<anyccl::Error>) -> PyErr {
    match error.borrow() {
        anyccl::Error::InvalidArgument(cause) => PyValueError::new_err(cause.clone()),
        error @ anyccl::Error::Timeout(_) => Timeout::new_err(error.to_string()),
        error => Error::new_err(error.to_string()),
    }
}
