//! Input data, as a function of seed, position and rank, so that any rank can work out any other's.

use serde::{Deserialize, Serialize};

use super::float::Float;
use super::format::Format;
use super::{Operator, Trial};

/// Which floats the inputs of a reduction hold. Both kinds include subnormals, infinities and NaN. Integers, and data
/// that is only moved, always have any bits.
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
    /// Numbers the ranks from a random one on.
    turn: u64,
}

pub fn element(trial: &Trial, [block, index]: [usize; 2], rank: usize, ranks: usize) -> u64 {
    let shared = scramble([trial.seed, (block << 32 | index) as u64]);
    let turn = ((shared >> 32) + rank as u64) % ranks as u64;
    let draw = Draw { shared, own: scramble([shared, rank as u64]), turn };
    match (Format::of(trial.data_type), trial.values) {
        (format, _) if !trial.collective.reduces() => draw.own & format.mask(),
        // A product of many even numbers is zero.
        (format @ Format::Integer { .. }, _) => {
            (draw.own | u64::from(trial.operator == Operator::Prod && turn > 0)) & format.mask()
        }
        (Format::Float(float), Values::Exact) => float.encode(exact(float, trial.operator, ranks as u64, &draw)),
        (Format::Float(float), Values::Any) => any(float, &draw),
    }
}

pub fn factor(trial: &Trial, rank: usize) -> u64 {
    // A graph keeps a factor that it was given by value, whatever becomes of the data.
    let seed = if trial.operator == Operator::MulSum { trial.count as u64 } else { trial.seed };
    let own = scramble([seed, rank as u64]);
    match (Format::of(trial.data_type), trial.values) {
        (format @ Format::Integer { .. }, _) => (own | 1) & format.mask(),
        (Format::Float(float), Values::Exact) => float.encode([-1.0, 2.0, -2.0][own as usize % 3]),
        (Format::Float(float), Values::Any) => any(float, &Draw { shared: ORDINARY, own, turn: 0 }),
    }
}

fn exact(float: Float, operator: Operator, ranks: u64, draw: &Draw) -> f64 {
    let integer_up_to = |most: u64| ((draw.own % (2 * most + 1)) as i64 - most as i64) as f64;
    let unit = if draw.shared.is_multiple_of(16) { float.decode(1) } else { 1.0 };
    let (largest, is_first) = (1 << float.precision, draw.turn == 0);
    let infinity = if float.has_infinity() { f64::INFINITY } else { f64::NAN };
    match operator {
        _ if draw.shared % 32 == 1 && is_first => [infinity, -infinity, f64::NAN][draw.own as usize % 3],
        Operator::Prod if !is_first => [1.0, -1.0][draw.own as usize % 2],
        Operator::Prod | Operator::Max | Operator::Min => unit * integer_up_to(largest),
        // Scaling rounds, so only one rank has something to add.
        Operator::Avg if is_first => integer_up_to(largest),
        Operator::Avg => 0.0,
        Operator::Sum | Operator::MulSum | Operator::DeviceMulSum => {
            let budget = if operator.has_factor() { largest / 2 } else { largest };
            if draw.turn < budget { unit * integer_up_to((budget / ranks).max(1)) } else { 0.0 }
        }
    }
}

/// A shared draw that leads to a number near 1.
const ORDINARY: u64 = 4;

fn any(float: Float, draw: &Draw) -> u64 {
    let (least_normal, largest, all_ones) = (float.least_normal(), float.largest(), float.sign() - 1);
    let edges = [0, 1, least_normal - 1, least_normal, largest, largest + 1, largest + 2, all_ones];
    let magnitude = match draw.shared % 8 {
        ORDINARY.. => float.encode(0.25) + draw.own % (4 * least_normal),
        0 => edges[draw.own as usize % edges.len()],
        1 => edges[(draw.shared >> 8) as usize % edges.len()],
        2 => draw.own % least_normal,
        3 => draw.own,
    };
    (draw.own >> 63) << (float.bits - 1) | magnitude & all_ones
}

#[cfg(test)]
mod tests {
    use anyccl::{DataType, Op};
    use itertools::{Itertools, iproduct};

    use super::super::format::rounded_share;
    use super::super::{Collective, PERIOD, Rounding};
    use super::*;

    /// Whether rounding at every hop, backwards, changes any result.
    fn hops_matter(trial: &Trial, ranks: usize) -> bool {
        let (format, mut once) = (Format::of(trial.data_type), trial.reducer(Rounding::Once, ranks));
        let Format::Float(float) = format else { panic!("{trial} has no floats") };
        let op = if trial.operator == Operator::Avg { Op::Sum } else { trial.operator.op() };
        (0..PERIOD).any(|index| {
            let operands = (0..ranks).map(|rank| match (element(trial, [0, index], rank, ranks), trial.factor(rank)) {
                (element, Some(factor)) => format.fold(Op::Prod, &[element, factor]),
                (element, None) if trial.operator == Operator::Avg => rounded_share(float, element, ranks),
                (element, None) => element,
            });
            operands.rev().reduce(|total, next| format.fold(op, &[total, next])) != Some(once([0, index]))
        })
    }

    #[test]
    fn only_exact_values_reduce_alike_in_any_order() {
        let floats = DataType::ALL.iter().filter(|data_type| !data_type.is_integer()).collect_vec();
        for (&data_type, &operator, ranks) in iproduct!(floats, Operator::ALL, [3, 64]) {
            let trial = Trial { operator, ..Trial::new(Collective::AllReduce, PERIOD, data_type) };
            assert!(!hops_matter(&trial, ranks), "{trial}");
            let rounds = !matches!(operator, Operator::Max | Operator::Min);
            assert!(!rounds || hops_matter(&Trial { values: Values::Any, ..trial }, 3), "{trial}");
        }
    }
}
