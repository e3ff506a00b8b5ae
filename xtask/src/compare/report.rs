//! Tables, means and the CSV file.

use std::fmt::Write;

use itertools::Itertools;

use super::cell::{Buffers, Case, Cell, Interface, Transport};
use super::rounds::{Rounds, Verdict};

/// A cell that has a peer.
pub type Row = (Cell, Verdict);

const WORST_SHOWN: usize = 25;

pub fn geometric_mean<'a>(rows: impl IntoIterator<Item = &'a Row>) -> f64 {
    let logarithms = rows.into_iter().map(|(_, verdict)| verdict.ratio().ln()).collect_vec();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}

pub fn print_head(names: &[&str]) {
    let peers = names.iter().map(|name| format!("{name:>12}")).join("");
    println!("{:<17}{:<8}{:<5}{:>11}{peers}{:>8}{:>7}", "us", "buffers", "type", "bytes", "ratio", "cores");
}

/// Times are scaled to the round of the verdict, so that they compare as the ratios do.
fn times(rounds: &Rounds) -> Vec<Option<f64>> {
    let ours = rounds.verdict().map_or(rounds.columns[0].timings[0].time, |verdict| verdict.ours);
    let peers = rounds.columns[1..].iter().map(|peer| Some(ours * rounds.against(peer)?.ratio()));
    [Some(ours)].into_iter().chain(peers).collect()
}

pub fn print_cell(rounds: &Rounds) {
    let Cell { case, buffers, element, bytes, .. } = rounds.cell;
    let time = |time: Option<f64>| time.map_or(format!("{:>12}", "-"), |time| format!("{time:>12.3}"));
    let verdict = rounds.verdict().map_or(String::new(), |verdict| {
        let moved = if verdict.steady == 0 { " moving" } else { "" };
        format!("{:>8.2}{:>7.2}{moved}", verdict.ratio(), verdict.distance)
    });
    println!("{case:<17}{buffers:<8}{element:<5}{bytes:>11}{}{verdict}", times(rounds).into_iter().map(time).join(""));
}

pub fn csv(rows: &[Row]) -> String {
    let mut text = "interface,transport,ranks,buffers,case,type,bytes,anyccl_us,peer,peer_us,ratio,".to_string();
    text += "core_distance_us,steady_rounds\n";
    for (Cell { job, buffers, case, element, bytes }, verdict) in rows {
        let Verdict { peer, theirs, ours, distance, steady } = verdict;
        let _ = write!(text, "{},{},{},{buffers},{case},{element},{bytes},", job.interface, job.transport, job.ranks);
        let _ = writeln!(text, "{ours:.3},{peer},{theirs:.3},{:.3},{distance:.3},{steady}", verdict.ratio());
    }
    text
}

/// The target that a cell's ratio counts towards, if any. Gloo is so far behind that it would flatter the means.
fn target(cell: &Cell) -> Option<(String, f64)> {
    let has_target = cell.job.transport == Transport::Shm && cell.job.interface != Interface::Pytorch;
    match cell.case {
        _ if !has_target || cell.buffers != Buffers::Heap => None,
        Case::AllReduce => Some((cell.case.to_string(), 2.0)),
        case if Case::WORKLOADS.contains(&case) => Some((case.to_string(), 2.0)),
        _ => Some(("other collectives".into(), 1.5)),
    }
}

/// A line for each name, in the order of their first cells.
fn print_means(title: &str, rows: &[Row], name: impl Fn(&Cell) -> Option<String>) {
    for (line, group) in rows.iter().filter_map(|(cell, _)| name(cell)).unique().enumerate() {
        if line == 0 {
            println!("\n{title:<52}{:>6}{:>8}{:>8}{:>12}", "cells", "mean", "worst", "under 1.0x");
        }
        let rows = rows.iter().filter(|(cell, _)| name(cell).as_ref() == Some(&group)).collect_vec();
        let ratios = || rows.iter().map(|(_, verdict)| verdict.ratio());
        let (worst, lost) = (ratios().fold(f64::INFINITY, f64::min), ratios().filter(|&ratio| ratio < 1.0).count());
        println!("{group:<52}{:>6}{:>8.2}{worst:>8.2}{lost:>12}", rows.len(), geometric_mean(rows.iter().copied()));
    }
}

pub fn print_summary(rows: &[Row], seed: u64) {
    let worst = rows.iter().sorted_by(|a, b| a.1.ratio().total_cmp(&b.1.ratio())).collect_vec();
    let lost = worst.partition_point(|(_, verdict)| verdict.ratio() < 1.0);
    println!("\n{lost} of {} cells are slower than their fastest peer. The worst:", rows.len());
    for (cell, verdict @ Verdict { peer, theirs, ours, .. }) in worst.into_iter().take(WORST_SHOWN) {
        println!(
            "{:>6.2}x {ours:>11.2} us, {peer:<8} {theirs:>11.2}   {} --seed {seed}",
            verdict.ratio(),
            cell.flags()
        );
    }
    print_means("By job", rows, |cell| Some(format!("{}, {} buffers", cell.job, cell.buffers)));
    print_means("By case, for the targets", rows, |cell| target(cell).map(|_| cell.case.to_string()));
    print_means("By type, for the targets", rows, |cell| target(cell).map(|_| cell.element.to_string()));
    let goal = |cell: &Cell| target(cell).map(|(name, mean)| format!("{name}: {mean}x"));
    print_means("By ranks, for the targets", rows, |cell| Some(format!("{} ranks, {}", cell.job.ranks, goal(cell)?)));
    print_means("Targets: shared memory and heap buffers, beside MPI", rows, goal);
}
