//! Write a collective as copies and reductions of chunks between ranks, and compile it to a [`Plan`].
//!
//! The code reads as if one thread did all the work in order. The compiler finds what can run side by side.
//!
//! ```
//! use anyccl_plans::compose::{Collective, Composer};
//!
//! let ranks = 4;
//! let ring = Composer::new("ring", Collective::AllReduce, ranks, ranks).in_place();
//! for chunk in 0..ranks {
//!     let hop = |step: usize| ring.input((chunk + step) % ranks, chunk);
//!     let sum = (1..ranks).fold(hop(0), |sum, step| sum.reduce_into(hop(step)));
//!     (ranks..2 * ranks - 1).fold(sum, |sum, step| sum.copy_to(hop(step)));
//! }
//! let plan = ring.compile()?;
//! # Ok::<(), anyccl_plans::compose::Mistake>(())
//! ```

mod chunks;
mod mistake;
mod record;

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::panic::Location;

use anyccl_core::Footprint;
pub use anyccl_core::{Collective, Protocol};
pub use chunks::{Chunks, Span};
pub use mistake::{Cause, Mistake};

use crate::compile::{Design, Hint};
use crate::dataflow::Dataflow;
use crate::program::printable;
use crate::{Defect, Flaw, Format, Plan, Purpose, limits};
use record::{Record, Space};

/// A collective being written. No method fails: [`compile`](Self::compile) reports the first mistake, with its line.
pub struct Composer {
    name: String,
    purpose: Purpose,
    root: usize,
    ranks: usize,
    /// In one block of a standard collective, and in the input and the output of a custom one.
    chunks: [usize; 2],
    in_place: bool,
    instances: usize,
    bytes: RangeInclusive<u64>,
    made_at: &'static Location<'static>,
    record: RefCell<Record>,
}

impl Composer {
    /// A standard collective, out of place, in which a call's `count` elements are cut into so many chunks. A buffer
    /// with `count` elements for each rank has that many for each.
    #[track_caller]
    pub fn new(name: &str, collective: Collective, ranks: usize, chunks: usize) -> Self {
        let composer = Self::of(name, Purpose::Collective(collective), ranks, [chunks; 2]);
        let is_standard = collective != Collective::Barrier && !collective.is_transfer();
        composer.require(is_standard, || format!("a {collective} cannot be composed"))
    }

    /// A collective that computes whatever it is written to, with so many chunks in each rank's input and output.
    #[track_caller]
    pub fn custom(name: &str, ranks: usize, inputs: usize, outputs: usize) -> Self {
        Self::of(name, Purpose::Custom, ranks, [inputs, outputs])
    }

    #[track_caller]
    fn of(name: &str, purpose: Purpose, ranks: usize, chunks: [usize; 2]) -> Self {
        let (made_at, record) = (Location::caller(), RefCell::default());
        Self {
            name: printable(name),
            purpose,
            root: 0,
            ranks,
            chunks,
            in_place: false,
            instances: 1,
            bytes: 0..=u64::MAX,
            made_at,
            record,
        }
        .require((1..=limits::RANKS).contains(&ranks), || {
            format!("a plan has 1 to {} ranks, not {ranks}", limits::RANKS)
        })
        .instances(1)
    }

