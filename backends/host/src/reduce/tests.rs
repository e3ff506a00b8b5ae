//! The conformance suite holds the best instruction set to an independent reference. These hold the others to it.

use proptest::prelude::*;

use super::*;

/// These bytes make zeros, subnormals, infinities and NaNs common.
fn byte() -> impl Strategy<Value = u8> {
    prop_oneof![any::<u8>(), prop::sample::select(vec![0, 0, 0x7c, 0x7f, 0x80, 0xff])]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_instruction_set_matches_the_best_on_single_elements(
        data_type in prop::sample::select(DataType::ALL),
        reduction in prop::sample::select(Reduction::ALL),
        inputs in prop::collection::vec(prop::collection::vec(byte(), 1208), 1..5),
        (count, skew, copies, scalar) in (any::<prop::sample::Index>(), 0..8usize, 1..4usize, any::<u64>()),
    ) {
        let scalar = if reduction == Reduction::Mean && data_type.is_integer() { 2 + scalar % 63 } else { scalar };
        let count = count.index(1200 / data_type.bytes());
        let (size, bytes) = (data_type.bytes(), count * data_type.bytes());
        let fold = |kernels: &Kernels, outputs: &mut [Vec<u8>], at: usize, bytes| {
            let sources: Vec<_> = inputs.iter().map(|input| input.as_ptr() as usize + at).collect();
            let destinations: Vec<_> = outputs.iter_mut().map(|output| output.as_mut_ptr() as usize + at).collect();
            // SAFETY: every vector has `at + bytes` bytes.
            unsafe { kernels.of(data_type)[reduction as usize](&sources, &destinations, bytes, scalar) };
        };
        let blank = vec![0xaau8; skew + bytes + 8];
        let mut expected = [blank.clone()];
        let best = Kernels::new(InstructionSet::best());
        (0..count).for_each(|index| fold(&best, &mut expected, skew + index * size, size));
        for set in InstructionSet::available() {
            let mut outputs = vec![blank.clone(); copies];
            fold(&Kernels::new(set), &mut outputs, skew, bytes);
            for output in &outputs {
                prop_assert_eq!(output, &expected[0], "{}", set);
            }
        }
    }
}

/// Holds a fold into the first input, on every instruction set, to the baseline's on single elements.
fn matches_single_elements(data_type: DataType, reduction: Reduction, inputs: &[&[u8]], scalar: u64) {
    let fold = |set, step| {
        let kernel = Kernels::new(set).of(data_type)[reduction as usize];
        let mut output = inputs[0].to_vec();
        let mut sources: Vec<_> = inputs.iter().map(|input| input.as_ptr() as usize).collect();
        sources[0] = output.as_mut_ptr() as usize;
        for _ in 0..output.len() / step {
            // SAFETY: the inputs are equally long, and each has another step.
            unsafe { kernel(&sources, &sources[..1], step, scalar) };
            sources.iter_mut().for_each(|source| *source += step);
        }
        output
    };
    let expected = fold(InstructionSet::Baseline, data_type.bytes());
    for set in InstructionSet::available() {
        assert!(fold(set, expected.len()) == expected, "{set}: {reduction:?} of {data_type} with {scalar:#x}");
    }
}

#[test]
fn every_pair_of_bytes_folds_as_single_elements_do() {
    let [first, second] = [0, 1].map(|byte| (0..=u16::MAX).map(|pair| pair.to_le_bytes()[byte]).collect::<Vec<_>>());
    for &data_type in DataType::ALL.iter().filter(|data_type| data_type.bytes() == 1) {
        let mean_of_three = if data_type.is_integer() { 3 } else { 3f32.recip().to_bits().into() };
        for &reduction in Reduction::ALL {
            matches_single_elements(data_type, reduction, &[&first, &second], mean_of_three);
        }
        for scalar in 0..=u8::MAX {
            // Long enough for a table, and not a whole number of vectors.
            matches_single_elements(data_type, Reduction::Scale, &[&first[..1111]], scalar.into());
        }
    }
}

#[test]
fn every_16_bit_float_scales_as_single_elements_do() {
    let codes: Vec<_> = (0..=u16::MAX).flat_map(u16::to_ne_bytes).collect();
    for data_type in [DataType::F16, DataType::Bf16] {
        for scalar in [0, 1, 0x3555, 0x3c00, 0x3f80, 0xbfc1, 0x7c00, 0x7f80] {
            matches_single_elements(data_type, Reduction::Scale, &[&codes], scalar);
        }
    }
}
