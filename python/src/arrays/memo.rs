use std::sync::OnceLock;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;

/// What has been found out about the first few classes or types of elements, by their identity. It keeps them alive.
pub struct Memo<V>([OnceLock<(Py<PyAny>, V)>; 32]);

impl<V: Copy> Memo<V> {
    pub const fn new() -> Self {
        Self([const { OnceLock::new() }; _])
    }

    /// `find_out` returns the value, and the key as an object.
    #[inline]
    pub fn get<'py>(
        &self,
        key: *mut PyObject,
        find_out: impl FnOnce() -> PyResult<(V, Bound<'py, PyAny>)>,
    ) -> PyResult<V> {
        if let Some((_, value)) = self.0.iter().map_while(OnceLock::get).find(|(known, _)| known.as_ptr() == key) {
            return Ok(*value);
        }
        std::hint::cold_path();
        let (value, key) = find_out()?;
        if let Some(free) = self.0.iter().find(|slot| slot.get().is_none()) {
            free.get_or_init(|| (key.unbind(), value));
        }
        Ok(value)
    }
}
