//! Arithmetic on elements, which are the low bits of a `u64`.

use anyccl::{DataType, Op, bf16, f16};

#[derive(Clone, Copy)]
pub enum Format {
    Signed { bits: u32 },
    Float(Float),
}

#[derive(Clone, Copy)]
pub struct Float {
    pub bits: u32,
    /// With the implicit bit.
    pub precision: u32,
    pub decode: fn(u64) -> f64,
    pub encode: fn(f64) -> u64,
}

impl Format {
    pub fn of(data_type: DataType) -> Self {
        let bits = 8 * data_type.bytes() as u32;
        let float = |precision, decode, encode| Self::Float(Float { bits, precision, decode, encode });
        match data_type {
            DataType::I32 | DataType::I64 => Self::Signed { bits },
            DataType::F16 => {
                float(11, |x| f16::from_bits(x as u16).into(), |x| f16::from_f32(x as f32).to_bits().into())
            }
            DataType::Bf16 => {
                float(8, |x| bf16::from_bits(x as u16).into(), |x| bf16::from_f32(x as f32).to_bits().into())
            }
            DataType::F32 => float(24, |x| f32::from_bits(x as u32).into(), |x| (x as f32).to_bits().into()),
            DataType::F64 => float(53, f64::from_bits, f64::to_bits),
        }
    }

    /// Combines the operands in order. A single one is copied, even if it is a NaN.
    pub fn fold(self, op: Op, mut operands: impl ExactSizeIterator<Item = u64>) -> u64 {
        let first = operands.next().expect("a fold has an operand");
        match self {
            _ if operands.len() == 0 => first,
            Self::Signed { bits } => {
                let decode = |element: u64| (element << (64 - bits)) as i64 >> (64 - bits);
                let combine = match op {
                    Op::Sum => i64::wrapping_add,
                    Op::Prod => i64::wrapping_mul,
                    Op::Max => i64::max,
                    Op::Min => i64::min,
                };
                operands.map(decode).fold(decode(first), combine) as u64 & u64::MAX >> (64 - bits)
            }
            Self::Float(float) => {
                let combine = |total, next| float.combine(op, total, next);
                let total = operands.map(float.decode).fold((float.decode)(first), combine);
                if total.is_nan() { float.nan() } else { (float.encode)(total) }
            }
        }
    }
}

impl Float {
    /// All ones but the sign.
    pub fn nan(self) -> u64 {
        u64::MAX >> (65 - self.bits)
    }

    fn combine(self, op: Op, total: f64, next: f64) -> f64 {
        let result = match op {
            Op::Sum => total + next,
            Op::Prod => total * next,
            Op::Max | Op::Min if total.is_nan() => next,
            Op::Max if next > total => next,
            Op::Min if next < total => next,
            Op::Max | Op::Min => total,
        };
        // An f64 has more than twice the precision of an f32, so rounding to one and then the other does no harm.
        if self.bits <= 32 { f64::from(result as f32) } else { result }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folds_match_known_answers() {
        let fold = |data_type, op, operands: &[u64]| Format::of(data_type).fold(op, operands.iter().copied());
        // 2048 + 1 + 1 is 2050 only if the total is kept in f32.
        assert_eq!(fold(DataType::F16, Op::Sum, &[0x6800, 0x3c00, 0x3c00]), 0x6801);
        // 2^24 + 1 + 1 stays 2^24 only in that order.
        assert_eq!(fold(DataType::F32, Op::Sum, &[0x4b80_0000, 0x3f80_0000, 0x3f80_0000]), 0x4b80_0000);
        assert_eq!(fold(DataType::Bf16, Op::Sum, &[1, 2]), 3);
        assert_eq!(fold(DataType::Bf16, Op::Sum, &[0x7f80, 0xff80]), 0x7fff);
        assert_eq!(fold(DataType::F16, Op::Max, &[0x7e00, 0xbc00, 0xfe01]), 0xbc00);
        assert_eq!(fold(DataType::I32, Op::Min, &[1, 0xffff_ffff]), 0xffff_ffff);
        assert_eq!(fold(DataType::I32, Op::Prod, &[0x4000_0001, 4]), 4);
    }
}
