//! Checks what executors take for granted in a schedule, and lists each step's messages.

use super::goal::Goal;
use super::{Defect, Flaw, Position, Site};
use crate::Protocol;
use crate::schedule::{Buffer, Fold, Operand, Plan, Schedule, Step};

/// The staged or the direct schedules of all ranks, well formed.
pub struct Program<'a> {
    pub goal: Goal,
    pub is_direct: bool,
    pub chunks: usize,
    pub scratch: usize,
    pub protocol: Protocol,
    pub longest_lag: usize,
    /// By lane, then by rank.
    pub lanes: Vec<Vec<Script<'a>>>,
}

/// One lane of one rank.
pub struct Script<'a> {
    pub offer: Vec<Action<'a>>,
    pub tiled: Vec<Action<'a>>,
    pub closing: Vec<Action<'a>>,
}

/// A step, or half of the exchange of offers.
pub struct Action<'a> {
    pub position: Position,
    pub lag: usize,
    pub scales: bool,
    pub folds: &'a [Fold],
    pub takes: Vec<Exchange>,
    pub sends: Vec<Exchange>,
}

/// A message, as one end sees it.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub peer: usize,
    /// Zero in a wait or a signal.
    pub parts: usize,
    /// How many of the step's folds have a part in it.
    pub folds: usize,
}

impl<'a> Program<'a> {
    /// The staged one and, if there is one, the direct one.
    pub fn all_of(goal: Goal, plans: &'a [Plan]) -> Result<Vec<Self>, Box<Flaw>> {
        let offers = plans[0].direct.is_some();
        if let Some(rank) = plans.iter().position(|plan| plan.direct.is_some() != offers) {
            return Err(Site::of_rank(rank).flaw(Defect::RanksDiffer("having a direct schedule")));
        }
        let staged = Vec::from_iter(plans.iter().map(|plan| &plan.staged));
        let mut programs = vec![Self::new(goal, &staged, offers, false)?];
        if offers {
            let direct = Vec::from_iter(plans.iter().flat_map(|plan| &plan.direct));
            let program = match (staged[0].lanes.len(), direct[0].lanes.len()) {
                (lanes, same) if lanes == same => Self::new(goal, &direct, true, true),
                (staged, direct) => Err(Site::of_rank(0).flaw(Defect::LanesDiffer { staged, direct })),
            };
            programs.push(program.map_err(|flaw| Flaw { is_direct: true, ..*flaw })?);
        }
        Ok(programs)
    }

    fn new(goal: Goal, schedules: &[&'a Schedule], offers: bool, is_direct: bool) -> Result<Self, Box<Flaw>> {
        let first = schedules[0];
        let mut lanes = Vec::from_iter(first.lanes.iter().map(|_| Vec::new()));
        for (rank, &schedule) in schedules.iter().enumerate() {
            check_sizes(goal, schedule, first).map_err(|defect| Site::of_rank(rank).flaw(defect))?;
            let mut reader = Reader { goal, is_direct, schedule, rank, latest: vec![(0, 0); goal.ranks] };
            for (index, lane) in schedule.lanes.iter().enumerate() {
                lanes[index].push(Script {
                    offer: if offers { offer(rank, goal.ranks) } else { Vec::new() },
                    tiled: reader.actions(index, &lane.tiled, Position::Tiled)?,
                    closing: reader.actions(index, &lane.closing, Position::Closing)?,
                });
            }
        }
        let limited = schedules.iter().find_map(|schedule| limits_shared_tiles(schedule));
        if let Some(rank) = schedules
            .iter()
            .position(|it| limits_shared_tiles(it).is_some_and(|own| Some(own) != limited))
            .filter(|_| is_direct)
        {
            return Err(Site::of_rank(rank).flaw(Defect::RanksDiffer("length of tile")));
        }
        let longest_lag = lanes.iter().flatten().map(Script::longest_lag).max().unwrap_or(0);
        let Schedule { chunks, scratch, protocol, .. } = *first;
        Ok(Self { goal, is_direct, chunks, scratch, protocol, longest_lag, lanes })
    }
}

impl Script<'_> {
    pub fn longest_lag(&self) -> usize {
        self.tiled.iter().map(|action| action.lag).max().unwrap_or(0)
    }
}

