//! The loops that touch the data, compiled for each instruction set and chosen at run time.

mod arithmetic;
mod element;
mod float8;
mod fold;
#[cfg(target_arch = "x86_64")]
mod vbmi;
mod vector;

use anyccl_core::{DataType, Reduction};
use arithmetic::{Max, Mean, Min, Prod, Scale, Sum};
use element::{Bf16, Element, F16};
use vector::Vectors;

/// Folds `bytes` bytes of the sources, in order, into every destination. [`Reduction`] says what `scalar` is.
///
/// All must be valid for that many bytes, at any alignment. A destination may be a source, but not overlap one partly.
pub type Kernel = unsafe fn(sources: &[usize], destinations: &[usize], bytes: usize, scalar: u64);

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
    #[cfg(target_arch = "x86_64")]
    #[strum(to_string = "AVX-512 VBMI")]
    Avx512Vbmi,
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
            #[cfg(target_arch = "x86_64")]
            (Self::Avx512Vbmi, vbmi::is_available()),
        ];
        sets.into_iter().filter_map(|(set, available)| available.then_some(set)).collect()
    }

    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::Baseline)
    }
}

pub struct Kernels([[Kernel; Reduction::ALL.len()]; DataType::ALL.len()]);

impl Kernels {
    pub fn new(set: InstructionSet) -> Self {
        assert!(InstructionSet::available().contains(&set));
        let select = match set {
            InstructionSet::Baseline => select::<vector::Baseline>,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => select::<vector::Avx2>,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => select::<vector::Avx512>,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512Vbmi => vbmi::select,
        };
        Self(std::array::from_fn(|kind| std::array::from_fn(|op| select(DataType::ALL[kind], Reduction::ALL[op]))))
    }

    #[inline(always)]
    pub fn of(&self, data_type: DataType) -> &[Kernel; Reduction::ALL.len()] {
        &self.0[data_type as usize]
    }
}

fn select<V: Vectors>(data_type: DataType, reduction: Reduction) -> Kernel {
    /// `U` serves where the sign makes no difference.
    fn among<V: Vectors, E: Element, U: Element>(reduction: Reduction) -> Kernel {
        match reduction {
            Reduction::Sum => V::kernel::<U, Sum>(),
            Reduction::Prod => V::kernel::<U, Prod>(),
            Reduction::Max => V::kernel::<E, Max>(),
            Reduction::Min => V::kernel::<E, Min>(),
            Reduction::Mean => V::kernel::<E, Mean<E::Wide>>(),
            Reduction::Scale => V::kernel::<U, Scale<U::Wide>>(),
        }
    }
    fn of<V: Vectors, E: Element>(reduction: Reduction) -> Kernel {
        among::<V, E, E>(reduction)
    }
    let select = match data_type {
        DataType::I8 => among::<V, i8, u8>,
        DataType::U8 => of::<V, u8>,
        DataType::I32 => among::<V, i32, u32>,
        DataType::U32 => of::<V, u32>,
        DataType::I64 => among::<V, i64, u64>,
        DataType::U64 => of::<V, u64>,
        DataType::F16 => of::<V, F16>,
        DataType::F32 => of::<V, f32>,
        DataType::F64 => of::<V, f64>,
        DataType::Bf16 => of::<V, Bf16>,
        DataType::E4M3 => of::<V, float8::E4M3>,
        DataType::E5M2 => of::<V, float8::E5M2>,
        DataType::E4M3Fnuz => of::<V, float8::E4M3Fnuz>,
        DataType::E5M2Fnuz => of::<V, float8::E5M2Fnuz>,
    };
    select(reduction)
}

/// # Safety
/// Both must be valid for that many bytes, and be the same or apart.
#[inline(always)]
pub unsafe fn copy(source: usize, destination: usize, bytes: usize) {
    /// Two moves that may overlap, which spare the smallest messages a call.
    #[inline(always)]
    unsafe fn ends<T>(from: *const u8, to: *mut u8, bytes: usize) {
        for at in [0, bytes - size_of::<T>()] {
            // SAFETY: passed on from the caller.
            unsafe { to.add(at).cast::<T>().write_unaligned(from.add(at).cast::<T>().read_unaligned()) };
        }
    }
    let (from, to) = (source as *const u8, destination as *mut u8);
    // SAFETY: passed on from the caller.
    unsafe {
        match bytes {
            _ if source == destination => {}
            8..=16 => ends::<u64>(from, to, bytes),
            4..8 => ends::<u32>(from, to, bytes),
            0 => {}
            _ => std::ptr::copy_nonoverlapping(from, to, bytes),
        }
    }
}

/// A fold of one source.
///
/// # Safety
/// As for [`copy`], for each destination.
#[inline(always)]
pub unsafe fn copy_to_all(source: usize, destinations: &[usize], bytes: usize) {
    /// Stays in the first-level cache for the next destination.
    const PIECE_BYTES: usize = 16 << 10;
    let piece = if destinations.len() == 1 { usize::MAX } else { PIECE_BYTES };
    let mut at = 0;
    while at < bytes {
        let length = piece.min(bytes - at);
        // SAFETY: passed on from the caller.
        destinations.iter().for_each(|destination| unsafe { copy(source + at, destination + at, length) });
        at += length;
    }
}

#[cfg(test)]
mod tests;
