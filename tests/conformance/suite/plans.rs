//! Imported plans: through the command, by name, and in place of the built-in algorithms.

#[path = "../../../plans/tests/plans/samples.rs"]
mod samples;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyccl::{Buffer, Communicator, Config, Element, Group, Op, Operation, Plan, UniqueId};
use anyhow::{Context, Result};
use itertools::Itertools;
use tempfile::TempDir;

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu, gpus]: the_corpus_runs, every_operation_runs, uneven_chunks_run, a_folder_sets_the_order_of_summation, ranks_may_differ_in_place);
run_on!([cpu]: the_command_names_faults, every_reduction_works, random_routes_run, named_plans_are_refused_clearly, ranks_must_have_the_same_plans, a_plan_is_part_of_the_fingerprint, plans_are_priced);

fn folder(files: &[(&str, &str)]) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    files.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
    Ok(folder)
}

/// Several tiles with a ragged end, and a few elements.
fn run(platform: Platform, file: &Path, flags: &str) -> Result<()> {
    let flags =
        format!("-b 100 -e 200K -f 2000 -n 1 --turns 1 --threads --unbound --backend {} {flags}", platform.backend);
    let mut command = anyccl(&format!("plan run {flags}"));
    if !platform.is_cpu() {
        // Enough for 16 ranks.
        command.envs(platform.virtual_gpu().multiprocessors(8).environment()?);
    }
    let table = output(command.arg(file).env("NCCL_BUFFSIZE", "65536"))
        .with_context(|| format!("{} {flags}", file.display()))?;
    assert!(table.contains("All results are right") && table.lines().any(|line| line.ends_with(" 0")), "{table}");
    Ok(())
}

const WAYS: [&str; 3] = ["--zero-copy false", "--zero-copy true --memalloc", "--tcp"];

/// The CPU runs all plans through its FIFOs. The rest is a sample unless `ANYCCL_TEST_ALL_PLANS` is set.
fn run_each(platform: Platform, files: &[PathBuf]) -> Result<()> {
    let is_complete = env::var_os("ANYCCL_TEST_ALL_PLANS").is_some();
    for ((number, file), (way, flags)) in files.iter().enumerate().cartesian_product(WAYS.iter().enumerate()) {
        let one_in = if platform.is_cpu() { [1, 5, 7][way] } else { [13, 17, 37][way] };
        if is_complete || (number + platform.backend as usize + 1).is_multiple_of(one_in) {
            run(platform, file, flags)?;
        }
    }
    Ok(())
}

fn the_corpus_runs(platform: Platform) -> Result<()> {
    let Some(folder) = env::var_os("ANYCCL_SHARED").map(|shared| PathBuf::from(shared).join("plans")) else {
        return Ok(());
    };
    let Ok(index) = fs::read_to_string(folder.join("INDEX.tsv")) else { return Ok(()) };
    let sound = index.lines().filter(|row| row.contains("\tOK") || row.contains("\tNOT CHECKED"));
    run_each(platform, &sound.filter_map(|row| Some(folder.join(row.split('\t').next()?))).collect_vec())
}

fn run_texts(platform: Platform, texts: impl IntoIterator<Item = String>) -> Result<()> {
    let (folder, mut files) = (folder(&[])?, Vec::new());
    for (number, text) in texts.into_iter().enumerate() {
        files.push(folder.path().join(number.to_string()));
        fs::write(&files[number], text)?;
    }
    run_each(platform, &files)
}

fn every_operation_runs(platform: Platform) -> Result<()> {
    let folder = folder(&[("relay", &samples::relay())])?;
    run(platform, &folder.path().join("relay"), &format!("-b 600K -e 600K {}", WAYS[1]))?;
    run_texts(platform, samples::all())
}

/// Two chunks that go opposite ways, at odd counts. The longer has several tiles.
fn uneven_chunks_run(platform: Platform) -> Result<()> {
    let folder = folder(&[("v1", &samples::v1("allreduce", "rrcs oR @oR < iR @iR"))])?;
    let described = output(anyccl("plan check v1").current_dir(&folder))?;
    assert!(described.contains("it serves every size\n"), "{described}");
    WAYS.iter().try_for_each(|way| run(platform, &folder.path().join("v1"), &format!("-b 132 -f 1001 -o avg {way}")))
}

fn random_routes_run(platform: Platform) -> Result<()> {
    run_texts(platform, (0..12).map(samples::random))
}

fn every_reduction_works(platform: Platform) -> Result<()> {
    let folder = folder(&[("rings", &samples::rings(3, &[1, 2])), ("chain", &samples::chain_reduce())])?;
    for (file, flags) in ["rings", "chain"].into_iter().cartesian_product(&WAYS[..2]) {
        run(platform, &folder.path().join(file), &format!("-e 100 -d all -o all {flags}"))?;
    }
    Ok(())
}

