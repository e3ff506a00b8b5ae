//! Time and memory of each pass over a plan of the usual size, and over one of about ten times its transfers or ranks.
//! Both are given for each value of the plan's dataflow, so a pass that is linear has equal figures.

#[allow(dead_code)]
#[path = "../examples/hierarchical_all_reduce.rs"]
mod hierarchical;
#[allow(dead_code)]
#[path = "../tests/plans/samples.rs"]
mod samples;
#[allow(dead_code)]
#[path = "../examples/two_step_all_to_all.rs"]
mod two_step;

use std::time::Duration;

use anyccl_core::Protocol;
use anyccl_core::algorithms::Scaling;
use anyccl_fuzz::peak_of;
use anyccl_plans::compose::{Collective, Composer, recompile};
use anyccl_plans::{Plan, Program, Variant, lower};
use rustix::time::{ClockId, clock_gettime};

/// Each rank sums its share of all inputs, and hands that round.
fn all_pairs(ranks: usize) -> Plan {
    let plan = Composer::new("all pairs", Collective::AllReduce, ranks, ranks).in_place();
    for owner in 0..ranks {
        let others = || (0..ranks).filter(|&rank| rank != owner).map(|rank| plan.input(rank, owner));
        let sum = plan.input(owner, owner).reduce_from(others());
        others().for_each(|other| _ = sum.copy_to(other));
    }
    plan.compile().unwrap()
}

/// Four ranks, whose chunks each go by another of the other ranks than their neighbours.
fn relayed(chunks: usize) -> Plan {
    let plan = Composer::new("relayed", Collective::AllToAll, 4, chunks);
    for (pair, at) in (0..16).flat_map(|pair| (0..chunks).map(move |at| (pair, at))) {
        let (from, to) = (pair / 4, pair % 4);
        plan.input(from, to * chunks + at).send(at % 4).copy_to(plan.output(to, from * chunks + at));
    }
    plan.compile().unwrap()
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// Prints microseconds and bytes at the peak.
fn measure<R>(values: usize, pass: impl Fn() -> R) {
    let once = || {
        let start = cpu_time();
        let bytes = peak_of(|| drop(pass()));
        (cpu_time() - start, bytes)
    };
    let (time, bytes) = (0..(100_000 / values).clamp(1, 5)).map(|_| once()).min().unwrap();
    print!(" {:>7.2} {:>6}", time.as_secs_f64() * 1e6 / values as f64, bytes / values);
}

fn row(name: &str, size: usize, plan: &Plan, text: Option<&str>) {
    let (program, proof) = (plan.program(), plan.proof());
    let values = proof.dataflow.nodes.len();
    let variant = |direct| Variant { protocol: Protocol::Simple, scaling: Scaling::None, direct, most_lanes: 16 };
    print!("{name:<22} {size:>5} {values:>7}");
    measure(values, || program.check().unwrap());
    [false, true].into_iter().for_each(|it| measure(values, || lower(program.purpose, proof, variant(it)).unwrap()));
    measure(values, || recompile(plan).unwrap());
    text.inspect(|text| measure(values, || Program::import(text.as_bytes()).unwrap()));
    println!();
}

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let passes = ["check", "lower", "lower, direct", "compile, check", "import"].map(|it| format!(" {it:>14}"));
    println!(
        "{:<22} {:>5} {:>7}{}\n{:36}{}",
        "plan",
        "size",
        "values",
        passes.concat(),
        "",
        "      us  bytes".repeat(5)
    );
    type Kind<T> = (&'static str, [usize; 3], fn(usize) -> T);
    let imported: [Kind<String>; 2] = [
        ("ring, ranks", [16, 50, 160], |ranks| samples::rings(ranks, &[1])),
        ("one-shot, ranks", [16, 50, 160], |ranks| samples::one_shot(ranks, 1)),
    ];
    let composed: [Kind<Plan>; 4] = [
        ("all pairs, ranks", [16, 50, 160], all_pairs),
        ("hierarchical, nodes", [2, 6, 20], |nodes| hierarchical::all_reduce(nodes, 8).unwrap()),
        ("two-step, nodes", [2, 6, 20], |nodes| two_step::all_to_all(nodes, 8).unwrap()),
        ("relayed, chunks", [32, 320, 3200], relayed),
    ];
    for (name, sizes, text) in imported.into_iter().filter(|(name, ..)| name.contains(&filter)) {
        for (size, text) in sizes.map(|size| (size, text(size))) {
            row(name, size, &Plan::from_bytes(&text).unwrap(), Some(&text));
        }
    }
    for (name, sizes, plan) in composed.into_iter().filter(|(name, ..)| name.contains(&filter)) {
        sizes.into_iter().for_each(|size| row(name, size, &plan(size), None));
    }
}
