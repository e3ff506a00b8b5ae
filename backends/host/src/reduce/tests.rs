use half::{bf16, f16};
use proptest::prelude::*;

use super::*;

fn combine_floats<T: PartialOrd + Copy>(op: Op, a: T, b: T, sum: T, product: T) -> T {
    match op {
        Op::Sum => sum,
        Op::Prod => product,
        _ if a.partial_cmp(&a).is_none() => b,
        Op::Max if b > a => b,
        Op::Min if b < a => b,
        Op::Max | Op::Min => a,
    }
}

/// One element, the slow way.
fn reference(data_type: DataType, op: Op, bits: impl Iterator<Item = u64>) -> u64 {
    let in_f32 = |values: Vec<f32>| values.into_iter().reduce(|a, b| combine_floats(op, a, b, a + b, a * b)).unwrap();
    let in_i64 = |values: Vec<i64>| {
        values.into_iter().reduce(|a, b| combine_floats(op, a, b, a.wrapping_add(b), a.wrapping_mul(b))).unwrap() as u64
    };
    let nan = u64::MAX >> (65 - 8 * data_type.bytes());
    let or_nan = |is_nan: bool, bits: u64| if is_nan { nan } else { bits };
    match data_type {
        DataType::I32 => in_i64(bits.map(|b| i64::from(b as i32)).collect()) & 0xffff_ffff,
        DataType::I64 => in_i64(bits.map(|b| b as i64).collect()),
        DataType::F64 => {
            let total = bits.map(f64::from_bits).reduce(|a, b| combine_floats(op, a, b, a + b, a * b)).unwrap();
            or_nan(total.is_nan(), total.to_bits())
        }
        DataType::F32 => {
            let total = in_f32(bits.map(|b| f32::from_bits(b as u32)).collect());
            or_nan(total.is_nan(), total.to_bits().into())
        }
        DataType::F16 => {
            let total = in_f32(bits.map(|b| f16::from_bits(b as u16).to_f32_const()).collect());
            or_nan(total.is_nan(), f16::from_f32_const(total).to_bits().into())
        }
        DataType::Bf16 => {
            let total = in_f32(bits.map(|b| bf16::from_bits(b as u16).to_f32()).collect());
            or_nan(total.is_nan(), bf16::from_f32(total).to_bits().into())
        }
    }
}

/// These bytes make zeros, subnormals, infinities and NaNs common.
fn byte() -> impl Strategy<Value = u8> {
    prop_oneof![any::<u8>(), prop::sample::select(vec![0, 0, 0x7c, 0x7f, 0x80, 0xff])]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_instruction_set_matches_the_reference(
        data_type in prop::sample::select(DataType::ALL),
        op in prop::sample::select(Op::ALL),
        inputs in prop::collection::vec(prop::collection::vec(byte(), 1208), 2..5),
        (count, skew, copies) in (0..150usize, 0..8usize, 1..4usize),
    ) {
        let (size, bytes) = (data_type.bytes(), count * data_type.bytes());
        let element = |input: &Vec<u8>, i: usize| input[skew + i * size..][..size].iter().rev().fold(0, |all, &b| all << 8 | u64::from(b));
        let mut expected = vec![0xaa; skew + bytes + 8];
        for i in 0..count {
            let total = reference(data_type, op, inputs.iter().map(|input| element(input, i)));
            expected[skew + i * size..][..size].copy_from_slice(&total.to_le_bytes()[..size]);
        }
        for set in InstructionSet::available() {
            let mut outputs = vec![vec![0xaau8; expected.len()]; copies];
            let sources: Vec<_> = inputs.iter().map(|input| input.as_ptr() as usize + skew).collect();
            let destinations: Vec<_> = outputs.iter_mut().map(|output| output.as_mut_ptr() as usize + skew).collect();
            // SAFETY: every vector has `skew + bytes` bytes.
            unsafe { Kernels::new(set).get(data_type, op)(&sources, &destinations, bytes) };
            for output in &outputs {
                prop_assert_eq!(output, &expected, "{}", set);
            }
        }
    }
}
