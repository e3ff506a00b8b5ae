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
        (count, skew, copies, scalar) in (0..150usize, 0..8usize, 1..4usize, any::<u64>()),
    ) {
        let scalar = if reduction == Reduction::Mean && data_type.is_integer() { 2 + scalar % 63 } else { scalar };
        let (size, bytes) = (data_type.bytes(), count * data_type.bytes());
        let fold = |set, outputs: &mut [Vec<u8>], at: usize, bytes| {
            let sources: Vec<_> = inputs.iter().map(|input| input.as_ptr() as usize + at).collect();
            let destinations: Vec<_> = outputs.iter_mut().map(|output| output.as_mut_ptr() as usize + at).collect();
            // SAFETY: every vector has `at + bytes` bytes.
            unsafe { Kernels::new(set).of(data_type)[reduction as usize](&sources, &destinations, bytes, scalar) };
        };
        let blank = vec![0xaau8; skew + bytes + 8];
        let mut expected = [blank.clone()];
        (0..count).for_each(|index| fold(InstructionSet::best(), &mut expected, skew + index * size, size));
        for set in InstructionSet::available() {
            let mut outputs = vec![blank.clone(); copies];
            fold(set, &mut outputs, skew, bytes);
            for output in &outputs {
                prop_assert_eq!(output, &expected[0], "{}", set);
            }
        }
    }
}
