//! Who sends what to whom, with each chunk sent in the first round in which it can be.

use std::collections::{BTreeMap, BTreeSet};

use anyccl::plans::dataflow::{Dataflow, Source};
use itertools::Itertools;

pub struct Traffic {
    pub ranks: usize,
    /// By round, sender and receiver.
    pub transfers: Vec<Transfer>,
    /// By sender and receiver, in chunks.
    pub links: BTreeMap<(usize, usize), usize>,
    naming: Naming,
}

/// All that goes from one rank to another in a round.
pub struct Transfer {
    pub round: usize,
    pub from: usize,
    pub to: usize,
    pub label: String,
    /// Whether the receiver reduces any of it.
    pub is_reduced: bool,
}

/// What tells one chunk from another.
#[derive(Clone, Copy)]
enum Naming {
    Index,
    Owner,
    Both,
}

impl Traffic {
    pub fn of(flow: &Dataflow) -> Self {
        // By value: its round, and the rank and index of its first input.
        let mut facts = Vec::<(usize, (usize, usize))>::with_capacity(flow.nodes.len());
        let mut is_reduced = vec![false; flow.nodes.len()];
        for node in &flow.nodes {
            let sources = node.source.values();
            let round = sources.iter().map(|&source| facts[source].0).fold(0, usize::max);
            facts.push(match node.source {
                Source::Input(chunk) => (0, (node.rank, chunk)),
                Source::Fold(_) => (round, facts[sources[0]].1),
                Source::Move(from) => (round + 1, facts[from].1),
            });
            sources.iter().for_each(|&source| is_reduced[source] |= sources.len() > 1);
        }
        let has_one_owner = flow.footprints.iter().filter(|it| it.input > 0).count() == 1;
        let naming = match has_one_owner || is_reduced.contains(&true) {
            true => Naming::Index,
            false if flow.footprints.iter().all(|it| it.input == 1) => Naming::Owner,
            false => Naming::Both,
        };

        let (mut cargoes, mut links) = (BTreeMap::<_, [BTreeSet<_>; 2]>::new(), BTreeMap::new());
        for (value, node) in flow.nodes.iter().enumerate() {
            let Source::Move(source) = node.source else { continue };
            let ((round, chunk), from) = (facts[value], flow.nodes[source].rank);
            cargoes.entry((round, from, node.rank)).or_default()[usize::from(is_reduced[value])].insert(chunk);
            *links.entry((from, node.rank)).or_default() += 1;
        }
        let transfer = |((round, from, to), [copied, reduced]): (_, [BTreeSet<_>; 2])| {
            let kinds = [("", &copied), ("+", &reduced)].into_iter().filter(|(_, chunks)| !chunks.is_empty());
            let label = kinds.map(|(mark, chunks)| format!("{mark}{}", naming.label(chunks))).join(" ");
            Transfer { round, from, to, label, is_reduced: !reduced.is_empty() }
        };
        Self { ranks: flow.outputs.len(), transfers: cargoes.into_iter().map(transfer).collect(), links, naming }
    }

    pub fn rounds(&self) -> impl Iterator<Item = &[Transfer]> {
        self.transfers.chunk_by(|one, other| one.round == other.round)
    }

    /// How to read the labels.
    pub fn key(&self) -> &'static str {
        match self.naming {
            Naming::Index => "2 is chunk 2, and + marks what the receiver reduces.",
            Naming::Owner => "2 is the input of rank 2.",
            Naming::Both => "2:5 is chunk 5 of the input of rank 2.",
        }
    }
}

impl Naming {
    fn label(self, chunks: &BTreeSet<(usize, usize)>) -> String {
        match self {
            Self::Index => ranges(chunks.iter().map(|&(_, index)| index)),
            Self::Owner => ranges(chunks.iter().map(|&(owner, _)| owner)),
            Self::Both => {
                let by_owner = chunks.iter().copied().into_group_map().into_iter();
                let by_indices =
                    by_owner.map(|(owner, indices)| (indices, owner)).into_group_map().into_iter().sorted();
                by_indices.map(|(indices, owners)| format!("{}:{}", ranges(owners), ranges(indices))).join(" ")
            }
        }
    }
}

/// Like `0-3,7`.
pub fn ranges(numbers: impl IntoIterator<Item = usize>) -> String {
    let numbers = numbers.into_iter().sorted().dedup().collect_vec();
    let word = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|one, next| one + 1 == *next).map(word).join(",")
}
