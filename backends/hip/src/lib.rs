//! The HIP runtime behind anyccl's GPU backend.

use std::sync::OnceLock;

use anyccl_gpu::driver::{Driver, DriverError};
pub use anyccl_kernels_hip::targets;

mod abi;
mod api;
mod hip;
#[cfg(all(test, feature = "test-installed-hip"))]
mod installed_tests;
mod library;

/// The machine's HIP runtime, loaded on first use, or the reason why there is none.
pub fn driver() -> Result<&'static dyn Driver, DriverError> {
    static DRIVER: OnceLock<Result<hip::Hip, DriverError>> = OnceLock::new();
    match DRIVER.get_or_init(|| hip::Hip::new(api::Api::new(library::open()?)?)) {
        Ok(driver) => Ok(driver),
        Err(error) => Err(error.clone()),
    }
}