/// Whether the length of its tiles has a limit; `None` if no message of a tile ties that to the peers'.
pub fn limits_shared_tiles(schedule: &Schedule) -> Option<bool> {
    let has_fifo =
        |step: &Step| step.folds().iter().flat_map(Fold::operands).any(|it| matches!(it, Operand::Fifo { .. }));
    let talks = |step: &Step| has_fifo(step) || !step.waits().is_empty() || !step.signals().is_empty();
    schedule
        .lanes
        .iter()
        .flat_map(|lane| &lane.tiled)
        .any(talks)
        .then(|| schedule.scratch > 0 || schedule.lanes.iter().flat_map(|lane| &lane.tiled).any(has_fifo))
}

fn check_sizes(goal: Goal, schedule: &Schedule, first: &Schedule) -> Result<(), Defect> {
    let sizes = |of: &Schedule| [("chunks", of.chunks), ("parts", of.parts), ("lanes", of.lanes.len())];
    for ((name, size), (_, at_first)) in sizes(schedule).into_iter().zip(sizes(first)) {
        ensure(size > 0, || Defect::Lacks(name))?;
        ensure(size == at_first, || Defect::RanksDiffer(name))?;
    }
    ensure(schedule.scratch == first.scratch, || Defect::RanksDiffer("scratch"))?;
    ensure(schedule.protocol == first.protocol, || Defect::RanksDiffer("protocol"))?;
    let fits = !goal.claim.collective.has_block_per_rank() || schedule.chunks.is_multiple_of(goal.ranks);
    ensure(fits, || Defect::ChunksAreNotBlocks(schedule.chunks))
}

fn offer<'a>(rank: usize, ranks: usize) -> Vec<Action<'a>> {
    let peers = || (0..ranks).filter(|&peer| peer != rank).map(|peer| Exchange { peer, parts: 0, folds: 0 }).collect();
    let half = |takes, sends| Action { position: Position::Offer, lag: 0, scales: false, folds: &[], takes, sends };
    vec![half(Vec::new(), peers()), half(peers(), Vec::new())]
}

#[inline]
fn ensure(holds: bool, otherwise: impl FnOnce() -> Defect) -> Result<(), Defect> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Sources,
    Destinations,
}

/// Reads one rank's schedule.
struct Reader<'a> {
    goal: Goal,
    is_direct: bool,
    schedule: &'a Schedule,
    rank: usize,
    /// For each peer: where its exchange is in the list being made, if it is there, and the last fold to use it.
    latest: Vec<(usize, usize)>,
}

