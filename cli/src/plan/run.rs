//! `anyccl plan run`

use std::io::Write;
use std::iter::successors;
use std::path::PathBuf;

use anyccl::network::Transport;
use anyccl::plans::Purpose;
use anyccl::{DataType, Plan};
use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};

use super::check;
use crate::bench::{Elements, Ranks, by_row, run_job};
use crate::harness::{Finding, Heat, Job, Launcher, Task, Team, Timing};
use crate::names::{at_least, nccl_name, size};
use crate::reference::{Collective, Trial};

const USUAL_BYTES: [u64; 2] = [1 << 10, 4 << 20];

#[derive(clap::Args)]
#[command(mut_arg("ranks", |ranks| ranks.hide(true)))]
pub struct Options {
    /// MSCCL XML or MSCCL++ JSON
    file: PathBuf,
    #[command(flatten)]
    ranks: Ranks,
    /// Have each rank pretend to be on a machine of its own, and connect them over TCP
    #[arg(long, conflicts_with = "hosts")]
    tcp: bool,
    /// The first size, in bytes or with K, M or G [default: 1K, within the plan's range]
    #[arg(short = 'b', long, value_parser = size)]
    minbytes: Option<usize>,
    /// The largest size [default: 4M, within the plan's range]
    #[arg(short = 'e', long, value_parser = size)]
    maxbytes: Option<usize>,
    /// Multiply the size by this from row to row
    #[arg(short = 'f', long, default_value = "16", value_parser = at_least(2))]
    stepfactor: usize,
    /// Timed calls in a row [default: 5, and on the CPU more for small sizes]
    #[arg(short = 'n', long, value_parser = at_least(1))]
    iters: Option<usize>,
    /// How often the plan and the built-in choice take turns. The median counts [default: 3 on the CPU, else 1]
    #[arg(long, value_parser = at_least(1))]
    turns: Option<usize>,
    #[command(flatten)]
    elements: Elements,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let plan = check::load(&options.file)?;
    let team = options.team(&plan)?;
    let rows: Vec<_> = options.trials(&plan)?.into_iter().map(|trial| options.heats(&plan, &team, trial)).collect();
    writeln!(out, "# {}: {}\n# {team}", options.file.display(), check::purpose(&plan))?;
    writeln!(
        out,
        "#{:>11} {:>11} {:>10} {:>9} {:>12} {:>13} {:>7} {:>7}",
        "size (B)", "count", "type", "op", "plan (us)", "built-in (us)", "ratio", "wrong"
    )?;

    let job = Job { team, task: Task::Plan(options.file.canonicalize()?, rows.concat()) };
    let launcher = Launcher::of_this_program(None)?;
    let print = |heats: &[Heat], findings: &[Vec<Finding>]| Ok(writeln!(out, "{}", row(heats, findings))?);
    by_row(&rows, |on_findings| run_job(&launcher, &job, on_findings), print)?.into_result()?;
    Ok(writeln!(out, "# All results are right, in place and out of place.")?)
}

/// `findings` are by heat and rank.
fn row(heats: &[Heat], findings: &[Vec<Finding>]) -> String {
    let (ranks, wrong) = (findings[0].len(), findings.iter().flatten().map(|finding| finding.wrong).sum::<usize>());
    let seconds = findings.iter().map(|all| all.iter().map(|finding| finding.seconds).sum::<f64>() / ranks as f64);
    let median = |uses_plan| {
        let timed = heats.iter().zip(seconds.clone()).skip(1).filter(|(heat, _)| heat.uses_plan == uses_plan);
        let sorted = timed.map(|(_, seconds)| seconds * 1e6).sorted_by(f64::total_cmp).collect_vec();
        sorted.get(sorted.len() / 2).copied()
    };
    let (with_plan, built_in) = (median(true), median(false));
    let numbers = [with_plan, built_in, with_plan.zip(built_in).map(|(with_plan, built_in)| with_plan / built_in)];
    let [with_plan, built_in, ratio] = numbers.map(|it| it.map_or("-".into(), |number| format!("{number:.2}")));
    let trial @ Trial { collective, count, data_type, .. } = heats[0].timing.trial;
    let op = if collective.reduces() { trial.operator.to_string() } else { "none".into() };
    let (bytes, name) = (bytes_of(&trial, ranks), nccl_name(data_type));
    format!("{bytes:>12} {count:>11} {name:>10} {op:>9} {with_plan:>12} {built_in:>13} {ratio:>7} {wrong:>7}")
}

