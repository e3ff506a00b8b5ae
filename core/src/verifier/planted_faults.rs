//! Each test breaks sound plans, and expects the verifier to say how and where.

use super::Defect::*;
use super::*;
use crate::Algorithm::{Bruck, HalvingDoubling, OneShot, Pairwise, Ring, SplitTree, Tree, TwoShot};
use crate::Collective::*;
use crate::algorithms::plan;
use crate::primitives::*;
use crate::schedule::Operand::{Fifo, Local, Peer, Scratch};
use crate::schedule::Step;
use crate::{Islands, Protocol};

struct Subject {
    claim: Claim,
    plans: Vec<Plan>,
    room: usize,
}

fn choice(collective: Collective, staged: Algorithm) -> Choice {
    Choice { collective, root: 0, staged, protocol: Protocol::Simple, direct: None, scaling: Scaling::None }
}

fn sound(choice: Choice, ranks: usize) -> Subject {
    let islands = Islands::new(vec![0; ranks]);
    let plans = (0..ranks).map(|rank| plan(choice, rank, &islands)).collect();
    let subject = Subject { claim: choice.into(), plans, room: 2 };
    assert_eq!(subject.verdict(), Ok(()));
    subject
}

fn staged(collective: Collective, algorithm: Algorithm, ranks: usize) -> Subject {
    sound(choice(collective, algorithm), ranks)
}

fn direct(collective: Collective, algorithm: Algorithm, ranks: usize) -> Subject {
    sound(Choice { direct: Some(algorithm), ..choice(collective, algorithm) }, ranks)
}

fn scaled(scaling: Scaling, algorithm: Algorithm, ranks: usize) -> Subject {
    sound(Choice { scaling, ..choice(AllReduce, algorithm) }, ranks)
}

impl Subject {
    /// Changes a rank's direct schedule or, if it has none, its staged one.
    fn schedule(mut self, rank: usize, change: impl FnOnce(&mut Schedule)) -> Self {
        let Plan { staged, direct } = &mut self.plans[rank];
        change(direct.as_mut().unwrap_or(staged));
        self
    }

    fn every_schedule(self, change: impl Fn(usize, &mut Schedule)) -> Self {
        (0..self.plans.len()).fold(self, |subject, rank| subject.schedule(rank, |schedule| change(rank, schedule)))
    }

    fn lane(self, rank: usize, change: impl FnOnce(&mut Lane)) -> Self {
        self.schedule(rank, |schedule| change(&mut schedule.lanes[0]))
    }

    fn step(self, rank: usize, step: usize, change: impl FnOnce(&mut Step)) -> Self {
        self.lane(rank, |lane| change(&mut lane.tiled[step]))
    }

    fn verdict(&self) -> Result<(), Box<Flaw>> {
        verify(self.claim, &self.plans, self.room)
    }

    #[track_caller]
    fn has(&self, site: Site, defect: Defect) -> Flaw {
        let flaw = *self.verdict().expect_err("the fault goes unnoticed");
        assert_eq!((flaw.site, &flaw.defect), (site, &defect), "{flaw}");
        flaw
    }
}

fn step_of(rank: usize, step: usize) -> Site {
    Site { rank, lane: Some(0), step: Some(Position::Tiled(step)), tile: None }
}

/// In the first tile.
fn run_of(rank: usize, step: usize) -> Site {
    Site { tile: Some(0), ..step_of(rank, step) }
}

fn closing_of(rank: usize, step: usize) -> Site {
    Site { step: Some(Position::Closing(step)), ..step_of(rank, step) }
}

fn contents(chunk: usize, ranks: impl IntoIterator<Item = usize>) -> Contents {
    Contents { chunk, ranks: ranks.into_iter().collect() }
}

mod results {
    use super::*;

    #[test]
    fn a_missing_contribution() {
        let subject = staged(Reduce, Ring, 5).lane(2, |lane| lane.tiled = vec![fold([fifo(3)], [fifo(1)])]);
        let defect = WrongOutput { chunk: 0, found: contents(0, [0, 1, 3, 4]), expected: contents(0, 0..5) };
        assert_eq!(
            subject.has(run_of(0, 0), defect).to_string(),
            "rank 0, lane 0, step 0, tile 0: output chunk 0 ends up with input chunk 0 of ranks 0-1, 3-4 instead of \
             input chunk 0 of ranks 0-4 (staged schedule, out of place, 1 tile, FIFO room 2)"
        );
    }

