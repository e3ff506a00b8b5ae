//! How ranks meet, agree, and connect their inboxes.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsFd;
use std::sync::LazyLock;

use anyccl_net::Mesh;

use crate::device::{Device, Executor, Export, Placement};
use crate::{Config, Error, MAX_RANKS, Member, Result, Seat, Team, UniqueId};

/// Process ids alone repeat across containers, and a random number alone is inherited by a fork.
fn process_identity() -> u128 {
    static RANDOM: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));
    u128::from(*RANDOM) << 64 | u128::from(std::process::id())
}

impl Seat {
    /// Refuses a seat that no communicator has.
    pub fn new(id: UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(Error::InvalidArgument(format!("a communicator has 1 to {MAX_RANKS} ranks, not {ranks}")));
        }
        if rank >= ranks {
            return Err(Error::InvalidArgument(format!("rank {rank} is not among the {ranks} ranks")));
        }
        Ok(Self { id, rank, ranks })
    }
}

pub fn meet(device: &impl Device, seat: Seat, config: &Config, give_up: &dyn Fn() -> bool) -> Result<(Mesh, Team)> {
    let Seat { id, rank, ranks } = seat;
    let mesh = Mesh::join(id, rank, ranks, config.init_timeout)?;
    let own = Member { card: device.card(), process: process_identity(), config: config.clone() };
    let members: Vec<Member> =
        mesh.exchange_unless(&own, None, give_up)?.into_iter().map(|(member, _)| member).collect();
    for (peer, member) in members.iter().enumerate() {
        let (theirs, ours) = (&member.card.backend, &own.card.backend);
        if theirs != ours {
            return Err(Error::InvalidUsage(format!(
                "rank {peer} uses the {theirs} backend and rank {rank} the {ours} backend; all ranks need the same"
            )));
        }
        if !member.config.agrees_with(config) {
            return Err(Error::InvalidUsage(format!(
                "ranks {peer} and {rank} differ in their algorithms, protocols, reproducibility, zero copy, \
                 NCCL_P2P_DISABLE, NCCL_BUFFSIZE or numbers of CTAs"
            )));
        }
    }
    Ok((mesh, Team { name: id.name(), rank, members }))
}

/// The outer error ends the set-up. The inner one is known to all ranks, which go on to the next placement.
type Attempt<T> = Result<Result<T>>;

/// Tries each placement with known data, until one works between all ranks. `serve` is called before any peer can
/// think that this rank is ready.
pub fn connect<D: Device>(
    device: &D,
    mesh: &Mesh,
    team: &Team,
    serve: impl Fn(&Mesh, &D::Executor),
) -> Result<D::Executor> {
    let (&last, preferred) = device.placements().split_last().expect("a device has a placement");
    for &placement in preferred.iter().filter(|&&it| it != Placement::Device || !team.config().p2p_disabled) {
        match attempt(device, mesh, team, placement, &serve)? {
            Ok(executor) => return Ok(executor),
            Err(error) if team.rank == 0 => log::warn!("cannot connect through {placement}, falling back: {error}"),
            Err(_) => {}
        }
    }
    attempt(device, mesh, team, last, &serve)?
}

fn attempt<D: Device>(
    device: &D,
    mesh: &Mesh,
    team: &Team,
    placement: Placement,
    serve: impl Fn(&Mesh, &D::Executor),
) -> Attempt<D::Executor> {
    let made = device.executor(team, placement, mesh.roster());
    let offer = made.as_ref().map(|(_, inbox)| inbox);
    let file = offer.ok().and_then(|inbox| inbox.file.as_ref()).map(AsFd::as_fd);
    let described = offer.map(|inbox| Export { token: inbox.token.clone(), file: None, ..*inbox });
    let offers = mesh.exchange(&described.map_err(Error::to_string), file)?;
    let (mut executor, own) = match made {
        Ok(made) => made,
        Err(error) => return Ok(Err(error)),
    };
    let mut inboxes = match all_good(offers.into_iter().map(|(offer, file)| Ok(Export { file, ..offer? }))) {
        Ok(inboxes) => inboxes,
        Err(error) => return Ok(Err(error)),
    };
    inboxes[team.rank] = own;

    let probe_of = |rank: usize| (team.name as u64 | 1) ^ (rank as u64) << 8;
    if let Err(error) = agree(mesh, executor.connect(inboxes, probe_of(team.rank)))? {
        return Ok(Err(error));
    }
    let arrived =
        executor.probes().and_then(|probes| match team.peers().find(|&peer| probes[peer] != probe_of(peer)) {
            Some(peer) => Err(Error::Connection(format!("what rank {peer} wrote to this rank's {placement} was lost"))),
            None => Ok(()),
        });
    serve(mesh, &executor);
    Ok(agree(mesh, arrived)?.map(|()| executor))
}

/// Succeeds only if `outcome` is good on every rank.
fn agree(mesh: &Mesh, outcome: Result<()>) -> Attempt<()> {
    let outcomes = mesh.exchange(&outcome.as_ref().copied().map_err(Error::to_string), None)?;
    Ok(outcome.and_then(|()| all_good(outcomes.into_iter().map(|(outcome, _)| outcome)).map(drop)))
}

fn all_good<T>(outcomes: impl Iterator<Item = std::result::Result<T, String>>) -> Result<Vec<T>> {
    let name = |(rank, outcome): (usize, std::result::Result<T, String>)| {
        outcome.map_err(|cause| Error::Connection(format!("on rank {rank}: {cause}")))
    };
    outcomes.enumerate().map(name).collect()
}
