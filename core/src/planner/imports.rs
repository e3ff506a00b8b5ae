//! Which imported plan runs a call, if any does, and its program.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Loaded, Planner};
use crate::algorithms::imported::{Recipe, Terms, Variant};
use crate::algorithms::{Choice, Scaling};
use crate::device::Executor;
use crate::model::System;
use crate::schedule::{Operand, Plan, Schedule};
use crate::{Call, Error, Op, Result};

/// Of chunks and of steps in a lane: what every backend can count.
const MOST: usize = i16::MAX as usize;

#[derive(Default)]
pub struct Imports {
    /// Those that take ordinary calls, in order of preference.
    pub serving: Vec<Arc<dyn Recipe>>,
    /// By digest.
    loaded: HashMap<(u64, Variant), Loaded>,
}

impl Planner {
    /// The program and the digest of the plan that the call names, or else of the first that serves it. How a
    /// `built_in` algorithm would run it tells what suits its size.
    pub(super) fn import(
        &mut self,
        call: &Call,
        built_in: &Choice,
        executor: &mut impl Executor,
    ) -> Result<Option<(Loaded, u64)>> {
        let named = call.plan.map(|id| id.recipe()).transpose()?;
        let serving = self.imports.serving.iter().filter(|recipe| recipe.terms().serves(&call.shape));
        let recipes = named.clone().map_or_else(|| serving.cloned().collect(), |recipe| vec![recipe]);
        for recipe in recipes {
            let terms = recipe.terms();
            if self.model.config().reproducible && terms.reduces && (named.is_none() || !call.shape.data_type.is_integer()) {
                let cause =
                    format!("the plan {} sets an order of summation, which ANYCCL_REPRODUCIBLE forbids", terms.name);
                return if named.is_some() { Err(Error::InvalidUsage(cause)) } else { Ok(None) };
            }
            let key @ (_, variant) = (terms.digest, self.variant(terms, call, built_in));
            if let Some(&loaded) = self.imports.loaded.get(&key) {
                return Ok(Some((loaded, terms.digest)));
            }
            let plan = match recipe.plans(variant).and_then(|plans| self.own_part(terms, &plans)) {
                Ok(plan) => plan,
                Err(error) if named.is_some() => return Err(error),
                Err(error) => {
                    log::log!(if self.rank == 0 { log::Level::Warn } else { log::Level::Debug }, "{error}");
                    continue;
                }
            };
            log::info!("rank {}: loading the plan {} for {}", self.rank, terms.name, call.shape.collective);
            let loaded = Loaded::new(executor.load(&plan, false)?, 1, &plan);
            self.imports.loaded.insert(key, loaded);
            return Ok(Some((loaded, terms.digest)));
        }
        Ok(None)
    }

    fn variant(&self, terms: &Terms, call: &Call, built_in: &Choice) -> Variant {
        let scaling = match built_in.scaling {
            // Partial sums that are rounded could overflow where their mean does not.
            Scaling::Result | Scaling::Inputs if call.shape.op == Op::Avg => {
                if call.shape.data_type.is_integer() || terms.rounds_once { Scaling::Result } else { Scaling::Inputs }
            }
            other => other,
        };
        let tuning = &self.model.system().tuning;
        Variant {
            protocol: built_in.protocol,
            scaling,
            direct: built_in.direct.is_some(),
            // Lanes are worth something only where replicas are.
            most_lanes: tuning.channels.min(tuning.most_replicas),
        }
    }

    /// Every rank finds alike whether the plans fit, since it looks at all of them.
    fn own_part(&self, terms: &Terms, plans: &[Plan]) -> Result<Plan> {
        let System { islands, tuning, .. } = self.model.system();
        let is_far = |rank: usize, peer: &usize| !islands.around(rank).contains(peer);
        let far_peers = |(rank, plan): (usize, &Plan)| {
            let folds = plan.staged.lanes.iter().flat_map(|lane| &lane.tiled).flat_map(|step| step.folds());
            let peers = folds.flat_map(|fold| fold.operands()).filter_map(|operand| match *operand {
                Operand::Fifo { peer, .. } => Some(peer),
                _ => None,
            });
            std::collections::BTreeSet::from_iter(peers).iter().filter(|peer| is_far(rank, peer)).count()
        };
        let far_peers = plans.iter().enumerate().map(far_peers).max().unwrap_or(0);
        let fitted =
            |plan: &Plan| Plan { staged: Schedule { far_peers, ..plan.staged.clone() }, direct: plan.direct.clone() };
        let fits = |schedule: &Schedule| {
            let tile = schedule.tile_bytes(tuning.message_bytes, tuning.scratch_bytes);
            tile != Some(0) && schedule.chunks <= MOST && schedule.lanes.iter().all(|lane| lane.tiled.len() <= MOST)
        };
        if !plans.iter().map(fitted).all(|plan| plan.direct.iter().chain([&plan.staged]).all(fits)) {
            let name = &terms.name;
            return Err(Error::InvalidUsage(format!(
                "the plan {name} has too many chunks, steps or values at once to run here"
            )));
        }
        Ok(fitted(&plans[self.rank]))
    }
}
