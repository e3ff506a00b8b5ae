//! What is known of each rank: whether it has departed, and its latest bulletin. Links are told what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::link::Link;
use super::message::{Item, Note};
use super::observer::Observer;
use super::shared::Shared;

/// News goes out at once, but then no more often than this for each rank of the communicator. So when many ranks have
/// news, few messages tell of it.
const INTERVAL_PER_RANK: Duration = Duration::from_micros(200);
/// It still crosses a tree of thousands within a second.
const LONGEST_INTERVAL: Duration = Duration::from_millis(40);

/// How a rank has ceased to take part. Where reports differ, the later variant stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Departure {
    /// It makes no more calls, but is still there and answers.
    Withdrew,
    /// Nothing listens at its address, and nobody has said why.
    Gone,
    /// A link to it has ended without a farewell.
    Died,
    /// It has dropped its mesh, or its process has exited.
    Left,
    /// It has not answered for this long.
    Silent(Duration),
}

#[derive(Clone, Default)]
struct Entry {
    departure: Option<Departure>,
    version: u64,
    bulletin: Vec<u8>,
    /// Of its last change.
    serial: u64,
}

pub struct Board {
    shared: Arc<Shared>,
    /// By rank.
    entries: Vec<Entry>,
    /// Ranks, by the serial of their last change.
    changes: BTreeMap<u64, usize>,
    serial: u64,
    quiet_until: Instant,
    pub observer: Option<Arc<dyn Observer>>,
}

impl Board {
    pub fn new(shared: Arc<Shared>) -> Self {
        let entries = vec![Entry::default(); shared.seat.ranks];
        Self { shared, entries, changes: BTreeMap::new(), serial: 0, quiet_until: Instant::now(), observer: None }
    }

    pub fn departure(&self, rank: usize) -> Option<Departure> {
        self.entries[rank].departure
    }

    /// Whether it has no place among the links any more.
    pub fn is_gone(&self, rank: usize) -> bool {
        self.departure(rank) > Some(Departure::Withdrew)
    }

    /// It hears at once of all that is known.
    pub fn observe(&mut self, observer: Arc<dyn Observer>) {
        for &rank in self.changes.values() {
            let Entry { departure, bulletin, .. } = &self.entries[rank];
            observer.news(rank, *departure, bulletin);
        }
        self.observer = Some(observer);
    }

    pub fn note_departure(&mut self, rank: usize, departure: Departure) {
        self.merge(Item { rank, departure: Some(departure), version: 0, bulletin: &[] });
    }

    pub fn post(&mut self, bulletin: &[u8]) {
        let rank = self.shared.seat.rank;
        self.merge(Item { rank, departure: None, version: self.entries[rank].version + 1, bulletin });
    }

    pub fn hear(&mut self, items: Vec<Item<'_>>, from: &mut Link) {
        let was_up_to_date = from.told == self.serial;
        items.into_iter().for_each(|item| self.merge(item));
        if was_up_to_date {
            from.told = self.serial;
        }
    }

    fn merge(&mut self, Item { rank, departure, version, bulletin }: Item<'_>) {
        let entry = &mut self.entries[rank];
        let (earlier, is_newer) = (entry.departure, version > entry.version);
        if departure <= earlier && !is_newer {
            return;
        }
        entry.departure = earlier.max(departure);
        if is_newer {
            (entry.version, entry.bulletin) = (version, bulletin.to_vec());
        }
        self.serial += 1;
        self.changes.remove(&std::mem::replace(&mut entry.serial, self.serial));
        self.changes.insert(self.serial, rank);
        // Before the handler, whose errors the observer may be asked to explain.
        self.observer.iter().for_each(|observer| observer.news(rank, entry.departure, &entry.bulletin));
        if let Some(departure) = departure.filter(|_| departure > earlier) {
            self.shared.deliver(|mail| {
                if mail.departures.insert(rank, departure).is_none() && rank != self.shared.seat.rank {
                    mail.handler.iter().for_each(|handler| handler.departed(rank));
                }
            });
        }
    }

    pub fn alarm(&self, links: &[Link]) -> Option<Instant> {
        links.iter().any(|link| link.told < self.serial).then_some(self.quiet_until)
    }

    pub fn spread_if_due(&mut self, links: &mut [Link]) {
        if Instant::now() >= self.quiet_until {
            self.spread(links);
        }
    }

    pub fn spread(&mut self, links: &mut [Link]) {
        for link in links.iter_mut().filter(|link| link.told < self.serial) {
            let item = |(_, &rank): (_, &usize)| {
                let Entry { departure, version, ref bulletin, .. } = self.entries[rank];
                Item { rank, departure, version, bulletin }
            };
            link.say(&Note::News(self.changes.range(link.told + 1..).map(item).collect()));
            link.told = self.serial;
            self.quiet_until = Instant::now() + LONGEST_INTERVAL.min(INTERVAL_PER_RANK * self.entries.len() as u32);
        }
    }
}
