use std::collections::VecDeque;

use proptest::prelude::*;

use crate::link::{Arrival, DEPTH, Lines, Link, NUMBER_MASK};
use crate::wait::Doorbell;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// In any interleaving, each direction is a FIFO of `DEPTH` messages that keeps its data.
    #[test]
    fn behaves_as_two_bounded_queues(moves in prop::collection::vec((0..2usize, any::<bool>(), any::<bool>()), 0..400)) {
        // SAFETY: both are atomics and integers.
        let (lines, doorbell): (Lines, Doorbell) = unsafe { std::mem::zeroed() };
        lines.count_from(NUMBER_MASK - 9);
        let mut memory = [0u64; 2 * DEPTH];
        let base = memory.as_mut_ptr();
        let slots = std::array::from_fn(|slot| base.wrapping_add(slot).cast());
        // SAFETY: all of it outlives the links.
        let mut ends = [0, 1].map(|rank| unsafe { Link::new(rank, 1 - rank, &lines, slots, &doorbell, NUMBER_MASK - 9) });
        let mut queues = [VecDeque::new(), VecDeque::new()];
        for (value, (end, sends, inline)) in (1u64..).zip(moves) {
            if sends {
                let room = ends[end].room(inline);
                prop_assert_eq!(room.is_some(), queues[end].len() < DEPTH);
                if let Some(room) = room {
                    // SAFETY: a slot here is one word.
                    unsafe { room.cast::<u64>().write(value) };
                    ends[end].post(inline, 7);
                    queues[end].push_back(value);
                }
            } else if let Arrival::At(data) = ends[end].arrival(7) {
                prop_assert!(matches!(ends[end].arrival(8), Arrival::Mismatch));
                // SAFETY: as above.
                prop_assert_eq!(Some(unsafe { data.cast::<u64>().read() }), queues[1 - end].pop_front());
                ends[end].consume();
            } else {
                prop_assert!(queues[1 - end].is_empty());
            }
        }
    }
}
