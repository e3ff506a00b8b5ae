//! The safe API's operations, and the lengths that they ask for.

use anyccl::{Buffer, DataType, Error, Op, Operation};
use anyccl_cli::reference::{Operator, Trial};
use anyhow::Result;
use itertools::{Itertools, iproduct};

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: each_matches_the_reference, uneven_counts_may_be_zero, mistakes_are_named);

/// A buffer that a rank does not use is empty.
fn each_matches_the_reference(platform: Platform) -> Result<()> {
    for ranks in [1, 3] {
        let ranks = communicators(platform, ranks, &loopback())?;
        let operators = [Operator::Max, Operator::MulSum, Operator::DeviceMulSum];
        for (count, operator) in [0, 1, 101].into_iter().zip(operators).chain([(5, Operator::Avg)]) {
            let trials = of_counts(DataType::I32, &[count]).flat_map(in_place_and_not).collect_vec();
            run_together(iproduct!(trials, &ranks).map(|(it, rank)| (rank, Trial { operator, root: count, ..it })))?;
        }
    }
    Ok(())
}

/// Ungrouped, with a thread for each rank.
fn uneven_counts_may_be_zero(platform: Platform) -> Result<()> {
    on_each(&communicators(platform, 3, &loopback())?, |rank| {
        let (own, device) = (rank.rank(), rank.device());
        let (counts, value) = ([2, 0, 1], own as i32 + 1);
        let mut gathered = filled(rank, 0, 3)?;
        rank.run(Operation::all_gather_v(&filled(rank, value, counts[own])?, &mut gathered, &counts))?;
        assert_eq!(gathered.to_vec()?, [1, 1, 3]);

        let mut share = filled(rank, 0, counts[own])?;
        rank.run(Operation::reduce_scatter_v(&gathered, &mut share, &counts, Op::Sum))?;
        assert_eq!(share.to_vec()?, [&[3, 3][..], &[], &[9]][own]);

        // Only rank 1 sends, and nothing to itself.
        let (sent, received) = (if own == 1 { counts } else { [0; 3] }, [0, counts[own], 0]);
        let input = Buffer::from_slice(device, &[7, 8, 9][..sent.iter().sum()])?;
        rank.run(Operation::all_to_all_v(&input, &sent, &mut share, &received))?;
        assert_eq!(share.to_vec()?, [&[7, 8][..], &[], &[9]][own]);
        Ok(())
    })
}

#[track_caller]
fn assert_refused(outcome: anyccl::Result<()>, words: &str) {
    assert!(matches!(outcome, Err(Error::InvalidArgument(_))), "{words}: {outcome:?}");
    fails_with(outcome, words);
}

fn mistakes_are_named(platform: Platform) -> Result<()> {
    let ranks = pair(platform, &loopback())?;
    let (rank, four) = (&ranks[0], &filled(&ranks[0], 1, 4)?);
    let (mut five, mut eight) = (filled(rank, 2, 5)?, filled(rank, 2, 8)?);
    macro_rules! refused {
        ($($name:ident $arguments:tt $(.$method:ident($argument:expr))? => $words:literal,)*) => {
            $(assert_refused(rank.run(Operation::$name $arguments $(.$method($argument))?), $words);)*
        };
    }
    refused! {
        all_reduce(four, &mut five, Op::Sum) => "the output has 5 elements, where 1 x 4 are needed",
        broadcast(four, &mut five, 0) => "the output has 5 elements, where 1 x 4",
        reduce(four, &mut five, Op::Sum, 0) => "the output has 5 elements, where 1 x 4",
        all_gather(four, &mut five) => "the output has 5 elements, where 2 x 4",
        reduce_scatter(four, &mut five, Op::Sum) => "the output has 5 elements, where 1 x 2",
        all_to_all(four, &mut eight) => "the output has 8 elements, where 2 x 2",
        gather(four, &mut five, 0) => "the output has 5 elements, where 2 x 4",
        scatter(four.view(..3), &mut five, 0) => "the input has 3 elements, where 2 x 1",
        all_gather_in_place(&mut five) => "the buffer has 5 elements, where 2 x 2",
        reduce_scatter_in_place(&mut five, Op::Sum) => "the buffer has 5 elements",
        all_to_all_in_place(&mut five) => "the buffer has 5 elements",
        gather_in_place(&mut five, 0) => "the buffer has 5 elements",
        scatter_in_place(&mut five, 0) => "the buffer has 5 elements",
        all_gather_v(four, &mut five, &[4, 1, 0]) => "there are 3 counts for 2 ranks",
        all_gather_v(four, &mut five, &[3, 2]) => "the input has 4 elements, and the counts say 3",
        all_gather_v_in_place(&mut five, &[usize::MAX, 6]) => "has 5 elements, and the counts say",
        reduce_scatter_v(four, &mut five, &[1, 3], Op::Sum) => "the output has 5 elements, and the counts say 1",
        reduce_scatter_v_in_place(&mut five, &[1, 3], Op::Sum) => "has 5 elements, and the counts say 4",
        all_to_all_v(four, &[2, 2], &mut five, &[2, 2]) => "the output has 5 elements, and the counts say 4",
        broadcast_in_place(&mut five, 2) => "root 2 is not among the 2 ranks",
        gather_in_place(&mut eight, usize::MAX) => "is not among the 2 ranks",
        send(four, 2) => "peer 2 is not among the 2 ranks",
        recv(&mut five, 9) => "peer 9 is not among the 2 ranks",
        all_reduce_in_place(&mut five, Op::Max).scaled_by(2) => "only a sum can be pre-multiplied",
        all_gather_in_place(&mut eight).scaled_by(2) => "only a sum can be pre-multiplied",
        all_reduce_in_place(&mut five, Op::Sum).scaled_by(2f32) => "the factor is f32 and the data i32",
        all_reduce_in_place(&mut five, Op::Sum).scaled_by_element(four) => "the factor must be one element",
    }
    assert_all(&five, 2);
    assert_all(&eight, 2);
    assert_usable(&ranks)
}
