//! The loop of every kernel, over blocks of elements that the compiler keeps in vector registers.

use super::arithmetic::Combine;
use super::element::{Element, update};
use super::vector::Vectors;

/// The body of a [`Kernel`](super::Kernel).
#[inline(always)]
pub unsafe fn fold<V: Vectors, E: Element, C: Combine<E::Wide>>(
    sources: &[usize],
    destinations: &[usize],
    bytes: usize,
    scalar: u64,
) {
    // SAFETY: passed on from the kernel's caller. An element is any bytes, and no longer than the scalar.
    unsafe {
        let how = C::new(scalar, || E::widen::<V, 1>(std::mem::transmute_copy(&scalar.to_le_bytes()))[0]);
        // Only the branch that a `const` condition takes is compiled.
        let mut done = 0;
        if const { fits::<V, E>(64) } {
            done = fold_by_shape::<V, E, C, 64>(how, sources, destinations, bytes);
        } else if const { fits::<V, E>(32) } {
            done = fold_by_shape::<V, E, C, 32>(how, sources, destinations, bytes);
        }
        done = if const { fits::<V, E>(32) } {
            fold_blocks::<V, E, C, 16>(how, sources, destinations, done, bytes)
        } else {
            fold_by_shape::<V, E, C, 16>(how, sources, destinations, bytes)
        };
        fold_blocks::<V, E, C, 1>(how, sources, destinations, done, bytes);
    }
}

const fn fits<V: Vectors, E: Element>(elements: usize) -> bool {
    elements <= V::MOST_BLOCK_ELEMENTS && elements * size_of::<E::Wide>() <= V::MOST_BLOCK_BYTES
}

/// As [`fold_blocks`] from the start. Copying the pointers of the usual shapes lets them stay in registers.
#[inline(always)]
unsafe fn fold_by_shape<V: Vectors, E: Element, C: Combine<E::Wide>, const N: usize>(
    how: C,
    sources: &[usize],
    destinations: &[usize],
    bytes: usize,
) -> usize {
    if bytes < size_of::<[E; N]>() {
        return 0;
    }
    // SAFETY: passed on from the caller.
    unsafe {
        if C::HAS_ONE_SOURCE {
            if let (&[from], &[to]) = (sources, destinations) {
                return fold_blocks::<V, E, C, N>(how, [from], [to], 0, bytes);
            }
        } else if let (&[a, b], &[to]) = (sources, destinations) {
            return fold_blocks::<V, E, C, N>(how, [a, b], [to], 0, bytes);
        } else if let (&[a, b], &[to, also]) = (sources, destinations) {
            return fold_blocks::<V, E, C, N>(how, [a, b], [to, also], 0, bytes);
        }
        fold_blocks::<V, E, C, N>(how, sources, destinations, 0, bytes)
    }
}

/// Folds as many whole blocks of `N` elements as lie between `at` and `end`, and returns where it stopped.
#[inline(always)]
unsafe fn fold_blocks<V: Vectors, E: Element, C: Combine<E::Wide>, const N: usize>(
    how: C,
    sources: impl Operands,
    destinations: impl Operands,
    mut at: usize,
    end: usize,
) -> usize {
    let Some((first, others)) = sources.as_ref().split_first() else { return end };
    while at + size_of::<[E; N]>() <= end {
        // SAFETY: the block ends within every operand, and `V` is available: both promised by the kernel's caller.
        unsafe {
            let mut total = E::widen::<V, N>(((first + at) as *const [E; N]).read_unaligned());
            total = update(total, |value| how.enter(value));
            for source in others {
                // Unrolling does help wide blocks.
                if const { N <= 16 } {
                    sources.keep_loop_as_written();
                }
                let next = E::widen::<V, N>(((source + at) as *const [E; N]).read_unaligned());
                for i in 0..N {
                    total[i] = C::combine(total[i], how.enter(next[i]));
                }
            }
            let result = E::narrow::<V, N>(update(total, |value| how.leave(value)));
            for destination in destinations.as_ref() {
                destinations.keep_loop_as_written();
                ((destination + at) as *mut [E; N]).write_unaligned(result);
            }
        }
        at += size_of::<[E; N]>();
    }
    at
}

/// The addresses of the sources or of the destinations.
trait Operands: AsRef<[usize]> {
    #[inline(always)]
    fn keep_loop_as_written(&self) {}
}

impl<const COUNT: usize> Operands for [usize; COUNT] {}

impl Operands for &[usize] {
    /// Operands are few, so unrolling or vectorising a loop over them only costs code and time to compile it.
    #[inline(always)]
    fn keep_loop_as_written(&self) {
        // SAFETY: there is no instruction.
        unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
    }
}
