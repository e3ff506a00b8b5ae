//! Tuning tables: picks that were measured on one kind of system.
//!
//! Users keep these files, so the names and meanings here never change within a format. A release may add fields, which
//! earlier ones pass over. Nothing here is a hash or a number of the library's own.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Pick, Pipe, System};
use crate::{Algorithm, Collective, Error, Protocol, Result};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    #[serde(deserialize_with = "known_format")]
    format: u32,
    pub systems: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The models of the ranks' CPUs or GPUs.
    pub hardware: Vec<String>,
    pub layout: Layout,
    #[serde(deserialize_with = "apart")]
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub machines: usize,
    pub islands: Vec<IslandKind>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IslandKind {
    /// How many islands are like this.
    pub count: usize,
    pub ranks: usize,
    pub backend: String,
    /// The most ranks that take turns on one of its cores, or share one of its GPUs.
    pub sharing: usize,
    /// The worst way by which it reaches another island.
    pub pipe: Option<Pipe>,
}

/// For blocks of `from` to `to` bytes, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rule {
    #[serde(serialize_with = "name", deserialize_with = "named")]
    pub collective: Collective,
    pub from: usize,
    pub to: usize,
    #[serde(serialize_with = "name", deserialize_with = "named")]
    pub algorithm: Algorithm,
    #[serde(serialize_with = "name", deserialize_with = "named")]
    pub protocol: Protocol,
    pub replicas: usize,
    /// `None` for the longest that fits.
    pub tile: Option<usize>,
    /// `None` leaves it to the model.
    pub zero_copy: Option<bool>,
}

impl Rule {
    pub(super) fn pick(&self) -> Pick {
        let Self { algorithm, protocol, replicas, tile, .. } = *self;
        Pick { algorithm, protocol, replicas, tile_bytes: tile, zero_copy: false }
    }
}

fn name<S: Serializer>(value: &impl Display, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn refusal<E: serde::de::Error, T>(cause: impl Display) -> std::result::Result<T, E> {
    Err(E::custom(cause))
}

fn named<'de, T, D>(deserializer: D) -> std::result::Result<T, D::Error>
where
    T: strum::VariantArray + Copy + Display,
    D: Deserializer<'de>,
{
    crate::allowed::find(&String::deserialize(deserializer)?, T::VARIANTS).or_else(|error| match error {
        Error::InvalidArgument(cause) => refusal(cause),
        other => refusal(other),
    })
}

fn known_format<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        FORMAT => Ok(FORMAT),
        other => refusal(format_args!("the table has format {other}, and this release reads format {FORMAT}")),
    }
}

/// Sorted by collective and size.
fn apart<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Vec<Rule>, D::Error> {
    let mut rules = Vec::<Rule>::deserialize(deserializer)?;
    rules.sort_by_key(|rule| (rule.collective as u8, rule.from));
    for (at, &Rule { collective, from, to, algorithm, replicas, tile, .. }) in rules.iter().enumerate() {
        let overlaps = rules.get(at + 1).is_some_and(|next| next.collective == collective && next.from <= to);
        let flaw = match () {
            () if collective.is_transfer() => "is for a transfer, which is not tuned",
            () if from > to => "ends before it starts",
            () if overlaps => "overlaps the next",
            () if !Algorithm::of(collective).contains(&algorithm) => "names an algorithm of another collective",
            () if replicas == 0 => "has no replicas",
            () if tile.is_some_and(|it| it == 0 || !it.is_multiple_of(128)) => "has a tile that is no multiple of 128",
            () => continue,
        };
        return refusal(format_args!("the rule for {collective} from {from} bytes {flaw}, in the list that ends"));
    }
    Ok(rules)
}

pub(super) fn rule_for(rules: &[Rule], collective: Collective, bytes: usize) -> Option<&Rule> {
    let after = rules.partition_point(|rule| (rule.collective as u8, rule.from) <= (collective as u8, bytes));
    rules[..after].last().filter(|rule| rule.collective == collective && bytes <= rule.to)
}

impl Default for Table {
    fn default() -> Self {
        Self { format: FORMAT, systems: Vec::new() }
    }
}

impl Table {
    /// `None` if there is no such file. An error names the file and, if it is malformed, the line.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let refuse = |cause: &dyn Display| Error::InvalidArgument(format!("tuning table {}: {cause}", path.display()));
        match crate::settings::read_text(path) {
            Ok(mut text) => {
                // It stops at a stray slash, and the parser then says where that is.
                _ = json_strip_comments::strip(&mut text);
                serde_json::from_str(&text).map(Some).map_err(|cause| refuse(&cause))
            }
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(refuse(&cause)),
        }
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string_pretty(self).expect("it has only names and numbers") + "\n"
    }

    /// The last entry for this layout that has a rank's hardware.
    pub fn find(&self, layout: &Layout, hardware: &str) -> Option<&Entry> {
        let has = |entry: &Entry| entry.hardware.iter().any(|it| it.trim().eq_ignore_ascii_case(hardware.trim()));
        self.systems.iter().rfind(|entry| entry.layout.is_like(layout) && has(entry))
    }

    /// Keeps what an earlier entry for the same system says of other collectives.
    pub fn merge(&mut self, mut entry: Entry) {
        let is_same = |old: &mut Entry| old.layout.is_like(&entry.layout) && old.hardware == entry.hardware;
        let old = Vec::from_iter(self.systems.extract_if(.., is_same)).pop();
        let is_untouched = |old: &Rule| entry.rules.iter().all(|rule| rule.collective != old.collective);
        let kept = Vec::from_iter(old.into_iter().flat_map(|old| old.rules).filter(is_untouched));
        entry.rules.extend(kept);
        entry.rules.sort_by_key(|rule| (rule.collective as u8, rule.from));
        self.systems.push(entry);
    }
}

impl Layout {
    pub fn of(system: &System, backend_of: impl Fn(usize) -> String) -> Self {
        let mut machines = Vec::from_iter(system.places.iter().map(|place| place.machine));
        machines.sort_unstable();
        let has_neighbours = |machine, ranks| {
            machines.partition_point(|&it| it <= machine) - machines.partition_point(|&it| it < machine) > ranks
        };
        let is_spread = machines.first() != machines.last();
        let mut kinds = BTreeMap::<_, usize>::new();
        for island in system.islands.all() {
            let (first, places) = (&system.places[island[0]], island.iter().map(|&rank| &system.places[rank]));
            let is_used = [has_neighbours(first.machine, island.len()), is_spread];
            let pipe = first.pipes.into_iter().zip(is_used).filter(|&(_, is_used)| is_used).map(|(pipe, _)| pipe).max();
            let sharing = places.map(|it| it.sharers.div_ceil(it.cores.max(1))).max().unwrap_or(1);
            *kinds.entry((island.len(), backend_of(island[0]), sharing, pipe)).or_default() += 1;
        }
        let kind = |((ranks, backend, sharing, pipe), count)| IslandKind { count, ranks, backend, sharing, pipe };
        machines.dedup();
        Self { machines: machines.len(), islands: kinds.into_iter().map(kind).collect() }
    }

    fn is_like(&self, other: &Self) -> bool {
        self.machines == other.machines
            && self.islands.len() == other.islands.len()
            && self.islands.iter().all(|kind| other.islands.contains(kind))
            && other.islands.iter().all(|kind| self.islands.contains(kind))
    }
}
