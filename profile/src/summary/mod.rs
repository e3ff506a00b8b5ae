//! The tables over all ranks.

mod notes;
mod table;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use table::{Sum, Table};

use crate::format::{ApiTally, SIZE_CLASSES};
use crate::{Profile, Rank, waits};

const MOST_LATE_RANKS_SHOWN: usize = 10;

type Member<'a> = (&'a Profile, &'a Rank);

pub struct Summary<'a> {
    profiles: &'a [Profile],
    /// Oldest first, each in the order of its ranks.
    communicators: Vec<Vec<Member<'a>>>,
    numbers: HashMap<u128, usize>,
    api: BTreeMap<&'a str, Sum>,
    device: BTreeMap<&'a str, Sum>,
    bytes: BTreeMap<&'a str, Sum>,
    /// Time and bytes, by name, number of ranks and size class.
    classes: BTreeMap<(&'a str, u32, usize), [Sum; 2]>,
}

/// From the algorithm's bandwidth to that of the busiest link, as nccl-tests has it.
pub fn bus_factor(collective: &str, ranks: usize) -> f64 {
    let of_others = (ranks - 1) as f64 / ranks as f64;
    match collective {
        "all_reduce" => 2.0 * of_others,
        "broadcast" | "reduce" | "send" | "recv" | "sendrecv" => 1.0,
        _ => of_others,
    }
}

impl<'a> Summary<'a> {
    pub fn of(profiles: &'a [Profile]) -> Self {
        let (api, device, bytes, classes, numbers, communicators) = Default::default();
        let mut summary = Self { profiles, communicators, numbers, api, device, bytes, classes };
        let mut by_age: Vec<_> = profiles.iter().collect();
        by_age.sort_by_key(|profile| profile.info.born_on_wall);
        for profile in by_age {
            let tick = profile.ticks().map_or(0.0, |line| line.slope);
            summary.add_api(profile, &profile.words().api, tick);
            for rank in &profile.ranks {
                summary.add_api(profile, &rank.words().api, tick);
                summary.add_rank((profile, rank));
            }
        }
        summary.communicators.iter_mut().for_each(|members| members.sort_by_key(|(_, rank)| rank.info.rank));
        summary
    }

    /// What the tables call a communicator of these profiles. They count from 1.
    pub fn number_of(&self, communicator: u128) -> usize {
        self.numbers[&communicator] + 1
    }

    fn add_api(&mut self, profile: &'a Profile, tallies: &[ApiTally], tick: f64) {
        for (name, tally) in profile.info.calls.iter().zip(tallies).filter(|(_, it)| it.time.count.get() > 0) {
            let sum = self.api.entry(name).or_default();
            sum.add(&tally.time, tick);
            sum.errors = sum.errors.saturating_add(tally.errors.get());
        }
    }

    fn add_rank(&mut self, member @ (profile, rank): Member<'a>) {
        let number = *self.numbers.entry(rank.info.communicator).or_insert(self.communicators.len());
        self.communicators.resize_with(self.numbers.len(), Vec::new);
        self.communicators[number].push(member);
        let tick = device_tick(member);
        for (name, classes) in profile.info.calls.iter().zip(&rank.words().device) {
            for (class, traffic) in classes.iter().enumerate().filter(|(_, it)| it.time.count.get() > 0) {
                self.device.entry(name).or_default().add(&traffic.time, tick);
                if class > 0 {
                    self.bytes.entry(name).or_default().add(&traffic.bytes, 1.0);
                    let [time, bytes] = self.classes.entry((name, rank.info.ranks, class)).or_default();
                    time.add(&traffic.time, tick);
                    bytes.add(&traffic.bytes, 1.0);
                }
            }
        }
    }

    fn population(&self) -> String {
        let hosts: HashSet<_> = self.profiles.iter().map(|profile| &profile.info.host).collect();
        let threads = self.profiles.iter().map(|profile| profile.words().threads.get()).fold(0, u64::saturating_add);
        format!("{} Hostnames | {} Processes | {threads} Threads", hosts.len(), self.profiles.len())
    }

    fn bandwidth(&self) -> Table {
        let mut table = Table::new(["Name", "Ranks", "Size from", "Calls", "Average", "Algorithm", "Bus"]);
        for (&(name, ranks, class), [time, bytes]) in &self.classes {
            let (unit, shift) = (["B", "KiB", "MiB", "GiB"][(class - 1) / 10], (class - 1) % 10);
            let rate = |factor: f64| table::bytes(factor * 1e9 * bytes.total / time.total.max(1.0)) + "/s";
            table.push([
                name.into(),
                ranks.to_string(),
                format!("{}{unit}", 1 << shift),
                time.count.to_string(),
                table::time(time.average()),
                rate(1.0),
                rate(bus_factor(name, ranks as usize)),
            ]);
        }
        table
    }

    /// `None` if nobody has waited.
    fn late_ranks(&self) -> Option<Table> {
        let mut rows = Vec::new();
        for members in self.communicators.iter().filter(|members| members.len() > 1) {
            let ranks: Vec<_> = members.iter().map(|&member| (&member.1.words().waits, device_tick(member))).collect();
            rows.extend(members.iter().zip(waits::delays(&ranks)).filter(|(_, delay)| delay.caused > 0.0));
        }
        rows.sort_by(|(_, a), (_, b)| b.caused.total_cmp(&a.caused));
        let total = rows.iter().map(|(_, delay)| delay.caused).sum();
        let mut table = Table::new(["Rank", "Communicator", "Process", "Others waited", "Waited(%)", "Itself waited"]);
        for ((profile, rank), delay) in rows.iter().take(MOST_LATE_RANKS_SHOWN) {
            table.push([
                format!("{} of {}", rank.info.rank, rank.info.ranks),
                self.number_of(rank.info.communicator).to_string(),
                format!("{}:{}", profile.info.host, profile.info.pid),
                table::time(delay.caused),
                table::percent(delay.caused, total),
                table::time(delay.suffered),
            ]);
        }
        (!rows.is_empty()).then_some(table)
    }
}

const _: () = assert!(SIZE_CLASSES <= 41, "a size class needs a unit");

fn device_tick((profile, rank): Member<'_>) -> f64 {
    profile.device_ticks(rank).map_or(0.0, |line| line.slope)
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let population = self.population();
        write!(f, "API calls | {population}\n\n{}", table::tally(&self.api, "Time", table::time))?;
        if !self.device.is_empty() {
            let gpus: HashSet<_> = self.communicators.iter().flatten().filter_map(|(_, rank)| rank.info.gpu).collect();
            let table = table::tally(&self.device, "Time", table::time);
            write!(f, "\nDevice profiling | {population} | {} GPUs\n\n{table}", gpus.len())?;
        }
        if !self.bytes.is_empty() {
            write!(f, "\nTraffic | {population}\n\n{}", table::tally(&self.bytes, "Byte", table::bytes))?;
            write!(f, "\nBandwidth\n\n{}", self.bandwidth())?;
        }
        if let Some(table) = self.late_ranks() {
            write!(f, "\nRanks that the others waited for\n\n{table}")?;
        }
        self.notes()
            .iter()
            .enumerate()
            .try_for_each(|(at, note)| writeln!(f, "{}{note}", if at == 0 { "\n" } else { "" }))
    }
}