fn the_command_names_faults(_: Platform) -> Result<()> {
    let ring = samples::rings(3, &[1]);
    let folder =
        folder(&[("good.xml", &ring), ("bad.xml", &ring.replacen("rrcs", "rcs", 1)), ("cut.xml", &ring[..200])])?;
    let command = |words: &str| anyccl(&format!("plan {words}")).current_dir(folder.path()).output();
    let good = output(anyccl("plan check good.xml").current_dir(folder.path()))?;
    assert!(good.starts_with("good.xml: sound: all_reduce of 3 ranks, in MSCCL XML\n"), "{good}");
    for (words, complaint) in [
        ("check bad.xml", "bad.xml: rank 0, block 0, step 2 (rcs, line 6): wrong result"),
        ("run bad.xml", "wrong result"),
        ("check cut.xml", "cut.xml: line 4, column 7"),
        ("check good.xml none.xml", "1 of 2 plans are not sound"),
        ("run good.xml --ranks 2", "needs 3 ranks"),
    ] {
        let outcome = command(words)?;
        let errors = String::from_utf8(outcome.stderr)?;
        assert!(outcome.status.code() == Some(1) && errors.contains(complaint), "{words}: {errors}");
    }
    Ok(())
}

/// Each rank's sum of so many of its value.
fn sums<T: Element>(ranks: &[Communicator], values: [T; 3], count: usize) -> Result<Vec<Vec<T>>> {
    let buffers = ranks.iter().zip(values).map(|(rank, value)| Buffer::from_slice(rank.device(), &vec![value; count]));
    let mut buffers: Vec<_> = buffers.try_collect()?;
    sum_together(ranks, &mut buffers)?;
    Ok(buffers.iter().map(Buffer::to_vec).try_collect()?)
}

fn with_plans(folder: &TempDir) -> Config {
    let mut config = loopback();
    config.plans = Some(folder.path().into());
    config
}

/// A ring takes four hops where the built-in choice takes one.
fn plans_are_priced(platform: Platform) -> Result<()> {
    let folder = folder(&[("ring.xml", &samples::rings(3, &[1]))])?;
    let shape = anyccl::raw::Shape::new(anyccl::raw::Collective::AllReduce, 6, anyccl::DataType::F32);
    let estimate = |config| anyhow::Ok(communicators(platform, 3, &config)?[0].estimate(&shape)?);
    assert!(estimate(with_plans(&folder))? > estimate(loopback())?);

    let explain = |flags| output(anyccl(&format!("explain {flags} --plan")).arg(folder.path().join("ring.xml")));
    let printed = explain("all_reduce 24 --cores 3")?;
    let time = |name| {
        let row = printed.lines().find(|line| line.get(2..).is_some_and(|row| row.starts_with(name))).unwrap();
        row[2..].split_whitespace().nth(5).unwrap().parse::<f64>().unwrap()
    };
    assert!(time("ring.xml") > 2.0 * time("one-shot") && time("ring.xml") < 1.5 * time("ring "), "{printed}");
    fails_with(explain("all_reduce 24 --ranks 4"), "is for 3 ranks, not 4");
    fails_with(explain("broadcast 24"), "is for all_reduce, not broadcast");
    Ok(())
}

fn a_folder_sets_the_order_of_summation(platform: Platform) -> Result<()> {
    // The 1 survives only where it is added last: in rank order, and in the chunk that a ring ends on rank 2.
    let values = [1e9f32, -1e9, 1.0];
    let ring = samples::rings(3, &[1]).replace("maxBytes=\"0\"", "minBytes=\"24\" maxBytes=\"48\"");
    let (uneven, broken) = (samples::one_shot(3, 1), samples::rings(3, &[2]).replacen("rrcs", "rcs", 1));
    let folder =
        folder(&[("a.xml", &broken), ("b.xml", &uneven), ("c.xml", &samples::rings(4, &[1])), ("d.xml", &ring)])?;
    let mut config = with_plans(&folder);
    let ranks = communicators(platform, 3, &config)?;
    for count in [3, 6, 7, 12, 15] {
        let by_ring = |at: usize| f32::from(at * 3 / count == 2);
        let expected = (0..count).map(|at| if [6, 12].contains(&count) { by_ring(at) } else { 1.0 }).collect_vec();
        assert_eq!(sums(&ranks, values, count)?, vec![expected; 3]);
    }
    assert_eq!(sums(&ranks, [1, 2, 4], 6)?, [[7; 6]; 3]);
    config.reproducible = true;
    assert_eq!(sums(&communicators(platform, 3, &config)?, values, 6)?, [[1.0; 6]; 3]);
    Ok(())
}

