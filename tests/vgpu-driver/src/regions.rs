//! Which addresses are valid, and for which devices.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::RwLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device {
        owner: usize,
    },
    /// Another process's allocation on `owner`, mapped `opens` times for `opener`.
    Imported {
        owner: usize,
        opener: usize,
        opens: u32,
        process: u32,
        offset: u64,
    },
    /// Registered host memory, at the address by which kernels know it.
    Pinned,
    /// Registered host memory, at its host address where kernels know it by another.
    PinnedAlias {
        device_address: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Region {
    pub start: u64,
    pub bytes: u64,
    /// The host address of the contents.
    pub backing: u64,
    pub kind: Kind,
    /// Whether running kernels of different devices can exchange data in it.
    pub is_coherent: bool,
}

impl Region {
    #[inline]
    pub fn holds(&self, address: u64, bytes: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.bytes && bytes <= self.bytes - offset
    }

    #[inline]
    pub fn translate(&self, address: u64) -> u64 {
        self.backing + (address - self.start)
    }

    /// The address by which kernels know a byte of the region.
    pub fn device_address(&self, address: u64) -> u64 {
        match self.kind {
            Kind::PinnedAlias { device_address } => device_address + (address - self.start),
            _ => address,
        }
    }

    /// The device whose memory this is; none for host memory.
    #[inline]
    pub fn owner(&self) -> Option<usize> {
        match self.kind {
            Kind::Device { owner } | Kind::Imported { owner, .. } => Some(owner),
            Kind::Pinned | Kind::PinnedAlias { .. } => None,
        }
    }
}

pub struct Regions {
    pub by_start: RwLock<BTreeMap<u64, Region>>,
    removals: AtomicU64,
    /// For each device, a bit for each peer that it may reach.
    peers: Vec<AtomicU64>,
}

impl Regions {
    pub fn new(devices: usize) -> Self {
        let peers = (0..devices).map(|device| AtomicU64::new(1 << device)).collect();
        Self { by_start: RwLock::default(), removals: AtomicU64::new(0), peers }
    }

    pub fn insert(&self, region: Region) {
        self.by_start.write().insert(region.start, region);
    }

    pub fn remove(&self, start: u64) -> Option<Region> {
        let region = self.by_start.write().remove(&start);
        self.removals.fetch_add(1, Release);
        region
    }

    /// Changes whenever a copy of a region may have become stale.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.removals.load(Acquire)
    }

    pub fn at(&self, address: u64) -> Option<Region> {
        self.overlapping(address, 1)
    }

    pub fn overlapping(&self, address: u64, bytes: u64) -> Option<Region> {
        let (_, &region) = self.by_start.read().range(..address.saturating_add(bytes)).next_back()?;
        (region.start + region.bytes > address).then_some(region)
    }

    /// False if it was enabled already.
    pub fn enable_peer(&self, device: usize, peer: usize) -> bool {
        self.peers[device].fetch_or(1 << peer, Release) & (1 << peer) == 0
    }

    /// The region that a kernel on `device` accesses, or why it must not.
    pub fn reach(&self, device: usize, address: u64, bytes: u64) -> Result<Region, &'static str> {
        let region = self.at(address).ok_or("is out of bounds, freed or not pinned")?;
        match region.kind {
            _ if !region.holds(address, bytes) => Err("is out of bounds"),
            Kind::Device { owner } if self.peers[device].load(Acquire) & (1 << owner) == 0 => {
                Err("needs peer access, which is not enabled")
            }
            Kind::Imported { opener, .. } if opener != device => Err("was opened for another device"),
            Kind::PinnedAlias { .. } => Err("uses the host address of registered memory, not its device address"),
            _ if !region.is_coherent && region.owner() != Some(device) => {
                Err("is to another device's coarse-grained memory, which no fence of this architecture covers")
            }
            _ => Ok(region),
        }
    }
}
