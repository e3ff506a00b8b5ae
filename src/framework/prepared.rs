use super::array::room;
use super::fold::Method;
use super::lowering::{Calls, Typing};
use super::{Array, ElementType, Fold, Request, Side, invalid, lowering};
use crate::raw::{Collective, Scalar, Shape};
use crate::{Communicator, DataType, Op, Result};

/// A copy without gaps, on which the calls work instead of the array.
pub(super) struct Packed {
    pub array: Array,
    pub dense: Vec<u8>,
    pub is_output: bool,
}

/// All ranks' blocks of a bitwise reduction.
pub(super) struct Gathered {
    pub fold: Fold,
    pub blocks: Vec<u8>,
    pub output: usize,
}

/// Requests that are checked, and that start together.
pub struct Prepared {
    pub(super) rank: usize,
    pub(super) ranks: usize,
    /// The arrays are all in a GPU's memory, or all in the host's.
    pub is_on_gpu: bool,
    pub(super) calls: Calls,
    pub(super) packed: Vec<Packed>,
    pub(super) gathered: Vec<Gathered>,
    /// Outputs that nobody reads.
    discarded: Vec<Vec<u8>>,
}

impl Prepared {
    #[inline]
    pub fn new(rank: usize, ranks: usize, is_on_gpu: bool) -> Self {
        Self { rank, ranks, is_on_gpu, calls: Calls::new(), packed: vec![], gathered: vec![], discarded: vec![] }
    }

    /// It reads no array. The root of a broadcast needs no output.
    pub fn add(&mut self, request: &mut Request) -> Result<()> {
        let Request { collective, root, fold, .. } = *request;
        if root >= self.ranks {
            Shape { root, ..Shape::new(collective, 0, DataType::U8) }.footprint(self.rank, self.ranks)?;
        }
        let blocks = collective.footprint(root, self.rank, self.ranks);
        let mut element = request.factor.as_ref().map(|factor| factor.element);
        if blocks.input > 0 {
            self.admit(&mut request.input, &mut element, false)?;
        }
        if blocks.output > 0 {
            self.admit(&mut request.output, &mut element, true)?;
        }
        if collective == Collective::Broadcast && matches!(request.output, Side::Unused) {
            self.discard_output(request)?;
        }
        let element = element.unwrap_or(ElementType::Bool);
        let method = if collective.reduces() { Some(fold.method(element)?) } else { None };
        let typing = match method {
            Some(Method::Native { data_type, op, parts }) => {
                Typing { data_type, op, parts, factor: request.factor.as_ref().map(|it| Scalar::At(it.address)) }
            }
            _ => Typing { data_type: DataType::U8, op: Op::Sum, parts: element.bytes(), factor: None },
        };
        let first = self.calls.len();
        if request.input.is_even() && request.output.is_even() {
            lowering::even(request, blocks, typing, &mut self.calls)?;
        } else {
            lowering::uneven(request, blocks, [self.rank, self.ranks], typing, &mut self.calls)?;
        }
        if let Some(Method::Bitwise) = method {
            (first..self.calls.len()).try_for_each(|call| self.gather_instead(call, fold, element))?;
        }
        Ok(())
    }

    /// Makes the arrays dense. All must have one type of `element`.
    #[inline(always)]
    fn admit(&mut self, side: &mut Side, element: &mut Option<ElementType>, is_output: bool) -> Result<()> {
        for array in side.arrays() {
            if *element.get_or_insert(array.element) != array.element {
                return Err(mixed(element.unwrap_or(array.element), array.element));
            }
            if !array.is_dense() {
                self.pack(array, is_output)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn pack(&mut self, array: &mut Array, is_output: bool) -> Result<()> {
        if self.is_on_gpu {
            return Err(invalid("an array on a GPU must be contiguous"));
        }
        array.check_memory()?;
        let mut dense = room(array.bytes())?;
        let copy = Array::dense(dense.as_mut_ptr() as usize, array.len, array.element);
        self.packed.push(Packed { array: std::mem::replace(array, copy), dense, is_output });
        Ok(())
    }

    /// A root in place may have its bytes written back to it, which the host's read-only pages would not bear.
    #[cold]
    fn discard_output(&mut self, request: &mut Request) -> Result<()> {
        if let (Side::Whole(input), true) = (&request.input, request.root == self.rank) {
            let mut output = input.clone();
            if !self.is_on_gpu && self.packed.last().is_none_or(|copy| copy.dense.as_ptr() as usize != input.address) {
                output.address = self.discarded.push_mut(room(input.bytes())?).as_mut_ptr() as usize;
            }
            request.output = Side::Whole(output);
        }
        Ok(())
    }

    #[cold]
    fn gather_instead(&mut self, call: usize, fold: Fold, element: ElementType) -> Result<()> {
        if self.is_on_gpu {
            return Err(invalid(format!("`{fold}` cannot reduce {element} on a GPU")));
        }
        let call = &mut self.calls[call];
        call.shape.collective = match call.shape.collective {
            Collective::AllReduce => Collective::AllGather,
            Collective::ReduceScatter => Collective::AllToAll,
            _ => Collective::Gather,
        };
        let mut blocks = room(call.shape.footprint(self.rank, self.ranks)?.output)?;
        if !blocks.is_empty() {
            let output = std::mem::replace(&mut call.output, blocks.as_mut_ptr() as usize);
            self.gathered.push(Gathered { fold, blocks, output });
        }
        Ok(())
    }

    /// The sizes of its calls, added up.
    #[inline]
    pub fn bytes(&self) -> usize {
        let block = |shape: &Shape| shape.count.saturating_mul(shape.data_type.bytes());
        let blocks = |shape: &Shape| if shape.collective.has_block_per_rank() { self.ranks } else { 1 };
        self.calls
            .iter()
            .fold(0, |sum, call| sum.saturating_add(block(&call.shape).saturating_mul(blocks(&call.shape))))
    }

    /// For sends and receives, which run side by side.
    pub fn refuse_overlap(&self) -> Result<()> {
        let of = |collective| self.calls.iter().filter(move |call| call.shape.collective == collective);
        let read = of(Collective::Send).map(|call| (call.input, call.shape.count));
        lowering::refuse_overlap(read, of(Collective::Recv).map(|call| (call.output, call.shape.count)), 1)
    }

    /// Finds the mistakes that are left, without making the calls.
    pub fn validate(&self, communicator: &Communicator) -> Result<()> {
        self.calls.iter().try_for_each(|call| communicator.validate(call))
    }
}

#[cold]
fn mixed(first: ElementType, other: ElementType) -> crate::Error {
    invalid(format!("one call cannot mix {first} with {other}"))
}
