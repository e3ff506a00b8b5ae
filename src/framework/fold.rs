//! Reductions of types, and by operations, that a communicator lacks.

use super::{ElementType, invalid};
use crate::{DataType, Op, Result};

/// How elements are combined. Among booleans a sum is an or, and a product an and.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Fold {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
    And,
    Or,
    Xor,
}

/// How a fold is done.
#[derive(Clone, Copy)]
pub(super) enum Method {
    /// By the communicator, with so many numbers to an element.
    Native { data_type: DataType, op: Op, parts: usize },
    /// By gathering the bytes and combining them here.
    Bitwise,
}

impl Fold {
    pub const NAMES: &[&str] = <Self as strum::VariantNames>::VARIANTS;

    #[inline]
    pub(super) fn method(self, element: ElementType) -> Result<Method> {
        let op = match self {
            Self::Sum => Some(Op::Sum),
            Self::Prod => Some(Op::Prod),
            Self::Max => Some(Op::Max),
            Self::Min => Some(Op::Min),
            Self::Avg => Some(Op::Avg),
            Self::And | Self::Or | Self::Xor => None,
        };
        let native = |data_type, op, parts| Ok(Method::Native { data_type, op, parts });
        match (element, self, op) {
            (ElementType::Number(number), _, Some(op)) => native(number, op, 1),
            (ElementType::Number(number), _, None) if number.is_integer() => Ok(Method::Bitwise),
            (ElementType::Complex(part), _, Some(op @ (Op::Sum | Op::Avg))) => native(part, op, 2),
            (ElementType::Bool, Self::Sum | Self::Max | Self::Or, _) => native(DataType::U8, Op::Max, 1),
            (ElementType::Bool, Self::Prod | Self::Min | Self::And, _) => native(DataType::U8, Op::Min, 1),
            (ElementType::Bool, Self::Xor, _) => Ok(Method::Bitwise),
            _ => Err(invalid(format!("`{self}` cannot reduce {element}"))),
        }
    }

    /// Combines equal blocks bit by bit.
    pub(super) fn combine(self, blocks: &[u8], result: &mut [u8]) {
        let (first, others) = blocks.split_at(result.len());
        result.copy_from_slice(first);
        for block in others.chunks(result.len().max(1)) {
            let pairs = result.iter_mut().zip(block);
            match self {
                Self::And => pairs.for_each(|(bits, more)| *bits &= more),
                Self::Or => pairs.for_each(|(bits, more)| *bits |= more),
                _ => pairs.for_each(|(bits, more)| *bits ^= more),
            }
        }
    }
}
