use anyccl::settings::{BackendName, Settings};
use anyccl::{Config, UniqueId};
use pyo3::prelude::*;

use crate::errors::to_python;

/// Reads the settings, and starts the log that they ask for.
pub fn config() -> PyResult<Config> {
    let settings = Settings::from_env().map_err(to_python)?;
    settings.install_logger().map_err(to_python)?;
    Ok(settings.config)
}

/// Names a new communicator. One process makes it and passes it to the ranks. It holds their secret.
#[pyfunction]
pub fn unique_id() -> PyResult<Vec<u8>> {
    id_for(&config()?)
}

/// Likewise, and new whatever `NCCL_COMM_ID` says.
#[pyfunction]
pub fn new_id() -> PyResult<Vec<u8>> {
    let mut config = config()?;
    config.network.root = None;
    id_for(&config)
}

fn id_for(config: &Config) -> PyResult<Vec<u8>> {
    Ok(UniqueId::with_network(&config.network).map_err(to_python)?.to_bytes().to_vec())
}

#[pyfunction]
pub fn may_use_gpus() -> PyResult<bool> {
    Ok(Settings::from_env().map_err(to_python)?.backend != Some(BackendName::Host))
}
