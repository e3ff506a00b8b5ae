//! A rank's links to other islands, each made when a plan first needs it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use anyccl_core::device::Control;
use anyccl_core::schedule::{Fold, Lane, Operand, Schedule};
use anyccl_core::{Channel, Error, Fault, FaultKind, Peers, Result, SharedMemory, Tuning};

use crate::Gpu;
use crate::control::{GpuControl, first_message_count};
use crate::layout::{self, Layout};
use crate::memory::Pinned;
use crate::proxy::{Announcer, Bell, Fifos, Link, Proxy};
use crate::retire::Retiring;

pub struct FarLinks {
    /// Before the memory, which it uses until it is dropped.
    proxy: Option<Proxy>,
    pub announcer: Announcer,
    memory: Vec<Retiring<Pinned>>,
    /// Room for a link, as an index into `memory` and an offset.
    vacancies: Vec<(usize, usize)>,
    gpu: Gpu,
    layout: Layout,
    tuning: Tuning,
    bell: Arc<Bell>,
    control: Arc<GpuControl>,
    peers: Arc<Peers>,
}

impl FarLinks {
    pub fn new(
        gpu: Gpu,
        peers: &Arc<Peers>,
        control: &Arc<GpuControl>,
        bell: Arc<Bell>,
        layout: Layout,
    ) -> Result<Self> {
        let mut links = Self {
            proxy: None,
            announcer: Announcer::new(gpu, bell.clone()),
            memory: Vec::new(),
            vacancies: Vec::new(),
            gpu,
            layout,
            tuning: layout.tuning(false),
            bell,
            control: control.clone(),
            peers: peers.clone(),
        };
        // Pinning may wait for the device, where the kernel of such a rank may by then be waiting for this one.
        let team = &peers.team;
        let is_close = |peer| team.shares_process(peer) && layout::share_a_gpu(team, team.rank, peer);
        if (0..team.ranks()).any(|peer| peer != team.rank && is_close(peer)) {
            links.make_room((layout.channels + layout.transfer_channels) * (layout.ranks - layout.neighbours - 1))?;
        }
        Ok(links)
    }

    pub fn agree(&mut self, tuning: &Tuning) {
        self.tuning = *tuning;
    }

    /// Makes the far links that a schedule can use, and returns whether there are any.
    pub fn connect(&mut self, schedule: &Schedule, is_transfer: bool) -> Result<bool> {
        let Tuning { channels, transfer_channels, simple_replica_bytes, .. } = self.tuning;
        let (team, lanes) = (&self.peers.team, schedule.lanes.len());
        let most_replicas = if is_transfer { transfer_channels } else { channels } / lanes;
        let replicas = if simple_replica_bytes == usize::MAX { 1 } else { most_replicas.max(1) };
        let mut links = BTreeSet::new();
        for (number, lane) in schedule.lanes.iter().cycle().take(lanes * replicas).enumerate() {
            links.extend(peers_of(lane).filter(|&peer| !team.shares_island(peer)).map(|peer| (number, peer)));
        }
        // The other ranks may be in the call already.
        self.open(&links, is_transfer).inspect_err(|error| self.give_up(error))?;
        Ok(!links.is_empty())
    }

    /// Returns when all that kernels have sent is on its way, or after a fault.
    pub fn flush(&self) {
        self.proxy.iter().for_each(Proxy::flush);
    }

    fn open(&mut self, links: &BTreeSet<(usize, usize)>, is_transfer: bool) -> Result<()> {
        let (control, first_channel) = (self.control.clone(), if is_transfer { self.layout.channels } else { 0 });
        let entry = |number, peer| control.far_link(first_channel + number, peer);
        let missing: Vec<_> = links.iter().filter(|&&(number, peer)| entry(number, peer).load(Relaxed) == 0).collect();
        self.make_room(missing.len())?;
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
            let (index, offset) = self.vacancies.pop().expect("room has just been made");
            let memory = &self.memory[index];
            // SAFETY: it is zeroed room for a link, which no kernel knows yet and which outlives the proxy.
            let fifos = unsafe { Fifos::new(memory.pointer().add(offset), self.layout.slot_bytes(), count) };
            proxy.adopt(Link::new(peer, pipe, fifos, count));
            entry(number, peer).store(memory.device_address + offset as u64, Release);
        }
        Ok(())
    }

    fn make_room(&mut self, links: usize) -> Result<()> {
        let (lacking, link_bytes) = (links.saturating_sub(self.vacancies.len()), self.layout.far_link_bytes());
        if lacking > 0 {
            let bytes = (lacking * link_bytes).next_multiple_of(4096);
            let memory = Pinned::new(self.gpu, SharedMemory::new(bytes)?.0)?;
            self.vacancies.extend((0..lacking).map(|link| (self.memory.len(), link * link_bytes)));
            self.memory.push(Retiring::new(memory, bytes, None));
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
