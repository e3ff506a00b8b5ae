//! Arithmetic on elements, which are the low bits of a `u64`.

use anyccl::{DataType, Op};

use super::float::{Float, Specials};

#[derive(Clone, Copy)]
pub enum Format {
    Integer { bits: u32, is_signed: bool },
    Float(Float),
}

impl Format {
    pub fn of(data_type: DataType) -> Self {
        let bits = 8 * data_type.bytes() as u32;
        let float = |precision, specials| Self::Float(Float { bits, precision, specials });
        match data_type {
            DataType::I8 | DataType::I32 | DataType::I64 => Self::Integer { bits, is_signed: true },
            DataType::U8 | DataType::U32 | DataType::U64 => Self::Integer { bits, is_signed: false },
            DataType::F16 => float(11, Specials::Ieee),
            DataType::Bf16 => float(8, Specials::Ieee),
            DataType::F32 => float(24, Specials::Ieee),
            DataType::F64 => float(53, Specials::Ieee),
            DataType::E4M3 => float(4, Specials::NanOnly),
            DataType::E5M2 => float(3, Specials::Ieee),
            DataType::E4M3Fnuz => float(4, Specials::Fnuz),
            DataType::E5M2Fnuz => float(3, Specials::Fnuz),
        }
    }

    pub fn mask(self) -> u64 {
        let (Self::Integer { bits, .. } | Self::Float(Float { bits, .. })) = self;
        u64::MAX >> (64 - bits)
    }

    /// Combines the operands in order, and rounds once. A single one is copied, even if it is a NaN.
    pub fn fold(self, op: Op, operands: &[u64]) -> u64 {
        match (self, operands) {
            (_, &[only]) => only,
            (Self::Integer { is_signed, .. }, _) => self.fold_integers(is_signed, op, operands),
            (Self::Float(float), _) => {
                let weight = if op == Op::Avg { reciprocal(float, operands.len()) } else { 1.0 };
                let terms = operands.iter().map(|&operand| float.accumulated(float.decode(operand) * weight));
                let total = terms.reduce(|total, next| float.accumulated(combine(op, total, next)));
                float.encode(total.expect("a fold has an operand"))
            }
        }
    }

    fn fold_integers(self, is_signed: bool, op: Op, operands: &[u64]) -> u64 {
        let mask = self.mask();
        let decode = |element: u64| match is_signed && element > mask / 2 {
            true => i128::from(element) - i128::from(mask) - 1,
            false => i128::from(element),
        };
        let values = operands.iter().map(|&operand| decode(operand));
        let total = match op {
            Op::Sum => values.sum(),
            Op::Prod => values.fold(1, i128::wrapping_mul),
            Op::Max => values.fold(i128::MIN, i128::max),
            Op::Min => values.fold(i128::MAX, i128::min),
            Op::Avg => decode(values.sum::<i128>() as u64 & mask) / operands.len() as i128,
        };
        total as u64 & mask
    }
}

/// An operand's part in an average, as an algorithm that rounds at every hop takes it.
pub fn rounded_share(float: Float, operand: u64, ranks: usize) -> u64 {
    float.encode(float.accumulated(float.decode(operand) * reciprocal(float, ranks)))
}

fn reciprocal(float: Float, ranks: usize) -> f64 {
    float.accumulated(1.0 / ranks as f64)
}

fn combine(op: Op, total: f64, next: f64) -> f64 {
    match op {
        Op::Sum | Op::Avg => total + next,
        Op::Prod => total * next,
        Op::Max | Op::Min if total.is_nan() => next,
        Op::Max if next > total => next,
        Op::Min if next < total => next,
        Op::Max | Op::Min => total,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folds_match_known_answers() {
        let fold = |data_type, op, operands: &[u64]| Format::of(data_type).fold(op, operands);
        // 2048 + 1 + 1 is 2050 only if the total is kept in f32.
        assert_eq!(fold(DataType::F16, Op::Sum, &[0x6800, 0x3c00, 0x3c00]), 0x6801);
        // 2^24 + 1 + 1 stays 2^24 only in that order.
        assert_eq!(fold(DataType::F32, Op::Sum, &[0x4b80_0000, 0x3f80_0000, 0x3f80_0000]), 0x4b80_0000);
        assert_eq!(fold(DataType::Bf16, Op::Sum, &[1, 2]), 3);
        assert_eq!(fold(DataType::Bf16, Op::Sum, &[0x7f80, 0xff80]), 0x7fff);
        assert_eq!(fold(DataType::F16, Op::Max, &[0x7e00, 0xbc00, 0xfe01]), 0xbc00);
        assert_eq!(fold(DataType::F32, Op::Avg, &[0x7f7f_ffff; 2]), 0x7f7f_ffff);
        assert_eq!(fold(DataType::E5M2, Op::Sum, &[0x7b, 0x7b]), 0x7b);
        assert_eq!(fold(DataType::E5M2, Op::Sum, &[0x7c, 0x7b]), 0x7c);
        assert_eq!(fold(DataType::E4M3Fnuz, Op::Prod, &[0x81, 0x01]), 0);
        assert_eq!(fold(DataType::I32, Op::Min, &[1, 0xffff_ffff]), 0xffff_ffff);
        assert_eq!(fold(DataType::U32, Op::Min, &[1, 0xffff_ffff]), 1);
        assert_eq!(fold(DataType::I32, Op::Prod, &[0x4000_0001, 4]), 4);
        // 100 + 101 wraps to -55, and half of that is -27.
        assert_eq!(fold(DataType::I8, Op::Avg, &[100, 101]), 0xe5);
    }
}