fn ranks_may_differ_in_place(platform: Platform) -> Result<()> {
    let (ranks, count) = (communicators(platform, 2, &loopback())?, 100_000);
    let input = |rank: usize| (0..count).map(|at| (2 * at + rank) as i32).collect_vec();
    let half = |rank, half: usize| input(rank)[half * count / 2..][..count / 2].to_vec();
    let cases: [(_, _, &dyn Fn(usize) -> Vec<i32>); 3] = [
        ("allreduce", "rre o0 < i0 @i0 2x", &|_| (0..count).map(|at| 4 * at as i32 + 1).collect()),
        ("alltoall", "copy oR < iR; get oP < @iR", &|rank| [half(0, rank), half(1, rank)].concat()),
        ("shift", "get o1 < @i0; copy o0 < i1", &|rank| [half(rank, 1), half(1 - rank, 0)].concat()),
    ];
    for (collective, text, expected) in cases {
        let plan = Plan::from_bytes(samples::plain_v2(collective, text))?;
        let buffer = |rank: usize| Buffer::from_slice(ranks[rank].device(), &input(rank));
        let (mut first, second, mut output) = (buffer(0)?, buffer(1)?, filled(&ranks[1], 0, count)?);
        let operations = [
            Operation::planned_in_place(&plan, &mut first, Op::Sum),
            Operation::planned(&plan, &second, &mut output, Op::Sum),
        ];
        ranks.iter().zip(operations).collect::<Group>().run()?;
        assert!(
            [first.to_vec()?, output.to_vec()?, second.to_vec()?] == [expected(0), expected(1), input(1)],
            "{collective}"
        );
    }
    Ok(())
}

fn named_plans_are_refused_clearly(platform: Platform) -> Result<()> {
    let mut config = loopback();
    config.reproducible = true;
    let [rank, _other] = pair(platform, &config)?;
    let run = |text: String, count, op| {
        rank.run(Operation::planned_in_place(&Plan::from_bytes(text)?, &mut vec![0f32; count], op))
    };
    fails_with(run(samples::rings(3, &[1]), 6, Op::Sum), "the plan `sample` is for 3 ranks, not 2");
    fails_with(run(samples::rings(2, &[1]), 5, Op::Sum), "a multiple of 2, not 5");
    fails_with(run(samples::rings(2, &[1]), 6, Op::Sum), "ANYCCL_REPRODUCIBLE");
    fails_with(run(samples::plain_v2("mine", "rre o0 < i0 @i1"), 6, Op::Avg), "cannot average");
    fails_with(run(samples::plain_v2("mine", "get o0 < @i1"), 5, Op::Sum), "the buffer has 5 elements");
    Ok(rank.status()?)
}

fn ranks_must_have_the_same_plans(platform: Platform) -> Result<()> {
    let join = |configs: [Config; 2]| -> Result<Vec<_>> {
        let id = UniqueId::local()?;
        Ok(side_by_side(configs.iter().enumerate(), |(rank, config)| {
            Communicator::with_config(platform.device(rank), id, rank, 2, config)
        }))
    };
    let ring = samples::rings(2, &[1]);
    let (first, same) = (folder(&[("a.xml", &ring)])?, folder(&[("b.xml", &ring.replace('\n', "\r\n"))])?);
    let (other, gone) = (folder(&[("c.xml", &samples::one_shot(2, 1))])?, with_plans(&folder(&[])?));
    assert_usable(&join([with_plans(&first), with_plans(&same)])?.into_iter().collect::<Result<Vec<_>, _>>()?)?;
    for (config, words) in [
        (with_plans(&other), "has `a.xml`, the other has `c.xml`"),
        (loopback(), "the other has none"),
        (gone, "cannot read it"),
    ] {
        join([with_plans(&first), config])?.into_iter().for_each(|outcome| fails_with(outcome, words));
    }
    Ok(())
}

fn a_plan_is_part_of_the_fingerprint(platform: Platform) -> Result<()> {
    let ranks = pair(platform, &loopback())?;
    let texts = ["rres oR @oR < iR @iR", "rres oP @oP < iP @iP"];
    let plans: Vec<_> =
        texts.map(|text| Plan::from_bytes(samples::plain_v2("allreduce", text))).into_iter().try_collect()?;
    let run =
        |(rank, plan): (&Communicator, &Plan)| rank.run(Operation::planned_in_place(plan, &mut vec![1; 8], Op::Sum));
    side_by_side(ranks.iter().zip(&plans), run).into_iter().for_each(|outcome| fails_with(outcome, "different"));
    Ok(())
}
