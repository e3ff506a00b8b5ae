//! The `VGPU_*` environment variables.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;

use crate::error::violation;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Cuda,
    Hip,
}

pub struct Config {
    pub vendor: Vendor,
    pub devices: usize,
    pub architecture: String,
    pub seed: u64,
    pub multiprocessors: u32,
    pub max_block_threads: u32,
    pub memory_bytes: u64,
    pub queues: usize,
    pub peer_access: bool,
    pub ipc: bool,
    pub lose_peer_writes: bool,
    /// Overrides the dispatch style of the loaded image.
    pub dispatch: Option<String>,
    pub kernels: Option<PathBuf>,
}

fn variable<T: FromStr>(name: &str, default: T) -> T {
    let Ok(text) = env::var(name) else { return default };
    text.parse().unwrap_or_else(|_| violation(format_args!("{name} cannot be `{text}`")))
}

impl Config {
    pub fn from_environment(vendor: Vendor) -> Self {
        let (architecture, queues) = match vendor {
            Vendor::Cuda => (variable("VGPU_CUDA_ARCH", "sm_90".to_owned()), 8),
            Vendor::Hip => (variable("VGPU_HIP_ARCH", "gfx942".to_owned()), 4),
        };
        Self {
            vendor,
            devices: variable("VGPU_DEVICES", 2).min(64),
            architecture,
            seed: variable("VGPU_SEED", 1),
            multiprocessors: variable("VGPU_MULTIPROCESSORS", 32),
            max_block_threads: variable("VGPU_MAX_THREADS", 128),
            memory_bytes: variable("VGPU_MEMORY_MIB", 8192u64) << 20,
            queues: variable("VGPU_QUEUES", queues).max(1),
            peer_access: variable("VGPU_PEER_ACCESS", 1) != 0,
            ipc: variable("VGPU_IPC", 1) != 0,
            lose_peer_writes: variable("VGPU_LOSE_PEER_WRITES", 0) != 0,
            dispatch: env::var("VGPU_DISPATCH").ok(),
            kernels: env::var_os("VGPU_KERNELS").map(PathBuf::from),
        }
    }

    pub fn warp_size(&self) -> u32 {
        if self.architecture.starts_with("gfx9") { 64 } else { 32 }
    }

    /// 90 for `sm_90`, and 0 for an AMD architecture.
    pub fn compute_capability(&self) -> u32 {
        self.architecture.strip_prefix("sm_").and_then(|number| number.parse().ok()).unwrap_or(0)
    }
}