    #[test]
    fn a_contribution_counted_twice() {
        let subject = staged(Reduce, Ring, 70).step(65, 0, |step| step.folds[0].sources.push(Local(input(0))));
        subject.has(run_of(65, 0), CountsTwice { rank: 65, chunk: 0 });
    }

    #[test]
    fn a_reduction_of_different_blocks() {
        let subject = staged(ReduceScatter, Ring, 3).step(1, 2, |step| step.folds[0].sources[1] = Local(input(2)));
        subject.has(run_of(1, 2), MixesChunks(1, 2));
    }

    #[test]
    fn a_reduction_in_a_broadcast() {
        let subject = staged(Broadcast, OneShot, 2).step(0, 0, |step| step.folds[0].sources.push(Local(input(0))));
        subject.has(run_of(0, 0), Reduces);
    }

    #[test]
    fn a_block_sent_to_the_wrong_rank() {
        let subject = staged(Scatter, OneShot, 3).step(0, 0, |step| step.folds[0].sources[0] = Local(input(2)));
        subject.has(run_of(1, 0), WrongOutput { chunk: 0, found: contents(2, [0]), expected: contents(1, [0]) });
    }

    #[test]
    fn an_output_that_is_never_written() {
        let subject = staged(Scatter, OneShot, 3).lane(0, |lane| lane.tiled.truncate(1));
        subject.has(Site { tile: Some(0), ..Site::of_rank(0) }, OutputMissing(0));
    }

    #[test]
    fn a_block_overwritten_in_place_before_it_has_left() {
        let subject = staged(AllToAll, Pairwise, 2).lane(0, |lane| lane.tiled.swap(1, 2));
        let defect = WrongOutput { chunk: 0, found: contents(0, [1]), expected: contents(1, [0]) };
        assert!(subject.has(run_of(1, 2), defect).scenario.unwrap().in_place);
    }

    #[test]
    fn ranks_that_sum_in_different_orders() {
        let mut subject = staged(AllReduce, OneShot, 3).step(2, 1, |step| step.folds[0].sources.swap(1, 2));
        subject.has(run_of(2, 1), NotReproducible(0));
        subject.claim.staged_is_reproducible = false;
        subject.has(run_of(2, 1), BitsDiffer(0));
    }

    #[test]
    fn a_ring_that_claims_to_be_reproducible() {
        let mut subject = direct(AllReduce, Ring, 3);
        subject.claim.direct_is_reproducible = true;
        assert!(subject.has(run_of(1, 1), NotReproducible(2)).is_direct);
    }
}

mod scaling {
    use super::*;

    #[test]
    fn an_input_that_is_not_scaled() {
        let subject = scaled(Scaling::Inputs, OneShot, 2).step(0, 0, |step| step.scales = false);
        subject.has(run_of(1, 2), Unscaled(contents(0, [0])));
        let alone = scaled(Scaling::Inputs, OneShot, 1).step(0, 0, |step| step.scales = false);
        alone.has(run_of(0, 0), Unscaled(contents(0, [0])));
    }

    #[test]
    fn an_input_that_is_scaled_twice() {
        let subject = scaled(Scaling::Inputs, OneShot, 1).lane(0, |lane| {
            lane.tiled.push(Step { scales: true, ..copy(output(0), output(0)) });
        });
        subject.has(run_of(0, 1), ScalesWrongly(contents(0, [0])));
    }

    #[test]
    fn an_input_that_a_peer_scales() {
        let subject = scaled(Scaling::Inputs, OneShot, 2)
            .step(0, 0, |step| step.scales = false)
            .step(1, 1, |step| step.folds[0].sources[0] = fifo(0));
        subject.has(run_of(1, 1), ScalesWrongly(contents(0, [0])));
    }

    #[test]
    fn inputs_that_are_scaled_together() {
        let subject = scaled(Scaling::Inputs, OneShot, 2).step(1, 2, |step| step.scales = true);
        subject.has(run_of(1, 2), ScalesWrongly(contents(0, 0..2)));
    }

