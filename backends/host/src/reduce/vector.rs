//! The instruction sets. The compiler vectorises everything but the f16 conversions and the VBMI kernels.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::Kernel;
use super::arithmetic::Combine;
use super::element::{Element, F16};
use super::fold::fold;

/// # Safety
/// The unsafe methods, and the kernels, may run only on a processor that has the instruction set.
pub trait Vectors {
    /// As many registers as a widened block may fill.
    const MOST_BLOCK_BYTES: usize;
    const MOST_BLOCK_ELEMENTS: usize;

    fn kernel<E: Element, C: Combine<E::Wide>>() -> Kernel;
    unsafe fn widen_halves<const N: usize>(block: [F16; N]) -> [f32; N];
    unsafe fn narrow_halves<const N: usize>(block: [f32; N]) -> [F16; N];
}

/// NEON on Arm, where `half` converts with the processor's instructions too.
pub struct Baseline;

impl Vectors for Baseline {
    const MOST_BLOCK_BYTES: usize = 256;
    const MOST_BLOCK_ELEMENTS: usize = 32;

    fn kernel<E: Element, C: Combine<E::Wide>>() -> Kernel {
        fold::<Self, E, C>
    }

    #[inline(always)]
    unsafe fn widen_halves<const N: usize>(block: [F16; N]) -> [f32; N] {
        let mut wide = [0.0; N];
        // SAFETY: both are a `u16`.
        let halves: [f16; N] = unsafe { std::mem::transmute_copy(&block) };
        halves.convert_to_f32_slice(&mut wide);
        wide
    }

    #[inline(always)]
    unsafe fn narrow_halves<const N: usize>(block: [f32; N]) -> [F16; N] {
        let mut halves = [f16::ZERO; N];
        halves.convert_from_f32_slice(&block);
        // SAFETY: likewise.
        unsafe { std::mem::transmute_copy(&halves) }
    }
}

#[cfg(target_arch = "x86_64")]
macro_rules! x86 {
    ($name:ident: [$($feature:tt)*], $lanes:literal by $widen:ident and $narrow:ident) => {
        pub struct $name;

        impl $name {
            pub fn is_available() -> bool {
                $(is_x86_feature_detected!($feature))&&*
            }

            $(#[target_feature(enable = $feature)])*
            unsafe fn fold<E: Element, C: Combine<E::Wide>>(sources: &[usize], destinations: &[usize], bytes: usize, scalar: u64) {
                // SAFETY: passed on from the caller.
                unsafe { fold::<Self, E, C>(sources, destinations, bytes, scalar) }
            }
        }

        impl Vectors for $name {
            const MOST_BLOCK_BYTES: usize = 4 * size_of::<[f32; $lanes]>();
            const MOST_BLOCK_ELEMENTS: usize = 64;

            fn kernel<E: Element, C: Combine<E::Wide>>() -> Kernel {
                Self::fold::<E, C>
            }

            #[inline(always)]
            unsafe fn widen_halves<const N: usize>(block: [F16; N]) -> [f32; N] {
                // SAFETY: the processor has the instruction, and its vectors are such arrays.
                by_vector::<_, _, N, $lanes>(block, |halves| unsafe {
                    std::mem::transmute_copy(&std::arch::x86_64::$widen(std::mem::transmute_copy(&halves)))
                })
            }

            #[inline(always)]
            unsafe fn narrow_halves<const N: usize>(block: [f32; N]) -> [F16; N] {
                const TO_NEAREST_EVEN: i32 = 0;
                // SAFETY: likewise.
                by_vector::<_, _, N, $lanes>(block, |wide| unsafe {
                    let halves = std::arch::x86_64::$narrow::<TO_NEAREST_EVEN>(std::mem::transmute_copy(&wide));
                    std::mem::transmute_copy(&halves)
                })
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
x86!(Avx2: ["avx2" "f16c"], 8 by _mm256_cvtph_ps and _mm256_cvtps_ph);
#[cfg(target_arch = "x86_64")]
x86!(Avx512: ["avx512f" "avx512bw" "avx512dq" "avx512vl"], 16 by _mm512_cvtph_ps and _mm512_cvtps_ph);

/// Converts a block `LANES` elements at a time. A shorter block is padded.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn by_vector<A: Copy + Default, B: Copy + Default, const N: usize, const LANES: usize>(
    block: [A; N],
    convert: impl Fn([A; LANES]) -> [B; LANES],
) -> [B; N] {
    let mut converted = [B::default(); N];
    if const { N < LANES } {
        let mut padded = [A::default(); LANES];
        padded[..N].copy_from_slice(&block);
        converted.copy_from_slice(&convert(padded)[..N]);
    } else {
        for at in 0..N / LANES {
            converted.as_chunks_mut().0[at] = convert(block.as_chunks().0[at]);
        }
    }
    converted
}
