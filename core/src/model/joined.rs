//! The model of a real communicator: how its ranks come to one system and one tuning table, and what it tells them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyccl_transport::Route;
use serde::{Deserialize, Serialize};

use super::table::{Layout, Rule, Table};
use super::{Figures, Model, Pick, Pipe, Pipes, Place, System, Tuning};
use crate::device::{Device, Executor, Placement};
use crate::{Collective, Communicator, Error, Peers, Result, Shape, Team};

/// What a rank tells all others once it is connected.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Abilities {
    tuning: Tuning,
    placement: Placement,
    /// From the first rank of each kind only, which keeps the start of a large communicator short.
    figures: Option<Box<Figures>>,
}

fn kind_of(team: &Team, rank: usize) -> (&str, Option<&str>) {
    let card = &team.members[rank].card;
    (&card.backend, card.architecture.as_deref())
}

impl Abilities {
    pub fn of<D: Device>(device: &D, executor: &D::Executor, team: &Team, placement: Placement) -> Self {
        let is_first = (0..team.rank).all(|rank| kind_of(team, rank) != kind_of(team, team.rank));
        Self { tuning: executor.tuning(), placement, figures: is_first.then(|| Box::new(device.figures())) }
    }
}

/// The ranks that share a GPU, or a machine's CPUs.
struct Sharers {
    first: usize,
    kind: usize,
    count: usize,
    /// Those that any of them may use.
    processors: Vec<u64>,
}

fn system(peers: &Peers, abilities: &[Abilities]) -> System {
    let team = &peers.team;
    let firsts = Vec::from_iter((0..team.ranks()).filter_map(|rank| Some((rank, *abilities[rank].figures.clone()?))));
    let (mut numbers, mut devices) = (BTreeMap::new(), Vec::new());
    let join_device = |rank: usize| {
        let card = &team.members[rank].card;
        let number = *numbers.entry((team.hosts[rank], card.identity, &card.backend)).or_insert_with(|| {
            let kind = firsts.iter().position(|&(first, _)| kind_of(team, first) == kind_of(team, rank)).unwrap_or(0);
            devices.push(Sharers { first: rank, kind, count: 0, processors: Vec::new() });
            devices.len() - 1
        });
        let Sharers { count, processors, .. } = &mut devices[number];
        *count += 1;
        processors.resize(processors.len().max(card.processors.len()), 0);
        processors.iter_mut().zip(&card.processors).for_each(|(all, own)| *all |= own);
        number
    };
    let device_of = Vec::from_iter((0..team.ranks()).map(join_device));
    let place = |rank: usize| {
        let (device, is_gpu) = (&devices[device_of[rank]], kind_of(team, rank).1.is_some());
        let card = peers.transport.as_ref().map(|(_, cards)| &cards[rank]);
        let pipe = |is_local| match card.map(|card| card.route(card, is_local)) {
            Some(Ok(Route::SharedMemory)) => Pipe::SharedMemory,
            Some(Ok(Route::Fabric)) if !card.is_some_and(|card| card.has_fabric_over_tcp()) => Pipe::Fabric,
            _ => Pipe::Tcp,
        };
        Place {
            machine: team.hosts[rank],
            kind: device.kind,
            device: device.first,
            sharers: device.count,
            cores: if is_gpu { 1 } else { device.processors.iter().map(|word| word.count_ones() as usize).sum() },
            is_through_host: is_gpu && abilities[rank].placement == Placement::Host,
            pipes: [true, false].map(pipe),
        }
    };
    System {
        islands: team.islands.clone(),
        places: (0..team.ranks()).map(place).collect(),
        kinds: firsts.iter().map(|&(_, figures)| figures).collect(),
        pipes: Pipes::default(),
        tuning: Tuning::common(abilities.iter().map(|it| &it.tuning), &team.islands),
        is_one_process: (0..team.ranks()).all(|rank| team.shares_process(rank)),
    }
}

fn layout(system: &System, team: &Team) -> Layout {
    Layout::of(system, |rank| team.members[rank].card.backend.clone())
}

