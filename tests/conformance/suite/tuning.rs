//! Tuning tables, and the commands that show the cost model.

use std::fs;
use std::path::{Path, PathBuf};

use anyccl::model::table::{Rule, Table};
use anyccl::model::{Pick, Pipe};
use anyccl::raw::{Collective, Shape};
use anyccl::{Algorithm, Buffer, Communicator, DataType, Operation, Protocol, UniqueId};
use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;
use tempfile::TempDir;

use crate::platform::Platform;
use crate::support::*;

run_on!([cpu]:
    format_1_still_opens,
    what_the_first_tune_wrote_opens_whole,
    a_table_decides_within_its_sizes,
    tables_that_ranks_do_not_share_are_ignored,
    a_bad_table_is_an_error_on_every_rank,
    tune_writes_a_table_that_the_library_loads,
    tune_runs_under_a_launcher,
    tune_reports_on_both_transports,
    explain_lists_the_candidates,
    simulate_tabulates_and_plots,
);
run_on!([cpu, gpus]: every_way_that_tune_tries_is_right);

const FORMAT_1: &str = include_str!("fixtures/tuning-format-1.json");

const BRUCK: Pick = Pick {
    algorithm: Algorithm::Bruck,
    protocol: Protocol::Simple,
    replicas: 1,
    tile_bytes: Some(8192),
    zero_copy: false,
};

fn saved(folder: &TempDir, name: &str, text: &str) -> Result<PathBuf> {
    let path = folder.path().join(name);
    Ok(fs::write(&path, text).map(|()| path)?)
}

/// The fixture, for two ranks on this machine.
fn own_table(platform: Platform) -> Result<Table> {
    let mut table: Table = serde_json::from_str(FORMAT_1)?;
    let (layout, hardware) = pair(platform, &loopback())?[0].tuning_key();
    (table.systems[1].layout, table.systems[1].hardware) = (layout, vec![hardware]);
    Ok(table)
}

fn join(platform: Platform, files: [Option<&Path>; 2]) -> Vec<anyccl::Result<Communicator>> {
    let id = UniqueId::local().unwrap();
    side_by_side(files.into_iter().enumerate(), |(rank, file)| {
        let mut config = loopback();
        config.tuning_file = file.map(Path::to_owned);
        Communicator::with_config(platform.device(rank), id, rank, 2, &config)
    })
}

fn gather_pick(rank: &Communicator, bytes: usize) -> Pick {
    rank.with_model(|model| model.pick(&Shape::new(Collective::AllGather, bytes, DataType::U8), rank.rank()))
}

fn gathers(ranks: &[Communicator], count: usize) -> Result<()> {
    on_each(ranks, |rank| {
        let (input, mut all) = (filled(rank, rank.rank() as i32, count)?, Buffer::zeroed(rank.device(), 2 * count)?);
        rank.run(Operation::all_gather(&input, &mut all))?;
        assert_eq!(all.to_vec()?.into_iter().dedup_with_count().collect_vec(), [(count, 0), (count, 1)]);
        Ok(())
    })
}

/// Users keep their tables, so neither this test nor its fixture may change.
fn format_1_still_opens(_: Platform) -> Result<()> {
    let folder = TempDir::new()?;
    let table = Table::read(&saved(&folder, "table", FORMAT_1)?)?.unwrap();
    let (gpus, cpus) = (&table.systems[0], &table.systems[1]);
    assert_eq!((gpus.layout.machines, gpus.layout.islands[0].pipe, gpus.rules[1].replicas), (2, Some(Pipe::Fabric), 8));
    let Pick { algorithm, protocol, replicas, tile_bytes: tile, .. } = BRUCK;
    let (collective, zero_copy) = (Collective::AllGather, Some(false));
    assert_eq!(
        cpus.rules[1],
        Rule { collective, from: 100, to: 1_000_000, algorithm, protocol, replicas, tile, zero_copy }
    );
    let as_windows_saves_it = format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"));
    let with_a_later_field = FORMAT_1.replace("\"replicas\"", "\"later\": [1], \"replicas\"");
    let edited = format!("// Ours.\n{}", FORMAT_1.replace("\"zero_copy\": null", "\"zero_copy\": null, /* ? */"));
    for text in [table.to_text(), as_windows_saves_it, with_a_later_field, edited] {
        assert_eq!(Table::read(&saved(&folder, "table", &text)?)?.as_ref(), Some(&table));
    }
    Ok(())
}

/// Nor may these. Every value of the file must survive being read and written.
fn what_the_first_tune_wrote_opens_whole(_: Platform) -> Result<()> {
    fn holds(all: &Value, part: &Value) -> bool {
        match part {
            Value::Object(fields) => fields.iter().all(|(key, part)| key == "format" || holds(&all[key], part)),
            Value::Array(items) => items.iter().enumerate().all(|(at, part)| holds(&all[at], part)),
            _ => all == part,
        }
    }
    let text = include_str!("fixtures/tuned-format-1.json");
    let table = Table::read(&saved(&TempDir::new()?, "table", text)?)?.unwrap();
    assert!(holds(&serde_json::from_str(&table.to_text())?, &serde_json::from_str(text)?), "{table:#?}");
    Ok(())
}

