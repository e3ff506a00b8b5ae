//! Trains a linear model on four processes, through the loss and the return of a rank.
//!
//! Rank 0 is killed at step 100. The others shrink their communicator and go on. At step 200 they start another
//! process, and grow to take it in.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::{env, io};

use anyccl::{Communicator, Config, Device, Error, Op, Operation, UniqueId};
use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, getpid, kill_process};

const RANKS: usize = 4;
const STEPS: u64 = 300;
const SAMPLES: usize = 256;
const TRUE_WEIGHTS: [f64; 3] = [2.0, -3.0, 0.5];
const RANK_VARIABLE: &str = "ELASTIC_RANK";

#[derive(Default)]
struct Model {
    weights: [f64; 3],
    step: u64,
}

impl Model {
    /// Leaves the model as it was if the all-reduce fails, since its buffer then holds nothing of use.
    fn train_one_step(&mut self, communicator: &Communicator) -> Result<(), Error> {
        let mut gradient = vec![0.0; self.weights.len()];
        for sample in (communicator.rank()..SAMPLES).step_by(communicator.ranks()) {
            let features = [1.0, (sample as f64).sin(), (sample as f64).cos()];
            let predict = |weights: [f64; 3]| weights.iter().zip(features).map(|(w, x)| w * x).sum::<f64>();
            let error = predict(self.weights) - predict(TRUE_WEIGHTS);
            gradient.iter_mut().zip(features).for_each(|(slope, x)| *slope += error * x / SAMPLES as f64);
        }
        communicator.run(Operation::all_reduce_in_place(&mut gradient, Op::Sum))?;
        self.weights.iter_mut().zip(gradient).for_each(|(weight, slope)| *weight -= 0.1 * slope);
        self.step += 1;
        Ok(())
    }

    /// An operation may fail on some ranks and succeed on others, so survivors can be a step apart.
    fn take_from_rank_0(&mut self, communicator: &Communicator) -> Result<(), Error> {
        let (mut weights, mut step) = (self.weights, [self.step]);
        communicator.run(Operation::broadcast_in_place(&mut weights[..], 0))?;
        communicator.run(Operation::broadcast_in_place(&mut step[..], 0))?;
        *self = Self { weights, step: step[0] };
        Ok(())
    }

    fn is_trained(&self) -> bool {
        self.weights.iter().zip(TRUE_WEIGHTS).all(|(weight, truth)| (weight - truth).abs() < 1e-5)
    }
}

fn train(mut communicator: Communicator) -> Result<()> {
    let (mut model, mut is_in_step, mut newcomers) = (Model::default(), false, Vec::new());
    while model.step < STEPS {
        if model.step == 100 && communicator.ranks() == RANKS && communicator.rank() == 0 {
            kill_process(getpid(), Signal::KILL)?;
        }
        if model.step == 200 && is_in_step && communicator.ranks() < RANKS {
            if communicator.rank() == 0 {
                newcomers = start_ranks(communicator.invite()?, communicator.ranks())?;
                println!("step {}: growing to {RANKS} ranks", model.step);
            }
            (communicator, is_in_step) = (communicator.grow(RANKS, None)?, false);
        }
        let outcome =
            if is_in_step { model.train_one_step(&communicator) } else { model.take_from_rank_0(&communicator) };
        is_in_step = outcome.is_ok();
        if let Err(error) = outcome {
            let shrunk = communicator.shrink_to_survivors(None)?;
            communicator = shrunk.communicator;
            if communicator.rank() == 0 {
                println!("step {}: going on with ranks {:?}, after: {error}", model.step, shrunk.former_ranks);
            }
        }
    }
    ensure!(model.is_trained() && communicator.ranks() == RANKS, "{communicator:?} has learnt {:?}", model.weights);
    println!("step {}: rank {} has learnt {:.4?}", model.step, communicator.rank(), model.weights);
    ensure!(count_failures(newcomers)? == 0, "a new rank has failed");
    Ok(())
}

/// Stands in for a cluster's scheduler. The id holds a secret, so it goes through a pipe.
fn start_ranks(id: UniqueId, first: usize) -> Result<Vec<Child>> {
    let start = |rank: usize| {
        let mut command = Command::new(env::current_exe()?);
        let mut child = command.env(RANK_VARIABLE, rank.to_string()).stdin(Stdio::piped()).spawn()?;
        child.stdin.take().context("it has no input")?.write_all(&id.to_bytes())?;
        Ok(child)
    };
    (first..RANKS).map(start).collect()
}

fn count_failures(children: Vec<Child>) -> Result<usize> {
    children.into_iter().map(|mut child| Ok(usize::from(!child.wait()?.success()))).sum()
}

fn main() -> Result<()> {
    let Ok(rank) = env::var(RANK_VARIABLE) else {
        ensure!(count_failures(start_ranks(UniqueId::local()?, 0)?)? == 1, "exactly one rank was to be lost");
        return Ok(());
    };
    let mut id = [0; UniqueId::BYTES];
    io::stdin().read_exact(&mut id)?;
    // All ranks are on this machine.
    let mut config = Config::from_env()?;
    config.network.interfaces = "=lo".parse().ok();
    train(Communicator::with_config(Device::HOST, UniqueId::from_bytes(&id)?, rank.parse()?, RANKS, &config)?)
}
