//! Kernels for the 8-bit floats on AVX-512 with VBMI, whose byte permutations look 64 codes up in a table at once.

use std::arch::x86_64::*;
use std::mem::{transmute, transmute_copy};

use anyccl_core::{DataType, Reduction};

use super::Kernel;
use super::arithmetic::{Combine, Max, Mean, Min, Prod, Scale, Sum};
use super::element::Element;
use super::float8::{E4M3, E4M3Fnuz, E5M2, E5M2Fnuz, Float8};
use super::vector::{Avx512, Vectors};

const LANES: usize = size_of::<__m512i>();

pub fn is_available() -> bool {
    Avx512::is_available() && is_x86_feature_detected!("avx512vbmi")
}

pub fn select(data_type: DataType, reduction: Reduction) -> Kernel {
    match data_type {
        DataType::E4M3 => E4M3::vbmi_kernel(reduction),
        DataType::E5M2 => E5M2::vbmi_kernel(reduction),
        DataType::E4M3Fnuz => E4M3Fnuz::vbmi_kernel(reduction),
        DataType::E5M2Fnuz => E5M2Fnuz::vbmi_kernel(reduction),
        _ => super::select::<Avx512>(data_type, reduction),
    }
}

impl<const MANTISSA_BITS: u32, const BIAS: u32, const LARGEST: u32> Float8<MANTISSA_BITS, BIAS, LARGEST> {
    /// The low and the high byte of each magnitude as a bf16, which holds it exactly.
    const BF16_BYTES: [[__m512i; 2]; 2] = {
        let mut tables = [[0; 128]; 2];
        let mut code = 0;
        while code < 128 {
            [_, _, tables[0][code], tables[1][code]] = Self(code as u8).to_f32().to_le_bytes();
            code += 1;
        }
        // SAFETY: vectors are any bytes.
        unsafe { transmute::<[[u8; 128]; 2], _>(tables) }
    };

    fn vbmi_kernel(reduction: Reduction) -> Kernel {
        match reduction {
            Reduction::Sum => fold::<WholeVectors<Self>, Sum>,
            Reduction::Prod => fold::<WholeVectors<Self>, Prod>,
            Reduction::Max => fold::<WholeVectors<Self>, Max>,
            Reduction::Min => fold::<WholeVectors<Self>, Min>,
            Reduction::Mean => fold::<WholeVectors<Self>, Mean<f32>>,
            Reduction::Scale => scale_by_table::<WholeVectors<Self>>,
        }
    }

    /// As `to_f32`, in the order of lanes that [`Self::narrow_vector`] undoes.
    #[inline]
    #[target_feature(enable = "avx512bw,avx512vbmi")]
    fn widen_vector(codes: __m512i) -> [[__m512i; 2]; 2] {
        let sign_bit = bytes(0x80);
        let mut low = look_up(Self::BF16_BYTES[0], codes);
        let mut high = _mm512_or_si512(look_up(Self::BF16_BYTES[1], codes), _mm512_and_si512(codes, sign_bit));
        if Self::IS_FNUZ {
            let is_nan = _mm512_cmpeq_epi8_mask(codes, sign_bit);
            low = _mm512_mask_mov_epi8(low, is_nan, bytes(0xff));
            high = _mm512_mask_mov_epi8(high, is_nan, bytes(0xff));
        }
        [bf16_to_f32(_mm512_unpacklo_epi8(low, high)), bf16_to_f32(_mm512_unpackhi_epi8(low, high))]
    }

    /// As `from_f32`, but mostly in lanes of 16 and 8 bits, of which an instruction does more. A NaN must show in its
    /// upper half, as those do that widening and arithmetic make.
    #[inline]
    #[target_feature(enable = "avx512bw")]
    fn narrow_vector([first, second]: [[__m512i; 2]; 2]) -> __m512i {
        const LARGEST_BF16: u32 = 0x7f7f;
        let upper = [interleave_halves::<1>(first), interleave_halves::<1>(second)];
        let signs = _mm512_and_si512(_mm512_packs_epi16(upper[0], upper[1]), bytes(0x80));
        // Zero for a finite number, one for infinity, and more for a NaN.
        let excess = |upper| _mm512_subs_epu16(_mm512_and_si512(upper, words(0x7fff)), words(LARGEST_BF16));
        let excess = _mm512_packus_epi16(excess(upper[0]), excess(upper[1]));

        let rounded = _mm512_packus_epi16(Self::round(first, upper[0]), Self::round(second, upper[1]));
        let mut codes = _mm512_min_epu8(rounded, bytes(LARGEST));
        if Self::HAS_INFINITY {
            codes = _mm512_add_epi8(codes, excess);
        }
        let has_sign = if Self::IS_FNUZ { _mm512_test_epi8_mask(codes, codes) } else { !0 };
        let signed = _mm512_maskz_mov_epi8(has_sign, _mm512_or_si512(codes, signs));
        _mm512_mask_mov_epi8(signed, _mm512_cmpgt_epu8_mask(excess, bytes(1)), bytes(Self::NAN))
    }

