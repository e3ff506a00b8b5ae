//! Compares what a launch has left in the outputs with the plan's purpose.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use anyccl_core::Footprint;

use super::layout::Layout;
use super::run::Run;
use super::{Defect, Flaw};
use crate::dataflow::Value;
use crate::program::{Buffer, Operand, Origin, Purpose};

/// Part of an output chunk, up to the next part.
#[derive(Clone, Copy)]
pub struct Part {
    pub rank: usize,
    pub chunk: usize,
    pub offset: u64,
    /// `None` if nothing has been written.
    pub value: Option<Value>,
    is_shifted: bool,
    writer: Option<Origin>,
}

/// What no format records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roles {
    pub root: usize,
    /// Of a sendrecv: from whom each rank receives.
    pub senders: Vec<usize>,
}

pub struct Results {
    pub roles: Roles,
    /// By rank, in chunks.
    pub footprints: Vec<Footprint>,
    /// In order, and only within the footprints.
    pub parts: Vec<Part>,
}

struct Judge<'a> {
    run: &'a Run<'a>,
    layout: &'a Layout,
    /// The formulas that have been found to be what was expected.
    right: HashSet<(usize, usize, Range<usize>)>,
}

impl Results {
    pub fn of(run: &Run<'_>, layout: &Layout) -> Result<Self, Box<Flaw>> {
        let (mut parts, mut judge) = (outputs(run, layout), Judge { run, layout, right: HashSet::new() });
        let (program, ranks) = (run.program, run.program.ranks.len());
        let mut roles = Roles::default();
        let mut footprints = layout.footprints.clone();
        match program.purpose {
            Purpose::Collective(collective) if collective.has_root() => {
                roles.root = program.root.filter(|&root| root < ranks).unwrap_or_else(|| judge.likeliest_root(&parts));
                let footprint = |rank| collective.footprint(roles.root, rank, ranks).times(layout.per_block);
                footprints = (0..ranks).map(footprint).collect();
                parts.retain(|part| part.chunk < footprints[part.rank].output);
            }
            Purpose::SendRecv => roles.senders = judge.senders(&parts),
            _ => {}
        }
        match parts.iter().find(|part| !judge.is_right(part, &roles)) {
            Some(part) => Err(judge.complaint(part, &roles)),
            None => Ok(Self { roles, footprints, parts }),
        }
    }

    /// Whether all ranks get the same bits in each position. For results whose blocks are cut alike.
    pub fn bits_agree(&self, run: &Run<'_>) -> bool {
        let changes = |parts: &[Part]| {
            let bits = |part: &Part| (part.chunk, part.offset, part.value.map(|value| run.values.bits(value)));
            let mut changes: Vec<_> = parts.iter().map(bits).collect();
            changes.dedup_by_key(|&mut (chunk, _, bits)| (chunk, bits));
            changes
        };
        let mut by_rank = self.parts.chunk_by(|a, b| a.rank == b.rank).map(changes);
        by_rank.next().is_none_or(|first| by_rank.all(|other| other == first))
    }
}

fn outputs(run: &Run<'_>, layout: &Layout) -> Vec<Part> {
    let mut parts = Vec::new();
    for (rank, footprint) in layout.footprints.iter().enumerate() {
        for chunk in 0..footprint.output {
            let start = run.memory.address(Operand { rank, buffer: Buffer::Output, index: chunk }, 0);
            parts.extend(run.memory.runs(start, run.scenario.chunk_bytes).map(|(offset, found)| Part {
                rank,
                chunk,
                offset,
                value: found.map(|(_, datum)| datum.value),
                is_shifted: found.is_some_and(|(_, datum)| datum.offset != offset),
                writer: found.and_then(|(cell, _)| cell.writers.first()).map(|&event| *run.events[event as usize].1),
            }));
        }
    }
    parts
}

