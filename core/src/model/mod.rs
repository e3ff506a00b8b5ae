//! The cost model. It prices any schedule on any [`System`], and so picks how each call runs.
//!
//! ```text
//! some ranks' schedules (Sample) -> critical path and loads (Profile) -> time at any size (Price) -> Pick
//! ```
//!
//! All ranks come to the same pick, since they start from the same system and use only exact arithmetic.

mod candidate;
mod figures;
mod joined;
mod loads;
mod menu;
mod outlay;
mod plans;
mod profile;
mod sample;
mod search;
mod system;
pub mod table;
mod timeline;
mod work;

use std::cell::OnceCell;
use std::collections::HashMap;

pub use figures::{Carriage, Engine, Figures, Pipe, Pipes, Tuning};
pub(crate) use joined::{Abilities, join};
use menu::Menu;
pub use outlay::{bytes_of, pipes_of};
pub use profile::{Limit, Price, Profile};
pub use sample::Sample;
use serde::{Deserialize, Serialize};
pub use system::{Place, System, keeps_lines_whole};
use table::Rule;

use crate::algorithms::{Choice, Scaling};
use crate::call::invalid;
use crate::{Algorithm, Collective, Config, Op, Protocol, Result, Shape};

/// One island gives up sums in rank order only where a ring of this many bytes is that much faster.
const LARGE_BYTES: usize = 1 << 30;
const REAL_LOSS: f64 = 1.25;

/// Sizes are rounded up to one of 2³ steps in each doubling, and each step is priced once.
const STEP_BITS: u32 = 3;
const STEPS: usize = ((usize::BITS as usize) + 1) << STEP_BITS;

/// How a call runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pick {
    pub algorithm: Algorithm,
    pub protocol: Protocol,
    /// Of each of the schedule's lanes.
    pub replicas: usize,
    /// `None` for the longest that fits.
    pub tile_bytes: Option<usize>,
    /// Whether the ranks offer each other their buffers.
    pub zero_copy: bool,
}

/// A pick, and what the model says of it.
#[derive(Clone, Copy, Debug)]
pub struct Quote {
    pub pick: Pick,
    /// Replicas included.
    pub lanes: usize,
    /// `None` if nothing limits a tile.
    pub tile_bytes: Option<usize>,
    pub staged: Price,
    /// In the peers' buffers, if there is such a schedule.
    pub direct: Option<Price>,
    /// The most connections to other islands that a rank needs, and their memory.
    pub pipes: usize,
    pub pipe_bytes: usize,
}

struct Priced {
    menu: Menu,
    /// By step of size.
    picks: Box<[Option<Pick>]>,
}

pub struct Model {
    system: System,
    config: Config,
    /// Of a tuning table, sorted by collective and size.
    rules: Vec<Rule>,
    pinned: Option<(Collective, Pick)>,
    sums_in_rank_order: OnceCell<bool>,
    /// Each collective is priced when it is first called.
    priced: [Option<Box<Priced>>; Collective::ALL.len()],
    /// Likewise imported plans, by digest. The error says why one cannot run on this system.
    plans: HashMap<(u64, Scaling), std::result::Result<Menu, String>>,
}

/// The number of a size's step, and the largest size in it.
fn step_of(bytes: usize) -> (usize, usize) {
    let Some(below) = bytes.checked_sub(1) else { return (0, 0) };
    let shift = below.max(1).ilog2().saturating_sub(STEP_BITS);
    let top = (below >> shift) + 1;
    (((shift as usize) << STEP_BITS) + top, top.saturating_mul(1 << shift))
}

fn scaling(shape: &Shape, has_factor: bool, ranks: usize, rounds_once: bool) -> Scaling {
    match shape.op {
        _ if has_factor => Scaling::Inputs,
        Op::Avg if ranks == 1 => Scaling::None,
        Op::Avg if shape.data_type.is_integer() || rounds_once => Scaling::Result,
        // Partial sums that are rounded could overflow where their mean does not.
        Op::Avg => Scaling::Inputs,
        _ => Scaling::None,
    }
}

impl Model {
    pub fn new(system: System, config: Config) -> Self {
        let (rules, pinned, sums_in_rank_order, priced, plans) = Default::default();
        Self { system, config, rules, pinned, sums_in_rank_order, priced, plans }
    }