    /// Makes the input and the output the same memory, as they are in a call in place.
    #[track_caller]
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }.require_blank("in_place")
    }

    /// Of a broadcast, reduce, gather or scatter. It is 0 by default.
    #[track_caller]
    pub fn root(self, root: usize) -> Self {
        let (purpose, ranks) = (self.purpose, self.ranks);
        Self { root, ..self }
            .require(purpose.collective().is_some_and(Collective::has_root), || format!("{purpose} has no root"))
            .require(root < ranks, || format!("root {root} is not among the {ranks} ranks"))
            .require_blank("root")
    }

    /// Runs so many copies side by side, each on a slice of the data and on blocks and channels of its own.
    #[track_caller]
    pub fn instances(self, instances: usize) -> Self {
        let blocks = if self.purpose.collective().is_some_and(Collective::has_block_per_rank) { self.ranks } else { 1 };
        let [least, most] = [self.chunks[0].min(self.chunks[1]), self.chunks[0].max(self.chunks[1])];
        let chunks = most.saturating_mul(blocks).saturating_mul(instances);
        let limit = limits::CHUNKS.min(limits::ALL_CHUNKS / self.ranks.max(1));
        Self { instances, ..self }
            .require(least > 0 && instances > 0, || "there must be at least one chunk and one instance".into())
            .require(chunks <= limit, || {
                format!("a buffer has {chunks} chunks in all instances, and the limit is {limit}")
            })
    }

    /// The sizes of the larger buffer at which the plan serves ordinary calls. By default it serves all.
    #[track_caller]
    pub fn bytes(self, bytes: RangeInclusive<u64>) -> Self {
        let is_valid = !bytes.is_empty() && *bytes.end() > 0;
        Self { bytes, ..self }.require(is_valid, || "the range of sizes is empty".into())
    }

    #[track_caller]
    fn require(self, holds: bool, cause: impl FnOnce() -> String) -> Self {
        self.attempt(|_| if holds { Ok(()) } else { Err(Cause::Shape(cause())) });
        self
    }

    #[track_caller]
    fn require_blank(self, method: &str) -> Self {
        let is_blank = self.record.borrow().time == 0;
        self.require(is_blank, || format!("`{method}` must come before the first copy or reduction"))
    }

    /// Does nothing once there has been a mistake.
    #[track_caller]
    fn attempt(&self, work: impl FnOnce(&mut Record) -> Result<(), Cause>) {
        let (record, at) = (&mut *self.record.borrow_mut(), Location::caller());
        if record.mistake.is_none() {
            record.mistake = work(record).err().map(|cause| Mistake { at, cause });
        }
    }

    /// One chunk or a range of a rank's input, as they are now. Out of place, the plan leaves the caller's input as it
    /// is even if it is written here.
    #[track_caller]
    pub fn input(&self, rank: usize, chunks: impl Span) -> Chunks<'_> {
        Chunks::new(self, rank, Space::Input, chunks)
    }

    #[track_caller]
    pub fn output(&self, rank: usize, chunks: impl Span) -> Chunks<'_> {
        Chunks::new(self, rank, Space::Output, chunks)
    }

    /// Scratch indices are only names: the compiler chooses the memory.
    #[track_caller]
    pub fn scratch(&self, rank: usize, chunks: impl Span) -> Chunks<'_> {
        Chunks::new(self, rank, Space::Scratch, chunks)
    }

    fn footprint(&self, rank: usize) -> Footprint {
        match self.purpose.collective() {
            Some(collective) => collective.footprint(self.root, rank, self.ranks).times(self.chunks[0]),
            None => Footprint { input: self.chunks[0], output: self.chunks[1], in_place: 0 },
        }
    }

    /// The plan has passed the checker.
    pub fn compile(&self) -> Result<Plan, Mistake> {
        let record = &mut *self.record.borrow_mut();
        record.mistake.clone().map_or(Ok(()), Err)?;
        let footprints = Vec::from_iter((0..self.ranks).map(|rank| self.footprint(rank)));
        let outputs = footprints.iter().enumerate().map(|(rank, footprint)| {
            (0..footprint.output).map(|chunk| record.value(self.slot(rank, Space::Output, chunk))).collect()
        });
        let outputs = outputs.collect();
        let collective = self.purpose.collective();
        let mut design = Design {
            name: self.name.clone(),
            purpose: self.purpose,
            root: collective.is_some_and(Collective::has_root).then_some(self.root),
            in_place: self.in_place,
            bytes: self.bytes.clone(),
            flow: Dataflow { footprints, nodes: record.graph.nodes.clone(), channels: Vec::new(), outputs },
            hints: record.hints.clone(),
            per_block: collective.map_or(1, |_| self.chunks[0]),
            instances: self.instances,
        };
        Plan::new(design.compile()).map_err(|flaw| {
            // With one instance, the checker numbers the chunks as the author does.
            let single = (design.instances > 1).then(|| Design { instances: 1, ..design }.compile().check().err());
            match *single.flatten().unwrap_or(flaw) {
                Flaw { defect: Defect::WrongResult { output, found, expected }, .. } => {
                    let at = record.writer(self.slot(output.rank, Space::Output, output.index)).unwrap_or(self.made_at);
                    Mistake { at, cause: Cause::WrongResult { chunk: output.to_string(), found, expected } }
                }
                flaw => Mistake { at: self.made_at, cause: Cause::Refused(flaw.into()) },
            }
        })
    }
}

/// Compiles the transfers and sums of any plan afresh, to a plan that [`Plan::to_xml`] can express. It is out of place
/// unless the original is only for calls in place.
pub fn recompile(plan: &Plan) -> Result<Plan, Box<Flaw>> {
    let (program, proof) = (plan.program(), plan.proof());
    let hint = |&channel| Hint { channel: (program.format == Format::Xml).then_some(channel), batch: None };
    let mut design = Design {
        name: program.name.clone(),
        purpose: program.purpose,
        root: program.purpose.collective().is_some_and(Collective::has_root).then_some(proof.root),
        in_place: !program.out_of_place,
        bytes: program.bytes.clone(),
        flow: proof.dataflow.clone(),
        hints: proof.dataflow.channels.iter().map(hint).collect(),
        per_block: 1,
        instances: 1,
    };
    Plan::new(design.compile())
}
