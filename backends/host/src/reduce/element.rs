//! Element types, and how they widen to what a fold accumulates. Results match the device source's bit for bit.

use super::arithmetic::Number;
use super::vector::Vectors;

/// Every NaN that `narrow` produces has the same bits, because processors differ in which payload they pass on.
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
                map(block, |value| if Number::is_nan(value) { $nan } else { value })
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
        // SAFETY: passed on from the caller. The conversion keeps the top of the one NaN's payload, all ones.
        unsafe { V::narrow_halves(f32::narrow::<V, N>(block)) }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bf16(u16);

impl Element for Bf16 {
    type Wide = f32;

    #[inline(always)]
    unsafe fn widen<V: Vectors, const N: usize>(block: [Self; N]) -> [f32; N] {
        map(block, |value| f32::from_bits(u32::from(value.0) << 16))
    }

    /// To nearest even, with subnormals, which the processors' own bf16 instructions flush.
    #[inline(always)]
    unsafe fn narrow<V: Vectors, const N: usize>(block: [f32; N]) -> [Self; N] {
        map(block, |value| {
            let bits = value.to_bits();
            let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16;
            Self(if value.is_nan() { 0x7fff } else { rounded } as u16)
        })
    }
}
