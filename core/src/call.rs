use std::ops::Range;

use crate::algorithms::imported::PlanId;
use crate::{DataType, Error, Op, Result, Scalar};

/// Sizes are in blocks of [`Shape::count`] elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Collective {
    /// One block in, one out.
    AllReduce,
    /// One block in at the root, one out everywhere.
    Broadcast,
    /// One block in everywhere, one out at the root.
    Reduce,
    /// One block in, and one from each rank out.
    AllGather,
    /// One block for each rank in, and one out.
    ReduceScatter,
    /// One block for each rank in, and one from each rank out.
    AllToAll,
    /// One block in everywhere, and one from each rank out at the root.
    Gather,
    /// One block for each rank in at the root, and one out everywhere.
    Scatter,
    /// No rank's call is done before all have begun theirs.
    Barrier,
    /// One block in. Transfers from one rank to another are matched in order, and apart from the collectives.
    Send,
    /// One block out.
    Recv,
}

impl Collective {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    #[inline]
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::ReduceScatter)
    }

    #[inline]
    pub const fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter | Self::Send | Self::Recv)
    }

    #[inline]
    pub const fn is_transfer(self) -> bool {
        matches!(self, Self::Send | Self::Recv)
    }

    /// Whether no rank can finish it before all have begun it.
    #[inline]
    pub const fn needs_all(self) -> bool {
        matches!(self, Self::AllReduce | Self::AllGather | Self::ReduceScatter | Self::AllToAll | Self::Barrier)
    }

    /// Whether a buffer has a block for each rank, which chunks divide exactly. Otherwise there is one block, which a
    /// schedule cuts as it likes.
    #[inline]
    pub const fn has_block_per_rank(self) -> bool {
        matches!(self, Self::AllGather | Self::ReduceScatter | Self::AllToAll | Self::Gather | Self::Scatter)
    }

    /// A rank's buffers when a block has one byte.
    #[inline]
    pub fn footprint(self, root: usize, rank: usize, ranks: usize) -> Footprint {
        let (at_root, own) = (usize::from(rank == root), rank as isize);
        let (input, output, in_place) = match self {
            Self::AllReduce => (1, 1, 0),
            Self::Broadcast => (at_root, 1, 0),
            Self::Reduce => (1, at_root, 0),
            Self::AllGather => (1, ranks, -own),
            Self::ReduceScatter => (ranks, 1, own),
            Self::AllToAll => (ranks, ranks, 0),
            Self::Gather => (1, at_root * ranks, -own),
            Self::Scatter => (at_root * ranks, 1, own),
            Self::Barrier => (0, 0, 0),
            Self::Send => (1, 0, 0),
            Self::Recv => (0, 1, 0),
        };
        Footprint { input, output, in_place }
    }

    /// Which block of the inputs, of which ranks, belongs in a block of this rank's output. The root of a transfer is
    /// its sender.
    pub fn origin(self, root: usize, rank: usize, ranks: usize, block: usize) -> (usize, Range<usize>) {
        let (all, only) = (0..ranks, |rank| rank..rank + 1);
        match self {
            Self::AllReduce | Self::Reduce => (0, all),
            Self::ReduceScatter => (rank, all),
            Self::Broadcast | Self::Send | Self::Recv => (0, only(root)),
            Self::AllGather | Self::Gather => (0, only(block)),
            Self::AllToAll => (rank, only(block)),
            Self::Scatter => (rank, only(root)),
            Self::Barrier => (0, 0..0),
        }
    }
}

/// The part of a call that all ranks must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub collective: Collective,
    /// Of one block.
    pub count: usize,
    pub data_type: DataType,
    /// `Sum` where the collective does not reduce.
    pub op: Op,
    /// The peer of a transfer. Zero where the collective has no root.
    pub root: usize,
}

impl Shape {
    /// With the sum, and root 0.
    #[inline]
    pub const fn new(collective: Collective, count: usize, data_type: DataType) -> Self {
        Self { collective, count, data_type, op: Op::Sum, root: 0 }
    }

    /// What the call uses of a rank's buffers.
    pub fn footprint(&self, rank: usize, ranks: usize) -> Result<Footprint> {
        let Self { collective, count, data_type, root, .. } = *self;
        if root >= ranks {
            let role = if collective.is_transfer() { "peer" } else { "root" };
            return Err(invalid(format_args!("{role} {root} is not among the {ranks} ranks")));
        }
        let blocks = if collective.has_block_per_rank() { ranks } else { 1 };
        if count.checked_mul(data_type.bytes() * blocks).is_none_or(|bytes| bytes > isize::MAX as usize) {
            return Err(invalid(format_args!("count {count} of {data_type} overflows")));
        }
        Ok(collective.footprint(root, rank, ranks).times(self.block_bytes()))
    }

    /// For a shape whose footprint is valid.
    pub(crate) fn block_bytes(&self) -> usize {
        if self.collective == Collective::Barrier { 0 } else { self.count * self.data_type.bytes() }
    }

