use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyccl_core::device::{Executor, Export, Row};
use anyccl_core::schedule::Plan;
use anyccl_core::{Result, SharedMemory, Team, Tuning};

use crate::drive;
use crate::inbox::{CHANNELS, HostControl, Inbox, LANES, Layout};
use crate::lane::Channel;
use crate::link::{DEPTH, Link};
use crate::program::Program;
use crate::reduce::{InstructionSet, Kernels};
use crate::run::Workbench;

pub struct HostExecutor {
    pub(crate) bench: Workbench,
    pub(crate) setting: Setting,
}

/// What calls only read.
pub struct Setting {
    pub team: Team,
    layout: Layout,
    /// Whether there are more ranks than cores.
    pub crowded: bool,
    pub control: Arc<HostControl>,
    /// By rank. The links point into them.
    pub inboxes: Vec<Inbox>,
    pub programs: Vec<Program>,
    pub kernels: Kernels,
}

impl HostExecutor {
    pub fn new(team: &Team) -> Result<(Self, Export)> {
        let (rank, ranks) = (team.rank, team.ranks());
        let layout = Layout::new(ranks, team.config().fifo_bytes);
        let (memory, export) = SharedMemory::new(layout.bytes())?;
        let setting = Setting {
            team: team.clone(),
            layout,
            crowded: ranks > cores(team),
            control: Arc::new(HostControl::new(Inbox::new(memory, layout), rank)),
            inboxes: Vec::new(),
            programs: Vec::new(),
            kernels: Kernels::new(InstructionSet::best()),
        };
        let bench = Workbench { channels: Vec::new(), sequence: team.config().first_count };
        Ok((Self { bench, setting }, export))
    }
}

/// How many cores the ranks have among them.
fn cores(team: &Team) -> usize {
    let sets = || team.members.iter().map(|member| &member.card.processors);
    let union = |word: usize| sets().filter_map(|set| set.get(word)).fold(0, |all, set| all | set);
    (0..sets().map(Vec::len).max().unwrap_or(0)).map(|word| union(word).count_ones() as usize).sum()
}

impl Executor for HostExecutor {
    type Control = HostControl;

    fn connect(&mut self, inboxes: Vec<Export>, probe: u64) -> Result<()> {
        let (layout, rank) = (self.setting.layout, self.setting.team.rank);
        let map = |export| Ok(Inbox::new(SharedMemory::import(&export, layout.bytes())?, layout));
        self.setting.inboxes = inboxes.into_iter().map(map).collect::<Result<_>>()?;
        let (inboxes, first) = (&self.setting.inboxes, self.setting.team.config().first_count.into());
        for channel in 0..CHANNELS {
            let link = |peer: usize| {
                let (lower, higher) = (rank.min(peer), rank.max(peer));
                let slots = std::array::from_fn(|slot| match slot.checked_sub(DEPTH) {
                    None => inboxes[lower].slot(channel, higher, slot),
                    Some(slot) => inboxes[higher].slot(channel, lower, slot),
                });
                let (lines, doorbell) = (inboxes[lower].lines(channel, higher), &inboxes[peer].head().doorbell.0);
                // SAFETY: the inboxes are new and live as long as the links, and the layout gives each pair its own.
                unsafe { Link::new(rank, peer, lines, slots, doorbell, first) }
            };
            self.bench.channels.push(Channel::new(rank, (0..inboxes.len()).map(link).collect()));
        }
        inboxes.iter().for_each(|inbox| inbox.head().probes[rank].store(probe, Release));
        Ok(())
    }

    fn probes(&self) -> Result<Vec<u64>> {
        Ok(self.setting.control.inbox.head().probes.iter().map(|probe| probe.load(Acquire)).collect())
    }

    fn tuning(&self) -> Tuning {
        let Setting { team, crowded, .. } = &self.setting;
        let peers = team.ranks().max(2) - 1;
        // A hop costs a trip between caches, or a context switch where ranks share cores. Between two ranks one-shot
        // moves no more data than two-shot, but touches it more often.
        let one_shot_up_to = match (peers, crowded) {
            (1, _) => 128 << 10,
            (_, false) => (16 << 10) / peers,
            (_, true) => (32 << 10) / peers,
        };
        Tuning {
            one_shot_up_to,
            ll_up_to: usize::MAX,
            direct_from: Some(one_shot_up_to.min(16 << 10) + 1),
            channels: LANES,
            transfer_channels: 1,
            ll_replica_bytes: usize::MAX,
            simple_replica_bytes: usize::MAX,
        }
    }

    fn control(&self) -> Arc<HostControl> {
        self.setting.control.clone()
    }

    fn load(&mut self, plan: &Plan) -> Result<usize> {
        let Setting { programs, layout, team, .. } = &mut self.setting;
        if [Some(&plan.staged), plan.direct.as_ref()].into_iter().flatten().any(|schedule| schedule.scratch > 0) {
            // With room to align it.
            let bytes = layout.scratch_bytes() + 64;
            self.bench.channels[..plan.staged.lanes.len()]
                .iter_mut()
                .for_each(|channel| channel.scratch.resize(bytes, 0));
        }
        programs.push(Program::new(plan, team.rank, team.ranks(), *layout));
        Ok(programs.len() - 1)
    }

    #[inline(always)]
    unsafe fn launch(rows: &mut [Row<'_, Self>]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match rows {
                [Row { executor, works: [work] }] => drive::one(executor, work),
                _ => drive::many(rows),
            }
        }
    }
}