/// What a rank has found in its table.
#[derive(PartialEq, Serialize, Deserialize)]
enum Finding {
    /// With their digest.
    Rules(u64),
    Nothing(String),
    Malformed(String),
}

fn look_up(device: &impl Device, system: &System, team: &Team) -> (Finding, Vec<Rule>) {
    let nothing = |why| (Finding::Nothing(why), Vec::new());
    let Some(path) = &team.config().tuning_file else { return nothing("ANYCCL_TUNING_FILE is not set".into()) };
    let (table, hardware) = match Table::read(path) {
        Ok(Some(table)) => (table, device.hardware()),
        Ok(None) => return nothing(format!("there is no file {}", path.display())),
        Err(Error::InvalidArgument(cause)) => return (Finding::Malformed(cause), Vec::new()),
        Err(other) => return (Finding::Malformed(other.to_string()), Vec::new()),
    };
    match table.find(&layout(system, team), &hardware).map(|entry| entry.rules.clone()) {
        Some(rules) => (Finding::Rules(crate::team::digest(&rules)), rules),
        None => nothing(format!("{} has no entry for these ranks on {hardware}", path.display())),
    }
}

/// All ranks call it. They use a table only if every one of them has found the same rules for its hardware.
pub(crate) fn join(
    device: &impl Device,
    peers: &Peers,
    abilities: &[Abilities],
    give_up: &dyn Fn() -> bool,
) -> Result<Model> {
    let team = &peers.team;
    let mut model = Model::new(system(peers, abilities), team.config().clone());
    if team.members.iter().all(|member| !member.has_tuning_file) {
        return Ok(model);
    }
    let (finding, rules) = look_up(device, &model.system, team);
    let (findings, mut objection) = (peers.mesh.exchange_unless(&finding, give_up)?, None);
    for (rank, finding) in findings.iter().enumerate() {
        match finding {
            Finding::Malformed(cause) => return Err(Error::InvalidArgument(format!("on rank {rank}: {cause}"))),
            _ if objection.is_some() => {}
            Finding::Nothing(why) => objection = Some(format!("on rank {rank}, {why}")),
            Finding::Rules(_) => {
                objection = (*finding != findings[0]).then(|| format!("ranks 0 and {rank} differ in it"))
            }
        }
    }
    match objection {
        Some(objection) if team.rank == 0 => log::warn!("the tuning table is not used: {objection}"),
        Some(_) => {}
        None => {
            log::info!("rank {}: the tuning table has {} rules for this system", team.rank, rules.len());
            model.rules = rules;
        }
    }
    Ok(model)
}

impl<D: Device> Communicator<D> {
    /// Waits for a call that another thread is making.
    pub fn with_model<R>(&self, body: impl FnOnce(&mut Model) -> R) -> R {
        body(&mut self.state.lock().planner.model)
    }

    /// The model's time for a call that all ranks begin together.
    pub fn estimate(&self, shape: &Shape) -> Result<Duration> {
        shape.footprint(self.rank(), self.ranks())?;
        let planner = &mut self.state.lock().planner;
        let (quote, is_one_process) = (planner.quote(shape)?, planner.model.system.is_one_process);
        let price = quote.direct.filter(|_| quote.pick.zero_copy && is_one_process).unwrap_or(quote.staged);
        Ok(Duration::try_from_secs_f64(price.nanoseconds / 1e9).unwrap_or(Duration::MAX))
    }

    /// Runs every call of one collective in this way, or with `None` leaves all to the library again. All ranks must
    /// do the same between the same two calls.
    pub fn pin(&self, pinned: Option<(Collective, Pick)>) -> Result<()> {
        self.state.lock().planner.pin(pinned)
    }

    /// What a tuning table knows this communicator by: its layout, and this rank's hardware.
    pub fn tuning_key(&self) -> (Layout, String) {
        (self.with_model(|model| layout(&model.system, self.team())), self.device().hardware())
    }
}
