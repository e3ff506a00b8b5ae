//! The random calls that all ranks of a communicator make.

use anyccl::DataType;
use anyccl_cli::harness::{Batch, Launch, Registered};
use anyccl_cli::reference::{Alignment, Collective, Operator, Trial, Values};
use fastrand::Rng;

use crate::layout::Layout;

fn one_of<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())]
}

fn trial(rng: &mut Rng, most_bits: u32) -> Trial {
    let bits = rng.u32(..=most_bits);
    Trial {
        collective: one_of(rng, Collective::ALL),
        count: rng.usize(..=1 << bits),
        data_type: one_of(rng, DataType::ALL),
        operator: one_of(rng, Operator::ALL),
        root: rng.usize(..8),
        in_place: rng.bool(),
        alignment: one_of(rng, &[Alignment::Full, Alignment::Element]),
        values: one_of(rng, &[Values::Exact, Values::Any]),
        seed: rng.u64(..),
    }
}

/// One round's batches, and whose buffers they have registered.
pub fn round(layout: &Layout, seed: u64) -> (Vec<Batch>, Registered) {
    let rng = &mut Rng::with_seed(layout.seed ^ seed);
    let (most_bits, most_trials) = if layout.has_gpus() { (11, 2) } else { (16, 4) };
    let launch = one_of(rng, &[Launch::Eager, Launch::Eager, Launch::Group, Launch::Graph]);
    let launch = if launch == Launch::Graph && !layout.has_gpus() { Launch::Group } else { launch };
    let trials = (0..rng.usize(1..=most_trials)).map(|_| trial(rng, most_bits)).collect();
    (vec![Batch { launch, trials }], one_of(rng, &[Registered::None, Registered::All, Registered::EvenRanks]))
}