    /// Travels with every message, after the executor has mixed in a collective's sequence number. The two ends of a
    /// transfer need only agree on its size.
    pub(crate) fn fingerprint(&self, has_factor: bool) -> u32 {
        let mix = |word: u64| (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (count, kinds) =
            if self.collective.is_transfer() { (self.block_bytes(), !0) } else { (self.count, self.kinds(has_factor)) };
        (mix(mix(mix(count as u64) ^ kinds)) >> 32) as u32
    }

    /// All but the count, in one word. Distinct for distinct valid shapes.
    #[inline(always)]
    pub(crate) fn kinds(&self, has_factor: bool) -> u64 {
        let small = [self.collective as u8, self.data_type as u8, self.op as u8, has_factor.into()];
        u64::from(u32::from_le_bytes(small)) | (self.root.min(u32::MAX as usize) as u64) << 32
    }
}

/// The bytes that a call uses of a rank's buffers. One of which it uses none may be NULL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub input: usize,
    pub output: usize,
    /// In a call in place: how far after the input the output starts.
    pub in_place: isize,
}

impl Footprint {
    /// In a unit that is so many times smaller.
    pub fn times(self, factor: usize) -> Self {
        Self { input: self.input * factor, output: self.output * factor, in_place: self.in_place * factor as isize }
    }

    /// The addresses of the input and the output.
    #[inline(always)]
    pub fn ranges(&self, call: &Call) -> [Range<usize>; 2] {
        [call.input..call.input.wrapping_add(self.input), call.output..call.output.wrapping_add(self.output)]
    }

    #[inline(always)]
    pub(crate) fn admit(&self, call: &Call) -> Result<()> {
        let [input, output] = self.ranges(call);
        // Each comparison also catches a range that wraps round.
        let is_valid = |range: &Range<usize>, bytes| bytes == 0 || (range.start != 0 && range.start < range.end);
        let overlap = input.start.max(output.start) < input.end.min(output.end);
        let is_in_place = call.output.wrapping_sub(call.input) == self.in_place as usize;
        if is_valid(&input, self.input) && is_valid(&output, self.output) && (!overlap || is_in_place) {
            return Ok(());
        }
        Err(self.complaint(call))
    }

    #[cold]
    fn complaint(&self, call: &Call) -> Error {
        for (name, address, bytes) in [("input", call.input, self.input), ("output", call.output, self.output)] {
            if address == 0 && bytes > 0 {
                return invalid(format_args!("the {name} buffer is NULL"));
            }
            if address.checked_add(bytes).is_none() {
                return invalid(format_args!("{bytes} bytes from the {name} address {address:#x} overflow"));
            }
        }
        invalid(format_args!(
            "input and output overlap partly: the output starts {} bytes after the input, and in place that is {}",
            call.output.wrapping_sub(call.input) as isize,
            self.in_place
        ))
    }
}

/// One rank's call: a shape, and the addresses of its buffers.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub shape: Shape,
    pub input: usize,
    pub output: usize,
    /// Makes a sum pre-multiplied: this rank's input is multiplied by it, and rounded, first. All ranks or none give
    /// one, and each may give another.
    pub factor: Option<Scalar>,
    /// Runs this imported plan, whatever its size range. All ranks or none name one, and theirs must do the same.
    pub plan: Option<PlanId>,
}

impl Call {
    #[inline]
    pub const fn new(shape: Shape, input: usize, output: usize) -> Self {
        Self { shape, input, output, factor: None, plan: None }
    }
}

#[cold]
pub(crate) fn invalid(cause: std::fmt::Arguments<'_>) -> Error {
    Error::InvalidArgument(cause.to_string())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn shapes_that_differ_in_one_field_have_distinct_fingerprints() {
        for count in (1..300).chain((9..40).map(|shift| 1 << shift)) {
            let shape = Shape::new(Collective::Reduce, count, DataType::F32);
            let mut shapes = HashSet::from([Shape { count: count + 1, ..shape }, Shape { count: count * 2, ..shape }]);
            shapes.extend(DataType::ALL.iter().map(|&data_type| Shape { data_type, ..shape }));
            shapes.extend(Op::ALL.iter().map(|&op| Shape { op, ..shape }));
            shapes.extend((0..64).map(|root| Shape { root, ..shape }));
            shapes.extend(Collective::ALL[..10].iter().map(|&collective| Shape { collective, ..shape }));
            let fingerprints = shapes.iter().map(|shape| shape.fingerprint(false)).chain([shape.fingerprint(true)]);
            assert_eq!(fingerprints.collect::<HashSet<_>>().len(), shapes.len() + 1);
        }
    }

    #[test]
    fn buffers_may_overlap_only_in_place() {
        let shape = Shape::new(Collective::AllGather, 4, DataType::F32);
        let admits = |input| shape.footprint(2, 3).unwrap().admit(&Call::new(shape, input, 1000)).is_ok();
        let admitted: Vec<_> = (980..1052).step_by(4).filter(|&input| admits(input)).collect();
        assert_eq!(admitted, [980, 984, 1032, 1048]);
    }
}