fn a_table_decides_within_its_sizes(platform: Platform) -> Result<()> {
    let (folder, mut table) = (TempDir::new()?, own_table(platform)?);
    // Neither may a table give up the order of sums, nor ask for lanes that there are not.
    let ring = Rule { algorithm: Algorithm::Ring, ..table.systems[1].rules[0] };
    let wide = Rule { from: 2_000_000, to: 3_000_000, replicas: 99, ..table.systems[1].rules[1] };
    table.systems[1].rules.splice(..1, [ring, wide]);
    let file = saved(&folder, "table", &table.to_text())?;
    let ranks: Vec<_> = join(platform, [Some(&file); 2]).into_iter().try_collect()?;
    let is_tabled = [99, 100, 1_000_000, 1_000_001, 2_000_000].map(|bytes| gather_pick(&ranks[1], bytes) == BRUCK);
    assert_eq!((is_tabled, gather_pick(&ranks[0], 2_000_000).replicas), ([false, true, true, false, false], 1));
    let sum = ranks[0].with_model(|model| model.pick(&Shape::new(Collective::AllReduce, 8, DataType::U8), 0));
    assert_eq!(sum.algorithm, Algorithm::OneShot);
    gathers(&ranks, 50_001)
}

fn tables_that_ranks_do_not_share_are_ignored(platform: Platform) -> Result<()> {
    let (folder, table) = (TempDir::new()?, own_table(platform)?);
    let changed = |name, change: fn(&mut Table)| {
        let mut table = table.clone();
        change(&mut table);
        saved(&folder, name, &table.to_text())
    };
    let (own, absent) = (changed("own", |_| {})?, folder.path().join("absent"));
    let other = changed("other", |it| it.systems[1].rules[1].tile = Some(4096))?;
    let foreign = changed("foreign", |it| it.systems[1].hardware = vec!["Z80".into()])?;
    let larger = changed("larger", |it| it.systems[1].layout.islands[0].ranks = 3)?;
    for files in [[&own, &other], [&own, &absent], [&foreign, &own], [&foreign, &foreign], [&larger, &larger]]
        .map(|files| files.map(|file| Some(file.as_path())))
        .into_iter()
        .chain([[None, Some(own.as_path())]])
    {
        let ranks: Vec<_> = join(platform, files).into_iter().try_collect()?;
        assert!(ranks.iter().all(|rank| gather_pick(rank, 200_004) != BRUCK), "{files:?}");
        gathers(&ranks, 50_001)?;
    }
    let [_, log] = output_and_log(anyccl("bench all_gather --ranks 3 -e 1K -n 1").env("ANYCCL_TUNING_FILE", &foreign))?;
    assert_eq!(log.matches("the tuning table is not used").count(), 1, "{log}");
    Ok(())
}

fn a_bad_table_is_an_error_on_every_rank(platform: Platform) -> Result<()> {
    let folder = TempDir::new()?;
    for (text, words) in [
        (FORMAT_1.replace("\"format\": 1", "\"format\": 2"), "format 2, and this release reads format 1 at line 2"),
        (FORMAT_1.replace("bruck", "brick"), "hierarchical-tree at line 24"),
        (FORMAT_1.replace("8192", "-1"), "at line 25"),
        (FORMAT_1.replace("8192", "100"), "all_gather from 100 bytes has a tile that is no multiple of 128"),
        (FORMAT_1.replace("65536", "5"), "all_reduce from 0 bytes overlaps the next, in the list that ends at line 1"),
        (FORMAT_1[..FORMAT_1.len() / 2].into(), "EOF while parsing"),
        (format!("{{\"later\": {}", "[".repeat(100_000)), "at line 1"),
        (" ".repeat(17 << 20), "larger than 16 MiB"),
    ] {
        let file = saved(&folder, "bad.json", &text)?;
        for outcome in join(platform, [None, Some(&file)]) {
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains("on rank 1") && error.contains("bad.json") && error.contains(words), "{error}");
        }
    }
    Ok(())
}

const BRIEFLY: &str = "-b 1000 -e 30000 -f 30 --rounds 1";

