//! Trials whose results are compared with the reference.

use anyccl::raw::Call;
use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::crew::{Crew, submit};
use super::stage::Stage;
use super::{Event, Finding, Job, Launcher, Task, Team};
use crate::reference::Trial;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Launch {
    /// One after another, with no wait between them.
    Eager,
    Group,
    /// Captured once, then replayed, made eagerly and replayed again, each time on new data. The CPU ranks of a
    /// team with GPUs make the calls three times.
    Graph,
}

/// Trials that are in flight together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub launch: Launch,
    pub trials: Vec<Trial>,
}

impl Launch {
    pub fn of(self, trials: impl IntoIterator<Item = Trial>) -> Batch {
        // No trial may pass on what an earlier one has left in a FIFO.
        let trials = trials.into_iter().enumerate().map(|(position, trial)| trial.reseeded(position));
        Batch { launch: self, trials: trials.collect() }
    }
}

/// The life of one communicator.
#[derive(Clone, Debug)]
pub struct Case {
    pub team: Team,
    pub batches: Vec<Batch>,
}

impl Case {
    /// Returns what the workers printed. An error holds that too.
    pub fn run(&self, launcher: &Launcher) -> Result<Vec<String>> {
        let (mut log, mut passed) = (Vec::new(), 0);
        let job = Job { team: self.team.clone(), task: Task::Check(self.batches.clone()) };
        let outcome = launcher.run(&job, |event| {
            match event {
                Event::Findings(findings) => judge(&findings).map(|()| passed += 1)?,
                Event::Log(line) => log.push(line),
            }
            Ok(())
        });
        let error = match (outcome, self.batches.get(passed)) {
            (Ok(()), None) => return Ok(log),
            (Ok(()), Some(_)) => anyhow!("the ranks ended early"),
            (Err(error), None) => error.context("after the last batch"),
            (Err(error), Some(batch)) => error.context(format!("in batch {passed} ({:?})", batch.launch)),
        };
        bail!("{}", [format!("{error:#}")].iter().chain(&log).join("\n"))
    }
}

pub(super) fn judge(findings: &[Finding]) -> Result<()> {
    if let Some(mistake) = findings.iter().find_map(|finding| finding.first_mistake.as_ref()) {
        bail!("{mistake}");
    }
    ensure!(findings.iter().map(|finding| finding.digest).all_equal(), "the ranks' results differ in their bits");
    Ok(())
}

/// A worker's side of [`Case::run`].
pub(super) fn perform(crew: &Crew, batches: &[Batch], report: impl Fn(Vec<Finding>) -> Result<()>) -> Result<()> {
    let mut stage = Stage::new(crew, batches.iter().map(|batch| &*batch.trials))?;
    let submit_group = |group: &[Vec<Vec<Call>>]| {
        // SAFETY: the stage holds the buffers, and is left alone while `complete` runs this.
        unsafe { submit(&group.iter().flat_map(|calls| crew.submissions(calls)).collect_vec(), 1) }
    };
    batches.iter().try_for_each(|batch| report(perform_batch(crew, &mut stage, batch, submit_group)?))
}

/// `submit` takes a group of calls, by trial and rank.
pub(super) fn perform_batch(
    crew: &Crew,
    stage: &mut Stage,
    Batch { launch, trials }: &Batch,
    submit: impl Fn(&[Vec<Vec<Call>>]) -> anyccl::Result<()>,
) -> Result<Vec<Finding>> {
    let calls = stage.calls(trials);
    let eager = || if *launch == Launch::Group { submit(&calls) } else { calls.chunks(1).try_for_each(&submit) };

    let (mut findings, mut trials) = (stage.blank_findings(), trials.clone());
    let mut round = |start: &dyn Fn() -> anyccl::Result<()>| {
        stage.load(&trials)?;
        crew.complete(start)?;
        stage.inspect(&trials, &mut findings)?;
        trials.iter_mut().for_each(|trial| *trial = trial.reseeded(0));
        anyhow::Ok(())
    };
    if *launch == Launch::Graph && crew.team.backends.has_gpu() && !crew.can_capture() {
        (0..3).try_for_each(|_| round(&eager))?;
    } else if *launch == Launch::Graph {
        let graphs = crew.capture(eager)?;
        // SAFETY: the stage holds the buffers, and is left alone while `complete` runs this.
        let replay = || unsafe { crew.replay(&graphs) };
        round(&replay)?;
        round(&eager)?;
        round(&replay)?;
    } else {
        round(&eager)?;
    }
    Ok(findings)
}
