//! Each rank's work in one order that is right if it is done one step at a time.

use std::collections::{HashMap, HashSet};

use super::cells::{Cell, Cells};
use super::channels::{Channels, Fifo};
use super::tasks::Task;
use super::timing::{Moment, Timing};

/// A step that has no block or addresses yet.
#[derive(Default)]
pub struct Draft<'a> {
    pub moment: Moment,
    pub takes: Option<Fifo>,
    pub sources: Vec<&'a [Cell]>,
    pub target: Option<&'a [Cell]>,
    pub sends: Option<Fifo>,
    /// Of a copy that prepares a message.
    pub prepares: Option<Fifo>,
}

impl Draft<'_> {
    /// When it has read its sources.
    pub fn end(&self) -> Moment {
        let is_of_sends = self.takes.is_none() && self.sends.or(self.prepares).is_some();
        if is_of_sends { Moment::end_of(self.moment.round) } else { self.moment }
    }
}

/// By rank.
pub fn order<'a>(
    ranks: usize,
    tasks: &'a [Task],
    timing: &Timing,
    cells: &Cells,
    channels: &Channels,
) -> Vec<Vec<Draft<'a>>> {
    // A fused send comes before the others of its round, so the receiver must expect it first.
    let mut firsts = HashMap::new();
    for (at, task) in tasks.iter().enumerate() {
        firsts.entry((channels.fifos[at], task.moment.round)).or_insert(at);
    }
    let is_first = |&at: &usize| firsts[&(channels.fifos[at], tasks[at].moment.round)] == at;

    let (mut drafts, mut fused) = (Vec::from_iter((0..ranks).map(|_| Vec::new())), HashSet::new());
    for (at, task) in tasks.iter().enumerate() {
        let fifo = channels.fifos[at];
        if let Some(message) = task.message.as_ref().filter(|_| !fused.contains(&at)) {
            let moment = Moment::of_sends(task.moment.round);
            let copy = |(home, cell)| Draft {
                moment,
                sources: vec![home],
                target: Some(cell),
                prepares: fifo,
                ..Draft::default()
            };
            let send = Draft { moment, sources: vec![&message.cells], sends: fifo, ..Draft::default() };
            drafts[message.sender].extend(message.copies(cells).into_iter().map(copy).chain([send]));
        }
        let next = channels.successor(at).filter(is_first);
        fused.extend(next);
        // MSCCL can pass on a sum without storing it, but not a plain message.
        let is_only_passed_on = next.is_some()
            && !task.sources.is_empty()
            && task.results.iter().all(|&value| timing.of[value].reads == 1 && !timing.of[value].is_output);
        drafts[task.rank].push(Draft {
            moment: task.moment,
            takes: fifo,
            sources: task.sources.iter().map(Vec::as_slice).collect(),
            target: (!is_only_passed_on).then_some(&task.target),
            sends: next.and_then(|next| channels.fifos[next]),
            prepares: None,
        });
    }
    drafts.iter_mut().for_each(|drafts| drafts.sort_by_key(|draft| draft.moment));
    drafts
}