fn tune_writes_a_table_that_the_library_loads(_: Platform) -> Result<()> {
    let folder = TempDir::new()?;
    let file = saved(&folder, "table", FORMAT_1)?;
    for collective in ["all_reduce", "reduce"] {
        let printed = output(anyccl(&format!("tune {collective} --ranks 3 {BRIEFLY} -o")).arg(&file))?;
        assert!(printed.contains("of 2 cells"), "{printed}");
    }
    let table = Table::read(&file)?.unwrap();
    let collectives = table.systems[2].rules.iter().map(|rule| rule.collective).dedup().collect_vec();
    assert_eq!((table.systems.len(), collectives), (3, vec![Collective::AllReduce, Collective::Reduce]));
    let mut bench = anyccl("bench all_reduce --ranks 3 -b 500 -e 60000 -f 10 -n 1");
    let [_, log] = output_and_log(bench.env("ANYCCL_TUNING_FILE", &file).env("NCCL_DEBUG", "INFO"))?;
    assert_eq!(log.matches("rules for this system").count(), 3, "{log}");
    Ok(())
}

fn tune_runs_under_a_launcher(_: Platform) -> Result<()> {
    let (home, tune) = (TempDir::new()?, anyccl(&format!("tune all_to_all {BRIEFLY}")));
    let mut run = anyccl("run --ranks 2 --");
    run.arg(tune.get_program()).args(tune.get_args()).env("HOME", home.path()).current_dir(home.path());
    assert_eq!(output(&mut run)?.matches("of 2 cells").count(), 1);
    let table = Table::read(&home.path().join("anyccl-tuning.json"))?.unwrap();
    assert_eq!(table.systems[0].layout.islands[0].ranks, 2);
    Ok(())
}

fn tune_reports_on_both_transports(_: Platform) -> Result<()> {
    let printed = output(&mut anyccl(&format!("tune --report reduce_scatter --ranks 2 {BRIEFLY}")))?;
    assert!(printed.contains("without shared memory") && printed.contains("of 4 cells"), "{printed}");
    Ok(())
}

fn every_way_that_tune_tries_is_right(platform: Platform) -> Result<()> {
    let (ranks, count) = (pair(platform, &loopback())?, if platform.is_cpu() { 70_001 } else { 1001 });
    let picks = ranks[0].with_model(|model| {
        let candidates = model.candidates(Collective::AllReduce, 4 * count);
        candidates.iter().flat_map(|it| model.variations(Collective::AllReduce, 4 * count, &it.pick)).collect_vec()
    });
    assert!(picks.len() > 8, "{picks:?}");
    for &pick in picks.iter().step_by(if platform.is_cpu() { 1 } else { 5 }) {
        ranks.iter().try_for_each(|rank| rank.pin(Some((Collective::AllReduce, pick))))?;
        let mut buffers: Vec<_> = ranks.iter().map(|rank| filled(rank, 7, count)).try_collect()?;
        sum_together(&ranks, &mut buffers)?;
        buffers.iter().for_each(|buffer| assert_all(buffer, 14));
    }
    fails_with(ranks[0].pin(Some((Collective::AllReduce, BRUCK))), "is not among");
    Ok(())
}

fn explain_lists_the_candidates(_: Platform) -> Result<()> {
    let folder = TempDir::new()?;
    let machine = anyccl::topology::Machine::typical(anyccl::topology::GpuModel::named("MI300X").unwrap());
    let file = saved(&folder, "machine.xml", &machine.to_xml())?;
    let printed = output(anyccl("explain all_reduce 1M --ranks 64 --topo").arg(file))?;
    for algorithm in Algorithm::of(Collective::AllReduce) {
        assert!(printed.contains(&format!(" {algorithm} ")), "{printed}");
    }
    let marked = printed.lines().filter_map(|line| line.strip_prefix("* ")?.split(' ').next()).collect_vec();
    assert!(marked.len() == 1 && printed.contains(&format!("The winner is {} ", marked[0])), "{printed}");
    assert!(printed.contains("prediction") && printed.contains("8 MI300X"), "{printed}");
    fails_with(output(&mut anyccl("explain all_reduce 1M --gpu H100 --per-machine 9")), "8 GPUs cannot hold 9 ranks");
    Ok(())
}

fn simulate_tabulates_and_plots(_: Platform) -> Result<()> {
    let folder = TempDir::new()?;
    let (plot, flags) =
        (folder.path().join("plot.svg"), "--gpu H100,MI300X --ranks 16,16384 -e 1M -f 1024 --costs --svg");
    let printed = output(anyccl(&format!("simulate all_reduce {flags}")).arg(&plot))?;
    assert_eq!(printed.lines().filter(|line| line.starts_with(" 16384 ")).count(), 2, "{printed}");
    let totals =
        printed.lines().filter(|line| line.starts_with("all sizes")).filter_map(|line| line.split(' ').next_back());
    assert_eq!(
        totals.filter(|total| total.parse().is_ok_and(|mebibytes: f64| mebibytes < 64.0)).count(),
        2,
        "{printed}"
    );
    let plot = fs::read_to_string(plot)?;
    assert!(printed.contains("prediction") && plot.contains("prediction") && plot.contains("16384 ranks"));
    fails_with(output(&mut anyccl("simulate --ranks 16385")), "16385 is not in");
    Ok(())
}
