//! A ring of islands on every rail. Each chunk has a *home* island, where its reduction ends and its sharing starts, so
//! it enters every island once for either. An island is reduced hop by hop, which needs no scratch.

use super::{Rails, gpu_limit};
use crate::algorithms::{Outline, Seat, island_sizes};
use crate::primitives::*;
use crate::schedule::Operand::Local;
use crate::schedule::{Operand, Step};

/// A keeper's all-reduce has operands for each home and each rank of its island. This many pairs fit a GPU's program.
const MOST_PAIRS: usize = 384;

/// Steps that leave no message under way inside an island.
type Stage = Vec<Step>;

/// Takes at most one chunk of each home round each rail.
struct Lap<'a, F> {
    rails: Rails<'a>,
    island: Seat,
    /// By home and rail.
    chunk_at: F,
}

impl<'a, F: Fn(usize, usize) -> Option<usize>> Lap<'a, F> {
    fn new(rails: Rails<'a>, chunk_at: F) -> Self {
        Self { rails, island: rails.island_seat(0), chunk_at }
    }

    /// This rank's rails, each with the chunk of this home.
    fn kept(&self, home: usize) -> impl Iterator<Item = (usize, usize)> {
        self.rails.own().filter_map(move |rail| Some((rail, (self.chunk_at)(home, rail)?)))
    }

    fn previous(&self, rail: usize) -> Operand {
        self.rails.far(self.island.behind(1), rail)
    }

    /// Where a finished chunk goes after this many hops from its home.
    fn onward(&self, hops: usize, rail: usize) -> Option<Operand> {
        (hops + 1 < self.island.ranks).then(|| self.rails.far(self.island.ahead(1), rail))
    }

    fn collect(&self, home: usize) -> Step {
        self.rails.collect(|rail| (self.chunk_at)(home, rail))
    }

    /// `results` says, by rail and chunk, where those of this home go.
    fn reduce(&self, results: impl Fn(usize, usize) -> Vec<Operand>) -> Vec<Stage> {
        let stage = |hop| {
            let (home, is_last) = (self.island.behind(hop), hop == self.island.ranks);
            let add = together(self.kept(home).map(|(rail, chunk)| {
                let sources = (hop > 1).then(|| self.previous(rail)).into_iter().chain(self.rails.contributions(chunk));
                fold(sources, if is_last { results(rail, chunk) } else { Vec::from_iter(self.onward(0, rail)) })
            }));
            vec![self.rails.deal(|rail| (self.chunk_at)(home, rail)), if is_last { add.completing() } else { add }]
        };
        (1..=self.island.ranks).map(stage).collect()
    }

    /// From the hop after each home has sent its chunks.
    fn share(&self) -> impl Iterator<Item = Stage> {
        (1..self.island.ranks).map(|hop| {
            let home = self.island.behind(hop);
            let pass_on = |(rail, chunk)| {
                fold([self.previous(rail)], self.onward(hop, rail).into_iter().chain(self.rails.whole_island(chunk)))
            };
            vec![together(self.kept(home).map(pass_on)), self.collect(home)]
        })
    }
}

/// The laps for a block of each rank. There is one, unless an island has more ranks than there are rails.
fn laps_of_blocks(rails: Rails<'_>) -> impl Iterator<Item = Lap<'_, impl Fn(usize, usize) -> Option<usize>>> {
    let firsts = (0..island_sizes(rails.islands).1).step_by(rails.count);
    firsts.map(move |first| Lap::new(rails, move |home, rail| rails.islands.by_rail(home).get(first + rail).copied()))
}

/// Between islands the first stage only sends and the last only receives. So a tile sets out before the one ahead of
/// it is waited for.
fn overlapped(rails: Rails<'_>, chunks: usize, mut stages: Vec<Stage>) -> Outline {
    if !rails.islands.is_one() {
        stages[1..].rotate_right(1);
        stages[1] = stages[1].drain(..).map(|step| step.lagging(1)).collect();
    }
    rails.outline(chunks, stages.into_iter().flatten().collect())
}

pub fn all_reduce(rails: Rails<'_>) -> Outline {
    let (islands, largest) = (rails.islands.all().len(), island_sizes(rails.islands).1);
    // Every island is a home, unless a large one is among very many. As much crosses either way, but less evenly.
    let spacing = (islands * largest).div_ceil(gpu_limit(MOST_PAIRS, rails.islands));
    let lap = Lap::new(rails, |home, rail| (home % spacing == 0).then(|| home / spacing * rails.count + rail));
    let mut stages =
        lap.reduce(|rail, chunk| lap.onward(0, rail).into_iter().chain(rails.whole_island(chunk)).collect());
    stages[islands - 1].push(lap.collect(lap.island.rank));
    stages.extend(lap.share());
    overlapped(rails, islands.div_ceil(spacing) * rails.count, stages)
}

pub fn reduce_scatter(rails: Rails<'_>) -> Outline {
    let (mut stages, position) = (Vec::new(), rails.islands.rail_position(rails.rank));
    for (number, lap) in laps_of_blocks(rails).enumerate() {
        let mut hops = lap.reduce(|_, owner| vec![if owner == rails.rank { Local(output(0)) } else { fifo(owner) }]);
        // In the first lap, each block's keeper at home is its owner.
        if number > 0 && number == position / rails.count {
            hops[lap.island.ranks - 1].push(recv(rails.keeper(lap.island.rank, position % rails.count), output(0)));
        }
        stages.extend(hops);
    }
    overlapped(rails, rails.islands.ranks(), stages)
}

pub fn all_gather(rails: Rails<'_>) -> Outline {
    let mut stages = Vec::new();
    for (number, lap) in laps_of_blocks(rails).enumerate() {
        let kept = lap.kept(lap.island.rank);
        stages.push(if number == 0 {
            // Each block's keeper at home is its owner. The island shares those of the later laps now too.
            let onward = kept.filter_map(|(rail, _)| lap.onward(0, rail));
            let share = fold([Local(input(0))], onward.chain(rails.whole_island(rails.rank)));
            vec![share, together(rails.neighbours().map(|owner| recv(owner, output(owner))))]
        } else {
            vec![together(kept.map(|(rail, block)| fold([Local(output(block))], lap.onward(0, rail))))]
        });
        stages.extend(lap.share());
    }
    overlapped(rails, rails.islands.ranks(), stages)
}
