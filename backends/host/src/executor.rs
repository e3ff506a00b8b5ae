use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use anyccl_core::device::{Executor, Export, Row, Work};
use anyccl_core::schedule::Plan;
use anyccl_core::{Fault, FaultKind, MAX_RANKS, Result, SharedMemory, Team, Tuning};
use smallvec::SmallVec;

use crate::inbox::{CHANNELS, HostControl, Inbox, Layout};
use crate::link::{DEPTH, Link};
use crate::program::Program;
use crate::reduce::{InstructionSet, Kernels};
use crate::run::{Halt, Run, Workbench};
use crate::wait::Backoff;

pub struct HostExecutor {
    bench: Workbench,
    sequence: u32,
    setting: Setting,
}

/// What calls only read.
struct Setting {
    team: Team,
    layout: Layout,
    crowded: bool,
    control: Arc<HostControl>,
    /// By rank. The links point into them.
    inboxes: Vec<Inbox>,
    programs: Vec<Program>,
    kernels: Kernels,
}

impl HostExecutor {
    pub fn new(team: &Team) -> Result<(Self, Export)> {
        let (rank, ranks) = (team.rank, team.ranks());
        let layout = Layout::new(ranks);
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
        let bench = Workbench {
            rank,
            ranks,
            links: Vec::new(),
            buffers: [0; 2 * MAX_RANKS],
            sources: [0; MAX_RANKS],
            destinations: [0; MAX_RANKS],
        };
        Ok((Self { bench, sequence: 0, setting }, export))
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
        let (layout, rank) = (self.setting.layout, self.bench.rank);
        let map = |export| Ok(Inbox::new(SharedMemory::import(&export, layout.bytes())?, layout));
        self.setting.inboxes = inboxes.into_iter().map(map).collect::<Result<_>>()?;
        let inboxes = &self.setting.inboxes;
        for channel in 0..CHANNELS {
            for peer in 0..inboxes.len() {
                let (lower, higher) = (rank.min(peer), rank.max(peer));
                let slots = std::array::from_fn(|slot| match slot.checked_sub(DEPTH) {
                    None => inboxes[lower].slot(channel, higher, slot),
                    Some(slot) => inboxes[higher].slot(channel, lower, slot),
                });
                let (lines, doorbell) = (inboxes[lower].lines(channel, higher), &inboxes[peer].head().doorbell.0);
                // SAFETY: the inboxes are new and live as long as the links, and the layout gives each pair its own.
                self.bench.links.push(unsafe { Link::new(rank, peer, lines, slots, doorbell) });
            }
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
            channels: CHANNELS,
            ll_replica_bytes: usize::MAX,
            simple_replica_bytes: usize::MAX,
        }
    }

    fn control(&self) -> Arc<HostControl> {
        self.setting.control.clone()
    }

    fn load(&mut self, plan: &Plan) -> Result<usize> {
        let Setting { programs, layout, .. } = &mut self.setting;
        programs.push(Program::new(plan, self.bench.rank, self.bench.ranks, *layout));
        Ok(programs.len() - 1)
    }