    /// The codes nearest to the magnitudes of `wide`, whose upper halves are `upper`, or more if they are too large.
    ///
    /// Adding the power of two whose last bit is worth a step of the code rounds, and leaves the steps in the low bits.
    #[inline]
    #[target_feature(enable = "avx512bw")]
    fn round(wide: [__m512i; 2], upper: __m512i) -> __m512i {
        let exponent = _mm512_subs_epu16(_mm512_and_si512(upper, words(0x7f80)), words(Self::SMALLEST_NORMAL >> 16));
        let power = _mm512_add_epi16(exponent, words(Self::SUBNORMAL_BASE >> 16));
        let power = bf16_to_f32(_mm512_or_si512(power, _mm512_and_si512(upper, words(0x8000))));
        let add = |a, b| _mm512_castps_si512(_mm512_add_ps(_mm512_castsi512_ps(a), _mm512_castsi512_ps(b)));
        let steps = interleave_halves::<0>([add(wide[0], power[0]), add(wide[1], power[1])]);
        // The power overflows for the largest exponents, where any byte of steps still gives too large a code.
        _mm512_add_epi16(_mm512_and_si512(steps, words(0xff)), _mm512_srlv_epi16(exponent, words(7 - MANTISSA_BITS)))
    }
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn bytes(value: u32) -> __m512i {
    _mm512_set1_epi8(value as i8)
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn words(value: u32) -> __m512i {
    _mm512_set1_epi16(value as i16)
}

/// The even lanes, and the odd ones.
#[inline]
#[target_feature(enable = "avx512bw")]
fn bf16_to_f32(bf16: __m512i) -> [__m512i; 2] {
    [_mm512_slli_epi32::<16>(bf16), _mm512_and_si512(bf16, _mm512_set1_epi32(!0xffff))]
}

/// Takes the lower (0) or the upper (1) half of each 32-bit lane, from each vector in turn.
#[inline]
#[target_feature(enable = "avx512bw")]
fn interleave_halves<const HALF: usize>([even, odd]: [__m512i; 2]) -> __m512i {
    let mut indices = [0u16; 32];
    for (lane, index) in indices.iter_mut().enumerate() {
        *index = (lane % 2 * 32 + lane / 2 * 2 + HALF) as u16;
    }
    // SAFETY: vectors are any bytes.
    _mm512_permutex2var_epi16(even, unsafe { transmute::<[u16; 32], __m512i>(indices) }, odd)
}

/// Ignores the top bit of each index.
#[inline]
#[target_feature(enable = "avx512vbmi")]
fn look_up(table: [__m512i; 2], indices: __m512i) -> __m512i {
    _mm512_permutex2var_epi8(table[0], indices, table[1])
}

/// An 8-bit float that converts whole vectors with VBMI, which the processor must have besides `V`.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct WholeVectors<F>(F);

impl<const M: u32, const B: u32, const L: u32> Element for WholeVectors<Float8<M, B, L>> {
    type Wide = f32;

    #[inline(always)]
    unsafe fn widen<V: Vectors, const N: usize>(block: [Self; N]) -> [f32; N] {
        // SAFETY: passed on from the caller. Each transmutation is between plain numbers of the same total size.
        unsafe {
            if const { N == LANES } {
                transmute_copy(&Float8::<M, B, L>::widen_vector(transmute_copy(&block)))
            } else {
                Float8::<M, B, L>::widen::<V, N>(transmute_copy(&block))
            }
        }
    }

    #[inline(always)]
    unsafe fn narrow<V: Vectors, const N: usize>(block: [f32; N]) -> [Self; N] {
        // SAFETY: likewise.
        unsafe {
            if const { N == LANES } {
                transmute_copy(&Float8::<M, B, L>::narrow_vector(transmute_copy(&block)))
            } else {
                transmute_copy(&Float8::<M, B, L>::narrow::<V, N>(block))
            }
        }
    }
}

#[target_feature(enable = "avx512bw,avx512dq,avx512vl,avx512vbmi")]
unsafe fn fold<E: Element, C: Combine<E::Wide>>(sources: &[usize], destinations: &[usize], bytes: usize, scalar: u64) {
    // SAFETY: passed on from the kernel's caller.
    unsafe { super::fold::fold::<Avx512, E, C>(sources, destinations, bytes, scalar) }
}

/// Scales each of the 256 codes once, and looks the elements up.
#[target_feature(enable = "avx512bw,avx512vbmi")]
unsafe fn scale_by_table<E: Element>(sources: &[usize], destinations: &[usize], bytes: usize, scalar: u64) {
    /// Less does not repay making the table.
    const FEWEST_BYTES: usize = 1024;
    let scale = fold::<E, Scale<E::Wide>>;
    // SAFETY: passed on from the kernel's caller. The table has the bytes scaled in it, and vectors are any bytes.
    unsafe {
        let (&[source], FEWEST_BYTES..) = (sources, bytes) else { return scale(sources, destinations, bytes, scalar) };
        let mut table: [u8; 256] = std::array::from_fn(|code| code as u8);
        let in_place = [table.as_mut_ptr() as usize];
        scale(&in_place, &in_place, table.len(), scalar);
        translate(transmute::<[u8; 256], [[__m512i; 2]; 2]>(table), source, destinations, bytes);
    }
}

/// Gives every destination the table's entry for each byte of the source. The operands are as for a [`Kernel`].
#[target_feature(enable = "avx512bw,avx512vbmi")]
unsafe fn translate([positive, negative]: [[__m512i; 2]; 2], source: usize, destinations: &[usize], bytes: usize) {
    let translate_vector = |at: usize, lanes: __mmask64| {
        // SAFETY: the chosen lanes are within the source.
        let codes = unsafe { _mm512_maskz_loadu_epi8(lanes, (source + at) as *const i8) };
        let is_negative = _mm512_movepi8_mask(codes);
        let entries = _mm512_mask_blend_epi8(is_negative, look_up(positive, codes), look_up(negative, codes));
        for destination in destinations {
            // SAFETY: and within every destination.
            unsafe { _mm512_mask_storeu_epi8((destination + at) as *mut i8, lanes, entries) };
        }
    };
    let (vectors, rest) = (bytes / LANES, bytes % LANES);
    for vector in 0..vectors {
        translate_vector(vector * LANES, !0);
    }
    if rest > 0 {
        translate_vector(vectors * LANES, (1 << rest) - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn narrows_as_one_at_a_time<const M: u32, const B: u32, const L: u32>() {
        // Widening the codes of different numbers shows which element each lane is.
        let codes: [_; LANES] = std::array::from_fn(|code| WholeVectors(Float8::<M, B, L>(code as u8)));
        // SAFETY: the test has checked the processor.
        let order = unsafe { Element::widen::<Avx512, LANES>(codes) }.map(Float8::<M, B, L>::from_f32);
        // The lower half of an f32 matters only in being zero or not.
        for lower in [0, 1, 0x7fff, 0x8000, 0xffff] {
            for first in 0..=0xffff_u32 {
                let values: [f32; LANES] = std::array::from_fn(|lane| {
                    let value = f32::from_bits((first + lane as u32 * 1031) << 16 | lower);
                    if value.is_nan() { f32::from_bits(value.to_bits() | 1 << 22) } else { value }
                });
                // SAFETY: likewise.
                let narrowed = unsafe { WholeVectors::<Float8<M, B, L>>::narrow::<Avx512, LANES>(values) };
                for (value, element) in values.into_iter().zip(order) {
                    assert_eq!(narrowed[usize::from(element.0)].0.0, Float8::<M, B, L>::from_f32(value).0, "{value}");
                }
            }
        }
    }

    #[test]
    fn every_lane_narrows_every_upper_half_as_one_at_a_time() {
        if is_available() {
            narrows_as_one_at_a_time::<3, 7, 0x7e>();
            narrows_as_one_at_a_time::<2, 15, 0x7b>();
            narrows_as_one_at_a_time::<3, 8, 0x7f>();
            narrows_as_one_at_a_time::<2, 16, 0x7f>();
        }
    }
}