fn bytes_of(trial: &Trial, ranks: usize) -> usize {
    trial.count * trial.data_type.bytes() * trial.collective.blocks(ranks)
}

impl Options {
    fn team(&self, plan: &Plan) -> Result<Team> {
        let mut team = self.ranks.team_of(plan.terms().ranks())?;
        // The plan is to race the built-in algorithms, not other plans.
        team.config.plans = None;
        if self.tcp {
            team.hosts = (0..team.ranks).collect();
            team.config.network.transport = Some(Transport::Socket);
        }
        Ok(team)
    }

    /// The counts are those next below each size that the plan can divide.
    fn trials(&self, plan: &Plan) -> Result<Vec<Trial>> {
        let terms = plan.terms();
        let [least, most] = USUAL_BYTES.map(|usual| usual.min(*terms.bytes.end()).max(*terms.bytes.start()) as usize);
        let first = self.minbytes.unwrap_or(least.min(self.maxbytes.unwrap_or(least)));
        let last = self.maxbytes.unwrap_or(most.max(first));
        ensure!(first <= last, "the first size, {first}, is above the largest, {last}");
        let sizes =
            successors(Some(first), |size| size.max(&1).checked_mul(self.stepfactor).filter(|&next| next <= last));

        let collective = Collective::ALL.iter().copied().find(|it| Some(it.raw()) == terms.collective);
        let data_types = if collective.is_some() { self.elements.data_types() } else { &[DataType::U32] };
        let operators = self.elements.operators(collective.is_some_and(Collective::reduces));
        let collective = collective.unwrap_or(if terms.reduces { Collective::AllReduce } else { Collective::SendRecv });
        let trials = iproduct!(data_types, operators, sizes).map(|(&data_type, &operator, bytes)| {
            let count = Trial::of_size(collective, bytes, data_type, terms.ranks()).count;
            let count = (count / terms.divisor).max(1) * terms.divisor;
            Trial { operator, root: terms.root, ..Trial::new(collective, count, data_type) }
        });
        Ok(trials.dedup_by(|a, b| (a.count, a.data_type, a.operator) == (b.count, b.data_type, b.operator)).collect())
    }

    /// The first only checks the style of call for which the plan was not written.
    fn heats(&self, plan: &Plan, team: &Team, trial: Trial) -> Vec<Heat> {
        let (has_gpu, in_place) = (team.backends.has_gpu(), plan.program().in_place);
        let usual = if has_gpu {
            5
        } else {
            ((128 << 20) / (team.ranks.pow(2) * bytes_of(&trial, team.ranks).max(64 << 10))).max(5)
        };
        let iterations = self.iters.unwrap_or(usual);
        let timing =
            Timing { trial: Trial { in_place, ..trial }, checks: 1, warmups: iterations / 4, iterations, replays: 0 };
        let other = Timing { trial: Trial { in_place: !in_place, ..trial }, warmups: 0, iterations: 0, ..timing };
        let rivals = if plan.program().purpose == Purpose::Custom { &[true][..] } else { &[true, false] };
        let turns = iproduct!(0..self.turns.unwrap_or(if has_gpu { 1 } else { 3 }), rivals);
        // The first call of each also connects the ranks.
        let turns = turns
            .map(|(turn, &uses_plan)| Heat { timing: Timing { checks: usize::from(turn == 0), ..timing }, uses_plan });
        [Heat { timing: other, uses_plan: true }].into_iter().chain(turns).collect()
    }
}
