//! Lets the libraries of one job take turns at its cells.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::cell::Cell;
use super::contenders::Contender;
use super::launch::{Launch, Timing};
use super::rounds::{Column, Rounds};
use super::steps;

/// A peer whose ratio is so many times the fastest one's takes no further round.
const FAR_BEHIND: f64 = 1.5;
/// Only for a hang.
const OUR_LIMIT: Duration = Duration::from_secs(180);
/// A cell takes no further round after so long, unless it is being measured again.
const ENOUGH: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Timing")]
pub struct Effort {
    /// How often each library times a cell. One under 1.0x gets twice as many rounds more.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// For how many milliseconds it does so each time.
    #[arg(long, default_value_t = 10)]
    turn: u16,
}

enum State {
    Idle,
    Running(Launch),
    CannotStart,
}

pub struct Contest {
    players: Vec<(Contender, State)>,
    effort: Effort,
    seed: u64,
    /// Of peers that were left out of a cell.
    pub remarks: Vec<String>,
}

impl Contest {
    pub fn new(contenders: Vec<Contender>, effort: Effort, seed: u64) -> Self {
        let players = contenders.into_iter().map(|contender| (contender, State::Idle)).collect();
        Self { players, effort, seed, remarks: Vec::new() }
    }

    /// An error is anyccl's own.
    pub fn measure(&mut self, cell: Cell) -> Result<Rounds> {
        let column = |(Contender { name, .. }, _): &(_, _)| Column { name, timings: Vec::new(), is_out: false };
        let mut rounds = Rounds { cell, columns: self.players.iter().map(column).collect() };
        self.play(&mut rounds, self.effort.rounds.into(), ENOUGH).map(|()| rounds)
    }

    /// Adds rounds to a cell that anyccl has lost, in case something else had the machine then.
    pub fn confirm(&mut self, rounds: &mut Rounds) -> Result<()> {
        match rounds.verdict().filter(|verdict| verdict.ratio() < 1.0) {
            Some(verdict) => self.play(rounds, verdict.steady + 2 * usize::from(self.effort.rounds), ENOUGH / 2),
            None => Ok(()),
        }
    }

    /// Until `wanted` rounds were steady.
    fn play(&mut self, rounds: &mut Rounds, wanted: usize, enough: Duration) -> Result<()> {
        let (steps, mut spent) = (steps::of(&rounds.cell, self.seed), Duration::ZERO);
        let turn = Duration::from_millis(self.effort.turn.into());
        for attempt in 0..2 * wanted {
            let lines = steps::lines(&rounds.cell, &steps, rounds.columns[0].timings.is_empty(), turn);
            spent += self.round(rounds, &lines)?;
            let Some(best) = rounds.verdict() else { break };
            for peer in 1..rounds.columns.len() {
                let verdict = rounds.against(&rounds.columns[peer]).filter(|_| best.steady > 0);
                let allowance = |steady| if steady > 0 { FAR_BEHIND } else { 4.0 * FAR_BEHIND };
                rounds.columns[peer].is_out |= verdict.is_some_and(|v| v.ratio() > allowance(v.steady) * best.ratio());
            }
            if best.steady >= wanted || spent > enough && (best.steady > 0 || attempt > 0) {
                break;
            }
        }
        Ok(())
    }

    /// Returns how long the turns took.
    fn round(&mut self, rounds: &mut Rounds, lines: &[String]) -> Result<Duration> {
        let cell = rounds.cell;
        let (timing, mut spent) = self.take_turn(0, cell, lines, OUR_LIMIT).with_context(|| cell.flags())?;
        rounds.columns[0].timings.push(timing);
        // The first peer may be the only one.
        let mut limit = Duration::from_secs(30) + 10 * spent;
        for (index, peer) in rounds.columns.iter_mut().enumerate().skip(1) {
            if peer.is_out || matches!(self.players[index].1, State::CannotStart) {
                continue;
            }
            match self.take_turn(index, cell, lines, limit) {
                Ok((timing, took)) => {
                    peer.timings.push(timing);
                    (spent, limit) = (spent + took, limit.min(Duration::from_secs(1) + 3 * took));
                }
                Err(error) => {
                    peer.is_out = true;
                    self.remarks.push(format!("{} is left out of {}: {error:#}", peer.name, cell.flags()));
                }
            }
        }
        Ok(spent)
    }

    fn take_turn(&mut self, index: usize, cell: Cell, lines: &[String], limit: Duration) -> Result<(Timing, Duration)> {
        let (contender, state) = &mut self.players[index];
        let mut launch = match std::mem::replace(state, State::CannotStart) {
            State::Running(launch) => launch,
            _ => Launch::start(contender, cell.job.ranks)?,
        };
        *state = State::Idle;
        let started = Instant::now();
        let timing = launch.take_turn(lines, limit)?;
        *state = State::Running(launch);
        Ok((timing, started.elapsed()))
    }
}