    #[test]
    fn a_result_that_is_scaled_early_or_late_or_never() {
        let toggled = |step| scaled(Scaling::Result, Ring, 3).step(1, step, |step| step.scales ^= true);
        toggled(1).has(run_of(1, 1), ScalesWrongly(contents(2, 0..2)));
        toggled(2).has(run_of(1, 2), Unscaled(contents(1, 0..3)));
        toggled(3).has(run_of(1, 3), ScalesWrongly(contents(0, 0..3)));
    }

    #[test]
    fn a_plain_sum_that_scales() {
        let subject = staged(AllReduce, OneShot, 2).step(1, 1, |step| step.scales = true);
        subject.has(run_of(1, 1), ScalesWrongly(contents(0, 0..2)));
    }
}

mod accesses {
    use super::*;

    #[test]
    fn a_read_of_output_that_nothing_has_written() {
        let subject = staged(AllGather, Bruck, 4).lane(0, |lane| lane.tiled.swap(0, 1));
        subject.has(run_of(0, 0), Uninitialised(Local(output(0))));
    }

    fn through_scratch(steps: [Step; 2]) -> Subject {
        staged(AllReduce, OneShot, 1).schedule(0, |it| (it.scratch, it.lanes[0].tiled) = (1, steps.into()))
    }

    #[test]
    fn scratch_that_is_kept_for_the_next_turn() {
        let (store, load) = (fold([Local(input(0))], [Scratch(0)]), fold([Scratch(0)], [Local(output(0))]));
        assert_eq!(through_scratch([store.clone(), load.clone()]).verdict(), Ok(()));
        through_scratch([load.lagging(1), store]).has(run_of(0, 0), Uninitialised(Scratch(0)));
    }

    #[test]
    fn a_message_that_is_taken_for_another_tile() {
        let subject = staged(Broadcast, Ring, 2)
            .lane(0, |lane| lane.tiled.push(send(input(0), 1).lagging(2)))
            .lane(1, |lane| lane.tiled.push(recv(0, output(0))));
        subject.has(run_of(1, 1), WrongTile { operand: fifo(0), actual: 1 });
    }

    #[test]
    fn a_write_to_the_input() {
        let subject = staged(AllReduce, OneShot, 2).step(1, 1, |step| step.folds[0].destinations.push(Local(input(0))));
        subject.has(step_of(1, 1), WritesInput(Local(input(0))));
    }

    #[test]
    fn a_buffer_that_the_call_does_not_have() {
        let subject = staged(Reduce, Ring, 3).step(1, 0, |step| step.folds[0].destinations.push(Local(output(0))));
        subject.has(step_of(1, 0), UnusedBuffer(Local(output(0))));
        let subject = direct(Broadcast, TwoShot, 3).step(1, 0, |step| step.folds[0].sources[0] = Peer(2, input(1)));
        subject.has(step_of(1, 0), UnusedBuffer(Peer(2, input(1))));
    }

    #[test]
    fn a_chunk_past_the_footprint() {
        let subject = staged(AllGather, OneShot, 3).step(2, 0, |step| step.folds[0].sources[0] = Local(input(1)));
        subject.has(step_of(2, 0), OutOfRange { operand: Local(input(1)), limit: 1 });
    }

    #[test]
    fn a_fold_with_the_length_of_another_chunk() {
        let subject = staged(AllReduce, Ring, 3).step(0, 0, |step| step.folds[0].extent = 0);
        subject.has(step_of(0, 0), LengthsDiffer { extent: 0, operand: Local(input(2)), actual: 2 });
        let subject = staged(AllGather, Ring, 3).step(0, 0, |step| step.folds[0].extent = 3);
        subject.has(step_of(0, 0), NoSuchExtent { extent: 3, chunks: 3 });
    }

    #[test]
    fn a_part_with_the_length_of_another_chunk() {
        let subject = staged(AllReduce, Ring, 3).step(0, 0, |step| *step = send(input(1), 1));
        subject.has(run_of(1, 1), LengthsDiffer { extent: 2, operand: fifo(0), actual: 1 });
    }
}

mod progress {
    use super::*;

    fn blocked(site: Site, need: Need, peer: usize) -> Blocked {
        Blocked { site, need, peer }
    }

    #[test]
    fn ranks_that_all_receive_first() {
        let subject = staged(AllReduce, OneShot, 2).every_schedule(|_, it| it.lanes[0].tiled.reverse());
        let cycle = vec![blocked(run_of(0, 0), Need::Message, 1), blocked(run_of(1, 0), Need::Message, 0)];
        subject.has(run_of(0, 0), Deadlock(cycle));
    }

