use anyccl_core::settings::{BackendName, Settings};
use anyccl_gpu::driver::Driver;
use anyccl_host::InstructionSet;

use crate::{Device, Error, Result};

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Backend {
    Host,
    Cuda,
    Hip,
}

impl Backend {
    pub const ALL: &[Self] = &[Self::Host, Self::Cuda, Self::Hip];

    /// The architectures that this build has code for. For the CPU, the instruction set in use.
    pub fn targets(self) -> Vec<String> {
        let targets: Vec<&str> = match self {
            Self::Host => return vec![InstructionSet::best().to_string()],
            #[cfg(feature = "cuda")]
            Self::Cuda => anyccl_cuda::targets(),
            #[cfg(feature = "hip")]
            Self::Hip => anyccl_hip::targets(),
            #[cfg(not(all(feature = "cuda", feature = "hip")))]
            _ => Vec::new(),
        };
        targets.into_iter().map(String::from).collect()
    }

    /// Never empty. The error says why the backend is unavailable.
    pub fn devices(self) -> Result<Vec<Device>> {
        let count = self.driver()?.map_or(1, |driver| driver.device_count());
        (0..count as usize).map(|ordinal| Device::new(self, ordinal)).collect()
    }

    /// `None` for the CPU, and where there is no driver.
    pub fn driver_version(self) -> Option<String> {
        Some(self.driver().ok()??.version())
    }

    /// `None` for the CPU.
    pub(crate) fn driver(self) -> Result<Option<&'static dyn Driver>> {
        let driver: std::result::Result<_, String> = match self {
            Self::Host => return Ok(None),
            #[cfg(feature = "cuda")]
            Self::Cuda => anyccl_cuda::driver().map_err(|error| error.0),
            #[cfg(feature = "hip")]
            Self::Hip => anyccl_hip::driver().map_err(|error| error.0),
            #[cfg(not(all(feature = "cuda", feature = "hip")))]
            _ => Err(format!("this build lacks the Cargo feature `{self}`")),
        };
        driver.map(Some).map_err(|reason| Error::Unavailable { backend: self.into(), reason })
    }

    /// What `ANYCCL_BACKEND` asks for.
    pub(crate) fn requested() -> Result<Option<Self>> {
        Ok(Settings::from_env()?.backend.map(|name| match name {
            BackendName::Host => Self::Host,
            BackendName::Cuda => Self::Cuda,
            BackendName::Hip => Self::Hip,
        }))
    }
}
