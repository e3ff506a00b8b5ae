//! Runs a process on the virtual GPU. `README.md` says what that checks.
//!
//! ```no_run
//! use anyccl_vgpu::{Vendor, VirtualGpu};
//!
//! let gpu = VirtualGpu::new(Vendor::Hip).architecture("gfx1100").devices(4);
//! let status = std::process::Command::new("anyccl").arg("check").envs(gpu.environment()?).status()?;
//! # anyhow::Ok(())
//! ```

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;

use anyhow::Result;

mod adapter;
mod folders;
mod kernels;

pub use adapter::Adapter;
pub use kernels::{Dispatch, Kernels};

/// The exit status of a process that broke a rule, after a line on stderr that starts with `vgpu: violation:`.
pub const VIOLATION_STATUS: i32 = 86;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Cuda,
    Hip,
}

/// Describes a virtual machine's GPUs. What is not set here comes from the `VGPU_*` variables or their defaults.
#[derive(Clone)]
pub struct VirtualGpu {
    vendors: Vec<Vendor>,
    dispatch: Option<Dispatch>,
    kernels: Option<Kernels>,
    variables: BTreeMap<&'static str, String>,
}

impl VirtualGpu {
    pub fn new(vendor: Vendor) -> Self {
        Self { vendors: vec![vendor], dispatch: None, kernels: None, variables: BTreeMap::new() }
    }

    /// Devices of both vendors in one process.
    pub fn both() -> Self {
        Self { vendors: vec![Vendor::Cuda, Vendor::Hip], ..Self::new(Vendor::Cuda) }
    }

    fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.insert(name, value.to_string());
        self
    }

    /// For each vendor.
    pub fn devices(self, count: u32) -> Self {
        self.set("VGPU_DEVICES", count)
    }

    /// Such as `sm_80` or `gfx1100`, for the vendor that the name implies.
    pub fn architecture(self, name: &str) -> Self {
        self.set(if name.starts_with("gfx") { "VGPU_HIP_ARCH" } else { "VGPU_CUDA_ARCH" }, name)
    }

    pub fn seed(self, seed: u64) -> Self {
        self.set("VGPU_SEED", seed)
    }

    pub fn multiprocessors(self, count: u32) -> Self {
        self.set("VGPU_MULTIPROCESSORS", count)
    }

    pub fn max_threads(self, per_block: u32) -> Self {
        self.set("VGPU_MAX_THREADS", per_block)
    }

    pub fn memory_mib(self, per_device: u32) -> Self {
        self.set("VGPU_MEMORY_MIB", per_device)
    }

    pub fn hardware_queues(self, per_device: u32) -> Self {
        self.set("VGPU_QUEUES", per_device)
    }

    pub fn without_peer_access(self) -> Self {
        self.set("VGPU_PEER_ACCESS", 0)
    }

    pub fn without_ipc(self) -> Self {
        self.set("VGPU_IPC", 0)
    }

    /// Peer access seems to work, but a kernel's stores to another device's memory vanish.
    pub fn losing_peer_writes(self) -> Self {
        self.set("VGPU_LOSE_PEER_WRITES", 1)
    }

    /// libfabric's providers offer device memory.
    pub fn adapter(self, adapter: Adapter) -> Self {
        self.set("VGPU_ADAPTER", adapter.name())
    }

    /// Uses this style whichever one the loaded image has.
    pub fn dispatch(self, dispatch: Dispatch) -> Self {
        Self { dispatch: Some(dispatch), ..self }.set("VGPU_DISPATCH", dispatch.name())
    }

    /// Runs these in place of anyccl's device source.
    pub fn kernels(self, kernels: Kernels) -> Self {
        Self { kernels: Some(kernels), ..self }
    }

    fn warp_size(&self, vendor: Vendor) -> u32 {
        let amd = self.variables.get("VGPU_HIP_ARCH").cloned().or_else(|| env::var("VGPU_HIP_ARCH").ok());
        if vendor == Vendor::Hip && amd.is_none_or(|name| name.starts_with("gfx9")) { 64 } else { 32 }
    }

    /// The variables to start a process with. Compiles the kernels, unless an earlier call in any process has.
    pub fn environment(&self) -> Result<Vec<(OsString, OsString)>> {
        let kernels = self.kernels.clone().map_or_else(Kernels::original, Ok)?;
        let mut library_path = Vec::new();
        for &vendor in &self.vendors {
            for dispatch in [Dispatch::Switch, Dispatch::Indirect] {
                if self.dispatch.is_none_or(|forced| forced == dispatch) {
                    kernels.compile(self.warp_size(vendor), dispatch)?;
                }
            }
            library_path.push(folders::driver(vendor)?);
        }
        if self.variables.contains_key("VGPU_ADAPTER") {
            library_path.push(adapter::folder()?);
        }
        library_path.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
        let paths = [("LD_LIBRARY_PATH", env::join_paths(library_path)?), ("VGPU_KERNELS", kernels.folder().into())];
        let knobs = self.variables.iter().map(|(&name, value)| (name, value.into()));
        Ok(knobs.chain(paths).map(|(name, value)| (name.into(), value)).collect())
    }
}
