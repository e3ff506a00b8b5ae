use std::sync::Arc;

use anyccl_core::device::{Executor, Export, Row};
use anyccl_core::journal::Recorder;
use anyccl_core::schedule::Plan;
use anyccl_core::{Error, Fault, FaultKind, Peers, Result, SharedMemory, Team, Tuning};

use crate::channel::Channel;
use crate::inbox::{CHANNELS, Head, HostControl, Inbox, Layout, TRANSFER_CHANNEL};
use crate::program::Program;
use crate::reduce::{InstructionSet, Kernels};
use crate::run::Workbench;
use crate::{drive, figures};

pub struct HostExecutor {
    pub(crate) bench: Workbench,
    pub(crate) setting: Setting,
}

/// What calls only read.
pub struct Setting {
    pub control: Arc<HostControl>,
    /// By position in the island. The links point into them.
    pub inboxes: Vec<Option<Inbox>>,
    pub programs: Vec<Program>,
    pub kernels: Kernels,
    pub message_bytes: usize,
    pub scratch_bytes: usize,
    /// Whether the machine has more ranks than cores for them.
    pub crowded: bool,
    pub has_far_peers: bool,
    pub peers: Arc<Peers>,
}

impl Setting {
    #[inline(always)]
    pub fn head(&self) -> &Head {
        self.control.inbox.head()
    }

    /// A fault that concerns the rank at this position in the island.
    #[cold]
    pub fn fault_at(&self, kind: FaultKind, position: usize) -> Fault {
        let Team { rank, islands, .. } = &self.peers.team;
        Fault { kind, rank: *rank, peer: islands.around(*rank)[position] }
    }

    /// Stops this rank and its island, and returns its first fault. If a rank has only left, the others may still be in
    /// a call that it has completed, so they are just kept out of this rank's buffers.
    #[cold]
    pub fn raise(&self, fault: Fault) -> Fault {
        self.head().raise(fault);
        for head in self.inboxes.iter().flatten().map(Inbox::head) {
            if fault.kind == FaultKind::PeerDeparted { head.gate.bar(fault) } else { head.raise(fault) }
        }
        self.peers.withdraw();
        self.head().fault().unwrap_or(fault)
    }
}

impl HostExecutor {
    pub fn new(peers: &Arc<Peers>) -> Result<(Self, Export)> {
        let team = &peers.team;
        let (config, island) = (team.config(), team.islands.around(team.rank).len());
        let layout = Layout::new(island, config.fifo_bytes);
        let (memory, export) = SharedMemory::new(layout.bytes())?;
        // SAFETY: it is new, and as long as that.
        let inbox = unsafe { Inbox::new(Arc::new(memory), layout) };
        if config.first_count != 0 {
            inbox.count_from(config.first_count);
        }
        let Tuning { message_bytes, scratch_bytes, .. } = figures::tuning(island, config);
        let recorder = Recorder::new(team.ranks(), config.first_count);
        let setting = Setting {
            control: Arc::new(HostControl::new(inbox, team, recorder.words())),
            inboxes: (0..island).map(|_| None).collect(),
            programs: Vec::new(),
            kernels: Kernels::new(InstructionSet::best()),
            message_bytes,
            scratch_bytes,
            crowded: is_crowded(team),
            has_far_peers: !team.islands.is_one(),
            peers: peers.clone(),
        };
        let channels = (0..CHANNELS).map(|number| Channel::new(number, team.rank, team.ranks())).collect();
        Ok((Self { bench: Workbench { channels, recorder, courtesy: Default::default() }, setting }, export))
    }
}

fn is_crowded(team: &Team) -> bool {
    let backend = &team.members[team.rank].card.backend;
    let cards = || team.members.iter().enumerate().filter(|(rank, _)| team.shares_host(*rank)).map(|(_, it)| &it.card);
    let sets = || cards().filter(|card| card.backend == *backend).map(|card| &card.processors);
    let union = |word: usize| sets().filter_map(|set| set.get(word)).fold(0, |all, set| all | set);
    let cores: usize = (0..sets().map(Vec::len).max().unwrap_or(0)).map(|word| union(word).count_ones() as usize).sum();
    sets().count() > cores
}

impl Executor for HostExecutor {
    type Control = HostControl;

    fn tuning(&self) -> Tuning {
        let team = &self.setting.peers.team;
        figures::tuning(team.islands.around(team.rank).len(), team.config())
    }

    fn agree(&mut self, tuning: &Tuning) {
        (self.setting.message_bytes, self.setting.scratch_bytes) = (tuning.message_bytes, tuning.scratch_bytes);
    }

    fn control(&self) -> Arc<HostControl> {
        self.setting.control.clone()
    }

    fn load(&mut self, plan: &Plan, is_transfer: bool) -> Result<usize> {
        // Connecting waits for the peers.
        crate::attendant::attend();
        let Self { bench, setting } = self;
        let channels = &mut bench.channels[if is_transfer { TRANSFER_CHANNEL } else { 0 }..];
        // The other ranks may be in the call already.
        let program = Program::new(plan, channels, setting).inspect_err(|error| {
            let rank = setting.peers.team.rank;
            match *error {
                Error::PeerDeparted { rank: peer } => {
                    _ = setting.raise(Fault { kind: FaultKind::PeerDeparted, rank, peer })
                }
                _ => _ = setting.raise(Fault { kind: FaultKind::Aborted, rank, peer: rank }),
            }
        })?;
        setting.programs.push(program);
        Ok(setting.programs.len() - 1)
    }

    #[inline(always)]
    unsafe fn launch(rows: &mut [Row<'_, Self>]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match rows {
                [Row { executor, works: [work] }] if !executor.setting.has_far_peers => drive::one(executor, work),
                _ => drive::many(rows),
            }
        }
    }
}
