//! Each thing that the compiler does, on a program that shows it.

use anyccl_plans::Plan;
use anyccl_plans::compose::{Collective, Composer};
use anyccl_plans::program::{Action, Step};

use super::{hierarchical, ring, round_trip, two_step};
use crate::support::lower_in_every_way;

#[track_caller]
fn compiled(composer: &Composer) -> Plan {
    round_trip(&composer.compile().unwrap())
}

/// Each block like `s rrs*2 @1 r`: counts above one follow a star, and `@` is a wait for that block.
fn blocks(plan: &Plan, rank: usize) -> Vec<String> {
    let word = |step: &Step| match &step.action {
        Action::Fold(fold) if fold.chunks > 1 => Some(format!("{}*{}", step.origin.name, fold.chunks)),
        Action::Fold(_) => Some(step.origin.name.into()),
        Action::Await { block, .. } => Some(format!("@{block}")),
        _ => None,
    };
    let blocks = plan.program().ranks[rank].blocks.iter();
    blocks.map(|steps| Vec::from_iter(steps.iter().filter_map(word)).join(" ")).collect()
}

fn scratch(plan: &Plan, rank: usize) -> usize {
    plan.program().ranks[rank].scratch_chunks
}

fn channels(plan: &Plan) -> Vec<usize> {
    let channels = plan.program().folds().filter_map(|(_, fold)| Some(fold.sends?.number));
    std::collections::BTreeSet::from_iter(channels).into_iter().collect()
}

#[test]
fn a_ring_is_one_block_of_fused_steps_with_no_scratch() {
    let plan = compiled(&ring(4, 1));
    for rank in 0..4 {
        assert_eq!((blocks(&plan, rank), scratch(&plan, rank)), (vec!["s rrs rrs rrcs rcs rcs r".into()], 0));
    }
}

#[test]
fn instances_have_their_own_blocks_and_channels() {
    let plan = compiled(&ring(3, 1).instances(2));
    assert_eq!(blocks(&plan, 0), ["s rrs rrcs rcs r"; 2]);
    assert_eq!((channels(&plan), plan.program().chunks), (vec![0, 1], Some(6)));
}

#[test]
fn a_sum_that_is_read_again_is_stored_as_it_is_passed_on() {
    let plan = Composer::custom("scan", 3, 1, 1);
    let sum = plan.input(0, 0).reduce_into(plan.input(1, 0));
    sum.reduce_into(plan.input(2, 0)).copy_to(plan.output(2, 0));
    assert_eq!(blocks(&compiled(&plan), 1), ["rrs"]);
    sum.copy_to(plan.output(1, 0));
    let plan = compiled(&plan);
    assert_eq!([blocks(&plan, 1), blocks(&plan, 2)], [["rrcs"], ["rrc"]]);
}

#[test]
fn relays_that_cross_get_channels_on_which_each_is_fused() {
    let plan = Composer::custom("fork", 4, 2, 1);
    plan.input(0, 0).send(1).copy_to(plan.output(2, 0));
    plan.input(0, 1).send(1).copy_to(plan.output(3, 0));
    // Chunks that are neighbours would share their first message.
    let apart = Composer::custom("fork", 4, 3, 1);
    apart.input(0, 0).send(1).copy_to(apart.output(2, 0));
    apart.input(0, 2).send(1).copy_to(apart.output(3, 0));
    assert_eq!(blocks(&compiled(&plan), 0), ["s*2"]);
    assert_eq!((blocks(&compiled(&apart), 1), channels(&compiled(&apart))), (vec!["rcs".into(); 2], vec![0, 1]));
}

#[test]
fn a_channel_that_is_asked_for_is_used_all_the_way() {
    let plan = Composer::new("chain", Collective::Broadcast, 3, 2).root(2).in_place();
    for (chunk, channel) in [(0, 3), (1, 5)] {
        plan.input(2, chunk).on(channel).copy_to(plan.output(1, chunk)).copy_to(plan.output(0, chunk));
    }
    let plan = compiled(&plan);
    assert_eq!((blocks(&plan, 1), channels(&plan), plan.proof().root), (vec!["rcs".into(); 2], vec![3, 5], 2));
}

fn direct_all_to_all(ranks: usize, chunks: usize, in_place: bool) -> Plan {
    let plan = Composer::new("direct", Collective::AllToAll, ranks, chunks);
    let plan = if in_place { plan.in_place() } else { plan };
    let mut arrivals = Vec::new();
    for (from, to) in (0..ranks * ranks).map(|pair| (pair / ranks, pair % ranks)) {
        let send = |at| (plan.input(from, to * chunks + at).send(to), plan.output(to, from * chunks + at));
        arrivals.extend((0..chunks).map(send));
    }
    arrivals.into_iter().for_each(|(arrived, output)| _ = arrived.copy_to(output));
    compiled(&plan)
}

#[test]
fn no_channel_has_more_peers_than_msccl_allows() {
    assert_eq!(channels(&direct_all_to_all(33, 1, false)), [0]);
    assert!(channels(&direct_all_to_all(34, 1, false)).len() > 1);
}

#[test]
fn contiguous_sends_and_copies_are_merged_up_to_the_limit() {
    assert_eq!(blocks(&direct_all_to_all(2, 2, false), 0), ["cpy*2", "s*2 r*2"]);
    assert_eq!(blocks(&direct_all_to_all(2, 100, false), 0), ["cpy*71 cpy*29", "s*71 s*29", "r*71 r*29"]);
}

#[test]
fn a_swap_in_place_goes_through_scratch() {
    let plan = direct_all_to_all(2, 5, true);
    assert_eq!((blocks(&plan, 0), scratch(&plan, 0)), (vec!["s*5".into(), "r*5 @0 cpy*5".into()], 5));
}

