//! The candidates for one collective, and the best way to run each at a size.

use std::iter::successors;

use super::candidate::Candidate;
use super::{Engine, Limit, Pick, Price, Profile, Quote, Sample, System, keeps_lines_whole, search};
use crate::schedule::Plan;
use crate::{Algorithm, Collective, Config, Protocol};

/// What comes later in a list must be this much faster. The simplest come first, and so win what is too close to call.
pub(super) const MARGIN: f64 = 1.02;

/// What a rank's connections to other islands should fit in. A way that needs more counts as twice as slow.
const PIPE_BUDGET: usize = 32 << 20;
const MOST_PIPES: usize = 32;

/// The share of a call's time that programs without registered buffers may lose for the sake of those with them.
const BEARABLE_REFUSAL: f64 = 0.08;

/// No shorter tile makes up for its message.
const SHORTEST_TILE: usize = 4 << 10;

pub(super) struct Menu {
    collective: Collective,
    pub candidates: Vec<Candidate>,
    /// The same candidates on [parts](search::parts) of a large system.
    pub parts: Vec<(Menu, System)>,
    /// The schedules that work in the peers' buffers.
    directs: Vec<Candidate>,
    /// What the exchange of offers costs, and what it wastes if a buffer turns out to be beyond reach.
    offer: f64,
    refusal: f64,
    zero_copy: Option<bool>,
}

/// The direct schedule that goes with a staged one.
pub(super) fn direct_form(collective: Collective, staged: Algorithm) -> Option<Algorithm> {
    match collective {
        Collective::AllReduce if staged == Algorithm::Ring => Some(Algorithm::Ring),
        Collective::AllReduce | Collective::Broadcast | Collective::Reduce => Some(Algorithm::TwoShot),
        _ => collective.has_block_per_rank().then_some(Algorithm::OneShot),
    }
}

fn protocols(system: &System, config: &Config, collective: Collective) -> Vec<Protocol> {
    if !system.islands.is_one() {
        return vec![Protocol::Simple];
    }
    let mut allowed = config.protocols.among(collective, [Protocol::Ll, Protocol::Simple, Protocol::Ll128]);
    let is_safe = || system.tuning.reaches_buffers && keeps_lines_whole(&system.islands);
    if allowed.len() > 1 && (system.tuning.ll128_bytes == 0 || !is_safe()) {
        allowed.retain(|&protocol| protocol != Protocol::Ll128);
    }
    allowed
}

pub(super) fn fastest<T>(options: impl IntoIterator<Item = T>, time: impl Fn(&T) -> f64) -> Option<T> {
    let timed = options.into_iter().map(|option| (time(&option), option));
    timed.reduce(|best, next| if next.0 * MARGIN < best.0 { next } else { best }).map(|(_, option)| option)
}

impl Quote {
    /// What candidates are ranked by. Whether the buffers will be within reach is not known yet.
    pub(super) fn weighed(&self) -> f64 {
        match self.tile_bytes {
            Some(0) => f64::INFINITY,
            _ => {
                self.staged.in_burst * if self.pipe_bytes > PIPE_BUDGET || self.pipes > MOST_PIPES { 2.0 } else { 1.0 }
            }
        }
    }
}

impl Menu {
    pub fn new(system: &System, config: &Config, collective: Collective, algorithms: &[Algorithm]) -> Self {
        let on = |system: &System| Self::without_parts(system, config, collective, algorithms);
        let parts = if algorithms.len() > 1 { search::parts(system) } else { Vec::new() };
        Self { parts: parts.into_iter().map(|part| (on(&part), part)).collect(), ..on(system) }
    }