impl<'a> Reader<'a> {
    fn actions(
        &mut self,
        lane: usize,
        steps: &'a [Step],
        position: fn(usize) -> Position,
    ) -> Result<Vec<Action<'a>>, Box<Flaw>> {
        let read = |(index, step)| {
            let site = Site { lane: Some(lane), step: Some(position(index)), ..Site::of_rank(self.rank) };
            self.action(step, position(index)).map_err(|defect| site.flaw(defect))
        };
        steps.iter().enumerate().map(read).collect()
    }

    fn action(&mut self, step: &'a Step, position: Position) -> Result<Action<'a>, Defect> {
        let folds = step.folds();
        ensure(folds.is_empty() || matches!(position, Position::Tiled(_)), || Defect::ClosingFolds)?;
        let counts = |fold: &Fold| (fold.sources.len(), fold.destinations.len());
        for (index, fold) in folds.iter().enumerate() {
            ensure(counts(fold) == counts(&folds[0]), || Defect::FoldsUnlike(index))?;
            ensure(!fold.sources.is_empty(), || Defect::Lacks("source in a fold"))?;
            ensure(!fold.destinations.is_empty(), || Defect::Lacks("destination in a fold"))?;
            let (extent, chunks) = (fold.extent, self.schedule.chunks);
            fold.sources.iter().try_for_each(|&source| self.check_operand(source, Side::Sources, extent))?;
            fold.destinations.iter().try_for_each(|&it| self.check_operand(it, Side::Destinations, extent))?;
            ensure(extent < chunks, || Defect::NoSuchExtent { extent, chunks })?;
        }
        let takes = self.exchanges(folds, step.waits(), Side::Sources)?;
        let sends = self.exchanges(folds, step.signals(), Side::Destinations)?;
        Ok(Action { position, lag: step.lag(), scales: step.scales(), folds, takes, sends })
    }

    fn check_operand(&self, operand: Operand, side: Side, extent: usize) -> Result<(), Defect> {
        let below = |index, limit| ensure(index < limit, || Defect::OutOfRange { operand, limit });
        let (owner, chunk) = match operand {
            Operand::Scratch(index) => return below(index, self.schedule.scratch),
            Operand::Fifo { part, .. } => return below(part, self.schedule.parts),
            Operand::Local(chunk) => (self.rank, chunk),
            Operand::Peer(peer, chunk) => {
                ensure(self.is_direct, || Defect::PeerInStaged(operand))?;
                ensure(self.goal.has_link(self.rank, peer), || Defect::NoSuchPeer(peer))?;
                (peer, chunk)
            }
        };
        let footprint = self.goal.footprint(owner, self.schedule.chunks);
        let chunks = if chunk.buffer == Buffer::Input { footprint.input } else { footprint.output };
        ensure(chunks > 0, || Defect::UnusedBuffer(operand))?;
        below(chunk.index, chunks)?;
        ensure(side == Side::Sources || chunk.buffer == Buffer::Output, || Defect::WritesInput(operand))?;
        let actual = chunk.index;
        ensure(self.goal.lengths_agree(extent, actual), || Defect::LengthsDiffer { extent, operand, actual })
    }

    /// The messages of one side of a step. Those with the `bare` peers have no data.
    fn exchanges(&mut self, folds: &[Fold], bare: &[usize], side: Side) -> Result<Vec<Exchange>, Defect> {
        let mut exchanges = Vec::new();
        for (index, fold) in folds.iter().enumerate() {
            for &operand in if side == Side::Sources { &fold.sources } else { &fold.destinations } {
                let Operand::Fifo { peer, part } = operand else { continue };
                let exchange = self.find_or_add(&mut exchanges, peer, side)?;
                let due = exchange.parts;
                ensure(part == due, || Defect::PartOutOfOrder { operand, due })?;
                let last_fold = std::mem::replace(&mut self.latest[peer].1, index);
                exchange.parts += 1;
                exchange.folds += usize::from(part == 0 || last_fold != index);
            }
        }
        for &peer in bare {
            let before = exchanges.len();
            self.find_or_add(&mut exchanges, peer, side)?;
            ensure(exchanges.len() > before, || Defect::TwoMessages(peer))?;
        }
        Ok(exchanges)
    }

    fn find_or_add<'e>(
        &mut self,
        exchanges: &'e mut Vec<Exchange>,
        peer: usize,
        side: Side,
    ) -> Result<&'e mut Exchange, Defect> {
        let (from, to) = if side == Side::Sources { (peer, self.rank) } else { (self.rank, peer) };
        ensure(self.goal.has_link(from, to), || Defect::NoSuchPeer(peer))?;
        let at = &mut self.latest[peer].0;
        if exchanges.get(*at).is_none_or(|exchange| exchange.peer != peer) {
            *at = exchanges.len();
            exchanges.push(Exchange { peer, parts: 0, folds: 0 });
        }
        Ok(&mut exchanges[*at])
    }
}
