//! Gives the values of one rank's lane their places in memory, so that it is right both in place and out of place.
//!
//! No input is written. An output chunk is written only once the input that it may share its memory with has been read.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyccl_core::schedule::{Buffer, Chunk, Fold, Operand, Step};

use super::steps::{Draft, Origin};
use super::uses::{Reach, Uses, Way};
use crate::dataflow::Value;

/// The copies that share a step.
const MOST_COPIES: usize = 32;

pub struct Stored {
    pub steps: Vec<Step>,
    pub parts: usize,
    pub scratch: usize,
}

/// A step, and the task in it unless there are several.
#[derive(Clone, Copy)]
struct Moment(usize, Option<usize>);

impl Moment {
    /// Whether what is last read then may be overwritten at `write`. The tasks of a step run side by side.
    fn allows(self, write: Self) -> bool {
        self.0 < write.0 || (self.0 == write.0 && self.1.is_some() && self.1 == write.1)
    }
}

struct Storage<'a> {
    uses: &'a Uses<'a>,
    rank: usize,
    places: HashMap<Value, Operand>,
    last_reads: HashMap<Value, Moment>,
    stores: HashMap<Value, Moment>,
    /// By output chunk: the last read of what it holds, or would hold in place.
    busy_until: HashMap<usize, Moment>,
    scratch: usize,
    free: BTreeSet<usize>,
    /// By step: the scratch that is free after it.
    expiring: BTreeMap<usize, Vec<usize>>,
}

fn input(index: usize) -> Chunk {
    Chunk { buffer: Buffer::Input, index }
}

fn output(index: usize) -> Chunk {
    Chunk { buffer: Buffer::Output, index }
}

/// `values` are the rank's own in this lane.
pub fn assign(uses: &Uses<'_>, rank: usize, values: &[Value], drafts: &[Draft]) -> Stored {
    let mut storage = Storage::new(uses, rank, values, drafts);
    let (mut steps, mut parts) = (Vec::new(), 1);
    for (at, draft) in drafts.iter().enumerate() {
        let (mut folds, mut sent, mut signals) = (Vec::new(), HashMap::new(), BTreeSet::new());
        for task in &draft.tasks {
            let source = |origin: &Origin| match *origin {
                Origin::Held(value) => storage.places[&value],
                Origin::Part { peer, part } => Operand::Fifo { peer, part },
            };
            let sources = task.sources.iter().map(source).collect();
            let mut destinations = Vec::from_iter(task.stores.then(|| storage.place(task.value)));
            for (to, peer, way) in task.moves.iter().map(|&to| (to, uses.rank(to), uses.way(to))) {
                signals.extend((way == Way::WriteAndSignal).then_some(peer));
                destinations.push(match way {
                    Way::Fifo => {
                        Operand::Fifo { peer, part: *sent.entry(peer).and_modify(|part| *part += 1).or_insert(0) }
                    }
                    _ => Operand::Peer(peer, output(uses.of[to].outputs[0])),
                });
            }
            folds.push(Fold { sources, destinations, extent: uses.of[task.value].chunk });
        }
        parts = sent.into_values().fold(parts, |most, last| most.max(last + 1));
        steps.push(Step::new(draft.waits.clone(), folds, signals.into_iter().collect(), draft.completes));
        storage.free.extend(storage.expiring.remove(&at).into_iter().flatten());
    }

    let copies = |of_inputs: bool| {
        let values = values.iter().filter(|&&value| uses.is_input(value) == of_inputs);
        let outputs = values.flat_map(|&value| uses.of[value].outputs.iter().map(move |&chunk| (value, output(chunk))));
        let copy = |(value, to)| {
            let (from, to) = (storage.places[&value], Operand::Local(to));
            (from != to).then(|| Fold { sources: vec![from], destinations: vec![to], extent: uses.of[value].chunk })
        };
        let folds = Vec::from_iter(outputs.filter_map(copy));
        Vec::from_iter(folds.chunks(MOST_COPIES).map(|folds| Step::new(Vec::new(), folds.to_vec(), Vec::new(), false)))
    };
    // An input that is an output is one in its own place. It is copied while the first messages are on their way.
    let second = steps.len().min(1);
    steps.splice(second..second, copies(true));
    steps.extend(copies(false));
    Stored { steps, parts, scratch: storage.scratch }
}

impl<'a> Storage<'a> {
    fn new(uses: &'a Uses<'a>, rank: usize, values: &[Value], drafts: &[Draft]) -> Self {
        let (mut last_reads, mut stores) = (HashMap::<_, Moment>::new(), HashMap::new());
        for (step, draft) in drafts.iter().enumerate() {
            for (now, task) in draft.tasks.iter().enumerate().map(|(at, task)| (Moment(step, Some(at)), task)) {
                stores.extend(task.stores.then_some((task.value, now)));
                for &origin in &task.sources {
                    let Origin::Held(value) = origin else { continue };
                    let last = last_reads.entry(value).or_insert(now);
                    *last = if last.allows(now) { now } else { Moment(step, None) };
                }
            }
        }
        let (mut places, mut busy_until) = (HashMap::new(), HashMap::new());
        for &value in values {
            let chunk = uses.of[value].chunk;
            let place = match uses.is_move(value).then(|| uses.way(value)) {
                None if uses.is_input(value) => Operand::Local(input(chunk)),
                Some(Way::Read) => Operand::Peer(uses.sender(value), input(chunk)),
                Some(Way::Write | Way::WriteAndSignal) => Operand::Local(output(uses.of[value].outputs[0])),
                _ => continue,
            };
            places.insert(value, place);
            let above = chunk.checked_add_signed(-uses.flow.footprints[rank].in_place).filter(|_| uses.is_input(value));
            busy_until.extend(above.zip(last_reads.get(&value).copied()));
        }
        let (free, expiring) = Default::default();
        Self { uses, rank, places, last_reads, stores, busy_until, scratch: 0, free, expiring }
    }

    fn place(&mut self, value: Value) -> Operand {
        let (now, last_read) = (self.stores[&value], self.last_reads.get(&value).copied());
        let is_free = |chunk: &usize| self.busy_until.get(chunk).is_none_or(|busy| busy.allows(now));
        let result = self.uses.of[value].outputs.first().copied();
        let place = match result.or_else(|| self.waiting_room(value, last_read?)).filter(is_free) {
            Some(chunk) => {
                self.busy_until.extend(last_read.map(|last| (chunk, last)));
                Operand::Local(output(chunk))
            }
            None => {
                let index = self.free.pop_first().unwrap_or(self.scratch);
                self.scratch = self.scratch.max(index + 1);
                // A result stays until it is copied to the output, at the end.
                if let (None, Some(Moment(step, _))) = (result, last_read) {
                    self.expiring.entry(step).or_default().push(index);
                }
                Operand::Scratch(index)
            }
        };
        self.places.insert(value, place);
        place
    }

    /// The output chunk that a partial sum will end up in, if it is done with before that is written. Less scratch
    /// means longer tiles.
    fn waiting_room(&self, value: Value, last_read: Moment) -> Option<usize> {
        let outputs = &self.uses.flow.outputs[self.rank];
        let chunk = self.uses.of[value].chunk.checked_rem(outputs.len())?;
        let is_in_time = last_read.allows(*self.stores.get(&outputs[chunk]?)?);
        (self.uses.reduces && self.uses.reach == Reach::Fifos && is_in_time).then_some(chunk)
    }
}
