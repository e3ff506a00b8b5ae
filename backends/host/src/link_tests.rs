use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;

use proptest::prelude::*;

use crate::inbox::Layout;
use crate::link::{Arrival, DEPTH, INLINE_BYTES, Lines, Link, NUMBER_MASK, Size};
use crate::queue::{self, Belt};
use crate::wait::Doorbell;

const SLOT_BYTES: usize = 5000;

/// Both ends of a link, and what each has sent that the other has yet to receive.
struct Pair<'a> {
    ends: &'a mut [Link; 2],
    sent: [VecDeque<Vec<u8>>; 2],
    messages: u8,
}

impl Pair<'_> {
    fn with(body: impl FnOnce(Pair<'_>)) {
        // SAFETY: both are atomics and integers.
        let (lines, doorbell): (Lines, Doorbell) = unsafe { std::mem::zeroed() };
        let (first, lap) = (NUMBER_MASK - 9, Layout::QUEUE_LAP);
        lines.count_from(first);
        let mut memory = vec![0u8; 2 * DEPTH * SLOT_BYTES];
        let base = memory.as_mut_ptr();
        let slots = std::array::from_fn(|slot| base.wrapping_add(slot * SLOT_BYTES));
        let words = [(); 2].map(|()| Vec::from_iter((0..Belt::words_for(lap)).map(|_| AtomicU64::new(0))));
        // SAFETY: all of it outlives the links.
        let ends = &mut [0, 1].map(|rank| unsafe {
            let belts = [0, 1].map(|end| Belt::new(words[end].as_ptr(), lap, &lines.freed[end].0));
            Link::new(rank, 1 - rank, &lines, slots, belts, &doorbell, first)
        });
        body(Pair { ends, sent: Default::default(), messages: 0 });
    }

    fn send(&mut self, end: usize, bytes: usize) -> bool {
        let size = if bytes <= INLINE_BYTES { Size::Inline(bytes) } else { Size::Bytes(bytes) };
        let Some(room) = self.ends[end].room(size) else {
            assert!(self.sent[end].len() >= DEPTH, "schedules rely on that many");
            return false;
        };
        self.messages = self.messages.wrapping_add(1);
        let data = vec![self.messages; bytes];
        // SAFETY: the room is that long.
        unsafe { room.copy_from_nonoverlapping(data.as_ptr(), bytes) };
        self.ends[end].post(7);
        self.sent[end].push_back(data);
        true
    }

    fn receive(&mut self, end: usize) {
        match (self.ends[end].arrival(7), self.sent[1 - end].pop_front()) {
            (Arrival::At(data), Some(sent)) => {
                assert!(matches!(self.ends[end].arrival(8), Arrival::Mismatch));
                // SAFETY: the message is that long.
                assert!(unsafe { std::slice::from_raw_parts(data, sent.len()) } == sent);
                self.ends[end].consume();
            }
            (Arrival::NotYet, None) => {}
            (_, sent) => panic!("the arrival is not {sent:?}"),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// In any interleaving of bursts, each direction is a FIFO that keeps its data.
    #[test]
    fn behaves_as_two_bounded_queues(bursts in prop::collection::vec(
        (0..2usize, prop::option::of(prop_oneof![0..24usize, 0..600usize, 3900..4200usize]), prop_oneof![1..3, 1..60]),
        0..200,
    )) {
        Pair::with(|mut pair| {
            for (end, bytes, length) in bursts {
                (0..length).for_each(|_| match bytes {
                    Some(bytes) => _ = pair.send(end, bytes),
                    None => pair.receive(end),
                });
            }
        });
    }
}

#[test]
fn a_sender_of_short_messages_runs_far_ahead_but_within_the_journal() {
    Pair::with(|mut pair| {
        let short = (0..).take_while(|_| pair.send(0, 8)).count();
        let long = (0..).take_while(|_| pair.send(0, SLOT_BYTES)).count();
        assert_eq!((short, long), (112, DEPTH - 2));
        assert!(queue::DEPTH + DEPTH < anyccl_core::journal::CPU_DEPTH.0);
    });
}
