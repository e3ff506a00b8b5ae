//! The loops that touch the data, compiled for each instruction set and chosen at run time.

mod element;
mod vector;

use anyccl_core::{DataType, Op};
use element::{Bf16, Combine, Element, F16, Max, Min, Prod, Sum};
use vector::Vectors;

/// Folds `bytes` bytes of two or more sources, in order, into every destination.
///
/// All must be valid for that many bytes, at any alignment. A destination may be a source, but not overlap one partly.
pub type Kernel = unsafe fn(sources: &[usize], destinations: &[usize], bytes: usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum InstructionSet {
    /// What every processor of the architecture has.
    #[cfg_attr(target_arch = "aarch64", strum(to_string = "NEON"))]
    #[cfg_attr(target_arch = "x86_64", strum(to_string = "SSE2"))]
    Baseline,
    #[cfg(target_arch = "x86_64")]
    #[strum(to_string = "AVX2")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    #[strum(to_string = "AVX-512")]
    Avx512,
}

impl InstructionSet {
    /// Those that this processor has, the best last.
    fn available() -> Vec<Self> {
        let sets = [
            (Self::Baseline, true),
            #[cfg(target_arch = "x86_64")]
            (Self::Avx2, vector::Avx2::is_available()),
            #[cfg(target_arch = "x86_64")]
            (Self::Avx512, vector::Avx512::is_available()),
        ];
        sets.into_iter().filter_map(|(set, available)| available.then_some(set)).collect()
    }

    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::Baseline)
    }
}

pub struct Kernels([[Kernel; Op::ALL.len()]; DataType::ALL.len()]);

impl Kernels {
    pub fn new(set: InstructionSet) -> Self {
        assert!(InstructionSet::available().contains(&set));
        let select = match set {
            InstructionSet::Baseline => select::<vector::Baseline>,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => select::<vector::Avx2>,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => select::<vector::Avx512>,
        };
        Self(std::array::from_fn(|kind| std::array::from_fn(|op| select(DataType::ALL[kind], Op::ALL[op]))))
    }

    #[inline(always)]
    pub fn get(&self, data_type: DataType, op: Op) -> Kernel {
        self.0[data_type as usize][op as usize]
    }
}

fn select<V: Vectors>(data_type: DataType, op: Op) -> Kernel {
    fn with_op<V: Vectors, E: Element>(op: Op) -> Kernel {
        match op {
            Op::Sum => V::kernel::<E, Sum>(),
            Op::Prod => V::kernel::<E, Prod>(),
            Op::Max => V::kernel::<E, Max>(),
            Op::Min => V::kernel::<E, Min>(),
        }
    }
    match data_type {
        DataType::I32 => with_op::<V, i32>(op),
        DataType::I64 => with_op::<V, i64>(op),
        DataType::F16 => with_op::<V, F16>(op),
        DataType::F32 => with_op::<V, f32>(op),
        DataType::F64 => with_op::<V, f64>(op),
        DataType::Bf16 => with_op::<V, Bf16>(op),
    }
}

/// The body of every [`Kernel`]. `WIDE` elements fill as many registers as `V` can spare.
#[inline(always)]
unsafe fn fold<V: Vectors, E: Element, C: Combine, const WIDE: usize>(
    sources: &[usize],
    destinations: &[usize],
    bytes: usize,
) {
    // SAFETY: passed on from the kernel's caller.
    unsafe {
        let mut done = 0;
        if bytes >= 16 * size_of::<E>() {
            // Copying the pointers of the usual shapes lets them stay in registers.
            done = match (sources, destinations) {
                (&[a, b], &[to]) => fold_blocks::<V, E, C, WIDE>(&[a, b], &[to], 0, bytes),
                (&[a, b], &[to, also]) => fold_blocks::<V, E, C, WIDE>(&[a, b], &[to, also], 0, bytes),
                _ => fold_blocks::<V, E, C, WIDE>(sources, destinations, 0, bytes),
            };
            done = fold_blocks::<V, E, C, 16>(sources, destinations, done, bytes);
        }
        fold_blocks::<V, E, C, 1>(sources, destinations, done, bytes);
    }
}

/// Folds as many whole blocks of `N` elements as lie between `at` and `end`, and returns where it stopped.
#[inline(always)]
unsafe fn fold_blocks<V: Vectors, E: Element, C: Combine, const N: usize>(
    sources: &[usize],
    destinations: &[usize],
    mut at: usize,
    end: usize,
) -> usize {
    let Some((first, others)) = sources.split_first() else { return end };
    while at + size_of::<[E; N]>() <= end {
        // SAFETY: the block ends within every operand, and `V` is available: both promised by the kernel's caller.
        unsafe {
            let mut total = E::widen::<V, N>(((first + at) as *const [E; N]).read_unaligned());
            for source in others {
                let next = E::widen::<V, N>(((source + at) as *const [E; N]).read_unaligned());
                for i in 0..N {
                    total[i] = C::combine(total[i], next[i]);
                }
            }
            let result = E::narrow::<V, N>(total);
            for destination in destinations {
                ((destination + at) as *mut [E; N]).write_unaligned(result);
            }
        }
        at += size_of::<[E; N]>();
    }
    at
}

/// A fold of one source.
///
/// # Safety
/// As for a [`Kernel`].
#[inline(always)]
pub unsafe fn copy(source: usize, destinations: &[usize], bytes: usize) {
    for &destination in destinations {
        if destination != source {
            // SAFETY: passed on from the caller.
            unsafe { std::ptr::copy_nonoverlapping(source as *const u8, destination as *mut u8, bytes) };
        }
    }
}

#[cfg(test)]
mod tests;
