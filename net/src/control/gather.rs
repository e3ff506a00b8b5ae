//! The all-gather: values go up the tree, and all of them come down.
//!
//! A round fails only if a link of the tree ends before the outcome has passed it. News of a departure does not fail
//! it, since that may overtake the outcome of a round which the departed rank has finished.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::link::{Link, Role, say_all};
use super::message::{Cause, Gathered, Note};
use super::shared::Shared;
use super::table::Table;
use super::tree;
use crate::call::wire::{decode, encode};
use crate::{Error, Result};

/// How long rank 0 waits for the values that are held up in the tree, before it says whose are missing.
const ROLL_CALL: Duration = Duration::from_millis(500);

pub struct Gather {
    shared: Arc<Shared>,
    /// How many outcomes have arrived.
    pub round: u64,
    /// The size of this rank's subtree, once it has one.
    expected: Option<usize>,
    /// This round's, by rank. One that has been passed up is `None`.
    values: BTreeMap<usize, Option<Vec<u8>>>,
    /// Kept from the application until the children have it.
    undelivered: Option<Vec<u8>>,
    /// Since when, and the limit that has passed.
    overdue: Option<(Instant, Duration)>,
    broken: Option<(u64, Cause)>,
}

impl Gather {
    pub fn new(shared: Arc<Shared>) -> Self {
        let values = BTreeMap::new();
        Self { shared, round: 0, expected: None, values, undelivered: None, overdue: None, broken: None }
    }

    pub fn is_broken(&self) -> bool {
        self.broken.as_ref().is_some_and(|(round, _)| *round <= self.round)
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.overdue.filter(|_| self.shared.seat.rank == 0 && !self.is_broken()).map(|(since, _)| since + ROLL_CALL)
    }

    pub fn begin(&mut self, position: usize) {
        self.expected = Some(tree::size_below(position, self.shared.seat.ranks));
        self.add_own(Table::entry(position, &self.shared.seat.contact));
    }

    pub fn add_own(&mut self, value: Vec<u8>) {
        self.values.insert(self.shared.seat.rank, Some(value));
    }

    pub fn add(&mut self, round: u64, values: Vec<(usize, &[u8])>) -> Result<()> {
        for (rank, value) in values {
            if round != self.round || rank >= self.shared.seat.ranks {
                return Err(Error::NONSENSE);
            }
            self.values.insert(rank, Some(value.to_vec()));
        }
        Ok(())
    }

    /// Tells a new link what the others have been told.
    pub fn brief(&self, link: &mut Link) {
        if let Some((round, cause)) = self.broken.clone().filter(|_| link.is_in_tree()) {
            link.say(&Note::Broken { round, cause });
        }
    }

    pub fn conclude(&mut self, outcome: &[u8], links: &mut [Link]) -> Result<()> {
        let values: Gathered<'_> = decode(outcome)?;
        if values.len() != self.shared.seat.ranks {
            return Err(Error::NONSENSE);
        }
        let table = (self.round == 0).then(|| Table::new(&values)).transpose()?;
        links.iter_mut().for_each(|link| link.owes_receipt = link.role == Role::Child);
        say_all(links.iter_mut().filter(|link| link.owes_receipt), &Note::Outcome(outcome));
        say_all(links.iter_mut().filter(|link| link.role == Role::Parent), &Note::Received);
        if let Some(table) = table {
            self.shared.table.get_or_init(|| table);
        }
        self.values.clear();
        (self.round, self.overdue, self.undelivered) = (self.round + 1, None, Some(outcome.to_vec()));
        Ok(())
    }

    pub fn hurry(&mut self, round: u64, waited: Duration, links: &mut [Link]) {
        if round == self.round && self.overdue.is_none() {
            self.overdue = Some((Instant::now(), waited));
            say_all(links.iter_mut().filter(|link| link.is_in_tree()), &Note::Overdue { round, waited });
        } else if round < self.round {
            self.deliver();
        }
    }

    pub fn break_from(&mut self, round: u64, cause: Cause, links: &mut [Link]) {
        if self.broken.as_ref().is_none_or(|(earlier, _)| round < *earlier) {
            self.broken = Some((round, cause.clone()));
            // The process may exit as soon as it has the error, so the others are told first.
            say_all(links.iter_mut().filter(|link| link.is_in_tree()), &Note::Broken { round, cause });
            self.shared.deliver(|mail| mail.broken.clone_from(&self.broken));
        }
    }

    pub fn break_now(&mut self, cause: Cause, links: &mut [Link]) {
        self.break_from(self.round, cause, links);
    }

    pub fn advance(&mut self, links: &mut [Link]) {
        if !self.is_broken() {
            self.pass_on(links);
        }
        if links.iter().all(|link| !link.owes_receipt) {
            self.deliver();
        }
    }

    fn deliver(&mut self) {
        if let Some(outcome) = self.undelivered.take() {
            self.shared.deliver(|mail| mail.outcome = Some((self.round - 1, outcome)));
        }
    }

    fn pass_on(&mut self, links: &mut [Link]) {
        let (round, is_whole) = (self.round, self.expected == Some(self.values.len()));
        if self.shared.seat.rank != 0 {
            if (is_whole || self.overdue.is_some())
                && let Some(parent) = links.iter_mut().find(|link| link.role == Role::Parent)
            {
                let held = self.values.iter().filter_map(|(&rank, value)| Some((rank, value.as_deref()?)));
                let values: Vec<_> = held.collect();
                if !values.is_empty() {
                    parent.say(&Note::Values { round, values });
                    self.values.values_mut().for_each(|value| *value = None);
                }
            }
        } else if is_whole {
            let outcome = encode(&self.values.values().flatten().collect::<Vec<_>>());
            if let Err(error) = self.conclude(&outcome, links) {
                self.break_now(Cause::of(0, &error), links);
            }
        } else if let Some((_, waited)) = self.overdue.filter(|(since, _)| since.elapsed() >= ROLL_CALL) {
            let missing = (0..self.shared.seat.ranks).filter(|rank| !self.values.contains_key(rank)).collect();
            self.break_now(Cause::Timeout { missing, waited }, links);
        }
    }
}
