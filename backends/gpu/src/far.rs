//! A rank's links to other islands, each made when a call first needs it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyccl_core::device::Control;
use anyccl_core::schedule::{Fold, Lane, Operand, Schedule};
use anyccl_core::{Channel, Error, Fault, FaultKind, Peers, Result};
use anyccl_kernels::abi::{FarLink, SLOTS};
use anyccl_transport::{DeviceEnd, DeviceFabric};

use crate::Gpu;
use crate::control::{GpuControl, first_message_count};
use crate::direct::{self, Direct};
use crate::driver::Address;
use crate::layout::{self, Layout};
use crate::pool::{Lot, Pool};
use crate::proxy::{Announcer, Bell, Fifos, Link, Proxy, Slots};

/// More than the collectives that are chosen unasked use, but for all-to-all, gather and scatter.
const LIKELY_PEERS: usize = 16;

/// What one program needs of far links.
pub struct FarUse {
    /// The far ranks of each lane.
    lanes: Vec<BTreeSet<usize>>,
    is_transfer: bool,
    /// How many of its blocks have their links.
    blocks: usize,
}

/// The memory of its links is in a pool, which must outlive it.
pub struct FarLinks {
    proxy: Option<Proxy>,
    /// After the proxy, which uses its memory.
    direct: Option<Direct>,
    pub announcer: Announcer,
    /// By rank: a [`FarLink`] for each channel.
    heads: HashMap<usize, Lot>,
    /// The channels and ranks of the links that have slots and a pipe.
    open: BTreeSet<(usize, usize)>,
    layout: Layout,
    bell: Arc<Bell>,
    control: Arc<GpuControl>,
    peers: Arc<Peers>,
}

impl FarLinks {
    pub fn new(gpu: Gpu, peers: &Arc<Peers>, control: &Arc<GpuControl>, bell: Arc<Bell>, layout: Layout) -> Self {
        let mut direct = Direct::try_out(gpu, peers, layout.slot_bytes());
        // As with pinning, to allocate later may be to wait for a kernel that waits for this rank.
        if layout::sharing(&peers.team, peers.team.rank) > 1 {
            direct.take_if(|it| {
                it.reserve(likely_links(&layout))
                    .inspect_err(|error| direct::fall_back(peers.team.rank, error))
                    .is_err()
            });
        }
        Self {
            proxy: None,
            direct,
            announcer: Announcer::new(gpu, bell.clone()),
            heads: HashMap::new(),
            open: BTreeSet::new(),
            layout,
            bell,
            control: control.clone(),
            peers: peers.clone(),
        }
    }

    /// What its links are likely to take of the pool.
    pub fn likely_bytes(&self) -> usize {
        likely_links(&self.layout) * (size_of::<FarLink>() + room_bytes(self.layout.slot_bytes()))
    }

    /// Of the links to a rank that a schedule has connected.
    pub fn address(&self, peer: usize) -> Address {
        self.heads[&peer].address
    }

    /// Makes the links of a schedule's first replica.
    pub fn load(&mut self, schedule: &Schedule, is_transfer: bool, pool: &mut Pool) -> Result<Option<FarUse>> {
        let far_peers = |lane| peers_of(lane).filter(|&peer| !self.peers.team.shares_island(peer)).collect();
        let mut far_use = FarUse { lanes: schedule.lanes.iter().map(far_peers).collect(), is_transfer, blocks: 0 };
        self.connect(&mut far_use, schedule.lanes.len(), pool)?;
        Ok(far_use.lanes.iter().any(|peers| !peers.is_empty()).then_some(far_use))
    }

    /// Makes the links that so many blocks of a program use.
    pub fn connect(&mut self, far_use: &mut FarUse, blocks: usize, pool: &mut Pool) -> Result<()> {
        if blocks > far_use.blocks {
            let lanes = far_use.lanes.iter().cycle().take(blocks).enumerate();
            let links = lanes.flat_map(|(number, peers)| peers.iter().map(move |&peer| (number, peer))).collect();
            // The other ranks may be in the call already.
            self.open(&links, far_use.is_transfer, pool).inspect_err(|error| self.give_up(error))?;
            far_use.blocks = blocks;
        }
        Ok(())
    }

    /// Returns when all that kernels have sent is on its way, or after a fault.
    pub fn flush(&self) {
        self.proxy.iter().for_each(Proxy::flush);
    }