    #[test]
    fn a_step_that_sends_what_it_waits_for() {
        let subject = staged(Barrier, OneShot, 2).every_schedule(|_, it| {
            it.lanes[0].tiled = vec![together(it.lanes[0].tiled.clone())];
        });
        let cycle = vec![blocked(run_of(0, 0), Need::Message, 1), blocked(run_of(1, 0), Need::Message, 0)];
        subject.has(run_of(0, 0), Deadlock(cycle));
    }

    #[test]
    fn a_lag_that_needs_more_room_than_there_is() {
        let mut subject = staged(AllReduce, OneShot, 2).every_schedule(|_, it| it.lanes[0].tiled[1].lag = 2);
        let full = |rank| blocked(Site { tile: Some(2), ..step_of(rank, 0) }, Need::Room, 1 - rank);
        subject.has(full(0).site, Deadlock(vec![full(0), full(1)]));
        subject.room = 4;
        assert_eq!(subject.verdict(), Ok(()));
    }

    #[test]
    fn a_split_tree_whose_lag_shrinks_towards_the_leaves() {
        let subject = staged(AllReduce, SplitTree, 7).step(1, 1, |step| step.lag = 9);
        let flaw = subject.verdict().unwrap_err();
        assert!(matches!(flaw.defect, Deadlock(_)) && flaw.scenario.unwrap().tiles > 2, "{flaw}");
    }

    #[test]
    fn a_closing_signal_that_is_missing() {
        let subject = direct(Gather, OneShot, 2).lane(1, |lane| drop(lane.closing.remove(0)));
        let flaw = subject.has(closing_of(0, 1), Deadlock(vec![blocked(closing_of(0, 1), Need::Message, 1)]));
        assert!(flaw.to_string().contains("closing step 1 waits for a message from rank 1, which has ended"), "{flaw}");
    }

    #[test]
    fn a_lane_that_talks_to_another_lane() {
        let subject = staged(AllReduce, Tree, 2).schedule(0, |it| it.lanes.swap(0, 1));
        let cycle = vec![blocked(run_of(0, 0), Need::Message, 1), blocked(run_of(1, 0), Need::Message, 0)];
        subject.has(run_of(0, 0), Deadlock(cycle));
    }

    #[test]
    fn a_message_that_is_left_for_the_next_call() {
        let subject = staged(Broadcast, Ring, 3).step(2, 0, |step| step.signals.push(0));
        subject.has(run_of(2, 0), MessageLeft(0));
    }

    #[test]
    fn a_signal_in_every_tile_that_is_awaited_once() {
        let subject = staged(Barrier, OneShot, 2).lane(0, |lane| lane.closing = lane.tiled.split_off(1));
        assert_eq!(subject.has(Site { tile: Some(1), ..step_of(1, 0) }, MessageLeft(0)).scenario.unwrap().tiles, 2);
    }

    #[test]
    fn a_message_with_a_part_too_few() {
        let subject = staged(AllGather, Bruck, 4).step(2, 3, |step| step.folds.truncate(1));
        subject.has(run_of(0, 4), PartsDiffer { sender: run_of(2, 3), sent: 1, taken: 2 });
    }

    #[test]
    fn a_barrier_with_a_round_too_few() {
        let subject = staged(Barrier, Bruck, 5).every_schedule(|_, it| it.lanes[0].tiled.truncate(4));
        subject.has(Site::of_rank(0), LeavesBarrier(1));
    }
}

mod races {
    use super::*;

    #[test]
    fn an_owner_that_leaves_while_a_peer_reads_its_input() {
        let subject = direct(Scatter, OneShot, 2).every_schedule(|_, it| it.lanes[0].closing.clear());
        assert!(subject.has(run_of(1, 0), OutlivesCall(Peer(0, input(1)))).is_direct);
    }

    #[test]
    fn a_signal_that_comes_before_the_write() {
        let subject = direct(Gather, OneShot, 2)
            .lane(0, |lane| (lane.tiled, lane.closing) = ([&lane.tiled[..], &[wait([1])]].concat(), Vec::new()))
            .lane(1, |lane| (lane.tiled, lane.closing) = ([&[signal([0])], &lane.tiled[..]].concat(), Vec::new()));
        subject.has(run_of(1, 1), OutlivesCall(Peer(0, output(1))));
    }

