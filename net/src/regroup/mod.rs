//! How some ranks of a mesh, whatever has become of the rest, make a new communicator.
//!
//! They use none of the mesh's links, only its addresses: each question is a call of its own, which the callee's
//! control thread answers. So a rank that is merely late is told from one that is frozen.

mod agreement;
mod courier;
mod desk;
#[cfg(test)]
mod mesh_tests;
mod message;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use agreement::Goal;
pub(crate) use desk::Desk;
use desk::Topic;
use message::Proposal;
pub use message::Setback;

use crate::control::shared::Shared;
use crate::{Error, Mesh, Options, UniqueId};

/// How often a rank that waits asks whether to give up.
const SLICE: Duration = Duration::from_millis(50);

/// What is wanted of a regrouping.
pub struct Regrouping<'a> {
    /// The ranks that stay, sorted, and all of which must. Without them, whoever is left.
    pub members: Option<Vec<usize>>,
    pub options: &'a Options,
    /// For ranks that are alive, but have yet to call.
    pub timeout: Duration,
    pub give_up: &'a dyn Fn() -> bool,
}

/// A communicator that its ranks are to try.
pub struct Attempt {
    pub id: UniqueId,
    /// By new rank, the old one.
    pub members: Vec<usize>,
    /// This rank's new one.
    pub rank: usize,
}

/// Leads to a mesh while that lasts.
#[derive(Default)]
pub struct Trail(Weak<Shared>);

impl Mesh {
    pub fn trail(&self) -> Trail {
        Trail(Arc::downgrade(self.shared()))
    }

    /// Calls `join`, which is told when to give up, until it has worked on all ranks that are left. All that succeed
    /// return what they have made in the same attempt. `join` gives also the trail of its mesh.
    pub fn regroup<T, E: ToString>(
        &self,
        Regrouping { members, options, timeout, give_up }: Regrouping<'_>,
        mut join: impl FnMut(Attempt, &dyn Fn() -> bool) -> Result<(T, Trail), E>,
    ) -> Result<T, Setback> {
        let (seat, desk) = (&self.shared().seat, &self.shared().desk);
        let goal = if members.is_some() { Goal::Everyone } else { Goal::Survivors };
        let members = members.unwrap_or_else(|| (0..seat.ranks).collect());
        let own = members.binary_search(&seat.rank).map_err(|_| Setback::Excluded)?;
        let topic = desk.records.lock().open(members.clone(), own, goal);

        let attempt = |Proposal { losses, id, .. }: &Proposal| {
            let kept = (0..members.len()).filter(|position| !losses.ranks.contains(position));
            let (rank, members) = (losses.renumber(own).expect("it was checked"), kept.map(|at| members[at]).collect());
            UniqueId::from_bytes(id).map(|id| Attempt { id, members, rank }).map_err(|error| error.to_string())
        };
        let mut join = |proposal: &Proposal, give_up: &dyn Fn() -> bool| {
            join(attempt(proposal)?, give_up).map_err(|error| error.to_string())
        };
        let courier = courier::Courier { shared: self.shared(), topic, goal, own, members: &members, options, timeout };
        let outcome = thread::scope(|scope| {
            let started = thread::Builder::new().name("anyccl-regroup".into()).spawn_scoped(scope, || courier.run());
            let outcome = catch_unwind(AssertUnwindSafe(|| match started {
                Ok(_) => join_until_agreed(desk, topic, give_up, &mut join),
                Err(error) => Err(Setback::Failed(own, Error::Io(error).to_string())),
            }));
            let mut records = desk.records.lock();
            if let (Ok(Ok(_)), Some(Ok(Proposal { losses, .. }))) = (&outcome, records.get(topic).agreement.result()) {
                let is_out = |rank: &usize| !members.binary_search(rank).is_ok_and(|at| !losses.ranks.contains(&at));
                records.not_in_successor = (0..seat.ranks).filter(is_out).collect();
            }
            records.get(topic).agreement.fail(Setback::GivenUp);
            records.get(topic).is_open = false;
            desk.changed.notify_all();
            outcome
        });
        let rename = |setback: Setback| setback.rename(|at| members.get(at).copied()).expect("they were checked");
        outcome.unwrap_or_else(|panic| resume_unwind(panic)).map_err(rename)
    }
}

fn join_until_agreed<T>(
    desk: &Desk,
    topic: Topic,
    give_up: &dyn Fn() -> bool,
    mut join: impl FnMut(&Proposal, &dyn Fn() -> bool) -> Result<(T, Trail), String>,
) -> Result<T, Setback> {
    let mut joined = None;
    loop {
        let has_given_up = give_up();
        let mut records = desk.records.lock();
        let agreement = &records.get(topic).agreement;
        if let Some(outcome) = agreement.result() {
            return outcome.map(|_| joined.expect("the result is the last join"));
        }
        if has_given_up {
            return Err(Setback::GivenUp);
        }
        let Some(proposal) = agreement.to_join().cloned() else {
            desk.changed.wait_for(&mut records, SLICE);
            continue;
        };
        // Both take long, and the control thread needs the lock.
        drop(records);
        drop(joined.take());
        let is_wanted = || desk.records.lock().get(topic).agreement.to_join().is_some_and(|it| *it == proposal);
        let outcome = join(&proposal, &|| give_up() || !is_wanted());
        if outcome.is_ok() || !give_up() {
            let mut records = desk.records.lock();
            let outcome = outcome.map(|(made, trail)| (joined, records.get(topic).trail) = (Some(made), trail));
            records.get(topic).agreement.report_join(proposal.origin, outcome);
            desk.changed.notify_all();
        }
    }
}