    fn without_parts(system: &System, config: &Config, collective: Collective, algorithms: &[Algorithm]) -> Self {
        let protocols = protocols(system, config, collective);
        let candidates = algorithms.iter().map(|&it| Candidate::staged(collective, it, &protocols)).collect();
        let may_offer = system.tuning.reaches_buffers && system.ranks() > 1 && config.zero_copy != Some(false);
        let forms = algorithms.iter().filter(|&&it| may_offer && direct_form(collective, it) == Some(it));
        let directs = Vec::from_iter(forms.map(|&algorithm| Candidate::direct(collective, algorithm)));
        let (mut offer, mut refusal) = (0.0, 0.0);
        if !directs.is_empty() {
            let exchange = Candidate::staged(Collective::Barrier, Algorithm::OneShot, &[Protocol::Simple]);
            let exchange = &exchange.profiles(system)[0];
            offer = exchange.price(0.0, 1, None).nanoseconds - exchange.launch();
            refusal = match system.figures(0).engine {
                _ if system.is_one_process => 0.0,
                // A thread that knows its own buffers to be beyond reach does not wait for the others' offers.
                Engine::Thread { .. } => exchange.effort(),
                Engine::Blocks { .. } => offer,
            };
        }
        Self { collective, candidates, parts: Vec::new(), directs, offer, refusal, zero_copy: config.zero_copy }
    }

    /// With one candidate: an imported plan, whose schedules these are, by rank.
    pub fn of_plans(system: &System, config: &Config, collective: Collective, plans: &[Plan]) -> Self {
        let name = direct_form(collective, Algorithm::OneShot).unwrap_or(Algorithm::OneShot);
        let menu = Self::new(system, config, collective, &[name]);
        let staged = Sample::of(system, &|rank| plans[rank].staged.clone());
        let candidates =
            vec![Candidate::foreign(system, collective, name, &protocols(system, config, collective), &staged)];
        let direct = plans
            .iter()
            .map(|plan| plan.direct.as_ref())
            .collect::<Option<Vec<_>>>()
            .filter(|_| !menu.directs.is_empty());
        let direct = direct.map(|direct| Sample::of(system, &|rank| direct[rank].clone()));
        let directs = direct.map(|sample| Candidate::foreign(system, collective, name, &[Protocol::Simple], &sample));
        Self { candidates, directs: Vec::from_iter(directs), ..menu }
    }

    fn chunk_bytes(&self, profile: &Profile, block_bytes: usize) -> f64 {
        block_bytes as f64 / if self.collective.has_block_per_rank() { 1.0 } else { profile.chunks as f64 }
    }

    fn staged(&self, system: &System, pick: &Pick) -> Option<&Profile> {
        let candidate = self.candidates.iter().find(|it| it.algorithm() == pick.algorithm)?;
        candidate.profiles(system).iter().find(|it| it.protocol == pick.protocol)
    }

    fn direct(&self, system: &System, staged: Algorithm) -> Option<&Profile> {
        let form = direct_form(self.collective, staged)?;
        self.directs.iter().find(|it| it.algorithm() == form)?.profiles(system).first()
    }

    fn most_replicas(&self, system: &System, profile: &Profile) -> usize {
        let tuning = &system.tuning;
        let channels = if self.collective.is_transfer() { tuning.transfer_channels } else { tuning.channels };
        (channels / profile.lanes).min(tuning.most_replicas).max(1)
    }

    /// Each way to share out and cut up a schedule's chunks, from the plainest on.
    fn settings(
        &self,
        system: &System,
        algorithm: Algorithm,
        profile: &Profile,
        block_bytes: usize,
    ) -> impl Iterator<Item = Pick> + use<> {
        let (most, variants, protocol) = (self.most_replicas(system, profile), profile.variants(), profile.protocol);
        // Once there are enough for each ring of a machine, each gets as many.
        let even = move |replicas: usize| if replicas > variants { replicas / variants * variants } else { replicas };
        let more = move |it: usize| {
            let next = if it < variants { variants.min(2 * it) } else { even(it + variants.max(it / 2)) };
            Some(next.min(even(most))).filter(|&next| next > it)
        };
        let chunk = self.chunk_bytes(profile, block_bytes) as usize;
        let longest = profile.longest_tile.filter(|_| system.tuning.shortens_tiles).map_or(0, |it| it.min(chunk));
        let shorter = successors(Some(longest.next_power_of_two() / 2), |bytes| Some(bytes / 2));
        let tiles = [None].into_iter().chain(shorter.take_while(|&bytes| bytes >= SHORTEST_TILE).map(Some));
        successors(Some(1), move |&it| more(it)).flat_map(move |replicas| {
            tiles.clone().map(move |tile_bytes| Pick { algorithm, protocol, replicas, tile_bytes, zero_copy: false })
        })
    }