    pub fn system(&self) -> &System {
        &self.system
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The size at which calls of this one are priced.
    pub fn priced_bytes(block_bytes: usize) -> usize {
        step_of(block_bytes).1
    }

    /// Whether the library, left to itself, reduces each element in one fold in rank order.
    pub fn sums_in_rank_order(&self) -> bool {
        let Self { system, config, .. } = self;
        let ring_is_much_faster = || {
            let time = |algorithm| {
                let menu = Menu::new(system, &Config::default(), Collective::AllReduce, &[algorithm]);
                menu.best(system, LARGE_BYTES).staged.nanoseconds
            };
            system.knows_links() && time(Algorithm::Ring) * REAL_LOSS < time(Algorithm::TwoShot)
        };
        *self
            .sums_in_rank_order
            .get_or_init(|| config.reproducible || (system.islands.is_one() && !ring_is_much_faster()))
    }

    /// Those that the settings allow and the model chooses among, and those that it passes over for their numerics.
    fn algorithms(&self, collective: Collective) -> (Vec<Algorithm>, Vec<Algorithm>) {
        use Algorithm::{Binomial, Hierarchical, HierarchicalDoubling, HierarchicalTree};
        let (all, config) = (Algorithm::of(collective).iter().copied(), &self.config);
        let must_reproduce = config.reproducible && collective.reduces();
        let mut allowed =
            config.algorithms.among(collective, all.clone().filter(|it| !must_reproduce || it.is_reproducible()));
        // These save messages between islands. Within one, bundling blocks costs more than it saves.
        let is_flat = |it: &Algorithm| match it {
            Hierarchical | HierarchicalDoubling | HierarchicalTree => false,
            Binomial => !collective.has_block_per_rank(),
            _ => true,
        };
        if self.system.islands.is_one() && allowed.iter().any(is_flat) {
            allowed.retain(is_flat);
        }
        allowed.truncate(if self.system.ranks() == 1 { 1 } else { usize::MAX });
        let is_open = all.filter(|it| it.is_reproducible()).all(|it| allowed.contains(&it));
        let keeps_order = collective.reduces() && is_open && self.sums_in_rank_order();
        allowed.into_iter().partition(|it| !keeps_order || it.is_reproducible())
    }

    fn priced(&mut self, collective: Collective) -> (&System, &mut Priced) {
        let priced = self.priced[collective as usize].take().unwrap_or_else(|| {
            let menu = Menu::new(&self.system, &self.config, collective, &self.algorithms(collective).0);
            Box::new(Priced { menu, picks: vec![None; STEPS].into() })
        });
        (&self.system, self.priced[collective as usize].insert(priced))
    }

    /// The collective whose menu serves a rank's call.
    fn heading(&self, shape: &Shape, rank: usize) -> Collective {
        match shape.collective.is_transfer() {
            true if self.system.is_near(rank, shape.root) => Collective::Send,
            true => Collective::Recv,
            false => shape.collective,
        }
    }

    /// For a valid shape.
    pub fn pick(&mut self, shape: &Shape, rank: usize) -> Pick {
        let (collective, bytes) = (self.heading(shape, rank), shape.block_bytes());
        if let Some((_, pick)) = self.pinned.filter(|&(pinned, _)| pinned == collective) {
            return pick;
        }
        let rule = table::rule_for(&self.rules, collective, bytes).copied();
        let (system, Priced { menu, picks }) = self.priced(collective);
        if let Some(rule) = rule.filter(|rule| menu.admits(system, &rule.pick())) {
            return menu.with_offer(system, rule.pick(), bytes, rule.zero_copy);
        }
        let (step, top) = step_of(bytes);
        *picks[step].get_or_insert_with(|| menu.best(system, top).pick)
    }

    /// What the model says of the pick for a valid shape.
    pub fn quote(&mut self, shape: &Shape, rank: usize) -> Quote {
        let pick = self.pick(shape, rank);
        let (system, priced) = self.priced(self.heading(shape, rank));
        priced.menu.quote(system, pick, shape.block_bytes())
    }

    /// Every algorithm and protocol that is chosen among, each at its best.
    pub fn candidates(&mut self, collective: Collective, block_bytes: usize) -> Vec<Quote> {
        let (system, priced) = self.priced(collective);
        priced.menu.quotes(system, Self::priced_bytes(block_bytes))
    }

    /// Likewise those that are passed over because they do not sum in rank order.
    pub fn passed_over(&self, collective: Collective, block_bytes: usize) -> Vec<Quote> {
        let menu = Menu::new(&self.system, &self.config, collective, &self.algorithms(collective).1);
        menu.quotes(&self.system, Self::priced_bytes(block_bytes))
    }

    /// A pick's algorithm and protocol with each number of replicas and length of tile that is chosen among.
    pub fn variations(&mut self, collective: Collective, block_bytes: usize, pick: &Pick) -> Vec<Pick> {
        let (system, priced) = self.priced(collective);
        priced.menu.variations(system, pick, block_bytes)
    }

    pub(crate) fn is_pinned(&self, collective: Collective) -> bool {
        self.pinned.is_some_and(|(pinned, _)| pinned == collective)
    }

    pub(crate) fn pin(&mut self, pinned: Option<(Collective, Pick)>) -> Result<()> {
        if let Some((collective, pick)) = pinned {
            let (system, priced) = self.priced(if collective.is_transfer() { Collective::Send } else { collective });
            if collective.is_transfer() || !priced.menu.admits(system, &pick) {
                return Err(invalid(format_args!(
                    "{pick:?} is not among this communicator's ways to run {collective}"
                )));
            }
        }
        self.pinned = pinned;
        Ok(())
    }

    /// What a plan is built from.
    pub fn choice(&self, shape: &Shape, has_factor: bool, pick: &Pick) -> Choice {
        let scaling = scaling(shape, has_factor, self.system.ranks(), pick.algorithm.is_reproducible());
        // Only its owner knows what to multiply an input by.
        let offers = pick.zero_copy && scaling != Scaling::Inputs;
        let direct = menu::direct_form(shape.collective, pick.algorithm).filter(|_| offers);
        let (collective, root) = (shape.collective, shape.root);
        Choice { collective, root, staged: pick.algorithm, protocol: pick.protocol, direct, scaling }
    }
}

#[test]
fn steps_of_size_are_narrow_and_distinct() {
    let sizes = (0..5000).chain((13..63).flat_map(|shift| [(1 << shift) - 1, 1 << shift, (1 << shift) + 1]));
    let mut before = (0, 0);
    for bytes in sizes.chain([usize::MAX]) {
        let (step, top) = step_of(bytes);
        assert!(step < STEPS && top >= bytes && top - bytes <= bytes / 8, "{bytes}");
        assert!((step, top) == before || (step > before.0 && top > before.1), "{bytes}");
        before = (step, top);
    }
}