    #[test]
    fn a_credit_orders_only_with_the_room_that_needs_it() {
        let (signals, waits) = (vec![signal([1]); 3], vec![wait([0]); 3]);
        let mut subject =
            direct(Gather, OneShot, 2).lane(0, |lane| lane.closing = signals).lane(1, |lane| lane.closing = waits);
        assert_eq!(subject.verdict(), Ok(()));
        subject.room = 4;
        subject.has(run_of(1, 0), OutlivesCall(Peer(0, output(1))));
    }

    #[test]
    fn two_ranks_that_write_one_chunk() {
        let subject =
            direct(Gather, OneShot, 2).lane(0, |lane| lane.tiled.push(fold([Peer(1, input(0))], [Local(output(1))])));
        subject.has(run_of(0, 1), Race { operand: Local(output(1)), other: run_of(1, 0) });
    }

    #[test]
    fn a_read_that_does_not_wait_for_the_write() {
        let subject = direct(AllGather, OneShot, 2).step(0, 0, |step| step.folds[0].sources[0] = Peer(1, output(1)));
        subject.has(run_of(0, 0), Race { operand: Peer(1, output(1)), other: run_of(1, 0) });
    }

    #[test]
    fn a_write_in_place_to_what_a_peer_reads() {
        let subject = direct(ReduceScatter, OneShot, 2)
            .every_schedule(|_, it| it.scratch = 1)
            .lane(1, |lane| lane.tiled.push(fold([Peer(0, input(0))], [Scratch(0)])));
        let flaw = subject.has(run_of(0, 0), Race { operand: Local(output(0)), other: run_of(1, 1) });
        assert!(flaw.scenario.unwrap().in_place);
    }

    #[test]
    fn packets_order_nothing() {
        let subject = direct(AllReduce, Ring, 2).every_schedule(|_, it| it.protocol = Protocol::Ll);
        let flaw = subject.has(run_of(0, 1), Race { operand: Peer(1, output(0)), other: run_of(1, 0) });
        assert!(flaw.scenario.unwrap().in_place);
    }

    #[test]
    fn a_message_does_not_order_a_fold_that_has_no_part_in_it() {
        let (write, own) = (fold([Local(input(0))], [Peer(0, output(1))]), send(input(0), 0));
        let ending_with = |steps: Vec<Step>| {
            direct(Gather, OneShot, 2)
                .every_schedule(|_, it| (it.scratch, it.lanes[0].closing) = (1, Vec::new()))
                .lane(0, |lane| lane.tiled.push(fold([fifo(1)], [Scratch(0)])))
                .lane(1, |lane| lane.tiled = steps)
        };
        assert_eq!(ending_with(vec![write.clone(), own.clone()]).verdict(), Ok(()));
        ending_with(vec![together([write, own])]).has(run_of(1, 0), OutlivesCall(Peer(0, output(1))));
    }

    #[test]
    fn lanes_that_share_a_chunk() {
        let subject = staged(AllReduce, Tree, 2).schedule(0, |it| it.lanes[0].tiled.push(copy(input(1), output(1))));
        let second_lane = Site { lane: Some(1), ..run_of(0, 0) };
        subject.has(second_lane, Race { operand: Local(output(1)), other: run_of(0, 2) });
    }

    #[test]
    fn folds_of_one_step_that_depend_on_each_other() {
        let subject = staged(AllGather, Bruck, 2).lane(0, |lane| {
            let joined = together(lane.tiled.drain(..2));
            lane.tiled.insert(0, joined);
        });
        subject.has(run_of(0, 0), FoldsRace(Local(output(0))));
    }
}

mod form {
    use super::*;

    #[test]
    fn sizes_that_differ_between_ranks() {
        let differs = |name, change: fn(&mut Schedule)| {
            staged(AllReduce, Ring, 3).schedule(2, change).has(Site::of_rank(2), RanksDiffer(name));
        };
        differs("chunks", |it| it.chunks += 1);
        differs("parts", |it| it.parts += 1);
        differs("scratch", |it| it.scratch += 1);
        differs("lanes", |it| it.lanes.push(Lane::default()));
        differs("protocol", |it| it.protocol = Protocol::Ll);
    }