#[test]
fn scratch_is_laid_out_so_that_a_message_is_contiguous() {
    let plan = Composer::custom("collect", 5, 1, 3);
    // Neither these indices nor the order of arrival are those of the output.
    for (sender, index, output) in [(1, 70, 2), (2, 9, 0), (3, 500, 1)] {
        plan.input(sender, 0).copy_to(plan.scratch(0, index)).copy_to(plan.output(4, output));
    }
    let plan = compiled(&plan);
    assert_eq!((blocks(&plan, 0), scratch(&plan, 0)), (["r", "r", "r", "@0 @1 @2 s*3"].map(String::from).into(), 3));
}

#[test]
fn scratch_is_reused_once_its_value_is_dead() {
    let plan = Composer::custom("rally", 2, 1, 1);
    let ball = (1..=20).fold(plan.input(0, 0), |ball, hop| ball.copy_to(plan.scratch(hop % 2, hop)));
    ball.copy_to(plan.output(0, 0));
    let plan = compiled(&plan);
    assert_eq!([scratch(&plan, 0), scratch(&plan, 1)], [1, 1]);
}

#[test]
fn a_sum_accumulates_in_the_output_and_leaves_the_input_alone() {
    let plan = Composer::new("star", Collective::Reduce, 4, 1);
    let sum = (1..4).fold(plan.input(0, 0), |sum, rank| plan.input(rank, 0).reduce_into(sum));
    sum.copy_to(plan.output(0, 0));
    let plan = compiled(&plan);
    // The third conflicts with the first too, but the second has waited for that.
    assert_eq!((blocks(&plan, 0), scratch(&plan, 0)), (["rrc", "@0 rrc", "@1 rrc"].map(String::from).into(), 0));
}

#[test]
fn sums_round_as_often_as_they_were_written_to() {
    let sums = |is_one: bool| {
        let plan = Composer::custom("local", 2, 3, 1).in_place();
        let [first, second, third] = [0, 1, 2].map(|chunk| plan.input(0, chunk));
        if is_one {
            first.reduce_from([second, third])
        } else {
            first.reduce_from([second]).reduce_from([third])
        };
        let plan = compiled(&plan);
        assert_eq!(blocks(&plan, 0), ["re re"]);
        Vec::from_iter(plan.proof().dataflow.nodes.iter().map(|it| it.source.values().len()).filter(|&it| it > 0))
    };
    assert_eq!([sums(true), sums(false)], [vec![3], vec![2, 2]]);
}

#[test]
fn work_that_no_output_needs_is_dropped() {
    let plan = Composer::custom("idle", 2, 1, 1);
    plan.input(0, 0).send(1).send(0);
    assert_eq!(compiled(&plan).program().steps().count(), 0);
}

#[test]
fn blocks_that_would_deadlock_in_bounded_fifos_are_split() {
    let circle = |chunks: usize| {
        let plan = Composer::custom("circle", 3, chunks, chunks);
        for rank in 0..3 {
            plan.input(rank, 0..chunks).on(0).send((rank + 1) % 3).copy_to(plan.output((rank + 2) % 3, 0..chunks));
        }
        blocks(&compiled(&plan), 0)
    };
    assert_eq!(circle(1), ["s rcs r"]);
    assert_eq!(circle(4), ["s*4 @1 s*4", "r*4 r*4"]);
}

#[test]
fn a_ring_of_long_messages_stays_fused_on_more_channels() {
    let plan = compiled(&ring(4, 3));
    assert_eq!((channels(&plan).len(), scratch(&plan, 0)), (4, 0));
    assert_eq!(blocks(&plan, 0).concat().matches("rr").count(), 3);
    assert!(!blocks(&plan, 0).concat().contains('@'));
}

#[test]
fn a_message_from_the_output_needs_no_staging() {
    let plan = Composer::new("doubling", Collective::AllGather, 4, 1);
    (0..4).for_each(|rank| _ = plan.input(rank, 0).copy_to(plan.output(rank, rank)));
    for (distance, rank) in [1, 2].into_iter().flat_map(|distance| (0..4).map(move |rank| (distance, rank))) {
        let held = || rank / distance * distance..(rank / distance + 1) * distance;
        plan.output(rank, held()).copy_to(plan.output(rank ^ distance, held()));
    }
    let plan = compiled(&plan);
    assert_eq!((blocks(&plan, 0), scratch(&plan, 0)), (["cpy", "s r", "@0 @1 s*2 r*2"].map(String::from).into(), 0));
}

#[test]
fn the_two_step_all_to_all_crosses_between_nodes_once() {
    let plan = round_trip(&two_step::all_to_all(8, 8).unwrap());
    let sends =
        plan.program().folds().filter_map(|(origin, fold)| Some((origin.rank / 8, fold.sends?.peer / 8, fold.chunks)));
    assert_eq!(Vec::from_iter(sends.filter(|(from, to, _)| from != to).map(|(.., chunks)| chunks)), [8; 64 * 7]);
    // The collector's own chunk is copied beside those that it has received.
    assert_eq!((blocks(&plan, 0).concat().matches("cpy").count(), scratch(&plan, 0)), (8, 56));
}

#[test]
fn the_examples_are_right_in_every_shape() {
    for (nodes, gpus) in [(1, 1), (1, 3), (3, 1), (2, 2), (2, 4), (3, 3), (4, 8)] {
        let all_reduce = round_trip(&hierarchical::all_reduce(nodes, gpus).unwrap());
        assert_eq!(scratch(&all_reduce, 0), 0);
        for plan in [all_reduce, round_trip(&two_step::all_to_all(nodes, gpus).unwrap())] {
            if nodes * gpus < 10 {
                lower_in_every_way(&(plan.program().clone(), plan.proof().clone()));
            }
        }
    }
}
