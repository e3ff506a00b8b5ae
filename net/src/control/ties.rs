//! Choosing links in place of those that have ended.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use super::board::{Board, Departure};
use super::table::Table;

/// In an orderly end this rank is about to leave too, and need not mend anything.
const MEND_DELAY: Duration = Duration::from_millis(20);
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// A link that this rank has to keep up.
#[derive(Clone, Copy)]
pub enum Duty {
    /// To any earlier position. One drawn at random keeps the tree shallow and every rank's links few.
    Tree,
    /// To the nearest earlier position, round the ring.
    Ring,
}

#[derive(Clone, Copy)]
enum Tie {
    To(usize),
    Due(Instant),
    Dialling,
    /// There is nobody to link to.
    Idle,
}

pub struct Ties {
    rank: usize,
    /// There is no way to these from here, but others may have one.
    unreachable: HashSet<usize>,
    /// By duty.
    ties: [Tie; 2],
}

impl Ties {
    pub fn new(rank: usize) -> Self {
        Self { rank, unreachable: HashSet::new(), ties: [Tie::Idle; 2] }
    }

    /// Starts the duties, from the links of the join.
    pub fn tie_up(&mut self, table: &Table) {
        let position = table.rows[self.rank].position;
        let parent = if position == 0 { Tie::Idle } else { Tie::To(table.order[super::tree::parent_of(position)]) };
        self.ties = [parent, Tie::To(table.order[position.checked_sub(1).unwrap_or(table.order.len() - 1)])];
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.ties.iter().filter_map(|tie| if let Tie::Due(time) = tie { Some(*time) } else { None }).min()
    }

    /// The peer to dial now for `duty`, if any. [`mended`](Self::mended) must follow.
    pub fn next_call(&mut self, duty: Duty, table: &Table, board: &Board) -> Option<usize> {
        let (tie, mut peer) = (self.ties[duty as usize], None);
        self.ties[duty as usize] = match tie {
            _ if board.is_gone(self.rank) => Tie::Idle,
            Tie::To(peer) if board.is_gone(peer) => Tie::Due(Instant::now() + MEND_DELAY),
            Tie::Due(time) if time <= Instant::now() => {
                peer = self.choose(duty, table, board);
                if peer.is_some() { Tie::Dialling } else { Tie::Idle }
            }
            unchanged => unchanged,
        };
        peer
    }

    fn choose(&self, duty: Duty, table: &Table, board: &Board) -> Option<usize> {
        let (earlier, rest) = table.order.split_at(table.rows[self.rank].position);
        let is_present = |rank: &usize| !board.is_gone(*rank) && !self.unreachable.contains(rank);
        match duty {
            Duty::Tree => {
                let present: Vec<usize> = earlier.iter().copied().filter(is_present).collect();
                Some(present[(RandomState::new().hash_one(()) as usize).checked_rem(present.len())?])
            }
            Duty::Ring => rest[1..].iter().chain(earlier).copied().rfind(is_present),
        }
    }

    pub fn mended(&mut self, duty: Duty, peer: usize, result: Mending, board: &mut Board) {
        let now = Instant::now();
        self.ties[duty as usize] = match result {
            Mending::Linked => Tie::To(peer),
            Mending::Gone => {
                board.note_departure(peer, Departure::Gone);
                Tie::Due(now)
            }
            Mending::Unreachable => {
                self.unreachable.insert(peer);
                Tie::Due(now)
            }
            Mending::Postponed => Tie::Due(now + RETRY_DELAY),
        };
    }
}

pub enum Mending {
    Linked,
    Gone,
    Unreachable,
    /// This process lacks something.
    Postponed,
}
