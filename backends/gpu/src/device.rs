use std::sync::Arc;

use anyccl_core::device::{Card, Device, Export, Located, Mapping, Placement};
use anyccl_core::model::Figures;
use anyccl_core::topology::GpuModel;
use anyccl_core::{Error, Peers, Result};

use crate::driver::Memory;
use crate::executor::GpuExecutor;
use crate::import::{Imported, PeerBuffer};
use crate::{Gpu, figures, lease};

impl Device for Gpu {
    type Executor = GpuExecutor;

    const CONNECTS_ON_FIRST_USE: bool = false;

    fn card(&self) -> Card {
        let count = self.properties().multiprocessors;
        let word = |word: u32| u64::MAX >> (64 - (count - 64 * word).min(64));
        Card {
            backend: self.driver().name().into(),
            architecture: Some(self.properties().architecture.clone()),
            identity: self.properties().uuid,
            bus: self.properties().bus.parse().ok(),
            processors: (0..count.div_ceil(64)).map(word).collect(),
        }
    }

    fn figures(&self) -> Figures {
        figures::figures(GpuModel::of_architecture(&self.properties().architecture))
    }

    fn hardware(&self) -> String {
        self.properties().name.clone()
    }

    fn placements(&self) -> &'static [Placement] {
        &[Placement::Device, Placement::Host]
    }

    fn executor(&self, peers: &Arc<Peers>, placement: Placement) -> Result<(GpuExecutor, Export)> {
        GpuExecutor::new(*self, peers, placement)
    }

    fn locate(&self, address: usize, bytes: usize) -> Result<Located> {
        let refuse = |cause: String| Err(Error::InvalidArgument(format!("the buffer at {address:#x} {cause}")));
        let private = |address| Ok(Located { address, shared_in_process: false });
        let (own, look_up) = (self.ordinal(), || self.driver().memory_at(address as u64));
        let memory = match look_up() {
            Ok(memory @ Memory::Device { base, bytes, .. }) if (base..base + bytes).contains(&(address as u64)) => {
                memory
            }
            _ => self.enter().and_then(|_entered| Ok(look_up()?))?,
        };
        match memory {
            Memory::Device { base, bytes: allocated, shareable, ordinal } => {
                // Other kinds of allocation may continue in the next one.
                let room = base + allocated - address as u64;
                if shareable && room < bytes as u64 {
                    return refuse(format!("needs {bytes} bytes, but its allocation ends after {room}"));
                }
                if ordinal != own && !self.enable_peer_access(ordinal)? {
                    return refuse(format!("is on GPU {ordinal}, which this rank's GPU {own} cannot reach"));
                }
                Ok(Located { address, shared_in_process: shareable && ordinal == own })
            }
            Memory::Pinned { device_address } => private(device_address as usize),
            Memory::Managed => private(address),
            Memory::Pageable if self.loaded()?.reaches_pageable_memory => private(address),
            Memory::Pageable => {
                refuse(format!("is host memory that GPU {own} cannot reach; use device or pinned memory"))
            }
        }
    }

    fn export(&self, address: usize, bytes: usize) -> Result<Option<Export>> {
        // The peers in this process use the address as it is, and may reach no GPU but this one.
        if !self.locate(address, bytes)?.shared_in_process {
            return Ok(None);
        }
        let _entered = self.enter_aside()?;
        let Memory::Device { base, bytes, .. } = self.driver().memory_at(address as u64)? else {
            return Ok(None);
        };
        // SAFETY: the driver has just named it as the start of such an allocation.
        let handle = unsafe { self.driver().ipc_export(base) };
        let handle = handle.inspect_err(|error| log::info!("cannot share a buffer, which is copied: {error}")).ok();
        handle
            .map(|handle| Ok(Export { address: base, bytes, token: handle.into(), file: lease::grant(base)? }))
            .transpose()
    }

    fn import(&self, export: Export) -> Result<Arc<dyn Mapping>> {
        Ok(Arc::new(PeerBuffer::from(Imported::new(*self, export)?)))
    }
}

impl Gpu {
    pub(crate) fn enable_peer_access(self, ordinal: u32) -> Result<bool> {
        let _entered = self.enter_aside()?;
        Ok(self.driver().enable_peer_access(ordinal)?)
    }
}
