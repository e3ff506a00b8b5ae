//! Times CPU ranks beside the fastest peer, in a matrix of cases. `bench/` holds the programs that the ranks run.

mod cell;
mod contenders;
mod contest;
mod launch;
mod plot;
mod programs;
mod report;
mod rounds;
mod selection;
mod steps;
mod workloads;

use std::path::PathBuf;
use std::time::Instant;
use std::{fs, path};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use self::cell::Cell;
use self::contest::{Contest, Effort};
use self::programs::Programs;
use self::report::Row;
use self::selection::Selection;
use crate::project::Project;

#[derive(clap::Args)]
pub struct Options {
    /// A folder with a libnccl.so, anyccl-bench or lib_anyccl.so to time. What it lacks is built.
    #[arg(long, value_name = "FOLDER")]
    built: Option<PathBuf>,
    /// Where cells.csv and ratios.svg go. By default, target/compare.
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// Only print each cell's flags.
    #[arg(long)]
    list: bool,
    /// Let malloc give large blocks back to the system, as it does by default. That slows the MPI libraries.
    #[arg(long)]
    stock_malloc: bool,
    /// Fail below this geometric mean of all ratios.
    #[arg(long, default_value_t = 0.0)]
    mean: f64,
    /// Fail where any ratio is below this.
    #[arg(long, default_value_t = 0.0)]
    worst: f64,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    effort: Effort,
}

pub fn run(project: &Project, options: &Options) -> Result<()> {
    let (cells, seed) = (options.selection.cells()?, options.selection.seed);
    if options.list {
        println!("{}", cells.iter().map(Cell::flags).format("\n"));
        return Ok(());
    }
    let find = |folder: &PathBuf| folder.canonicalize().with_context(|| format!("cannot find {}", folder.display()));
    let built = options.built.as_ref().map(find).transpose()?;
    ensure!(built.as_ref().is_none_or(|built| built.is_dir()), "--built takes the folder that holds the library");
    let output = options.output.as_ref().map_or(Ok(project.target.join("compare")), path::absolute)?;
    let (output, folder) = (project.shell.create_dir(output)?, project.shell.create_temp_dir()?);
    let interfaces = cells.iter().map(|cell| cell.job.interface).dedup().collect_vec();
    let programs = Programs::new(project, folder.path(), &interfaces, built.as_deref())?;

    let (mut rows, mut failures, started) = (Vec::new(), Vec::new(), Instant::now());
    for cells in cells.chunk_by(|a, b| a.job == b.job) {
        println!("\n{} ({} cells, after {} s)", cells[0].job, cells.len(), started.elapsed().as_secs());
        let contenders = contenders::of(cells[0].job, &programs, options.stock_malloc)?;
        report::print_head(&contenders.iter().map(|contender| contender.name).collect_vec());
        rows.extend(run_job(Contest::new(contenders, options.effort, seed), cells, &mut failures));
        fs::write(output.join("cells.csv"), report::csv(&rows))?;
    }
    plot::draw(&rows, &output.join("ratios.svg"))?;
    report::print_summary(&rows, seed);
    ensure!(failures.is_empty(), "anyccl has failed in\n{}", failures.iter().format("\n"));
    ensure!(!rows.is_empty(), "no peer has finished a cell");
    let mean = report::geometric_mean(&rows);
    println!("\n{mean:.2}x over all cells, in {:.0?}; wrote {}", started.elapsed(), output.display());
    ensure!(mean >= options.mean, "the geometric mean is below {}", options.mean);
    ensure!(rows.iter().all(|(_, verdict)| verdict.ratio() >= options.worst), "a ratio is below {}", options.worst);
    Ok(())
}

fn run_job(mut contest: Contest, cells: &[Cell], failures: &mut Vec<String>) -> Vec<Row> {
    let mut note = |error| failures.push(format!("{error:#}"));
    let mut measured = cells.iter().filter_map(|&cell| contest.measure(cell).map_err(&mut note).ok()).collect_vec();
    for rounds in &mut measured {
        contest.confirm(rounds).unwrap_or_else(&mut note);
        report::print_cell(rounds);
    }
    contest.remarks.iter().for_each(|remark| println!("{remark}"));
    measured.iter().filter_map(|rounds| Some((rounds.cell, rounds.verdict()?))).collect()
}