    pub fn variations(&self, system: &System, pick: &Pick, block_bytes: usize) -> Vec<Pick> {
        let profile = self.staged(system, pick);
        profile.into_iter().flat_map(|it| self.settings(system, pick.algorithm, it, block_bytes)).collect()
    }

    /// Whether all ranks can run it, and the settings allow it.
    pub fn admits(&self, system: &System, pick: &Pick) -> bool {
        let is_tile = |bytes: usize| system.tuning.shortens_tiles && bytes > 0 && bytes.is_multiple_of(128);
        let fits = |it: &Profile| it.longest_tile != Some(0) && pick.replicas <= self.most_replicas(system, it);
        self.staged(system, pick).is_some_and(fits)
            && pick.replicas > 0
            && pick.tile_bytes.is_none_or(is_tile)
            && (!pick.zero_copy || self.direct(system, pick.algorithm).is_some())
    }

    /// For a pick that it has made or admitted.
    pub fn quote(&self, system: &System, pick: Pick, block_bytes: usize) -> Quote {
        let profile = self.staged(system, &pick).expect("the pick is on the menu");
        let direct = self.direct(system, pick.algorithm).map(|direct| {
            let price = direct.price(self.chunk_bytes(direct, block_bytes), pick.replicas, None);
            let limit = if self.offer > price.nanoseconds { Limit::Latency } else { price.limit };
            let nanoseconds = price.nanoseconds + self.offer;
            Price { nanoseconds, in_burst: nanoseconds, limit }
        });
        let (chunk, pipes) = (self.chunk_bytes(profile, block_bytes), profile.pipes * pick.replicas);
        let tile_bytes = profile.longest_tile.into_iter().chain(pick.tile_bytes).min();
        let message_bytes = tile_bytes.unwrap_or(0).min(chunk as usize) * profile.parts;
        Quote {
            pick,
            lanes: profile.lanes * pick.replicas,
            tile_bytes,
            staged: profile.price(chunk, pick.replicas, pick.tile_bytes),
            direct,
            pipes,
            pipe_bytes: pipes * system.bytes_per_pipe(message_bytes),
        }
    }

    /// Settles whether to offer the buffers, unless the settings or a `wish` do.
    pub fn with_offer(&self, system: &System, pick: Pick, block_bytes: usize, wish: Option<bool>) -> Pick {
        let pays = || {
            let quote = self.quote(system, pick, block_bytes);
            let (staged, alone) = (quote.staged.in_burst, quote.staged.nanoseconds);
            // Where the links bind both, fewer copies win.
            let is_as_fast = quote.direct.is_some_and(|it| it.nanoseconds + self.refusal < alone * MARGIN);
            is_as_fast && self.refusal <= BEARABLE_REFUSAL * staged
        };
        let is_possible = self.direct(system, pick.algorithm).is_some();
        Pick { zero_copy: is_possible && self.zero_copy.or(wish).unwrap_or_else(pays), ..pick }
    }

    /// A candidate at its best with each protocol.
    pub fn quotes_of(&self, system: &System, candidate: &Candidate, bytes: usize) -> impl Iterator<Item = Quote> {
        candidate.profiles(system).iter().map(move |profile| {
            let settings = self.settings(system, candidate.algorithm(), profile, bytes);
            let quotes = Vec::from_iter(settings.map(|pick| self.quote(system, pick, bytes)));
            let staged = *fastest(&quotes, |it| it.weighed()).expect("there is a setting");
            // Both schedules run on the same lanes, and too many cost less than too few.
            let direct = fastest(&quotes, |it| it.direct.map_or(0.0, |price| price.nanoseconds)).unwrap_or(&staged);
            let wide = Pick { replicas: staged.pick.replicas.max(direct.pick.replicas), ..staged.pick };
            let offering = self.with_offer(system, wide, bytes, None);
            if offering.zero_copy { self.quote(system, offering, bytes) } else { staged }
        })
    }

    /// All that fit the FIFOs.
    pub fn quotes(&self, system: &System, block_bytes: usize) -> Vec<Quote> {
        let all = self.candidates.iter().flat_map(|candidate| self.quotes_of(system, candidate, block_bytes));
        all.filter(|quote| quote.tile_bytes != Some(0)).collect()
    }
}
