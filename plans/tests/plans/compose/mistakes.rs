use anyccl_plans::compose::{Collective, Composer};

/// The mistake is so many lines above the caller.
#[track_caller]
fn refused(composer: &Composer, above: u32, words: &str) {
    let (mistake, here) = (composer.compile().expect_err(words), std::panic::Location::caller());
    let expected = format!("{}:{}:", here.file(), here.line() - above);
    assert!(mistake.to_string().starts_with(&expected) && mistake.to_string().contains(words), "{mistake}");
}

fn pair() -> Composer {
    Composer::new("pair", Collective::AllReduce, 2, 2)
}

#[test]
fn an_unwritten_chunk_cannot_be_read() {
    let plan = pair();
    plan.input(0, 0).copy_to(plan.scratch(0, 0));
    plan.scratch(0, 0..2).send(1);
    refused(&plan, 1, "unwritten: it reads scratch chunk 1 of rank 0");
    let plan = pair();
    plan.input(0, 0).reduce_into(plan.output(1, 0));
    plan.input(7, 0);
    refused(&plan, 2, "unwritten: it reads output chunk 0 of rank 1");
}

#[test]
fn a_stale_handle_names_the_line_that_overwrote_it() {
    let plan = pair().in_place();
    let old = plan.input(0, 1);
    plan.input(1, 1).reduce_into(plan.output(0, 1));
    let writer = format!("{}:{}:", file!(), line!() - 1);
    old.reduce_into(plan.input(1, 1));
    refused(&plan, 1, &format!("stale: it reads input chunk 1 of rank 0 through a handle from before {writer}"));
}

#[test]
fn a_wrong_result_points_at_its_last_write() {
    for instances in [1, 3] {
        let plan = pair().in_place().instances(instances);
        let sum = plan.input(0, 0..2).reduce_into(plan.input(1, 0..2));
        sum.part(0).copy_to(plan.input(0, 0));
        sum.part(1).reduce_into(plan.input(0, 1));
        refused(&plan, 1, "wrong result: output chunk 1 of rank 0 ends up as in0[1] + in0[1] + in1[1], not the sum");
    }
    let plan = Composer::new("nothing", Collective::AllGather, 2, 1);
    refused(&plan, 1, "output chunk 0 of rank 0 ends up as whatever was there");
}

#[test]
fn a_custom_collective_is_held_to_what_it_expects() {
    let plan = Composer::custom("shift", 2, 3, 2);
    let sum = plan.input(0, 1..3).reduce_into(plan.input(1, 0..2)).expect([(1, 0), (0, 1)]);
    plan.compile().unwrap();
    sum.expect([(0, 0), (1, 0)]);
    refused(&plan, 1, "input chunk 0 of rank 1 ends up as in0[1] + in1[0], not in0[0] + in1[0]");
}

#[test]
fn indices_are_checked_where_they_are_written() {
    let check = |words, line, mistake: fn(&Composer)| {
        let plan = pair();
        mistake(&plan);
        let mistake = plan.compile().unwrap_err();
        assert!(mistake.at.line() == line && mistake.to_string().contains(words), "{mistake}");
    };
    check("rank 2 is not among the 2 ranks", line!(), |plan| _ = plan.input(2, 0));
    check("rank 9 is not among the 2 ranks", line!(), |plan| _ = plan.input(0, 0).send(9));
    check("no chunk 2, since the output of rank 1 has 2", line!(), |plan| _ = plan.output(1, 2));
    check("no chunks 1..3", line!(), |plan| _ = plan.input(0, 1..3));
    check("the range 1..1 is empty", line!(), |plan| _ = plan.input(0, 1..1));
    check("the scratch of rank 0 has 65536", line!(), |plan| _ = plan.scratch(0, usize::MAX).send(1));
    check("the scratch of rank 0 has 65536", line!(), |plan| _ = plan.scratch(0, 0..usize::MAX).send(1).send(0));
    check("no chunk 1, since the handle has 1", line!(), |plan| _ = plan.input(0, 0).part(1));
    check("channel 5000", line!(), |plan| _ = plan.input(0, 0).on(5000));
    check("has 2 chunks, and the destination 1", line!(), |it| _ = it.input(0, 0..2).copy_to(it.output(0, 0)));
    check("different composers", line!(), |plan| _ = pair().input(0, 0).reduce_into(plan.input(1, 0)));
}

#[test]
fn absurd_shapes_are_refused_at_once() {
    refused(&Composer::new("", Collective::AllReduce, 0, 1), 0, "1 to 1024 ranks, not 0");
    refused(&Composer::new("", Collective::AllToAll, usize::MAX, 1), 0, "1 to 1024 ranks");
    refused(&Composer::new("", Collective::AllToAll, 4, usize::MAX), 0, "the limit is 65536");
    refused(&Composer::new("", Collective::Barrier, 2, 1), 0, "a barrier cannot be composed");
    refused(&Composer::custom("", 2, 0, 1), 0, "at least one chunk");
    refused(&pair().instances(0), 0, "one instance");
    refused(&pair().root(1), 0, "all_reduce has no root");
    refused(&pair().bytes(0..=0), 0, "empty");
    refused(&Composer::new("", Collective::Gather, 2, 1).root(2), 0, "root 2 is not among");
    let late = pair();
    late.input(0, 0).send(1);
    refused(&late.in_place(), 0, "`in_place` must come before");
}
