//! A plan as the words that the kernel interprets.
//!
//! A block holds a short program whole. Of a long one it holds a stub, and reads the steps from pinned memory, a page
//! at a time.

mod step;
#[cfg(test)]
mod tests;

use anyccl_core::schedule::{Lane, Plan, Schedule, Step};
use anyccl_core::{Error, Islands, Protocol, Result};
use anyccl_kernels::abi::{self, MAX_OPERANDS, MAX_PROGRAM_WORDS, PAGE_AT};
use bytemuck::{Zeroable, cast};

use crate::driver::Address;
use crate::layout::Layout;

/// Of a step that leads to a page.
const LEAD_WORDS: usize = 3;
const PAGE_WORDS: usize = MAX_PROGRAM_WORDS - PAGE_AT;
// A stub has a head, and two schedules with a lead each. A step has at most an extra word for each operand, and a list.
const _: () = assert!(2 * (2 + LEAD_WORDS) < PAGE_AT && 2 + 2 * MAX_OPERANDS + LEAD_WORDS <= PAGE_WORDS);

/// Every lane's words, padded to one length.
pub struct Program {
    pub words: Vec<u64>,
    pub lane_words: usize,
}

/// What a program depends on besides its plan.
pub struct Context<'a> {
    pub rank: usize,
    pub islands: &'a Islands,
    pub layout: &'a Layout,
    /// By rank: where its far links are.
    pub far_links: &'a dyn Fn(usize) -> Address,
    /// Has room for the plan's [`list_bytes`].
    pub list: Address,
}

/// By lane: its staged script, and perhaps a direct one.
pub struct Code(Vec<Vec<Script>>);

/// One lane of one schedule.
struct Script {
    head: [u64; 2],
    steps: Vec<Vec<u64>>,
}

/// What the plan needs for the addresses of its widest fold, if a step cannot hold them.
pub fn list_bytes(plan: &Plan, layout: &Layout) -> Option<usize> {
    let lanes = plan.staged.lanes.iter().chain(plan.direct.iter().flat_map(|direct| &direct.lanes));
    let widths = lanes.flat_map(|lane| &lane.tiled).flat_map(Step::folds).map(|fold| fold.operands().count());
    widths.max().filter(|&widest| widest > MAX_OPERANDS).map(|widest| widest * layout.channels * size_of::<Address>())
}

impl Code {
    pub fn new(plan: &Plan, context: &Context<'_>) -> Result<Self> {
        let schedules = || [&plan.staged].into_iter().chain(&plan.direct);
        let lane = |index| schedules().map(|it| Script::new(it, &it.lanes[index], context)).collect::<Result<_>>();
        (0..plan.staged.lanes.len()).map(lane).collect::<Result<_>>().map(Self)
    }

    /// `None` if a block cannot hold it.
    pub fn whole(&self) -> Option<Program> {
        let program = self.link(|script| Ok(script.steps.concat())).ok();
        program.filter(|program| program.lane_words <= MAX_PROGRAM_WORDS)
    }

    /// The stub. `store` keeps a page where kernels can read it.
    pub fn paged(&self, mut store: impl FnMut(&[u64]) -> Result<Address>) -> Result<Program> {
        self.link(|script| {
            // From the end, since each page leads to the next.
            let (mut rest, mut lead) = (&script.steps[..], Vec::new());
            while !rest.is_empty() {
                let mut words = LEAD_WORDS;
                let first_left_out = rest.iter().rposition(|step| {
                    words += step.len();
                    words > PAGE_WORDS
                });
                let (before, steps) = rest.split_at(first_left_out.map_or(0, |index| index + 1));
                let page = [steps.concat(), lead].concat();
                let step = abi::Step { form: abi::Form::Page, extras: 2, ..Zeroable::zeroed() };
                (rest, lead) = (before, vec![cast(step), store(&page)?, page.len() as u64]);
            }
            Ok(lead)
        })
    }

    fn link(&self, mut body: impl FnMut(&Script) -> Result<Vec<u64>>) -> Result<Program> {
        let mut lanes = Vec::new();
        for scripts in &self.0 {
            let (mut words, mut direct) = (vec![0], 0);
            for (index, script) in scripts.iter().enumerate() {
                direct = (index * words.len()) as u16;
                words.extend(script.head);
                words.extend(body(script)?);
            }
            words[0] = cast(abi::LaneHead { direct, present: 1, ..Zeroable::zeroed() });
            lanes.push(words);
        }
        let lane_words = lanes.iter().map(Vec::len).max().unwrap_or(0);
        // A zero would be taken for a word that has yet to be fetched.
        lanes.iter_mut().for_each(|lane| lane.resize(lane_words, u64::MAX));
        Ok(Program { words: lanes.concat(), lane_words })
    }
}

impl Script {
    fn new(schedule: &Schedule, lane: &Lane, context: &Context<'_>) -> Result<Self> {
        within("chunks", schedule.chunks.max(schedule.scratch).max(schedule.parts), u16::MAX)?;
        let lag = within("turns of lag", lane.tiled.iter().map(Step::lag).max().unwrap_or(0), u8::MAX)?;
        let mut steps = Vec::new();
        let mut encode = |all: &[Step], lag: Option<u8>| {
            let before = steps.len();
            for step in all {
                steps.extend(step::encode(step, lag.unwrap_or(step.lag() as u8), schedule.protocol, context)?);
            }
            within("steps in a lane", steps.len() - before, u16::MAX)
        };
        let head = abi::ScheduleHead {
            tiled_steps: encode(&lane.tiled, None)?,
            closing_steps: encode(&lane.closing, Some(lag))?,
            protocol: match schedule.protocol {
                Protocol::Simple => abi::Protocol::Simple,
                Protocol::Ll => abi::Protocol::Ll,
                Protocol::Ll128 => abi::Protocol::Ll128,
            },
            lag,
            present: 1,
            ..Zeroable::zeroed()
        };
        Ok(Self { head: [cast(head), cast(context.layout.tiling(schedule)?)], steps })
    }
}

/// `limit` is the most that a `T` holds.
fn within<T: TryFrom<usize> + std::fmt::Display>(what: &str, number: usize, limit: T) -> Result<T> {
    T::try_from(number)
        .map_err(|_| Error::InvalidUsage(format!("a schedule has {number} {what}; a GPU can run {limit}")))
}
