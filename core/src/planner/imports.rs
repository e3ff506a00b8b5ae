//! Which imported plan runs a call, if any does, and its program.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Loaded, Planner};
use crate::algorithms::imported::{PlanId, Recipe, Terms, Variant};
use crate::device::Executor;
use crate::model::{Pick, Quote};
use crate::{Call, Error, Result, Shape};

#[derive(Default)]
pub struct Imports {
    /// Those that take ordinary calls, in order of preference.
    pub serving: Vec<Arc<dyn Recipe>>,
    /// By digest: those of them that cannot run on this communicator.
    unfit: HashSet<u64>,
    loaded: HashMap<(u64, Variant), Loaded>,
}

#[derive(Clone, Copy)]
pub(super) struct Import {
    pub digest: u64,
    pub pick: Pick,
    pub loaded: Loaded,
}

struct Found {
    recipe: Arc<dyn Recipe>,
    quote: Quote,
    variant: Variant,
}

impl Planner {
    /// The plan that is named, or else the first that serves the call.
    fn find_plan(&mut self, shape: &Shape, has_factor: bool, named: Option<PlanId>) -> Result<Option<Found>> {
        let (named, is_pinned) = (named.map(|id| id.recipe()).transpose()?, self.model.is_pinned(shape.collective));
        for recipe in
            named.iter().chain(self.imports.serving.iter().filter(|it| !is_pinned && it.terms().serves(shape)))
        {
            let &Terms { digest, ref name, reduces, .. } = recipe.terms();
            if self.model.config().reproducible && reduces && (named.is_none() || !shape.data_type.is_integer()) {
                let cause = format!("the plan {name} sets an order of summation, which ANYCCL_REPRODUCIBLE forbids");
                return if named.is_some() { Err(Error::InvalidUsage(cause)) } else { Ok(None) };
            }
            match self.model.quote_plan(&**recipe, shape, has_factor) {
                Ok((quote, variant)) => return Ok(Some(Found { recipe: recipe.clone(), quote, variant })),
                Err(error) if named.is_some() => return Err(error),
                Err(error) if self.rank == 0 && self.imports.unfit.insert(digest) => {
                    log::warn!("ANYCCL_PLANS: a plan is not used: {error}");
                }
                Err(_) => {}
            }
        }
        Ok(None)
    }

    /// What the model says of an ordinary call of a valid shape, whether a plan serves it or not.
    pub fn quote(&mut self, shape: &Shape) -> Result<Quote> {
        let found = self.find_plan(shape, false, None)?;
        Ok(found.map_or_else(|| self.model.quote(shape, self.rank), |found| found.quote))
    }

    pub(super) fn import(&mut self, call: &Call, executor: &mut impl Executor) -> Result<Option<Import>> {
        let Some(Found { recipe, quote, variant }) = self.find_plan(&call.shape, call.factor.is_some(), call.plan)?
        else {
            return Ok(None);
        };
        let &Terms { digest, ref name, .. } = recipe.terms();
        let loaded = match self.imports.loaded.entry((digest, variant)) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                log::info!("rank {}: loading the plan {name} with {variant:?}", self.rank);
                let plan = self.model.part_of_plan(&*recipe, variant, self.rank)?;
                *entry.insert(Loaded::new(executor.load(&plan, false)?, 1, &plan))
            }
        };
        Ok(Some(Import { digest, pick: quote.pick, loaded }))
    }
}
