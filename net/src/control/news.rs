//! Who has left: spreading the word, and choosing links in place of those that have ended.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::link::{Link, Role};
use super::message::Note;
use super::shared::Shared;
use super::table::Table;

/// News goes out at once, but then no more often than this. So when many ranks leave, few messages tell of it,
/// and it still crosses a tree of thousands within a second.
const NEWS_INTERVAL: Duration = Duration::from_millis(40);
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

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Present,
    /// There is no way from here, but others may have one.
    Unreachable,
    Departed,
}

pub struct News {
    shared: Arc<Shared>,
    /// By rank.
    standings: Vec<Standing>,
    departed: Vec<usize>,
    quiet_until: Instant,
    /// By duty.
    ties: [Tie; 2],
}

impl News {
    pub fn new(shared: Arc<Shared>) -> Self {
        let standings = vec![Standing::Present; shared.seat.ranks];
        Self { shared, standings, departed: Vec::new(), quiet_until: Instant::now(), ties: [Tie::Idle; 2] }
    }

    pub fn has_departed(&self, rank: usize) -> bool {
        self.standings[rank] == Standing::Departed
    }

    pub fn note_departure(&mut self, rank: usize) {
        if std::mem::replace(&mut self.standings[rank], Standing::Departed) == Standing::Departed {
            return;
        }
        self.departed.push(rank);
        if rank != self.shared.seat.rank {
            self.shared.deliver(|mail| {
                mail.departed.push(rank);
                mail.handler.iter().for_each(|handler| handler.departed(rank));
            });
        }
    }

    pub fn hear(&mut self, departed: Vec<usize>, from: &mut Link) {
        let was_up_to_date = from.told == self.departed.len();
        departed.into_iter().for_each(|rank| self.note_departure(rank));
        if was_up_to_date {
            from.told = self.departed.len();
        }
    }

    /// Starts the duties, from the links of the join.
    pub fn tie_up(&mut self, table: &Table) {
        let position = table.rows[self.shared.seat.rank].position;
        let parent = if position == 0 { Tie::Idle } else { Tie::To(table.order[super::tree::parent_of(position)]) };
        self.ties = [parent, Tie::To(table.order[position.checked_sub(1).unwrap_or(table.order.len() - 1)])];
    }

    pub fn alarm(&self, links: &[Link]) -> Option<Instant> {
        let dues = self.ties.iter().filter_map(|tie| if let Tie::Due(time) = tie { Some(*time) } else { None });
        dues.chain(links.iter().any(|link| link.told < self.departed.len()).then_some(self.quiet_until)).min()
    }

    pub fn spread_if_due(&mut self, links: &mut [Link]) {
        if Instant::now() >= self.quiet_until {
            self.spread(links);
        }
    }

    pub fn spread(&mut self, links: &mut [Link]) {
        for link in links.iter_mut().filter(|link| link.told < self.departed.len()) {
            link.say(&Note::Departed(self.departed[link.told..].to_vec()));
            link.told = self.departed.len();
            self.quiet_until = Instant::now() + NEWS_INTERVAL;
        }
    }

    /// A rank that has withdrawn keeps its end open, and such links would pile up.
    pub fn prune(&self, links: &mut Vec<Link>) {
        for mut link in links.extract_if(.., |link| link.role == Role::Neighbour && self.has_departed(link.peer)) {
            link.say(&Note::Unlink);
        }
    }

    /// The peer to dial now for `duty`, if any. [`mended`](Self::mended) must follow.
    pub fn next_call(&mut self, duty: Duty, table: &Table) -> Option<usize> {
        let (tie, mut peer) = (self.ties[duty as usize], None);
        self.ties[duty as usize] = match tie {
            _ if self.has_departed(self.shared.seat.rank) => Tie::Idle,
            Tie::To(peer) if self.has_departed(peer) => Tie::Due(Instant::now() + MEND_DELAY),
            Tie::Due(time) if time <= Instant::now() => {
                peer = self.choose(duty, table);
                if peer.is_some() { Tie::Dialling } else { Tie::Idle }
            }
            unchanged => unchanged,
        };
        peer
    }

    fn choose(&self, duty: Duty, table: &Table) -> Option<usize> {
        let (earlier, rest) = table.order.split_at(table.rows[self.shared.seat.rank].position);
        let is_present = |rank: &usize| self.standings[*rank] == Standing::Present;
        match duty {
            Duty::Tree => {
                let present: Vec<usize> = earlier.iter().copied().filter(is_present).collect();
                Some(present[(RandomState::new().hash_one(()) as usize).checked_rem(present.len())?])
            }
            Duty::Ring => rest[1..].iter().chain(earlier).copied().rfind(is_present),
        }
    }

    pub fn mended(&mut self, duty: Duty, peer: usize, result: Mending) {
        let now = Instant::now();
        self.ties[duty as usize] = match result {
            Mending::Linked => Tie::To(peer),
            Mending::Gone => {
                self.note_departure(peer);
                Tie::Due(now)
            }
            Mending::Unreachable => {
                if !self.has_departed(peer) {
                    self.standings[peer] = Standing::Unreachable;
                }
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
