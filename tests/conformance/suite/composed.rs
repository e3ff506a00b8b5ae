//! Plans written in Rust, on real ranks, and the command that shows plans.

// The examples name the crate that `anyccl` takes these from.
#[allow(dead_code)]
#[path = "../../../plans/examples/hierarchical_all_reduce.rs"]
mod hierarchical;
#[allow(dead_code)]
#[path = "../../../plans/examples/two_step_all_to_all.rs"]
mod two_step;

use anyccl::compose::{Collective, Composer};
use anyccl::{Buffer, Group, Op, Operation, Plan, Protocol};
use anyhow::Result;
use itertools::{Itertools, izip};

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: composed_plans_run);
run_on!([cpu]: show_prints_and_draws_the_rounds, show_draws_a_matrix_for_many_ranks);

fn composed_plans_run(platform: Platform) -> Result<()> {
    const BLOCK: usize = 3000;
    let ranks = communicators(platform, 4, &loopback())?;
    let value = |rank: usize, at: usize| (4 * at + rank) as i32;
    let shift = Composer::custom("shift", 4, 2, 2).instances(2);
    for rank in 0..4 {
        let sum = shift.input(rank, 0).reduce_into(shift.input((rank + 1) % 4, 1));
        sum.copy_to(shift.output((rank + 2) % 4, 0)).copy_to(shift.output((rank + 3) % 4, 1));
    }
    let shifted = |rank: usize, at: usize| {
        let (first, at) = ((rank + 2 - at / (2 * BLOCK)) % 4, at % (2 * BLOCK));
        value(first, at) + value((first + 1) % 4, at + 2 * BLOCK)
    };
    let cases: [(_, &dyn Fn(usize, usize) -> i32); 3] = [
        (hierarchical::all_reduce(2, 2)?, &|_, at| (0..4).map(|rank| value(rank, at)).sum()),
        (two_step::all_to_all(2, 2)?, &|rank, at| value(at / BLOCK, rank * BLOCK + at % BLOCK)),
        (shift.compile()?, &shifted),
    ];
    for (plan, expected) in cases {
        let input = |rank: usize| (0..4 * BLOCK).map(|at| value(rank, at)).collect_vec();
        let inputs: Vec<_> = (0..4).map(|rank| Buffer::from_slice(ranks[rank].device(), &input(rank))).try_collect()?;
        let mut outputs: Vec<_> = ranks.iter().map(|rank| filled(rank, -1, 4 * BLOCK)).try_collect()?;
        let calls = izip!(&ranks, &inputs, &mut outputs);
        Group::from_iter(calls.map(|(rank, input, output)| (rank, Operation::planned(&plan, input, output, Op::Sum))))
            .run()?;
        for (rank, output) in outputs.iter().enumerate() {
            assert!(output.to_vec()?.into_iter().eq((0..4 * BLOCK).map(|at| expected(rank, at))), "{plan:?}");
        }
    }
    Ok(())
}

fn show(plan: &Plan, flags: &str) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, plan.to_xml(Protocol::Simple)?)?;
    output(anyccl(&format!("plan show {flags}")).arg(file.path()))
}

fn show_prints_and_draws_the_rounds(_: Platform) -> Result<()> {
    let plan = Composer::new("<script>&", Collective::AllReduce, 3, 1).in_place();
    let sum = plan.input(0, 0).reduce_from([plan.input(1, 0), plan.input(2, 0)]);
    (1..3).for_each(|rank| _ = sum.copy_to(plan.output(rank, 0)));
    let plan = plan.compile()?;
    let expected = "<script>&: all_reduce of 3 ranks
4 transfers of 4 chunks in 2 rounds; a chunk is 1/1 of the larger buffer

rank  receives     sends
   0         2         2  1 to each of 1-2
   1         1         1  1 to 0
   2         1         1  1 to 0

2 is chunk 2, and + marks what the receiver reduces.
round 1
   1 → 0 [+0]
   2 → 0 [+0]
round 2
   0 → 1 [0], 2 [0]
";
    assert_eq!(show(&plan, "")?, expected);
    let drawing = show(&plan, "--svg")?;
    assert!(drawing.contains(">&lt;script&gt;&amp;: all_reduce") && !drawing.contains("<script"), "{drawing}");
    assert!(drawing.contains("<title>rank 2 to rank 0: +0</title><rect class=\"sum\""), "{drawing}");
    assert_eq!(["<circle", "\"sum\"", "\"copy\""].map(|shape| drawing.matches(shape).count()), [3, 2, 2]);
    Ok(())
}

fn show_draws_a_matrix_for_many_ranks(_: Platform) -> Result<()> {
    let plan = two_step::all_to_all(3, 6)?;
    let (text, drawing) = (show(&plan, "")?, show(&plan, "--svg")?);
    assert!(text.contains("6 to each of 6,12;  3 to each of 1-5\n") && !text.contains("round 1"), "{text}");
    assert!(drawing.contains("<title>0 to 6: 6 chunks</title>"), "{drawing}");
    assert_eq!(drawing.matches("\"load\"").count(), 18 * 7);
    Ok(())
}
