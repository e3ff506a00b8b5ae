//! Feeds a decoder with mutants of good messages, and fails if it panics or asks for much memory.
//!
//! Control messages are sequences of varints and bytes, so most mutations replace one whole field: a tag, a length or
//! a rank. `ANYCCL_FUZZ_SCALE` multiplies the number of inputs, and `ANYCCL_FUZZ_SEED` varies them.

mod heap;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
pub use heap::{excess_in_process, held_bytes, peak_of};

fn variable(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// The seeds for so many cases, at the usual scale.
pub fn seeds(cases: u64) -> Range<u64> {
    let first = variable("ANYCCL_FUZZ_SEED") << 32;
    first..first + cases * variable("ANYCCL_FUZZ_SCALE")
}

/// `decode` says whether it has accepted its input. Some must be and some not, or the mutants are too wild or too tame.
pub fn fuzz(originals: &[Vec<u8>], cases: u64, mut decode: impl FnMut(&[u8]) -> bool) {
    let mut verdicts = [0; 2];
    for seed in seeds(cases) {
        let input = mutant(originals, &mut Rng::with_seed(seed));
        let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| decode(&input))) else { panic!("on {input:02x?}") };
        assert_eq!(heap::excess_in_thread(), None, "so many bytes were allocated for {input:02x?}");
        verdicts[usize::from(is_accepted)] += 1;
    }
    assert!(!verdicts.contains(&0), "refused and accepted: {verdicts:?}");
}

fn mutant(originals: &[Vec<u8>], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = originals[rng.usize(..originals.len())].clone();
    while rng.u8(..3) > 0 {
        let (field, other) = (field_of(&bytes, rng), &originals[rng.usize(..originals.len())]);
        let (range, replacement) = match rng.u8(..12) {
            0..5 => (field, varint(edge_number(rng))),
            5 => (field.start..field.start, varint(edge_number(rng))),
            6 => (field, Vec::new()),
            7 => (field.clone(), bytes[field].iter().map(|byte| byte ^ 1 << rng.u8(..8)).collect()),
            8 => (field.start..bytes.len(), Vec::new()),
            9 => (field.start..bytes.len(), other[field_of(other, rng).start..].to_vec()),
            10 => (field.start..field.start, bytes[field].repeat(rng.usize(..40))),
            _ => (field, (0..rng.usize(..20)).map(|_| rng.u8(..)).collect()),
        };
        bytes.splice(range, replacement);
    }
    bytes
}

/// Those near the start decide most, and are the likeliest.
fn field_of(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let ends = bytes.iter().enumerate().filter(|(_, byte)| **byte < 0x80).map(|(at, _)| at + 1);
    let bounds: Vec<_> = [0].into_iter().chain(ends).chain([bytes.len()]).collect();
    let field = rng.usize(..bounds.len() - 1) >> rng.u8(..2);
    bounds[field]..bounds[field + 1]
}

fn edge_number(rng: &mut Rng) -> u128 {
    match rng.u8(..3) {
        0 => (1u128 << [7, 8, 12, 16, 18, 28, 31, 32, 63, 64, 127][rng.usize(..11)]) + rng.u128(..3) - 1,
        _ => rng.u128(..12),
    }
}

fn varint(number: u128) -> Vec<u8> {
    let rests = std::iter::successors(Some(number), |rest| Some(rest >> 7).filter(|&rest| rest > 0));
    rests.map(|rest| rest as u8 & 0x7f | u8::from(rest > 0x7f) << 7).collect()
}