    fn open(&mut self, links: &BTreeSet<(usize, usize)>, is_transfer: bool, pool: &mut Pool) -> Result<()> {
        let first_channel = if is_transfer { self.layout.channels } else { 0 };
        let is_missing = |&&(number, peer): &&(usize, usize)| !self.open.contains(&(first_channel + number, peer));
        let missing: Vec<_> = links.iter().filter(is_missing).collect();
        let heads_bytes = self.layout.all_channels() * size_of::<FarLink>();
        let strangers: BTreeSet<_> =
            missing.iter().map(|(_, peer)| peer).filter(|it| !self.heads.contains_key(it)).collect();
        let strangers = strangers.len();
        let direct = self.reserve_direct(missing.iter().filter(|(_, peer)| self.peers.uses_fabric(*peer)).count());
        let staged_bytes = (missing.len() - direct) * room_bytes(self.layout.slot_bytes());
        pool.reserve(strangers * heads_bytes + direct * room_bytes(DeviceFabric::SHORT_BYTES) + staged_bytes)?;
        // Even a rank without far links has one, to tell the other islands of its fault.
        if self.proxy.is_none() {
            self.proxy = Some(Proxy::start(self.peers.clone(), self.control.clone(), self.bell.clone())?);
        }
        let count = first_message_count(self.peers.team.config().first_count);
        for &(number, peer) in missing {
            // Connecting waits for the peer, which an earlier abort would not end.
            self.control.fault().map_or(Ok(()), |fault| Err(fault.to_error(self.peers.team.rank)))?;
            let channel = if is_transfer { Channel::Transfers(number) } else { Channel::Collectives(number) };
            let (pipe, long) =
                match (direct > 0 && self.peers.uses_fabric(peer)).then(|| self.register(count)).flatten() {
                    Some((end, long)) => (self.peers.device_pipe(peer, channel, end)?, Some(long)),
                    None => (self.peers.pipe(peer, channel)?, None),
                };
            let heads = match self.heads.entry(peer) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => *entry.insert(pool.take(heads_bytes)?),
            };
            let (head, slot_bytes) =
                (heads.pointer.cast::<FarLink>().wrapping_add(first_channel + number), self.layout.slot_bytes());
            let pinned = pool.take(room_bytes(Slots::pinned_bytes(long, slot_bytes)))?;
            // SAFETY: they are zeroed room for a link, which no kernel uses yet and which outlives the proxy.
            let fifos = unsafe { Fifos::new(head, peer, Slots { pinned, long, bytes: slot_bytes }, count) };
            self.proxy.as_ref().expect("it has been started").adopt(Link::new(peer, pipe, fifos, count));
            self.open.insert((first_channel + number, peer));
        }
        Ok(())
    }

    /// Slots in device memory, for a link that has carried `count` messages.
    fn register(&mut self, count: u32) -> Option<(DeviceEnd, Address)> {
        // SAFETY: the slots outlive the proxy, and kernels take turns with it in them as in pinned ones.
        let registered = unsafe { self.direct.as_mut()?.register(count.wrapping_add(1)) };
        registered.inspect_err(|error| direct::fall_back(self.peers.team.rank, error)).ok()
    }

    /// Returns how many of these links have room in device memory: all or none.
    fn reserve_direct(&mut self, links: usize) -> usize {
        let reserved = self.direct.as_mut().map(|direct| direct.reserve(links));
        let reserved =
            reserved.and_then(|it| it.inspect_err(|error| direct::fall_back(self.peers.team.rank, error)).ok());
        reserved.map_or(0, |()| links)
    }

    #[cold]
    fn give_up(&self, error: &Error) {
        let rank = self.peers.team.rank;
        self.control.raise(match *error {
            Error::PeerDeparted { rank: peer } => Fault { kind: FaultKind::PeerDeparted, rank, peer },
            _ => Fault { kind: FaultKind::Aborted, rank, peer: rank },
        });
        self.peers.withdraw();
    }
}

fn likely_links(layout: &Layout) -> usize {
    LIKELY_PEERS.min(layout.ranks - layout.island()) * layout.all_channels()
}

/// For a link's slots in both directions.
fn room_bytes(slot_bytes: usize) -> usize {
    2 * SLOTS * slot_bytes
}

/// All that a lane sends to or hears from, with repeats.
fn peers_of(lane: &Lane) -> impl Iterator<Item = usize> {
    lane.tiled.iter().chain(&lane.closing).flat_map(|step| {
        let operands = step.folds().iter().flat_map(Fold::operands);
        let fifos = operands.filter_map(|it| if let Operand::Fifo { peer, .. } = *it { Some(peer) } else { None });
        fifos.chain(step.waits().iter().chain(step.signals()).copied())
    })
}
