//! The CUDA driver behind anyccl's GPU backend.

use std::sync::OnceLock;

use anyccl_gpu::driver::{Driver, DriverError};
pub use anyccl_kernels_cuda::targets;

mod api;
mod cuda;

/// The machine's CUDA driver, loaded on first use, or the reason why there is none.
pub fn driver() -> Result<&'static dyn Driver, DriverError> {
    static DRIVER: OnceLock<Result<cuda::Cuda, DriverError>> = OnceLock::new();
    match DRIVER.get_or_init(|| cuda::Cuda::new(api::Api::load("libcuda.so.1")?)) {
        Ok(driver) => Ok(driver),
        Err(error) => Err(error.clone()),
    }
}
