//! How ranks meet, agree, and connect their inboxes.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use anyccl_net::Mesh;
use anyccl_transport::Transport;
use serde::{Deserialize, Serialize};

use crate::agent::{Agent, Request};
use crate::device::{Device, Executor, Placement};
use crate::model::{self, Abilities, Model};
use crate::{Config, Error, Islands, MAX_RANKS, Member, Peers, Result, Seat, SharedMemory, Team, UniqueId, machines};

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

pub fn meet(device: &impl Device, seat: Seat, config: &Config, give_up: &dyn Fn() -> bool) -> Result<Peers> {
    let Seat { id, rank, ranks } = seat;
    let mut config = config.clone();
    if ranks > 1 && !config.network.shm_disabled && SharedMemory::loses_writes() {
        log::warn!("rank {rank}: what is written to shared memory is lost, so it is falling back on other links");
        config.network.shm_disabled = true;
    }
    let (config, card) = (&config, device.card());
    let machine = machines::describe(&card, &config.network);
    let mesh = Mesh::join(id.0, rank, ranks, &config.network.control_options(), config.limits(), give_up);
    // A rank whose topology file is bad joins all the same, so that the others see it leave.
    let (machine, mesh) = (machine?, mesh?);
    let is_allowed = |placement: &Placement| match placement {
        Placement::Device => !config.p2p_disabled,
        Placement::Host => !config.network.shm_disabled,
    };
    let placements = device.placements().iter().copied().filter(is_allowed).collect();
    let own = Member {
        card,
        machine: machine.as_ref().map(|machine| crate::team::digest(machine.nodes())),
        process: process_identity(),
        placements,
        terms: config.terms(),
        has_plans: config.plans.is_some(),
        has_tuning_file: config.tuning_file.is_some(),
    };
    let members: Vec<Member> = mesh.exchange_unless(&own, give_up)?;
    if let Some(peer) = members.iter().position(|member| member.terms != own.terms) {
        return Err(Error::InvalidUsage(format!(
            "ranks {peer} and {rank} differ in their algorithms, protocols, reproducibility, zero copy, \
             NCCL_P2P_DISABLE, NCCL_BUFFSIZE or numbers of CTAs"
        )));
    }

    let hosts: Vec<_> = (0..ranks).map(|rank| mesh.host_of(rank)).collect();
    let islands = Islands::new(members.iter().enumerate().map(|(rank, Member { card, placements, .. })| {
        (hosts[rank], &card.backend, placements, placements.is_empty().then_some(rank))
    }));
    let mut team = Team { name: mesh.name(), rank, members, hosts, islands, config: config.clone() };
    team.islands = machines::place(&team, machine, &mesh, give_up)?;
    machines::dump(&team);
    let transport = if team.islands.is_one() { None } else { Some(find_transports(&mesh, &team, give_up)?) };
    Ok(Peers {
        profile: crate::profile::rank_log(&team),
        team,
        mesh,
        inboxes: Arc::default(),
        transport,
        link_failure: Default::default(),
    })
}

fn find_transports(
    mesh: &Mesh,
    team: &Team,
    give_up: &dyn Fn() -> bool,
) -> Result<(Transport, Vec<anyccl_transport::Card>)> {
    let has_remote_peers = !(0..team.ranks()).all(|peer| team.shares_host(peer));
    let local_rank = (0..team.rank).filter(|&peer| team.shares_host(peer)).count();
    let place = team.islands.place(team.rank).filter(|_| has_remote_peers);
    let port = place.and_then(|place| place.machine.port(place.port?));
    let options = team.config().network.transport_options(port.map(|port| port.name.clone()));
    let options = anyccl_transport::Options { silence_limit: mesh.heartbeat_limit(), ..options };
    let transport = Transport::for_local_rank(&options, has_remote_peers, local_rank);
    let transport = transport.map_err(|error| error.to_string());
    let address = port.and_then(|port| mesh.address_on(port.interface.as_ref()?));
    let own = (transport.as_ref().map(Transport::card).map_err(String::clone), address);
    let (cards, addresses): (Vec<_>, _) = mesh.exchange_unless(&own, give_up)?.into_iter().unzip();
    mesh.prefer(addresses);
    let cards = cards.into_iter().enumerate().map(|(rank, card)| card.map_err(|cause| on_rank(rank, &cause)));
    let cards = cards.collect::<Result<_>>()?;
    Ok((transport.map_err(Error::Connection)?, cards))
}

