//! Imported plans: whether one fits a system, and how it runs there.

use std::collections::BTreeSet;

use super::{Menu, Model, Quote, System, pipes_of, scaling};
use crate::algorithms::imported::{Recipe, Variant};
use crate::schedule::{Plan, Schedule};
use crate::{Error, Protocol, Result, Shape};

/// Of chunks and of steps in a lane: what every backend can count.
const MOST: usize = i16::MAX as usize;

impl Model {
    /// What the model says of a plan at its best, and the variant of it that is. The error says why it cannot run.
    pub fn quote_plan(&mut self, recipe: &dyn Recipe, shape: &Shape, has_factor: bool) -> Result<(Quote, Variant)> {
        let (Self { system, config, plans, .. }, terms) = (self, recipe.terms());
        terms.footprint(shape, has_factor, 0, system.ranks())?;
        let plainest = Variant {
            protocol: Protocol::Simple,
            scaling: scaling(shape, has_factor, terms.ranks(), terms.rounds_once),
            direct: system.tuning.reaches_buffers && config.zero_copy != Some(false),
            // Lanes are worth something only where replicas are.
            most_lanes: system.tuning.channels.min(system.tuning.most_replicas),
        };
        let menu = plans.entry((terms.digest, plainest.scaling)).or_insert_with(|| {
            let plans = fitted(recipe, plainest, system).map_err(|error| match error {
                Error::InvalidUsage(cause) => cause,
                other => other.to_string(),
            })?;
            Ok(Menu::of_plans(system, config, shape.collective, &plans))
        });
        let menu = menu.as_ref().map_err(|cause| Error::InvalidUsage(cause.clone()))?;
        // A menu takes such a collective's block for one chunk.
        let cuts = if shape.collective.has_block_per_rank() { terms.chunks / terms.ranks() } else { 1 };
        let bytes = shape.block_bytes() / cuts;
        let pick = menu.best(system, Self::priced_bytes(bytes)).pick;
        Ok((menu.quote(system, pick, bytes), Variant { protocol: pick.protocol, direct: pick.zero_copy, ..plainest }))
    }

    /// A rank's part of a variant that [`quote_plan`](Self::quote_plan) has given.
    pub(crate) fn part_of_plan(&self, recipe: &dyn Recipe, variant: Variant, rank: usize) -> Result<Plan> {
        let plans = recipe.plans(variant)?;
        Ok(fit(&plans[rank], far_peers(&plans, &self.system)))
    }
}

/// The most peers on other islands that a rank has.
fn far_peers(plans: &[Plan], system: &System) -> usize {
    let of_rank = |(rank, plan): (usize, &Plan)| {
        BTreeSet::from_iter(pipes_of(&plan.staged, rank, &system.islands, 1).into_iter().map(|(_, peer)| peer)).len()
    };
    plans.iter().enumerate().map(of_rank).max().unwrap_or(0)
}

fn fit(plan: &Plan, far_peers: usize) -> Plan {
    Plan { staged: Schedule { far_peers, ..plan.staged.clone() }, direct: plan.direct.clone() }
}

/// The plans of all ranks, so that every rank finds alike whether they fit. A direct form that does not is left out.
fn fitted(recipe: &dyn Recipe, variant: Variant, system: &System) -> Result<Vec<Plan>> {
    let (plans, tuning) = (recipe.plans(variant)?, &system.tuning);
    let far_peers = far_peers(&plans, system);
    let mut plans = Vec::from_iter(plans.iter().map(|plan| fit(plan, far_peers)));
    let fits = |schedule: &Schedule| {
        // A rank that is alone only copies, whatever scratch its schedule reserves.
        let has_tile =
            system.ranks() == 1 || schedule.tile_bytes(tuning.message_bytes, tuning.scratch_bytes) != Some(0);
        has_tile && schedule.chunks <= MOST && schedule.lanes.iter().all(|lane| lane.tiled.len() <= MOST)
    };
    if !plans.iter().flat_map(|plan| &plan.direct).all(fits) {
        plans.iter_mut().for_each(|plan| plan.direct = None);
    }
    if plans.iter().all(|plan| fits(&plan.staged)) {
        return Ok(plans);
    }
    let name = &recipe.terms().name;
    Err(Error::InvalidUsage(format!("the plan {name} has too many chunks, steps or values at once to run here")))
}