    #[test]
    fn sizes_that_fit_no_call() {
        staged(AllReduce, Ring, 2).every_schedule(|_, it| it.parts = 0).has(Site::of_rank(0), Lacks("parts"));
        staged(Gather, OneShot, 2).every_schedule(|_, it| it.chunks = 3).has(Site::of_rank(0), ChunksAreNotBlocks(3));
    }

    #[test]
    fn a_root_that_is_no_rank() {
        let mut subject = staged(Broadcast, Ring, 2);
        subject.claim.root = 2;
        subject.has(Site::of_rank(2), NoSuchCollective { collective: Broadcast, ranks: 2 });
    }

    #[test]
    fn a_rank_that_makes_no_offer() {
        let mut subject = direct(AllReduce, TwoShot, 3);
        subject.plans[1].direct = None;
        subject.has(Site::of_rank(1), RanksDiffer("having a direct schedule"));
    }

    #[test]
    fn a_direct_schedule_with_more_lanes() {
        let subject = direct(AllReduce, TwoShot, 2).every_schedule(|_, it| it.lanes.push(Lane::default()));
        subject.has(Site::of_rank(0), LanesDiffer { staged: 1, direct: 2 });
    }

    #[test]
    fn two_messages_on_one_link() {
        staged(AllReduce, Ring, 3).step(0, 0, |step| step.signals.push(1)).has(step_of(0, 0), TwoMessages(1));
        staged(Barrier, OneShot, 3).step(0, 1, |step| step.waits.push(2)).has(step_of(0, 1), TwoMessages(2));
    }

    #[test]
    fn a_peer_that_is_none() {
        for peer in [1, 3] {
            staged(AllReduce, Ring, 3).step(1, 0, |step| step.waits.push(peer)).has(step_of(1, 0), NoSuchPeer(peer));
        }
    }

    #[test]
    fn parts_out_of_order_or_too_many() {
        let (subject, operand) = (|| staged(AllGather, HalvingDoubling, 4), Fifo { peer: 2, part: 1 });
        subject().step(0, 3, |step| step.folds.reverse()).has(step_of(0, 3), PartOutOfOrder { operand, due: 0 });
        subject().every_schedule(|_, it| it.parts = 1).has(step_of(0, 3), OutOfRange { operand, limit: 1 });
    }

    #[test]
    fn too_little_scratch() {
        let subject = staged(AllToAll, Bruck, 2).every_schedule(|_, it| it.scratch = 1);
        subject.has(step_of(0, 2), OutOfRange { operand: Scratch(1), limit: 1 });
    }

    #[test]
    fn folds_that_no_executor_runs() {
        let with = |change: fn(&mut Step)| staged(AllToAll, Bruck, 3).step(0, 5, change);
        with(|step| step.folds[1].destinations.push(Scratch(0))).has(step_of(0, 5), FoldsUnlike(1));
        with(|step| step.folds[0].sources.clear()).has(step_of(0, 5), Lacks("source in a fold"));
        with(|step| step.folds[0].destinations.clear()).has(step_of(0, 5), Lacks("destination in a fold"));
    }

    #[test]
    fn a_closing_step_that_folds() {
        let subject = staged(Scatter, OneShot, 2).lane(0, |lane| lane.closing = lane.tiled.split_off(1));
        subject.has(closing_of(0, 0), ClosingFolds);
    }

    #[test]
    fn a_staged_schedule_that_reaches_into_a_peer() {
        let subject = staged(Scatter, OneShot, 2).step(1, 0, |step| step.folds[0].sources[0] = Peer(0, input(1)));
        subject.has(step_of(1, 0), PeerInStaged(Peer(0, input(1))));
    }

    #[test]
    fn a_transfer_that_uses_the_opposite_link() {
        let pair = Islands::new([0, 0]);
        let (send, mut recv) =
            (plan(Choice { root: 1, ..choice(Send, OneShot) }, 0, &pair), plan(choice(Recv, OneShot), 1, &pair));
        assert_eq!(verify_transfer((0, &send), (1, &recv), 2), Ok(()));
        recv.staged.lanes[0].closing.push(signal([0]));
        let flaw = verify_transfer((0, &send), (1, &recv), 2).unwrap_err();
        assert_eq!((flaw.site, flaw.defect), (closing_of(1, 0), NoSuchPeer(0)));
    }
}
