//! The timings of one cell, and the ratio that follows from them.

use itertools::Itertools;

use super::cell::Cell;
use super::launch::Timing;

/// A virtual machine's cores can move apart or together, which changes all times. Distances within this factor are one.
const SAME_DISTANCE: f64 = 1.5;

/// One library's timings in each round. A peer has none from the round in which it is left out.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: &'static str,
    pub timings: Vec<Timing>,
    pub is_out: bool,
}

#[derive(Debug)]
pub struct Rounds {
    pub cell: Cell,
    /// anyccl's first.
    pub columns: Vec<Column>,
}

/// The round that has the median ratio against one peer.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub peer: &'static str,
    pub theirs: f64,
    pub ours: f64,
    pub distance: f64,
    /// In how many rounds the cores stayed where they were. If in none, all rounds count.
    pub steady: usize,
}

impl Verdict {
    /// Above 1, anyccl wins.
    pub fn ratio(&self) -> f64 {
        self.theirs / self.ours
    }
}

fn is_steady(&(ours, theirs): &(&Timing, &Timing)) -> bool {
    let distances = ours.distances.iter().chain(&theirs.distances);
    distances.tuple_combinations().all(|(a, b)| a.max(*b) < SAME_DISTANCE * a.min(*b))
}

impl Rounds {
    pub fn against(&self, peer: &Column) -> Option<Verdict> {
        let (steady, moving): (Vec<_>, Vec<_>) = self.columns[0].timings.iter().zip(&peer.timings).partition(is_steady);
        let verdict = |&(ours, theirs): &(&Timing, &Timing)| Verdict {
            peer: peer.name,
            theirs: theirs.time,
            ours: ours.time,
            distance: ours.distances[0],
            steady: steady.len(),
        };
        let rounds = if steady.is_empty() { &moving } else { &steady };
        let sorted = rounds.iter().map(verdict).sorted_by(|a, b| a.ratio().total_cmp(&b.ratio())).collect_vec();
        // Of two middle rounds, the peer gets the better.
        sorted.get(sorted.len().checked_sub(1)? / 2).copied()
    }

    /// Against the fastest peer, if any has finished.
    pub fn verdict(&self) -> Option<Verdict> {
        let verdicts = self.columns[1..].iter().filter_map(|peer| self.against(peer));
        verdicts.min_by(|a, b| a.ratio().total_cmp(&b.ratio()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::cell::*;
    use super::*;

    /// Times, each with the distance of the cores.
    fn verdict(columns: &[(&'static str, &[(f64, f64)])]) -> Option<(&'static str, f64, usize)> {
        let job = Job { interface: Interface::C, transport: Transport::Shm, ranks: 2 };
        let cell = Cell { job, buffers: Buffers::Heap, case: Case::AllReduce, element: Type::F32, bytes: 12 };
        let timing = |&(time, distance): &(f64, f64)| Timing { time, distances: [distance; 2] };
        let column =
            |&(name, times): &(_, &[_])| Column { name, timings: times.iter().map(timing).collect(), is_out: false };
        let verdict = Rounds { cell, columns: columns.iter().map(column).collect() }.verdict()?;
        Some((verdict.peer, verdict.ratio(), verdict.steady))
    }

    #[test]
    fn a_ratio_is_the_median_round_against_the_fastest_peer() {
        let (ours, fast) = ([(2.0, 1.0); 3], [(2.0, 1.0), (18.0, 1.0), (6.0, 1.0)]);
        let columns = [("ours", &ours[..]), ("slow", &[(9.0, 1.0)]), ("fast", &fast), ("failed", &[])];
        assert_eq!(verdict(&columns), Some(("fast", 3.0, 3)));
        assert_eq!(verdict(&[columns[0], columns[3]]), None);
    }

    #[test]
    fn rounds_in_which_the_cores_moved_do_not_count() {
        let (ours, theirs) = ([(3.0, 0.4), (3.0, 0.4), (1.0, 0.1)], [(2.0, 0.1); 3]);
        assert_eq!(verdict(&[("ours", &ours), ("theirs", &theirs)]), Some(("theirs", 2.0, 1)));
    }
}