    #[inline(always)]
    unsafe fn launch(rows: &mut [Row<'_, Self>]) -> Result<()> {
        match rows {
            // SAFETY: passed on from the caller.
            [row] => unsafe { drive(&mut [Driven::new(row)]) },
            // SAFETY: likewise.
            _ => unsafe { drive_many(rows) },
        }
    }
}

#[inline(never)]
unsafe fn drive_many(rows: &mut [Row<'_, HostExecutor>]) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe { drive(&mut rows.iter_mut().map(Driven::new).collect::<SmallVec<[_; 16]>>()) }
}

/// Takes turns among the rows until each has finished or failed, and returns the first failure.
#[inline(always)]
unsafe fn drive(rows: &mut [Driven<'_>]) -> Result<()> {
    let crowded = rows[0].setting.crowded && rows.len() < rows[0].bench.ranks;
    let mut backoff = Backoff::new(crowded);
    loop {
        let (mut progressed, mut waiting) = (false, 0);
        for row in rows.iter_mut().filter(|row| row.awaited != 0) {
            // SAFETY: passed on from the caller.
            progressed |= unsafe { row.advance() };
            waiting += usize::from(row.awaited != 0);
        }
        if waiting == 0 {
            return rows
                .iter()
                .try_for_each(|row| row.fault.map_or(Ok(()), |fault| Err(fault.to_error(row.bench.rank))));
        }
        if progressed {
            backoff = Backoff::new(crowded);
        }
        if !backoff.spin() {
            rest(rows, &mut backoff, waiting == 1);
        }
    }
}

#[inline(never)]
fn rest(rows: &mut [Driven<'_>], backoff: &mut Backoff, hears_all: bool) {
    let mut changed = false;
    for row in rows.iter_mut().filter(|row| row.awaited != 0) {
        changed |= row.look_for_trouble();
    }
    if !changed && let Some(row) = rows.iter().find(|row| row.awaited != 0) {
        backoff.rest(&row.setting.control.inbox.head().doorbell.0, hears_all);
    }
}

/// A row on its way through its works.
struct Driven<'a> {
    bench: &'a mut Workbench,
    sequence: &'a mut u32,
    setting: &'a Setting,
    run: Run<'a>,
    later: std::slice::Iter<'a, Work>,
    /// The peers that it waits for; zero once it has finished or failed.
    awaited: u64,
    /// Peers that had left before the last poll.
    departed: u64,
    fault: Option<Fault>,
}

impl<'a> Driven<'a> {
    #[inline(always)]
    fn new(row: &'a mut Row<'_, HostExecutor>) -> Self {
        let HostExecutor { bench, sequence, setting } = &mut *row.executor;
        let run = Self::start(&row.works[0], setting, sequence, bench);
        Self { bench, sequence, setting, run, later: row.works[1..].iter(), awaited: !0, departed: 0, fault: None }
    }

    #[inline(always)]
    fn start(work: &'a Work, setting: &'a Setting, sequence: &mut u32, bench: &mut Workbench) -> Run<'a> {
        *sequence = sequence.wrapping_add(1);
        let kernel = setting.kernels.get(work.task.shape.data_type, work.task.shape.op);
        Run::new(work, &setting.programs[work.task.program], kernel, *sequence, bench)
    }

    /// Returns whether anything got done.
    #[inline(always)]
    unsafe fn advance(&mut self) -> bool {
        // SAFETY: passed on from the caller.
        match unsafe { self.run.advance(self.bench, &self.setting.control) } {
            Ok(()) => match self.later.next() {
                Some(work) => {
                    self.run = Self::start(work, self.setting, self.sequence, self.bench);
                    // No peer is at fault for this wait, and the next turn ends it.
                    self.awaited = 1 << self.bench.rank;
                }
                None => self.awaited = 0,
            },
            Err(Halt::Failed(fault)) => self.fail(fault),
            Err(Halt::Blocked(peers)) => {
                self.awaited = peers;
                return std::mem::take(&mut self.run.progressed);
            }
        }
        true
    }

    /// Returns whether it found something new.
    fn look_for_trouble(&mut self) -> bool {
        let head = self.setting.control.inbox.head();
        // A peer may leave once it has done its part, so its departure counts only if a poll after it fails too.
        let missed = self.awaited & self.departed;
        let (rank, peer) = (self.bench.rank, missed.trailing_zeros() as usize);
        if let Some(fault) =
            head.fault().or((missed != 0).then_some(Fault { kind: FaultKind::PeerDeparted, rank, peer }))
        {
            self.fail(fault);
            return true;
        }
        std::mem::replace(&mut self.departed, head.departed()) != self.departed
    }

    #[cold]
    fn fail(&mut self, fault: Fault) {
        /// A process that was stopped or killed while inside never comes out. It holds its own mapping.
        const PATIENCE_WITH_PROCESSES: Duration = Duration::from_millis(500);

        let Setting { inboxes, team, control, .. } = self.setting;
        inboxes.iter().for_each(|inbox| inbox.head().raise(fault));
        (self.fault, self.awaited) = (control.inbox.head().fault(), 0);
        if !self.run.has_offered() {
            return;
        }
        // The caller may free its buffers as soon as the call returns.
        fence(SeqCst);
        let started = Instant::now();
        for peer in team.peers() {
            let may_come_out = || team.shares_process(peer) || started.elapsed() < PATIENCE_WITH_PROCESSES;
            while inboxes[peer].head().inside.0.load(Acquire) != 0 && may_come_out() {
                std::thread::yield_now();
            }
        }
    }
}
