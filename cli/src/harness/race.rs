//! A worker's side of `anyccl tune`: the ways to run one call take turns, so that noise meets them all alike.
//!
//! The ranks share their times after each round, and so all come to the same field for the next.

use std::slice;
use std::time::Instant;

use anyccl::model::Pick;
use anyccl::model::table::Layout;
use anyccl::raw::{Shape, Submission};
use anyccl::{Buffer, Communicator, Group, Op, Operation};
use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Finding;
use super::crew::{Crew, submit};
use super::stage::Stage;
use crate::names::at_least;
use crate::reference::Trial;

/// For how long one way runs at a time.
const TURN_SECONDS: f64 = 0.002;
const MOST_CALLS: f64 = 8000.0;

/// By round: a way that has never come this close to the fastest is dropped.
const HOPELESS: [f64; 3] = [f64::INFINITY, 2.0, 1.25];

/// A duel goes on for up to this many times the usual rounds, while it is open whether the loser is [`Race::CLOSE`].
const LONGEST_DUEL: usize = 6;

/// How many of the fastest algorithms also try their other lanes and tiles.
const FINALISTS: usize = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct Race {
    pub block_bytes: usize,
    /// What the library picks by itself.
    pub default: Pick,
    pub best: Pick,
    /// The default's time over the best's. It is measured afresh, since the best of many noisy times flatters.
    pub ratio: f64,
    /// Whether `best.zero_copy` was measured.
    pub has_tried_zero_copy: bool,
    /// The ways that took turns with each other, fastest first, with their median seconds for a call.
    pub heats: Vec<Vec<(Pick, f64)>>,
    pub layout: Layout,
    pub hardware: String,
}

impl Race {
    /// A default that takes no more than this times the best's time is as good.
    pub const CLOSE: f64 = 1.1;
}

#[derive(Clone, Copy, clap::Args, Serialize, Deserialize)]
pub struct Terms {
    /// How often each candidate is timed
    #[arg(long, default_value = "5", value_parser = at_least(1))]
    rounds: usize,
    /// Time each call by itself, after a barrier. Otherwise calls follow each other, as in `bench`
    #[arg(long)]
    alone: bool,
}

struct Runner {
    pick: Pick,
    calls: usize,
    seconds: Vec<f64>,
    least: f64,
}

/// Whether they lie so much on one side of the bar that chance, by two standard deviations, does not explain it.
fn is_decided(ratios: &[f64], bar: f64) -> bool {
    let above = ratios.iter().filter(|&&ratio| ratio > bar).count();
    (2 * above).abs_diff(ratios.len()).pow(2) > 4 * ratios.len()
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let sorted = values.into_iter().sorted_by(f64::total_cmp).collect_vec();
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

impl Runner {
    fn new(pick: Pick) -> Self {
        Self { pick, calls: 2, seconds: Vec::new(), least: f64::INFINITY }
    }

    fn fill_turn(&mut self, seconds: f64) {
        self.calls = (TURN_SECONDS / seconds).clamp(2.0, MOST_CALLS) as usize;
    }

    fn median(&self) -> f64 {
        median(self.seconds.iter().copied())
    }
}

struct Course<'a> {
    crew: &'a Crew<'a>,
    terms: Terms,
    shape: Shape,
    group: Vec<Submission<'a>>,
}

