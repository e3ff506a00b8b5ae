//! Element types, and how they widen to what a fold accumulates. Results match the device source's bit for bit.

use super::arithmetic::Number;
use super::vector::Vectors;

/// Every NaN that `narrow` produces has the same bits, because processors differ in which payload they pass on.
///
/// `widen` may reorder a block, if `narrow` restores the order.
pub trait Element: Copy {
    type Wide: Number;

    /// # Safety
    /// The processor must have `V`.
    unsafe fn widen<V: Vectors, const N: usize>(block: [Self; N]) -> [Self::Wide; N];

    /// # Safety
    /// Likewise.
    unsafe fn narrow<V: Vectors, const N: usize>(block: [Self::Wide; N]) -> [Self; N];
}

/// As `array::map`, but always inlined, so that it is compiled for the caller's instruction set.
#[inline(always)]
pub fn map<A: Copy, B: Copy, const N: usize>(block: [A; N], convert: impl Fn(A) -> B) -> [B; N] {
    let mut converted = [convert(block[0]); N];
    for i in 0..N {
        converted[i] = convert(block[i]);
    }
    converted
}

/// As [`map`] within one type, where the first value that `map` fills in would make the compiler split its vectors.
#[inline(always)]
pub fn update<T: Copy, const N: usize>(mut block: [T; N], change: impl Fn(T) -> T) -> [T; N] {
    for value in &mut block {
        *value = change(*value);
    }
    block
}

macro_rules! native {
    ($($type:ty: $nan:expr;)*) => {$(
        impl Element for $type {
            type Wide = Self;

            #[inline(always)]
            unsafe fn widen<V: Vectors, const N: usize>(block: [Self; N]) -> [Self; N] {
                block
            }

            #[inline(always)]
            unsafe fn narrow<V: Vectors, const N: usize>(block: [Self; N]) -> [Self; N] {
                update(block, |value| if Number::is_nan(value) { $nan } else { value })
            }
        }
    )*};
}

native! {
    i8: 0; u8: 0; i32: 0; u32: 0; i64: 0; u64: 0;
    f32: f32::from_bits(u32::MAX >> 1);
    f64: f64::from_bits(u64::MAX >> 1);
}

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct F16(pub u16);

impl Element for F16 {
    type Wide = f32;

    #[inline(always)]
    unsafe fn widen<V: Vectors, const N: usize>(block: [Self; N]) -> [f32; N] {
        // SAFETY: passed on from the caller.
        unsafe { V::widen_halves(block) }
    }

    #[inline(always)]
    unsafe fn narrow<V: Vectors, const N: usize>(block: [f32; N]) -> [Self; N] {
        // SAFETY: passed on from the caller.
        let halves = unsafe { V::narrow_halves(block) };
        update(halves, |half| if (half.0 & 0x7fff).cast_signed() > 0x7c00 { Self(0x7fff) } else { half })
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bf16(u16);

impl Bf16 {
    /// The pairs of a shorter block do not fill a vector.
    const FEWEST_TO_PAIR: usize = 32;

    /// To nearest even, with subnormals, which the processors' own bf16 instructions flush.
    #[inline(always)]
    fn round(value: f32) -> u32 {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16;
        if value.is_nan() { 0x7fff } else { rounded }
    }
}

/// A block widens to one element of each pair and then the other, which takes no shuffles.
impl Element for Bf16 {
    type Wide = f32;

    #[inline(always)]
    unsafe fn widen<V: Vectors, const N: usize>(block: [Self; N]) -> [f32; N] {
        if const { N < Self::FEWEST_TO_PAIR } {
            return map(block, |value| f32::from_bits(u32::from(value.0) << 16));
        }
        let mut wide = [0.0; N];
        for i in 0..N / 2 {
            // SAFETY: the pair is within the block.
            let pair = unsafe { block.as_ptr().cast::<u32>().add(i).read_unaligned() };
            (wide[i], wide[N / 2 + i]) = (f32::from_bits(pair << 16), f32::from_bits(pair & !0xffff));
        }
        wide
    }

    #[inline(always)]
    unsafe fn narrow<V: Vectors, const N: usize>(block: [f32; N]) -> [Self; N] {
        if const { N < Self::FEWEST_TO_PAIR } {
            return map(block, |value| Self(Self::round(value) as u16));
        }
        let mut pairs = [0u32; N];
        for i in 0..N / 2 {
            pairs[i] = Self::round(block[i]) | Self::round(block[N / 2 + i]) << 16;
        }
        // SAFETY: the first half of `pairs` is as long as the result.
        unsafe { std::mem::transmute_copy(&pairs) }
    }
}