fn on_rank(rank: usize, cause: &str) -> Error {
    Error::Connection(format!("on rank {rank}: {cause}"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Make,
    Connect,
    Check,
}

/// What each rank tells all others after each stage.
#[derive(Serialize, Deserialize)]
enum Report {
    Ready(Abilities),
    Going,
    Failed { cause: String, has_fallback: bool },
}

/// Each island tries its placements with known data, until one works between all its ranks. The islands go in step.
pub fn connect<D: Device>(device: &D, peers: &Arc<Peers>, give_up: &dyn Fn() -> bool) -> Result<(D::Executor, Model)> {
    let (team, own) = (&peers.team, &peers.team.members[peers.team.rank]);
    let mut placements = if own.placements.is_empty() { &device.placements()[..1] } else { &own.placements[..] };
    let (mut stage, mut executor) = (Some(Stage::Make), None);
    loop {
        let outcome = stage.map_or(Ok(None), |stage| carry_out(stage, device, peers, placements[0], &mut executor));
        let report = match (&outcome, &executor) {
            (Err(error), _) => Report::Failed { cause: error.to_string(), has_fallback: placements.len() > 1 },
            (Ok(None), Some(executor)) => Report::Ready(Abilities::of(device, executor, team, placements[0])),
            (Ok(_), _) => Report::Going,
        };
        let reports = peers.mesh.exchange_unless(&report, give_up)?;
        let mut failures = reports.iter().enumerate().filter_map(|(rank, report)| match report {
            Report::Failed { cause, has_fallback } => Some((rank, cause, *has_fallback)),
            _ => None,
        });
        if let Some((rank, cause, _)) = failures.clone().find(|(.., has_fallback)| !has_fallback) {
            return Err(outcome.err().unwrap_or_else(|| on_rank(rank, cause)));
        }
        if let Some((rank, cause, _)) = failures.find(|&(rank, ..)| team.shares_island(rank)) {
            if team.islands.position(team.rank) == 0 {
                log::warn!("cannot connect through {}, falling back: {}", placements[0], on_rank(rank, cause));
            }
            (stage, executor, placements) = (Some(Stage::Make), None, &placements[1..]);
            continue;
        }
        stage = outcome?;
        let abilities = reports.into_iter().map(|report| if let Report::Ready(it) = report { Some(it) } else { None });
        if let Some(abilities) = abilities.collect::<Option<Vec<_>>>()
            && let Some(mut executor) = executor.take()
        {
            if !D::CONNECTS_ON_FIRST_USE {
                peers.inboxes.lock().own = None;
            }
            let model = model::join(device, peers, &abilities, give_up)?;
            executor.agree(&model.system().tuning);
            return Ok((executor, model));
        }
    }
}

/// Returns the next stage.
fn carry_out<D: Device>(
    stage: Stage,
    device: &D,
    peers: &Arc<Peers>,
    placement: Placement,
    executor: &mut Option<D::Executor>,
) -> Result<Option<Stage>> {
    let team = &peers.team;
    let probe_of = |rank: usize| (team.name as u64 | 1) ^ (rank as u64) << 8;
    match (stage, executor.as_mut()) {
        (Stage::Connect, Some(executor)) => {
            let inboxes = team.neighbours().map(|peer| Ok((peer, peers.ask(peer, &Request::Inbox, None)?)));
            executor.connect(inboxes.collect::<Result<_>>()?, probe_of(team.rank))?;
            Ok(Some(Stage::Check))
        }
        (Stage::Check, Some(executor)) => {
            let probes = executor.probes()?;
            let lost = |peer| Error::Connection(format!("what rank {peer} wrote to this rank's {placement} was lost"));
            team.neighbours().find(|&peer| probes[peer] != probe_of(peer)).map_or(Ok(None), |peer| Err(lost(peer)))
        }
        _ => {
            let (made, inbox) = device.executor(peers, placement)?;
            peers.inboxes.lock().own = Some(inbox);
            peers.mesh.serve(Arc::new(Agent::new(device.clone(), made.control(), peers.inboxes.clone())));
            *executor = Some(made);
            Ok((!D::CONNECTS_ON_FIRST_USE).then_some(Stage::Connect))
        }
    }
}