impl Judge<'_> {
    /// Which input chunk, of which ranks, belongs there.
    fn expected(&self, &Part { rank, chunk, .. }: &Part, roles: &Roles) -> Option<(usize, Range<usize>)> {
        let (ranks, per_block) = (self.run.program.ranks.len(), self.layout.per_block);
        match self.run.program.purpose {
            Purpose::Collective(collective) => {
                let (block, ranks) = collective.origin(roles.root, rank, ranks, chunk / per_block);
                Some((block * per_block + chunk % per_block, ranks))
            }
            Purpose::SendRecv => Some((chunk, roles.senders[rank]..roles.senders[rank] + 1)),
            Purpose::Custom => None,
        }
    }

    fn is_right(&mut self, part: &Part, roles: &Roles) -> bool {
        let values = &self.run.values;
        let (value, (chunk, ranks)) = match (part.value, self.expected(part, roles)) {
            _ if part.is_shifted => return false,
            (value, None) => return value.is_none_or(|value| values.is_defined(value)),
            (None, Some(_)) => return false,
            (Some(value), Some(expected)) => (value, expected),
        };
        let key = (values.bits(value), chunk, ranks.clone());
        let is_right = self.right.contains(&key)
            || values
                .inputs(value, ranks.len())
                .is_some_and(|inputs| inputs.into_iter().eq(ranks.map(|it| (it, chunk))));
        self.right.extend(is_right.then_some(key));
        is_right
    }

    /// The rank whose input this is, unchanged.
    fn owner(&self, part: &Part) -> Option<usize> {
        Some(self.run.values.inputs(part.value?, 1)?[0].0)
    }

    /// The root for which most of the result is right.
    fn likeliest_root(&mut self, parts: &[Part]) -> usize {
        let collective = self.run.program.purpose.collective();
        let only_root_has_output = collective.is_some_and(|it| it.footprint(0, 1, 2).output == 0);
        let mut votes = vec![0; self.run.program.ranks.len()];
        for part in parts.iter().filter(|part| part.offset == 0) {
            let root = if only_root_has_output { Some(part.rank) } else { self.owner(part) };
            if let Some(root) = root.filter(|&root| self.is_right(part, &Roles { root, senders: Vec::new() })) {
                votes[root] += 1;
            }
        }
        (0..votes.len()).rev().max_by_key(|&root| votes[root]).unwrap_or(0)
    }

    /// The partners that the outputs show, if each rank sends to one other. Otherwise those of the published plans.
    fn senders(&self, parts: &[Part]) -> Vec<usize> {
        let ranks = self.run.program.ranks.len();
        let firsts = parts.iter().filter(|part| (part.chunk, part.offset) == (0, 0));
        let senders: Vec<_> =
            firsts.filter_map(|part| self.owner(part).filter(|&sender| sender != part.rank)).collect();
        match BTreeSet::from_iter(&senders).len() == ranks {
            true => senders,
            false => (0..ranks).map(|rank| (rank + ranks - 1) % ranks).collect(),
        }
    }

    fn complaint(&self, part: &Part, roles: &Roles) -> Box<Flaw> {
        let values = &self.run.values;
        let found = match part.value {
            None => "whatever was there, since no step writes it".into(),
            Some(value) if part.is_shifted && values.is_defined(value) => {
                format!("another part of {}", values.describe(value))
            }
            Some(value) if part.writer.is_none() => format!("{}, since no step writes it", values.describe(value)),
            Some(value) => values.describe(value),
        };
        let expected = match self.expected(part, roles) {
            None => "data from the inputs".into(),
            Some((chunk, ranks)) if ranks.len() == 1 => format!("in{}[{chunk}]", ranks.start),
            Some((chunk, _)) => format!("the sum of every rank's input chunk {chunk}"),
        };
        let output = Operand { rank: part.rank, buffer: Buffer::Output, index: part.chunk };
        Defect::WrongResult { output, found, expected }.at(part.writer)
    }
}
