//! Ranks that a test holds and drives itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{env, io, thread};

use anyccl::raw::{Call, Collective, Shape};
use anyccl::{Buffer, Communicator, Config, DataType, Device, Element, Group, Op, Operation, UniqueId};
use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;

use crate::platform::{Child, Platform, this_test};

const PEER: &str = "ANYCCL_TEST_PEER";

/// The defaults, with no port open to other machines.
pub fn loopback() -> Config {
    let mut config = Config::default();
    config.network.interfaces = "=lo".parse().ok();
    config
}

/// Likewise, with a value of `NCCL_NET`.
pub fn over(transport: &str) -> Config {
    let mut config = loopback();
    config.network.transport = transport.parse().ok();
    config.network.ib_adapters = config.network.interfaces.clone();
    config
}

/// For a rank that pretends to be on that machine.
pub fn on_host(mut config: Config, host: usize) -> Config {
    config.network.host_id = Some(format!("pretended-{host}"));
    config
}

/// All ranks of a communicator, each with the machine that it pretends to be on.
pub fn on_hosts(places: &[(Device, usize)], config: &Config) -> Result<Vec<Communicator>> {
    let id = UniqueId::local()?;
    let join = |(rank, &(device, host))| {
        Communicator::with_config(device, id, rank, places.len(), &on_host(config.clone(), host))
    };
    Ok(side_by_side(places.iter().enumerate(), join).into_iter().try_collect()?)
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

/// As [`sum`], on addresses.
pub fn sum_call(buffer: &Buffer<i32>) -> Call {
    Call::new(Shape::new(Collective::AllReduce, buffer.len(), DataType::I32), buffer.address(), buffer.address())
}

/// Each rank sums its buffer in place, in one group.
pub fn sum_together<T: Element>(ranks: &[Communicator], buffers: &mut [Buffer<T>]) -> anyccl::Result<()> {
    let sums = buffers.iter_mut().map(|buffer| Operation::all_reduce_in_place(buffer, Op::Sum));
    ranks.iter().zip(sums).collect::<Group>().run()
}

#[track_caller]
pub fn assert_all(buffer: &Buffer<i32>, value: i32) {
    assert_eq!(buffer.to_vec().unwrap().into_iter().dedup().collect_vec(), [value]);
}

/// Shows that all ranks of a communicator still work.
pub fn assert_usable(ranks: &[Communicator]) -> Result<()> {
    let mut buffers: Vec<_> = ranks.iter().map(|rank| filled(rank, 7, 100)).try_collect()?;
    sum_together(ranks, &mut buffers)?;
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

/// Starts the calling test in another process, which has the variable and gets the id from [`id_from_parent`].
pub fn start_again(variable: &str, value: &str, id: UniqueId) -> Result<Child> {
    let mut command = this_test();
    command.env(variable, value);
    let mut child = Child::start(command)?;
    child.process.tell(&id.to_bytes())?;
    Ok(child)
}

pub fn id_from_parent() -> Result<UniqueId> {
    let mut id = [0; UniqueId::BYTES];
    io::Read::read_exact(&mut io::stdin(), &mut id)?;
    Ok(UniqueId::from_bytes(&id)?)
}

/// Like a fork: the calling test starts again in a second process. There this returns rank 1 and no child.
pub fn with_peer_process(platform: Platform) -> Result<(Communicator, Option<Child>)> {
    with_peer_process_as(|rank| Ok((platform.device(rank), Config::from_env()?)))
}

pub fn with_peer_process_as(
    setup: impl Fn(usize) -> Result<(Device, Config)>,
) -> Result<(Communicator, Option<Child>)> {
    let (id, peer) = if env::var_os(PEER).is_some() {
        (id_from_parent()?, None)
    } else {
        let id = UniqueId::new()?;
        (id, Some(start_again(PEER, "1", id)?))
    };
    let rank = usize::from(peer.is_none());
    let (device, config) = setup(rank)?;
    Ok((Communicator::with_config(device, id, rank, 2, &config)?, peer))
}
