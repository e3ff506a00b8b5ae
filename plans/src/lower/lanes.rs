//! Which values go into which lane.
//!
//! A lane's replicas already keep its links busy. So channels become lanes of their own only where they share no
//! data and no link, and are equally busy, as rings in different orders are.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use crate::dataflow::{Dataflow, Source, Value};

/// The values of each lane, in order. There is at least one lane.
pub fn divide(flow: &Dataflow, most_lanes: usize) -> Vec<Vec<Value>> {
    let all = || vec![Vec::from_iter(0..flow.nodes.len())];
    if most_lanes == 1 {
        return all();
    }
    let mut sets = Sets(Vec::from_iter(0..flow.nodes.len()));
    let (mut channels, mut links, mut memory) = (HashMap::new(), HashMap::new(), HashMap::new());
    for (value, node) in flow.nodes.iter().enumerate() {
        node.source.values().iter().for_each(|&source| sets.join(source, value));
        match node.source {
            Source::Input(chunk) => sets.join_by(&mut memory, (node.rank, chunk), value),
            Source::Move(from) => {
                sets.join_by(&mut channels, flow.channels[value], value);
                sets.join_by(&mut links, (flow.nodes[from].rank, node.rank), value);
            }
            Source::Fold(_) => {}
        }
    }
    for (rank, outputs) in flow.outputs.iter().enumerate() {
        for (chunk, value) in outputs.iter().enumerate() {
            if let (Some(input), Some(value)) = (flow.input_under(rank, chunk), *value) {
                sets.join_by(&mut memory, (rank, input), value);
            }
        }
    }

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    (0..flow.nodes.len()).for_each(|value| groups.entry(sets.find(value)).or_default().push(value));
    let moves =
        |values: &Vec<Value>| values.iter().filter(|&&it| matches!(flow.nodes[it].source, Source::Move(_))).count();
    let (busy, local): (Vec<_>, Vec<_>) = groups.into_values().partition(|values| moves(values) > 0);
    if busy.is_empty() || busy.windows(2).any(|pair| moves(&pair[0]) != moves(&pair[1])) {
        return all();
    }
    let count = (1..=most_lanes).rev().find(|&count| busy.len().is_multiple_of(count)).unwrap_or(1);
    let mut lanes = vec![Vec::new(); count];
    busy.into_iter().chain(local).enumerate().for_each(|(at, values)| lanes[at % count].extend(values));
    lanes.iter_mut().for_each(|values| values.sort_unstable());
    lanes
}

/// Disjoint sets of values, each named by its least.
struct Sets(Vec<Value>);

impl Sets {
    fn find(&mut self, mut value: Value) -> Value {
        while self.0[value] != value {
            self.0[value] = self.0[self.0[value]];
            value = self.0[value];
        }
        value
    }

    fn join(&mut self, one: Value, other: Value) {
        let (one, other) = (self.find(one), self.find(other));
        self.0[one.max(other)] = one.min(other);
    }

    /// Joins the values that have the same key.
    fn join_by<K: Hash + Eq>(&mut self, firsts: &mut HashMap<K, Value>, key: K, value: Value) {
        self.join(*firsts.entry(key).or_insert(value), value);
    }
}
