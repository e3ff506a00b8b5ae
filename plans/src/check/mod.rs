//! Proves a program right by running it on symbols, under the rules of its own format.

mod clock;
mod ending;
mod extract;
mod flaw;
mod fold;
mod layout;
mod memory;
mod results;
mod run;
mod scenario;
mod sync;
mod uneven;
mod values;

use std::collections::BTreeSet;

use anyccl_core::Collective;
use num_integer::Integer;

pub use flaw::{Blocked, Defect, Flaw};

use crate::dataflow::Dataflow;
use crate::program::{Buffer, Format, Operand, Program, Purpose};
use layout::Layout;
use results::Results;
use run::Run;
use scenario::Scenario;
use uneven::Unevenness;

/// The orders of the blocks that are tried where blocks contend for a counter, a port or a barrier.
const CONTENDED_ORDERS: u64 = 12;

/// What is known of a sound program.
#[derive(Clone, Debug)]
pub struct Proof {
    pub dataflow: Dataflow,
    /// Zero where there is none.
    pub root: usize,
    /// Of a sendrecv: from whom each rank receives.
    pub senders: Vec<usize>,
    /// The count of a call must be a multiple of it.
    pub divisor: usize,
    pub notes: BTreeSet<Note>,
}

/// What a user may want to know of a sound plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
pub enum Note {
    #[error("it names no known collective, so its result is not compared with one")]
    HasNoPurpose,
    #[error("the order of summation differs between ranks, so it serves no ordinary floating-point call")]
    BitsDiffer,
    #[error("it needs FIFOs with room for {0} {chunks}; anyccl receives early where it has less", chunks = if *.0 == 1 { "chunk" } else { "chunks" })]
    NeedsRoom(usize),
    #[error("it mixes chunks that MSCCL++ may make of different lengths; anyccl runs it only on equal ones")]
    NeedsEqualChunks,
    #[error("it overwrites its input; anyccl leaves that as it is")]
    OverwritesInput,
    #[error("it keeps scratch behind the end of its output; anyccl keeps that apart")]
    UsesSpareOutput,
    #[error("it uses a peer's buffer with no entry handshake; anyccl waits until the peer has begun")]
    EntersEarly,
    #[error("a rank can finish while its buffers are in use; anyccl waits until they are not")]
    LeavesEarly,
    #[error("two blocks write the same data to one place in no order, which does no harm")]
    WritesTwice,
    #[error("blocks contend for a counter, port, barrier or packet; {CONTENDED_ORDERS} orders of them were tried")]
    IsContended,
}

impl Program {
    pub fn check(&self) -> Result<Proof, Box<Flaw>> {
        let layout = Layout::new(self)?;
        let scenarios = Scenario::all(self, &layout)?;
        let (mut proof, mut notes) = (None, BTreeSet::new());
        for &scenario in &scenarios {
            for order in 0..CONTENDED_ORDERS {
                let scenario = Scenario { order, ..scenario };
                let mut run = Run::new(self, &layout, scenario);
                let results = run.finish().and_then(|()| Results::of(&run, &layout));
                let results = results.map_err(|flaw| Flaw { when: scenario.describe(&scenarios[0]), ..*flaw })?;
                if proof.is_none() {
                    proof = Some(self.proof(&run, &layout, results)?);
                }
                notes.append(&mut run.notes);
                if !run.is_contended {
                    break;
                }
                notes.insert(Note::IsContended);
            }
        }
        let mut proof = proof.ok_or_else(|| Defect::Shape("it is for no style of call".into()).at(None))?;
        proof.notes.append(&mut notes);
        Ok(proof)
    }

    fn proof(&self, run: &Run<'_>, layout: &Layout, results: Results) -> Result<Proof, Box<Flaw>> {
        let (dataflow, cuts) = extract::dataflow(run, layout, &results)?;
        let is_all_reduce = self.purpose == Purpose::Collective(Collective::AllReduce);
        let is_spare =
            |it: Operand, chunks| it.buffer == Buffer::Output && it.index + chunks > self.ranks[it.rank].output_chunks;
        let uses_spare_output = self.scratch_follows_output
            && self.folds().any(|(_, fold)| fold.operands().any(|it| is_spare(it, fold.chunks)));
        let unevenness = Unevenness::of(self, layout);
        let divisor = match (unevenness, self.purpose) {
            // A custom plan's count is that of its largest buffer.
            (_, Purpose::Custom) => dataflow.chunks(),
            // A schedule cuts a single block of any length.
            (Unevenness::Sound { groups }, Purpose::Collective(it)) if !it.has_block_per_rank() => groups,
            (Unevenness::Sound { groups }, _) => cuts.lcm(&groups),
            _ => cuts.lcm(&layout.per_block),
        };
        let notes = [
            matches!(unevenness, Unevenness::Unproven).then_some(Note::NeedsEqualChunks),
            (self.purpose == Purpose::Custom).then_some(Note::HasNoPurpose),
            (is_all_reduce && !results.bits_agree(run)).then_some(Note::BitsDiffer),
            (self.format == Format::Xml).then_some(Note::NeedsRoom(run.room)),
            uses_spare_output.then_some(Note::UsesSpareOutput),
        ];
        Ok(Proof {
            divisor,
            dataflow,
            root: results.roles.root,
            senders: results.roles.senders,
            notes: notes.into_iter().flatten().collect(),
        })
    }
}
