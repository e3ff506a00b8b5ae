//! Names for values, by which two dataflows can be compared.

use std::collections::{BTreeMap, BTreeSet};

use anyccl_plans::dataflow::{Dataflow, Source};

/// By rank and chunk.
pub type Outputs = Vec<Vec<Option<usize>>>;

/// An input chunk, or the names of sources.
type Formula = Result<(usize, usize), Vec<usize>>;

/// Equal names are the same sums, made on the same ranks and moved the same ways.
#[derive(Default)]
pub struct Histories {
    names: BTreeMap<(usize, Formula), usize>,
    /// By name: its rank, its sources, and a name for its bits wherever they are.
    facts: Vec<(usize, Vec<usize>, usize)>,
    bits: BTreeMap<Formula, usize>,
}

impl Histories {
    fn name(&mut self, rank: usize, formula: Formula) -> usize {
        let bits = |names: Vec<usize>| commuted(names.iter().map(|&name| self.facts[name].2).collect());
        let (bits, next) = (formula.clone().map_err(bits), self.bits.len());
        let bits = match bits.as_ref().map_err(Vec::as_slice) {
            Err(&[moved]) => moved,
            _ => *self.bits.entry(bits).or_insert(next),
        };
        *self.names.entry((rank, formula)).or_insert_with_key(|(_, formula)| {
            self.facts.push((rank, formula.clone().err().unwrap_or_default(), bits));
            self.facts.len() - 1
        })
    }

    pub fn input(&mut self, rank: usize, chunk: usize) -> usize {
        self.name(rank, Ok((rank, chunk)))
    }

    pub fn moved(&mut self, rank: usize, value: usize) -> usize {
        self.name(rank, Err(vec![value]))
    }

    pub fn sum(&mut self, rank: usize, values: Vec<usize>) -> usize {
        if let [value] = values[..] { value } else { self.name(rank, Err(commuted(values))) }
    }

    pub fn outputs(&mut self, flow: &Dataflow) -> Outputs {
        let mut names = Vec::new();
        for node in &flow.nodes {
            names.push(match &node.source {
                Source::Input(chunk) => self.input(node.rank, *chunk),
                Source::Move(value) => self.moved(node.rank, names[*value]),
                Source::Fold(values) => self.sum(node.rank, values.iter().map(|&value| names[value]).collect()),
            });
        }
        flow.outputs.iter().map(|chunks| chunks.iter().map(|value| Some(names[(*value)?])).collect()).collect()
    }

    /// Where a rank comes by the same bits in two ways, the checker may keep either, so only the bits are compared.
    /// Returns whether the ways were too.
    #[track_caller]
    pub fn assert_same(&self, found: &Outputs, expected: &Outputs) -> bool {
        let bits = |outputs: &Outputs| Vec::from_iter(outputs.concat().iter().map(|name| Some(self.facts[(*name)?].2)));
        assert_eq!(bits(found), bits(expected));
        let inputs = self.names.iter().filter(|((_, formula), _)| formula.is_ok()).map(|(_, &name)| name);
        let (mut stack, mut names) =
            (Vec::from_iter(expected.concat().into_iter().flatten().chain(inputs)), BTreeSet::new());
        while let Some(name) = stack.pop() {
            stack.extend(names.insert(name).then_some(&self.facts[name].1).into_iter().flatten());
        }
        let has_one_way =
            BTreeSet::from_iter(names.iter().map(|&it| (self.facts[it].0, self.facts[it].2))).len() == names.len();
        assert!(!has_one_way || found == expected, "the values have come by other ways");
        has_one_way
    }
}

fn commuted(mut values: Vec<usize>) -> Vec<usize> {
    values.get_mut(..2).into_iter().for_each(|first| first.sort_unstable());
    values
}
