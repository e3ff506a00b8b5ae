//! Input data, as a function of seed, position and rank, so that any rank can work out any other's.

use anyccl::Op;
use serde::{Deserialize, Serialize};

use super::Trial;
use super::format::{Float, Format};

/// Which floats the inputs hold. Both kinds include subnormals, infinities and NaN. Integers always have any bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Values {
    /// No partial result is rounded, so order does not matter.
    Exact,
    Any,
}

pub fn scramble<const N: usize>(words: [u64; N]) -> u64 {
    let mix = |word: u64| (word ^ word >> 29).wrapping_mul(0xd134_2543_de82_ef95);
    let mixed = words.into_iter().fold(1, |state: u64, word| mix(mix(state.wrapping_add(word)).wrapping_add(1)));
    mixed ^ mixed >> 32
}

/// Random bits for one element.
struct Draw {
    /// The same on all ranks.
    shared: u64,
    own: u64,
    /// True on one rank.
    is_chosen: bool,
}

pub fn element(trial: &Trial, index: usize, rank: usize, ranks: usize) -> u64 {
    let shared = scramble([trial.seed, index as u64]);
    let is_chosen = (shared >> 32) as usize % ranks == rank;
    let draw = Draw { shared, own: scramble([shared, rank as u64]), is_chosen };
    match (Format::of(trial.data_type), trial.values) {
        (Format::Signed { bits }, _) => {
            // A product of many even numbers is zero.
            (draw.own | u64::from(trial.op == Op::Prod && !is_chosen)) & u64::MAX >> (64 - bits)
        }
        (Format::Float(float), Values::Exact) => (float.encode)(exact(float, trial.op, ranks, &draw)),
        (Format::Float(float), Values::Any) => any(float, &draw),
    }
}

fn exact(float: Float, op: Op, ranks: usize, draw: &Draw) -> f64 {
    let integer_up_to = |most: u64| (draw.own % (2 * most + 1)) as i64 - most as i64;
    let unit = if draw.shared.is_multiple_of(16) { (float.decode)(1) } else { 1.0 };
    match op {
        _ if draw.shared % 32 == 1 && draw.is_chosen => {
            [f64::INFINITY, f64::NEG_INFINITY, f64::NAN][draw.own as usize % 3]
        }
        Op::Prod if !draw.is_chosen => [1.0, -1.0][draw.own as usize % 2],
        Op::Sum => unit * integer_up_to((1 << float.precision) / ranks as u64) as f64,
        Op::Prod | Op::Max | Op::Min => unit * integer_up_to(1 << float.precision) as f64,
    }
}

fn any(float: Float, draw: &Draw) -> u64 {
    let sign = (draw.own >> 63) << (float.bits - 1);
    let (least_normal, infinity) = (1 << (float.precision - 1), (float.encode)(f64::INFINITY));
    let edges = [0, 1, least_normal - 1, least_normal, infinity - 1, infinity, infinity + 1, float.nan()];
    sign | match draw.shared % 8 {
        0 => edges[draw.own as usize % edges.len()],
        1 => edges[(draw.shared >> 8) as usize % edges.len()],
        2 => draw.own % least_normal,
        3 => draw.own & float.nan(),
        // Of like size, so that every operand changes the result and nearly every step rounds.
        _ => (float.encode)(0.25) + draw.own % (4 * least_normal),
    }
}

#[cfg(test)]
mod tests {
    use anyccl::DataType;
    use itertools::iproduct;

    use super::super::{Collective, PERIOD};
    use super::*;

    /// Whether rounding at every hop, backwards, changes any result.
    fn depends_on_order(trial: &Trial, ranks: usize) -> bool {
        let format = Format::of(trial.data_type);
        (0..PERIOD).any(|index| {
            let operands = (0..ranks).map(|rank| element(trial, index, rank, ranks));
            let by_hops = operands.clone().rev().reduce(|total, next| format.fold(trial.op, [total, next].into_iter()));
            by_hops != Some(format.fold(trial.op, operands))
        })
    }

    #[test]
    fn only_exact_values_reduce_alike_in_any_order() {
        for (&data_type, &op, ranks) in iproduct!(DataType::ALL, Op::ALL, [3, 64]) {
            let trial = Trial::new(Collective::AllReduce, PERIOD, data_type, op);
            assert!(!depends_on_order(&trial, ranks), "{trial}");
            let is_float = matches!(Format::of(data_type), Format::Float(_));
            assert_eq!(depends_on_order(&Trial { values: Values::Any, ..trial }, 3), is_float, "{trial}");
        }
    }
}
