use std::fmt;
use std::hash::{Hash, Hasher};

use anyccl_gpu::Gpu;

use crate::{Backend, Error, Result};

/// Where a rank computes, and where its buffers are: the CPU or one GPU.
#[derive(Clone, Copy, PartialEq)]
pub struct Device {
    backend: Backend,
    pub(crate) gpu: Option<Gpu>,
}

/// What the driver says of a GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    pub name: String,
    /// As the Cargo features spell it: `sm_90`, `gfx942`.
    pub architecture: String,
    pub memory_bytes: u64,
    pub multiprocessors: u32,
    pub warp_size: u32,
}

impl Device {
    pub const HOST: Self = Self { backend: Backend::Host, gpu: None };

    pub fn new(backend: Backend, ordinal: usize) -> Result<Self> {
        let missing = || Error::InvalidArgument(format!("there is no {backend} device {ordinal}"));
        match backend.driver()? {
            Some(driver) => {
                Ok(Self { backend, gpu: Some(Gpu::new(driver, ordinal.try_into().map_err(|_| missing())?)?) })
            }
            None if ordinal == 0 => Ok(Self::HOST),
            None => Err(missing()),
        }
    }

    /// The GPU that is current on this thread, else the first GPU, else the CPU. The setting
    /// `ANYCCL_BACKEND` narrows the choice to one backend.
    pub fn current() -> Result<Self> {
        let backend = Self::usual_backend()?;
        Self::new(backend, current_ordinal(backend).unwrap_or(0) as usize)
    }

    pub(crate) fn usual_backend() -> Result<Backend> {
        let gpus = || [Backend::Cuda, Backend::Hip].into_iter();
        Ok(Backend::requested()?
            .or_else(|| gpus().find(|&backend| current_ordinal(backend).is_some()))
            .or_else(|| gpus().find(|backend| backend.driver().is_ok()))
            .unwrap_or(Backend::Host))
    }

    pub fn backend(self) -> Backend {
        self.backend
    }

    pub fn ordinal(self) -> usize {
        self.gpu.map_or(0, |gpu| gpu.ordinal() as usize)
    }

    /// `None` for the CPU.
    pub fn description(self) -> Option<Description> {
        let properties = self.gpu?.properties();
        Some(Description {
            name: properties.name.clone(),
            architecture: properties.architecture.clone(),
            memory_bytes: properties.memory_bytes,
            multiprocessors: properties.multiprocessors,
            warp_size: properties.warp_size,
        })
    }
}

fn current_ordinal(backend: Backend) -> Option<u32> {
    backend.driver().ok()??.current_device()
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.backend, self.ordinal()).hash(state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gpu {
            Some(gpu) => write!(f, "{}:{}", self.backend, gpu.ordinal()),
            None => self.backend.fmt(f),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
