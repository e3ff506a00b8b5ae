//! The 8-bit floats. Their conversions use integer arithmetic, since some processors are slow on subnormals.

use super::element::{Element, map};
use super::vector::Vectors;

/// `LARGEST` is the code of the largest finite number. Above it comes infinity, if there is room, and then NaN; if
/// there is no room for either, the code of negative zero is the NaN.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Float8<const MANTISSA_BITS: u32, const BIAS: u32, const LARGEST: u32>(pub u8);

pub type E4M3 = Float8<3, 7, 0x7e>;
pub type E5M2 = Float8<2, 15, 0x7b>;
pub type E4M3Fnuz = Float8<3, 8, 0x7f>;
pub type E5M2Fnuz = Float8<2, 16, 0x7f>;

impl<const MANTISSA_BITS: u32, const BIAS: u32, const LARGEST: u32> Float8<MANTISSA_BITS, BIAS, LARGEST> {
    pub const IS_FNUZ: bool = LARGEST == 0x7f;
    pub const HAS_INFINITY: bool = LARGEST < 0x7e;
    pub const NAN: u32 = if Self::IS_FNUZ { 0x80 } else { 0x7f };
    const DROPPED_BITS: u32 = 23 - MANTISSA_BITS;
    /// What an f32's exponent field has more.
    const REBIAS: u32 = (127 - BIAS) << 23;
    pub const SMALLEST_NORMAL: u32 = Self::REBIAS + (1 << 23);
    /// The f32 whose last bit is worth the smallest subnormal.
    pub const SUBNORMAL_BASE: u32 = Self::SMALLEST_NORMAL + (Self::DROPPED_BITS << 23);

    #[inline(always)]
    pub const fn to_f32(self) -> f32 {
        let code = self.0.cast_signed() as u32;
        let magnitude = code & 0x7f;
        let subnormal = f32::from_bits(Self::SUBNORMAL_BASE | magnitude) - f32::from_bits(Self::SUBNORMAL_BASE);
        let normal = (magnitude << Self::DROPPED_BITS) + Self::REBIAS;
        let finite = if magnitude < 1 << MANTISSA_BITS { subnormal.to_bits() } else { normal };
        let is_special = if Self::IS_FNUZ { code == !0x7f } else { magnitude > LARGEST };
        let special = if Self::HAS_INFINITY { normal | f32::INFINITY.to_bits() } else { u32::MAX };
        f32::from_bits(if is_special { special } else { finite } | code & 1 << 31)
    }

    #[inline(always)]
    pub fn from_f32(value: f32) -> Self {
        let (sign, magnitude) = (value.to_bits() >> 24 & 0x80, value.to_bits() & u32::MAX >> 1);
        let subnormal = (f32::from_bits(magnitude) + f32::from_bits(Self::SUBNORMAL_BASE)).to_bits() & 0xff;
        let to_nearest_even = (1 << (Self::DROPPED_BITS - 1)) - 1 + (magnitude >> Self::DROPPED_BITS & 1);
        let normal = magnitude.wrapping_sub(Self::REBIAS).wrapping_add(to_nearest_even) >> Self::DROPPED_BITS;
        let finite = if magnitude < Self::SMALLEST_NORMAL { subnormal } else { normal.min(LARGEST) };
        let code = if Self::HAS_INFINITY && magnitude == f32::INFINITY.to_bits() { LARGEST + 1 } else { finite };
        let signed = if Self::IS_FNUZ && code == 0 { 0 } else { code | sign };
        Self(if value.is_nan() { Self::NAN } else { signed } as u8)
    }
}

impl<const MANTISSA_BITS: u32, const BIAS: u32, const LARGEST: u32> Element for Float8<MANTISSA_BITS, BIAS, LARGEST> {
    type Wide = f32;

    #[inline(always)]
    unsafe fn widen<V: Vectors, const N: usize>(block: [Self; N]) -> [f32; N] {
        map(block, Self::to_f32)
    }

    #[inline(always)]
    unsafe fn narrow<V: Vectors, const N: usize>(block: [f32; N]) -> [Self; N] {
        map(block, Self::from_f32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds<const M: u32, const B: u32, const L: u32>(smallest: f32, largest: f32, infinity: u8, nan: u8) {
        let (widen, narrow) = (|code| Float8::<M, B, L>(code).to_f32(), |value| Float8::<M, B, L>::from_f32(value).0);
        assert_eq!((widen(1), widen((B << M) as u8), widen(L as u8)), (smallest, 1.0, largest));
        assert_eq!([f32::MAX, f32::INFINITY, -f32::NAN].map(narrow), [L as u8, infinity, nan]);
        assert_eq!(narrow(-smallest / 4.0), if nan == 0x80 { 0 } else { 0x80 });
        for code in 0..=u8::MAX {
            assert_eq!(narrow(widen(code)), if widen(code).is_nan() { nan } else { code });
        }
        for code in 0..L as u8 {
            let halfway = widen(code).midpoint(widen(code + 1));
            assert_eq!(
                [halfway.next_down(), halfway, halfway.next_up()].map(narrow),
                [code, code + code % 2, code + 1]
            );
        }
    }

    #[test]
    fn each_format_has_its_range_and_rounds_to_nearest_even() {
        holds::<3, 7, 0x7e>(2f32.powi(-9), 448.0, 0x7e, 0x7f);
        holds::<2, 15, 0x7b>(2f32.powi(-16), 57344.0, 0x7c, 0x7f);
        holds::<3, 8, 0x7f>(2f32.powi(-10), 240.0, 0x7f, 0x80);
        holds::<2, 16, 0x7f>(2f32.powi(-17), 57344.0, 0x7f, 0x80);
    }
}
