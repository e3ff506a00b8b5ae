//! The events of all processes, on the clock of one.

use std::collections::{HashMap, VecDeque};
use std::io;

use crate::Profile;
use crate::clock::Line;
use crate::format::{Event, Layer, NO_RANK};

pub struct Timeline<'a> {
    /// From each machine's clock to nanoseconds since the first process began to record.
    clocks: HashMap<&'a str, Line>,
}

#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    pub layer: Layer,
    pub detail: u32,
    pub name: &'a str,
    /// Among those of its profile.
    pub rank: Option<usize>,
    pub start: i64,
    pub end: i64,
    pub bytes: u64,
    pub root: u16,
}

impl<'a> Timeline<'a> {
    pub fn new(profiles: &'a [Profile]) -> Self {
        let (links, mut clocks) = (links(profiles), HashMap::new());
        let mut by_age: Vec<_> = profiles.iter().map(|profile| &profile.info).collect();
        by_age.sort_by_key(|info| info.born_on_wall);
        // Where no measurement links a machine to the first, their wall clocks do.
        for info in &by_age {
            let line = Line { from: info.born, to: info.born_on_wall - by_age[0].born_on_wall, ..Line::SAME };
            let mut reached = VecDeque::from([(&*info.clock, line)]);
            while let Some((clock, line)) = reached.pop_front() {
                if !clocks.contains_key(clock) {
                    clocks.insert(clock, line);
                    let neighbours = links.get(clock).into_iter().flatten();
                    reached.extend(neighbours.map(|&(other, to_this)| (other, to_this.then(line))));
                }
            }
        }
        // A wall clock may be wrong about which was first.
        let first = by_age.iter().map(|info| clocks[&*info.clock].at(info.born) as i64).min().unwrap_or(0);
        clocks.values_mut().for_each(|line| line.to = line.to.wrapping_sub(first as u64));
        Self { clocks }
    }

    /// Of one of its profiles, in no order.
    pub fn slices<'p>(&self, profile: &'p Profile) -> io::Result<Vec<Slice<'p>>> {
        let to_common = |ticks: Option<Line>| Some(ticks?.then(self.clocks[&*profile.info.clock]));
        let of_process = to_common(profile.ticks());
        let of_devices: Vec<_> = profile.ranks.iter().map(|rank| to_common(profile.device_ticks(rank))).collect();
        let slice = |event: &Event| {
            let (tag, size) = (event.tag.get(), event.size.get());
            let layer = [Layer::Api, Layer::Device, Layer::Step].into_iter().find(|&it| it as u8 == tag as u8)?;
            let names = if layer == Layer::Step { &profile.info.steps } else { &profile.info.calls };
            let rank = Some((tag >> 16) as u16).filter(|&rank| rank != NO_RANK).map(usize::from);
            let of_device = rank.map_or(Some(None), |rank| of_devices.get(rank).copied())?;
            let line = if layer == Layer::Api { of_process } else { of_device }?;
            let start = line.at(event.start.get()) as i64;
            Some(Slice {
                layer,
                detail: (tag >> 32) as u32,
                name: names.get(usize::from((tag >> 8) as u8))?,
                rank,
                start,
                end: start.max(line.at(event.end.get()) as i64),
                bytes: size << 16 >> 16,
                root: (size >> 48) as u16,
            })
        };
        let mut slices = Vec::new();
        profile.for_each_event(|event| slices.extend(slice(event)))?;
        Ok(slices)
    }
}

/// For each clock, those that it has been compared with, and the lines from them to it.
fn links(profiles: &[Profile]) -> HashMap<&str, Vec<(&str, Line)>> {
    let ranks =
        || profiles.iter().flat_map(|profile| profile.ranks.iter().map(move |rank| (&*profile.info.clock, rank)));
    let roots = ranks().filter(|(_, rank)| rank.info.rank == 0).map(|(clock, rank)| (rank.info.communicator, clock));
    let (roots, mut links) = (roots.collect::<HashMap<_, _>>(), HashMap::<_, Vec<_>>::new());
    let mut measured: Vec<_> = ranks().map(|(clock, rank)| (clock, rank, &rank.words().root_clock)).collect();
    // The communicator that has lasted longest knows the drift best.
    measured.sort_by_key(|(.., samples)| samples.best.iter().rev().position(|sample| sample.error.get() != 0));
    for (clock, rank, samples) in measured {
        if let (Some(&root), Some(line)) = (roots.get(&rank.info.communicator), samples.line_of_nanoseconds()) {
            links.entry(clock).or_default().push((root, line));
            links.entry(root).or_default().push((clock, line.inverse()));
        }
    }
    links
}
