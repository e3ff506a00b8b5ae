//! What tests in several files need.

use std::fmt::{Debug, Display};
use std::process::Command;
use std::time::Duration;
use std::{env, io, thread};

use anyccl::{Algorithm, Buffer, Communicator, Config, DataType, Group, Op, Operation, Protocol, UniqueId};
use anyccl_cli::harness::{Batch, Case, Launcher, Registered, Team};
use anyccl_cli::reference::{Collective, Trial};
use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct};

use crate::platform::{Child, Platform, this_test};

const PROGRAM: &str = env!("CARGO_BIN_EXE_anyccl-conformance");
const PEER: &str = "ANYCCL_TEST_PEER";

pub fn anyccl(arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(arguments.split_whitespace());
    command
}

/// Standard output. An error holds standard error too.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    ensure!(output.status.success(), "{out}{errors}");
    Ok(out)
}

/// Its workers inherit the platform.
pub fn launcher() -> Launcher {
    Launcher { program: PROGRAM.into(), environment: Vec::new(), time_limit: Some(Duration::from_secs(120)) }
}

/// Fails on a warning too, which would mean that the intended path was not taken.
pub fn passes(team: Team, batches: &[Batch]) -> Result<()> {
    let case = Case { team, batches: batches.into() };
    let log = case.run(&launcher()).with_context(|| case.team.to_string())?;
    assert!(log.is_empty(), "{}: {log:?}", case.team);
    Ok(())
}

/// Each combination that leads to a different schedule.
pub fn every_schedule() -> impl Iterator<Item = Config> {
    let staged = iproduct!(Algorithm::ALL, Protocol::ALL).map(|(&algorithm, &protocol)| (algorithm, protocol, false));
    let direct = [Algorithm::TwoShot, Algorithm::Ring].map(|algorithm| (algorithm, Protocol::Simple, true));
    staged.chain(direct).map(|(algorithm, protocol, zero_copy)| {
        let mut config = Config::default();
        (config.algorithm, config.protocol, config.zero_copy) = (Some(algorithm), Some(protocol), Some(zero_copy));
        config
    })
}

pub fn with_every_schedule(team: &Team) -> impl Iterator<Item = Team> {
    every_schedule().map(|config| {
        let registered = if config.zero_copy == Some(true) { Registered::All } else { Registered::None };
        Team { config, registered, ..team.clone() }
    })
}

/// Every collective at each count, in place and not.
pub fn sums(data_type: DataType, counts: &[usize]) -> impl Iterator<Item = Trial> {
    iproduct!(Collective::ALL, counts, [false, true]).map(move |(&collective, &count, in_place)| Trial {
        in_place,
        ..Trial::new(collective, count, data_type, Op::Sum)
    })
}

#[track_caller]
pub fn fails_with<T: Debug, E: Display>(outcome: Result<T, E>, words: &str) {
    let error = outcome.map_err(|error| format!("{error:#}")).expect_err(words);
    assert!(error.contains(words), "`{error}` lacks `{words}`");
}

/// All ranks of a communicator, in this process.
pub fn communicators(platform: Platform, ranks: usize, config: &Config) -> Result<Vec<Communicator>> {
    Ok(Communicator::all(&(0..ranks).map(|rank| platform.device(rank)).collect_vec(), config)?)
}

pub fn pair(platform: Platform, config: &Config) -> Result<[Communicator; 2]> {
    Ok(communicators(platform, 2, config)?.try_into().unwrap())
}

pub fn filled(communicator: &Communicator, value: i32, count: usize) -> Result<Buffer<i32>> {
    Ok(Buffer::from_slice(communicator.device(), &vec![value; count])?)
}

pub fn sum(buffer: &mut Buffer<i32>) -> Operation<'_> {
    Operation::all_reduce_in_place(buffer, Op::Sum)
}

#[track_caller]
pub fn assert_all(buffer: &Buffer<i32>, value: i32) {
    assert_eq!(buffer.to_vec().unwrap().into_iter().dedup().collect_vec(), [value]);
}

/// Shows that all ranks of a communicator still work.
pub fn assert_usable(ranks: &[Communicator]) -> Result<()> {
    let mut buffers: Vec<_> = ranks.iter().map(|rank| filled(rank, 7, 100)).try_collect()?;
    ranks.iter().zip(buffers.iter_mut().map(sum)).collect::<Group>().run()?;
    buffers.iter().for_each(|buffer| assert_all(buffer, 7 * ranks.len() as i32));
    Ok(())
}

/// Runs `body` for each item on a thread of its own.
pub fn side_by_side<T: Send, R: Send>(items: impl IntoIterator<Item = T>, body: impl Fn(T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads = items.into_iter().map(|item| scope.spawn(|| body(item))).collect_vec();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Lets another thread get into a wait. A test must pass whether or not it has.
pub fn let_others_wait() {
    thread::sleep(Duration::from_millis(30));
}

/// Like a fork: the calling test starts again in a second process. There this returns rank 1 and no child.
pub fn with_peer_process(platform: Platform) -> Result<(Communicator, Option<Child>)> {
    let (id, peer) = if env::var_os(PEER).is_some() {
        let mut id = [0; UniqueId::BYTES];
        io::Read::read_exact(&mut io::stdin(), &mut id)?;
        (UniqueId::from_bytes(&id)?, None)
    } else {
        let (id, mut command) = (UniqueId::new()?, this_test());
        command.env(PEER, "1");
        let mut peer = Child::start(command)?;
        peer.process.tell(&id.to_bytes())?;
        (id, Some(peer))
    };
    let rank = usize::from(peer.is_none());
    Ok((Communicator::new(platform.device(rank), id, rank, 2)?, peer))
}
