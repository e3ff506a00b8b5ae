//! A rank's links to other islands, each made when a call first needs it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyccl_core::device::Control;
use anyccl_core::schedule::{Fold, Lane, Operand, Schedule};
use anyccl_core::{Channel, Error, Fault, FaultKind, Peers, Result};
use anyccl_kernels::abi::{FarLink, SLOTS};

use crate::Gpu;
use crate::control::{GpuControl, first_message_count};
use crate::driver::Address;
use crate::layout::Layout;
use crate::pool::{Lot, Pool};
use crate::proxy::{Announcer, Bell, Fifos, Link, Proxy};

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
        Self {
            proxy: None,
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
        let peers = LIKELY_PEERS.min(self.layout.ranks - self.layout.island());
        peers * self.layout.all_channels() * (size_of::<FarLink>() + self.room_bytes())
    }

    /// Of the links to a rank that a schedule has connected.
    pub fn address(&self, peer: usize) -> Address {
        self.heads[&peer].address
    }

    fn room_bytes(&self) -> usize {
        2 * SLOTS * self.layout.slot_bytes()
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
        let (control, first_channel) = (self.control.clone(), if is_transfer { self.layout.channels } else { 0 });
        let (heads_bytes, room_bytes) = (self.layout.all_channels() * size_of::<FarLink>(), self.room_bytes());
        let is_missing = |&&(number, peer): &&(usize, usize)| !self.open.contains(&(first_channel + number, peer));
        let missing: Vec<_> = links.iter().filter(is_missing).collect();
        let strangers: BTreeSet<_> =
            missing.iter().map(|(_, peer)| peer).filter(|it| !self.heads.contains_key(it)).collect();
        pool.reserve(strangers.len() * heads_bytes + missing.len() * room_bytes)?;
        // Even a rank without far links has one, to tell the other islands of its fault.
        let proxy = match &mut self.proxy {
            Some(proxy) => proxy,
            none => none.insert(Proxy::start(self.peers.clone(), control.clone(), self.bell.clone())?),
        };
        let count = first_message_count(self.peers.team.config().first_count);
        for &(number, peer) in missing {
            // Connecting waits for the peer, which an earlier abort would not end.
            control.fault().map_or(Ok(()), |fault| Err(fault.to_error(self.peers.team.rank)))?;
            let channel = if is_transfer { Channel::Transfers(number) } else { Channel::Collectives(number) };
            let pipe = self.peers.pipe(peer, channel)?;
            let heads = match self.heads.entry(peer) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => *entry.insert(pool.take(heads_bytes)?),
            };
            let head = heads.pointer.cast::<FarLink>().wrapping_add(first_channel + number);
            // SAFETY: both are zeroed room for a link, which no kernel uses yet and which outlives the proxy.
            let fifos = unsafe { Fifos::new(head, peer, pool.take(room_bytes)?, self.layout.slot_bytes(), count) };
            proxy.adopt(Link::new(peer, pipe, fifos, count));
            self.open.insert((first_channel + number, peer));
        }
        Ok(())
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

/// All that a lane sends to or hears from, with repeats.
fn peers_of(lane: &Lane) -> impl Iterator<Item = usize> {
    lane.tiled.iter().chain(&lane.closing).flat_map(|step| {
        let operands = step.folds().iter().flat_map(Fold::operands);
        let fifos = operands.filter_map(|it| if let Operand::Fifo { peer, .. } = *it { Some(peer) } else { None });
        fifos.chain(step.waits().iter().chain(step.signals()).copied())
    })
}
