//! What tests in several files need.

use std::fmt::{Debug, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::Duration;
use std::{env, io, thread};

use anyccl::{Algorithm, Backend, Buffer, Communicator, Config, DataType, Group, Op, Operation, Protocol, UniqueId};
use anyccl_cli::harness::{Batch, Case, Launcher, Team};
use anyccl_cli::reference::{Collective, Trial};
use anyhow::{Context, Result, anyhow, ensure};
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
    output_and_log(command).map(|[out, _]| out)
}

pub fn output_and_log(command: &mut Command) -> Result<[String; 2]> {
    let output = command.output()?;
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    ensure!(output.status.success(), "{out}{errors}");
    Ok([out, errors])
}

pub fn output_on(platform: Platform, arguments: &str) -> Result<String> {
    output(&mut anyccl(&format!("{arguments} --backend {}", platform.backend)))
}

/// Its workers inherit the platform.
pub fn launcher() -> Launcher {
    Launcher { program: PROGRAM.into(), environment: Vec::new(), time_limit: Some(Duration::from_secs(120)) }
}

/// Leaves out the trials of collectives that lack the algorithm that the team forces.
pub fn passes(team: Team, batches: &[Batch]) -> Result<()> {
    let (collectives, mut batches) = (team.collectives(), batches.to_vec());
    batches.iter_mut().for_each(|batch| batch.trials.retain(|trial| collectives.contains(&trial.collective)));
    batches.retain(|batch| !batch.trials.is_empty());
    if batches.is_empty() { Ok(()) } else { passes_with(&launcher(), Case { team, batches }) }
}

/// Fails on a warning too, which would mean that the intended path was not taken.
pub fn passes_with(launcher: &Launcher, case: Case) -> Result<()> {
    let log = case.run(launcher).with_context(|| case.team.to_string())?;
    ensure!(log.is_empty(), "{}: {log:?}", case.team);
    Ok(())
}

/// Every algorithm with every protocol, with and without zero copy.
pub fn with_every_schedule(team: &Team) -> impl Iterator<Item = Team> {
    Algorithm::ALL.iter().flat_map(|&algorithm| team.forced_to(algorithm))
}

/// Fewer than that: each algorithm and form has one protocol, and `turn` decides which.
pub fn with_every_algorithm(team: &Team, turn: usize) -> impl Iterator<Item = Team> + use<> {
    let by_form = with_every_schedule(team).collect_vec().into_iter().enumerate();
    let protocols = Protocol::ALL.len();
    by_form.filter(move |(at, _)| at % protocols == (at / protocols + turn) % protocols).map(|(_, team)| team)
}

/// The library's own algorithms, over each kind of link.
pub fn with_every_protocol(team: &Team) -> impl Iterator<Item = Team> {
    let staged = Protocol::ALL.iter().map(|&protocol| team.with(protocol, false));
    staged.chain([team.with(Protocol::Simple, true)])
}

/// For tests that make their own all-reduces: all its algorithms, and all protocols.
pub fn all_reduce_configs() -> impl Iterator<Item = Config> {
    let teams = with_every_algorithm(&Team::threads(Backend::Host, 1), 0);
    teams.filter(|team| team.collectives().contains(&Collective::AllReduce)).map(|team| team.config)
}

/// Every collective at each count. The root changes from count to count, and every other one is in place.
pub fn of_counts(data_type: DataType, counts: &[usize]) -> impl Iterator<Item = Trial> + Clone {
    iproduct!(counts.iter().enumerate(), Collective::ALL.iter().enumerate()).map(
        move |((row, &count), (column, &collective))| Trial {
            root: row + column,
            in_place: (row + column) % 2 == 1,
            ..Trial::new(collective, count, data_type)
        },
    )
}

pub fn in_place_and_not(trial: Trial) -> impl Iterator<Item = Trial> + Clone {
    let forms = [false].into_iter().chain(trial.collective.works_in_place().then_some(true));
    forms.map(move |in_place| Trial { in_place, ..trial })
}

/// All-reduce at each count, in place and not.
pub fn sums(data_type: DataType, counts: &[usize]) -> impl Iterator<Item = Trial> {
    counts.iter().flat_map(move |&count| in_place_and_not(Trial::new(Collective::AllReduce, count, data_type)))
}

pub fn reducing() -> impl Iterator<Item = Collective> + Clone {
    Collective::ALL.iter().copied().filter(|collective| collective.reduces())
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

/// Runs `body` for each rank on a thread of its own. One that fails ends the calls of the others.
pub fn on_each(ranks: &[Communicator], body: impl Fn(&Communicator) -> Result<()> + Sync) -> Result<()> {
    let outcomes = side_by_side(ranks, |rank| {
        let outcome = catch_unwind(AssertUnwindSafe(|| body(rank))).unwrap_or_else(|_| Err(anyhow!("it panicked")));
        outcome.inspect_err(|_| rank.abort()).with_context(|| format!("{rank:?}"))
    });
    let errors = outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).join("\n");
    ensure!(errors.is_empty(), errors);
    Ok(())
}

/// Lets another thread get into a wait. A test must pass whether or not it has.
pub fn let_others_wait() {
    thread::sleep(Duration::from_millis(30));
}

/// The outcome of a call that waits while `meanwhile` runs.
pub fn while_waiting<R: Send>(call: impl FnOnce() -> R + Send, meanwhile: impl FnOnce()) -> R {
    thread::scope(|scope| {
        let call = scope.spawn(call);
        let_others_wait();
        meanwhile();
        call.join().unwrap()
    })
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
