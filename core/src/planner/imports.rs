//! Which imported plan runs a call, if any does, and its program.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{Loaded, Planner};
use crate::algorithms::Scaling;
use crate::algorithms::imported::{Recipe, Terms, Variant};
use crate::device::Executor;
use crate::model::{Menu, Model, Pick, System};
use crate::schedule::{Operand, Plan, Schedule};
use crate::{Call, Error, Op, Protocol, Result};

/// Of chunks and of steps in a lane: what every backend can count.
const MOST: usize = i16::MAX as usize;

#[derive(Default)]
pub struct Imports {
    /// Those that take ordinary calls, in order of preference.
    pub serving: Vec<Arc<dyn Recipe>>,
    /// By digest. The error says why it cannot run on this communicator.
    menus: HashMap<(u64, Scaling), std::result::Result<Menu, String>>,
    loaded: HashMap<(u64, Variant), Loaded>,
}

#[derive(Clone, Copy)]
pub(super) struct Import {
    pub digest: u64,
    pub pick: Pick,
    pub loaded: Loaded,
}

impl Planner {
    /// The plan that the call names, or else the first that serves it. The model picks how it runs.
    pub(super) fn import(&mut self, call: &Call, executor: &mut impl Executor) -> Result<Option<Import>> {
        let (named, shape) = (call.plan.map(|id| id.recipe()).transpose()?, &call.shape);
        let (Imports { serving, menus, loaded }, system) = (&mut self.imports, self.model.system());
        let (config, is_pinned) = (self.model.config(), self.model.is_pinned(shape.collective));
        for recipe in named.iter().chain(serving.iter().filter(|it| !is_pinned && it.terms().serves(shape))) {
            let terms @ &Terms { digest, ref name, .. } = recipe.terms();
            if config.reproducible && terms.reduces && (named.is_none() || !shape.data_type.is_integer()) {
                let cause = format!("the plan {name} sets an order of summation, which ANYCCL_REPRODUCIBLE forbids");
                return if named.is_some() { Err(Error::InvalidUsage(cause)) } else { Ok(None) };
            }
            let plainest = Variant {
                protocol: Protocol::Simple,
                scaling: scaling(terms, call),
                direct: system.tuning.reaches_buffers && config.zero_copy != Some(false),
                // Lanes are worth something only where replicas are.
                most_lanes: system.tuning.channels.min(system.tuning.most_replicas),
            };
            let menu = menus.entry((digest, plainest.scaling)).or_insert_with(|| {
                let plans = fitted(&**recipe, plainest, system).map_err(|error| error.to_string());
                if let (Err(cause), None, 0) = (&plans, &named, self.rank) {
                    log::warn!("ANYCCL_PLANS: a plan is not used: {cause}");
                }
                plans.map(|plans| Menu::of_plans(system, config, shape.collective, &plans))
            });
            let menu = match menu {
                Ok(menu) => menu,
                Err(cause) if named.is_some() => return Err(Error::InvalidUsage(cause.clone())),
                Err(_) => continue,
            };
            // The model takes such a collective's block for one chunk.
            let cuts = if shape.collective.has_block_per_rank() { terms.chunks / terms.ranks() } else { 1 };
            let pick = menu.best(system, Model::priced_bytes(shape.block_bytes() / cuts)).pick;
            let key @ (_, variant) = (digest, Variant { protocol: pick.protocol, direct: pick.zero_copy, ..plainest });
            if let Entry::Vacant(entry) = loaded.entry(key) {
                log::info!("rank {}: loading the plan {name} with {variant:?}", self.rank);
                let plans = recipe.plans(variant)?;
                let plan = fit(&plans[self.rank], far_peers(&plans, system));
                entry.insert(Loaded::new(executor.load(&plan, false)?, 1, &plan));
            }
            return Ok(Some(Import { digest, pick, loaded: loaded[&key] }));
        }
        Ok(None)
    }
}

fn scaling(terms: &Terms, call: &Call) -> Scaling {
    match call.shape.op {
        _ if call.factor.is_some() => Scaling::Inputs,
        Op::Avg if terms.ranks() == 1 => Scaling::None,
        Op::Avg if call.shape.data_type.is_integer() || terms.rounds_once => Scaling::Result,
        // Partial sums that are rounded could overflow where their mean does not.
        Op::Avg => Scaling::Inputs,
        _ => Scaling::None,
    }
}

/// The most peers on other islands that a rank has.
fn far_peers(plans: &[Plan], System { islands, .. }: &System) -> usize {
    let of_rank = |(rank, plan): (usize, &Plan)| {
        let folds = plan.staged.lanes.iter().flat_map(|lane| &lane.tiled).flat_map(|step| step.folds());
        let peers = folds.flat_map(|fold| fold.operands()).filter_map(|operand| match *operand {
            Operand::Fifo { peer, .. } => Some(peer),
            _ => None,
        });
        BTreeSet::from_iter(peers).iter().filter(|peer| !islands.around(rank).contains(peer)).count()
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
