//! Plans that come from outside the library. This crate knows them only by what they serve and the schedules they give.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use super::Scaling;
use crate::call::invalid;
use crate::schedule::Plan;
use crate::{Collective, DataType, Error, Footprint, Op, Peers, Protocol, Result, Shape};

/// An imported plan that has been proved right.
pub trait Recipe: Send + Sync {
    fn terms(&self) -> &Terms;

    /// For all ranks, in order. It gives the same in every process.
    fn plans(&self, variant: Variant) -> Result<Arc<[Plan]>>;
}

/// The calls that a plan can run.
#[derive(Clone, Debug)]
pub struct Terms {
    /// For messages.
    pub name: String,
    /// Equal for plans that do the same, whatever their files look like.
    pub digest: u64,
    /// `None` if it is none that the library has. Such a plan's call has the shape of an all-reduce, with the count of
    /// its largest buffer.
    pub collective: Option<Collective>,
    pub root: usize,
    /// The sizes of the larger buffer at which it serves ordinary calls.
    pub bytes: RangeInclusive<u64>,
    /// A count must be a multiple of it.
    pub divisor: usize,
    pub reduces: bool,
    /// Whether it reduces each element in one fold.
    pub rounds_once: bool,
    /// Whether all ranks get the same bits from it, if it is an all-reduce.
    pub bits_agree: bool,
    /// Of its schedules.
    pub chunks: usize,
    /// By rank, in chunks.
    pub footprints: Vec<Footprint>,
}

/// How a communicator wants a plan's schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub protocol: Protocol,
    pub scaling: Scaling,
    /// Whether to add a schedule that works in the peers' buffers, if there is a sound one.
    pub direct: bool,
    pub most_lanes: usize,
}

/// Names a plan in a [`Call`](crate::Call), for as long as the plan lives. No two plans of a process get the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlanId(NonZeroU32);

static KNOWN: RwLock<BTreeMap<PlanId, Weak<dyn Recipe>>> = RwLock::new(BTreeMap::new());

impl PlanId {
    pub fn of(recipe: Weak<dyn Recipe>) -> Self {
        let mut known = KNOWN.write();
        let id = Self(known.last_key_value().map_or(NonZeroU32::MIN, |(last, _)| last.0.saturating_add(1)));
        known.retain(|_, recipe| recipe.strong_count() > 0);
        known.insert(id, recipe);
        id
    }

    pub(crate) fn recipe(self) -> Result<Arc<dyn Recipe>> {
        KNOWN
            .read()
            .get(&self)
            .and_then(Weak::upgrade)
            .ok_or_else(|| invalid(format_args!("the plan has been unloaded")))
    }
}

impl Terms {
    pub fn ranks(&self) -> usize {
        self.footprints.len()
    }

    /// That of a call that runs the plan. One that does not reduce ignores `op`.
    pub fn shape(&self, count: usize, data_type: DataType, op: Op) -> Shape {
        let (collective, op) =
            (self.collective.unwrap_or(Collective::AllReduce), if self.reduces { op } else { Op::Sum });
        Shape { collective, count, data_type, op, root: self.root }
    }

    /// For a valid shape: the bytes of the larger buffer.
    pub(crate) fn bytes_of(&self, shape: &Shape) -> usize {
        shape.block_bytes() * if shape.collective.has_block_per_rank() { self.ranks() } else { 1 }
    }

    /// For a valid shape: what its call uses of a rank's buffers, or why the plan cannot run it.
    pub(crate) fn footprint(&self, shape: &Shape, has_factor: bool, rank: usize, ranks: usize) -> Result<Footprint> {
        let (name, own) = (&self.name, self.shape(shape.count, shape.data_type, shape.op));
        let refusal = match () {
            _ if ranks != self.ranks() => format!("is for {} ranks, not {ranks}", self.ranks()),
            _ if own.collective != shape.collective => format!("is for {}, not {}", own.collective, shape.collective),
            _ if own.root != shape.root => format!("has root {}, not {}", own.root, shape.root),
            _ if !shape.count.is_multiple_of(self.divisor) => {
                format!("needs a count that is a multiple of {}, not {}", self.divisor, shape.count)
            }
            _ if self.collective.is_none() && (has_factor || shape.op == Op::Avg) => {
                "is no known collective, so it cannot average or pre-multiply".into()
            }
            _ if self.collective.is_some() => return shape.footprint(rank, ranks),
            _ => {
                let footprint = self.footprints[rank].times(self.bytes_of(shape) / self.chunks);
                // A lone rank skips a call in place, which only the library's collectives allow.
                return Ok(Footprint {
                    in_place: if ranks == 1 { isize::MAX } else { footprint.in_place },
                    ..footprint
                });
            }
        };
        Err(invalid(format_args!("the plan {name} {refusal}")))
    }

    /// Whether it takes an ordinary call of a valid shape, in a communicator of its ranks.
    pub(crate) fn serves(&self, shape: &Shape) -> bool {
        (self.collective, self.root) == (Some(shape.collective), shape.root)
            && self.bytes.contains(&(self.bytes_of(shape) as u64))
            && shape.count.is_multiple_of(self.divisor)
            && (self.bits_agree || shape.data_type.is_integer())
    }
}

/// Reads and checks the plans in a folder, in order of preference.
pub type Loader<'a> = &'a dyn Fn(&Path) -> Result<Vec<Arc<dyn Recipe>>>;

/// All ranks call it. Returns the plans that serve this communicator's ordinary calls.
pub(crate) fn agree(peers: &Peers, load: Loader<'_>, give_up: &dyn Fn() -> bool) -> Result<Vec<Arc<dyn Recipe>>> {
    let team = &peers.team;
    if team.members.iter().all(|member| !member.has_plans) {
        return Ok(Vec::new());
    }
    let own = team.config().plans.as_deref().map_or(Ok(Vec::new()), load);
    let list = |recipes: &Vec<Arc<dyn Recipe>>| {
        recipes.iter().map(|it| (it.terms().digest, it.terms().name.clone())).collect()
    };
    let list: std::result::Result<Vec<_>, _> = own.as_ref().map(list).map_err(Error::to_string);
    // One number for each rank, unless they differ.
    let digest = |list: &Vec<(u64, String)>| {
        list.iter().fold(1, |all: u64, (digest, _)| all.rotate_left(5).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ digest)
    };
    let digests = peers.mesh.exchange_unless(&list.as_ref().ok().map(digest), give_up)?;
    let Some(odd) = digests.iter().position(|digest| digest.is_none() || *digest != digests[0]) else {
        return Ok(own?.into_iter().filter(|it| it.terms().ranks() == team.ranks()).collect());
    };
    let lists = peers.mesh.exchange_unless(&[0, odd].contains(&team.rank).then_some(list), give_up)?;
    own?;
    let list = |rank: usize| match &lists[rank] {
        Some(Err(cause)) => Err(Error::InvalidUsage(format!("rank {rank} cannot load its plans: {cause}"))),
        list => Ok(list.iter().flatten().flatten().collect::<Vec<_>>()),
    };
    let (first, other) = (list(0)?, list(odd)?);
    let at = first.iter().zip(&other).take_while(|(ours, theirs)| ours.0 == theirs.0).count();
    let [ours, theirs] = [first, other].map(|list| list.get(at).map_or("none", |(_, name)| name.as_str()));
    Err(Error::InvalidUsage(format!(
        "ranks 0 and {odd} have different plans in ANYCCL_PLANS: where the first has {ours}, the other has {theirs}"
    )))
}