impl Course<'_> {
    fn pin(&self, pick: Option<Pick>) -> anyccl::Result<()> {
        let pinned = pick.map(|pick| (self.shape.collective, pick));
        self.crew.communicators.iter().try_for_each(|communicator| communicator.pin(pinned))
    }

    fn turn(&self, runner: &Runner) -> Result<f64> {
        // SAFETY: the stage holds the buffers, and is left alone while `complete` runs this.
        let call = |times| unsafe { submit(&self.group, times) };
        self.pin(Some(runner.pick))?;
        self.crew.complete(|| call(runner.calls.div_ceil(4)).and_then(|()| self.crew.barrier()))?;
        let timed = |calls| {
            let start = Instant::now();
            self.crew.complete(|| call(calls)).map(|()| start.elapsed().as_secs_f64() / calls as f64)
        };
        let alone = |_| self.crew.complete(|| self.crew.barrier()).and_then(|()| timed(1));
        let seconds = match self.terms.alone {
            true => (0..runner.calls).map(alone).process_results(|times| median(times))?,
            false => timed(runner.calls)?,
        };
        // A rank that only sends is done early, and its next turn would take the core from one that is still timed.
        self.crew.complete(|| self.crew.barrier())?;
        Ok(self.pin(None).map(|()| seconds)?)
    }

    /// Each runner's time on the slowest rank. Each round has another go first.
    fn round(&self, runners: &[Runner], number: usize) -> Result<Vec<f64>> {
        let mut own = vec![0.0; runners.len()];
        for at in (0..runners.len()).cycle().skip(number).take(runners.len()) {
            own[at] = self.turn(&runners[at])?;
        }
        let communicators = &self.crew.communicators;
        let mut buffers: Vec<_> = communicators.iter().map(|it| Buffer::from_slice(it.device(), &own)).try_collect()?;
        let slowest = buffers.iter_mut().map(|buffer| Operation::all_reduce_in_place(buffer, Op::Max));
        Group::from_iter(communicators.iter().zip(slowest)).run()?;
        Ok(buffers[0].to_vec()?)
    }

    /// The fastest first. A first, short round only finds how many calls fill a turn.
    fn heat(&self, picks: impl IntoIterator<Item = Pick>) -> Result<Vec<(Pick, f64)>> {
        let (mut runners, mut dropped) = (picks.into_iter().unique().map(Runner::new).collect_vec(), Vec::new());
        for round in 0..=self.terms.rounds {
            let times = self.round(&runners, round)?;
            for (runner, seconds) in runners.iter_mut().zip(times) {
                runner.fill_turn(seconds);
                runner.seconds.extend((round > 0).then_some(seconds));
                runner.least = runner.least.min(seconds);
            }
            let least = runners.iter().map(|runner| runner.least).fold(f64::INFINITY, f64::min);
            let limit = least * HOPELESS[round.min(HOPELESS.len() - 1)];
            dropped.extend(runners.extract_if(.., |runner| runner.least > limit));
        }
        // One that was dropped has missed later rounds, which may have been slower for all.
        let order =
            |a: &Runner, b: &Runner| b.seconds.len().cmp(&a.seconds.len()).then(a.median().total_cmp(&b.median()));
        Ok(runners.into_iter().chain(dropped).sorted_by(order).map(|runner| (runner.pick, runner.median())).collect())
    }

    /// The first's time over the second's. Both make as many calls in a turn, since a longer burst is cheaper.
    fn duel(&self, picks: [Pick; 2]) -> Result<f64> {
        if picks[0] == picks[1] {
            return Ok(1.0);
        }
        let (rounds, mut runners, mut ratios) = (self.terms.rounds, picks.map(Runner::new), Vec::new());
        let mut ratio = |round| {
            let times = self.round(&runners, round)?;
            runners.iter_mut().for_each(|runner| runner.fill_turn(times[0].min(times[1])));
            anyhow::Ok(times[0] / times[1])
        };
        ratio(0)?;
        while ratios.len() < rounds || (ratios.len() < LONGEST_DUEL * rounds && !is_decided(&ratios, Race::CLOSE)) {
            // Each goes first once, so that what the order does cancels.
            ratios.push((ratio(0)? * ratio(1)?).sqrt());
        }
        Ok(median(ratios))
    }

    fn run(&self) -> Result<Race> {
        let (Shape { collective, count, data_type, .. }, own) = (self.shape, &self.crew.communicators[0]);
        let block_bytes = count * data_type.bytes();
        let (default, candidates, is_one_process) = own.with_model(|model| {
            let default = model.pick(&self.shape, own.rank());
            (default, model.candidates(collective, block_bytes), model.system().is_one_process)
        });
        let staged =
            |pick: Pick| Pick { zero_copy: self.crew.team.config.zero_copy == Some(true) && pick.zero_copy, ..pick };

        let mut heats = vec![self.heat(candidates.iter().map(|quote| staged(quote.pick)))?];
        let finalists =
            heats[0].iter().map(|&(pick, _)| pick).unique_by(|pick| pick.algorithm).take(FINALISTS).collect_vec();
        let varied = |pick: &Pick| {
            let all = own.with_model(|model| model.variations(collective, block_bytes, pick));
            all.into_iter().map(|it| Pick { zero_copy: pick.zero_copy, ..it }).collect_vec()
        };
        let variations = finalists.iter().flat_map(varied).collect_vec();
        if variations.iter().any(|pick| !finalists.contains(pick)) {
            heats.push(self.heat(finalists.into_iter().chain(variations))?);
        }

        let (mut best, seconds) = heats[heats.len() - 1][0];
        let has_direct_form = candidates.iter().any(|it| it.pick.algorithm == best.algorithm && it.direct.is_some());
        let reaches = is_one_process || self.crew.team.registered == super::Registered::All;
        let has_tried_zero_copy = has_direct_form && reaches && !best.zero_copy;
        if has_tried_zero_copy {
            let direct = Pick { zero_copy: true, replicas: best.replicas.max(default.replicas), ..best };
            let direct =
                if own.pin(Some((collective, direct))).is_ok() { direct } else { Pick { zero_copy: true, ..best } };
            let ratio = self.duel([direct, best])?;
            let times = [(best, seconds), (direct, seconds * ratio)];
            heats.push(times.into_iter().sorted_by(|a, b| a.1.total_cmp(&b.1)).collect());
            best = if ratio < 1.0 { direct } else { best };
        }
        self.pin(None)?;

        let (ratio, (layout, hardware)) = (self.duel([default, best])?, own.tuning_key());
        let (best, ratio) = if ratio > 1.0 { (best, ratio) } else { (default, 1.0) };
        Ok(Race { block_bytes, default, best, ratio, has_tried_zero_copy, heats, layout, hardware })
    }
}

pub(super) fn perform(
    crew: &Crew,
    trials: &[Trial],
    terms: Terms,
    mut report: impl FnMut(Vec<Finding>) -> Result<()>,
) -> Result<()> {
    let mut stage = Stage::new(crew, trials.iter().map(slice::from_ref))?;
    for &trial in trials {
        let calls = stage.calls(&[trial]).remove(0);
        stage.load(&[trial])?;
        let race = Course { crew, terms, shape: calls[0][0].shape, group: crew.submissions(&calls) }.run()?;
        let finding = |communicator: &Communicator| {
            let race = Race { hardware: communicator.tuning_key().1, ..race.clone() };
            Finding { rank: communicator.rank(), race: Some(Box::new(race)), ..Finding::default() }
        };
        report(crew.communicators.iter().map(finding).collect())?;
    }
    Ok(())
}

#[test]
fn a_duel_goes_on_while_chance_explains_its_rounds() {
    let decides = |above, below| is_decided(&[vec![1.2; above], vec![1.0; below]].concat(), Race::CLOSE);
    assert!(decides(9, 1) && decides(1, 9) && decides(38, 22));
    assert!(!decides(8, 2) && !decides(2, 8) && !decides(37, 23) && !decides(3, 0));
}
