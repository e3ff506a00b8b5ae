use std::borrow::Borrow;
use std::cell::OnceCell;
use std::time::Duration;

use anyccl::framework::Patience;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::to_python;

/// Runs `body` without the GIL. Its patience runs Python's signal handlers, and what one of them raises is the result.
#[inline]
pub fn wait<T: Send, E: Borrow<anyccl::Error> + Send>(
    py: Python<'_>,
    limit: Duration,
    body: impl FnOnce(&Patience<'_>) -> Result<T, E> + Send,
) -> PyResult<T> {
    let (outcome, raised) = py.detach(|| {
        let raised = OnceCell::new();
        let is_interrupted = || {
            if raised.get().is_none()
                && let Some(Err(error)) = Python::try_attach(|py| py.check_signals())
            {
                raised.get_or_init(|| error);
            }
            raised.get().is_some()
        };
        let outcome = body(&Patience::new(limit, &is_interrupted));
        (outcome, raised.into_inner())
    });
    raised.map_or_else(|| outcome.map_err(to_python), Err)
}

/// From seconds; `None` is for ever.
#[inline]
pub fn limit(seconds: Option<f64>) -> PyResult<Duration> {
    /// Far from where a clock overflows.
    const CENTURY: f64 = 3e9;

    match seconds.unwrap_or(CENTURY) {
        seconds if seconds >= 0.0 => Ok(Duration::from_secs_f64(seconds.min(CENTURY))),
        seconds => Err(PyValueError::new_err(format!("a time-out cannot be {seconds} seconds"))),
    }
}
