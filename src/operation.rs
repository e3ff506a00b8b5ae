use std::marker::PhantomData;

use anyccl_core::{Collective, Shape};

use crate::lower::{Factor, Request, Span, Uneven};
use crate::{DataType, Element, Op, Plan, View, ViewMut};

/// One rank's part in a collective or a transfer, not yet started. [`Communicator::run`](crate::Communicator::run), a
/// [`Group`](crate::Group) or a [`Queue`](crate::Queue) starts it, and reports what is wrong with it.
///
/// Where a buffer has a *block* for each rank, they are equally long and in rank order. A buffer that only the root
/// uses may be empty on the other ranks.
#[must_use]
#[derive(Debug)]
pub struct Operation<'a>(pub(crate) Request<'a>, PhantomData<&'a mut ()>);

/// Declares a constructor that takes an input and an output, and its twin that works in one buffer.
macro_rules! constructors {
    ($(
        $(#[$doc:meta])* $name:ident,
        $(#[$in_place_doc:meta])* $in_place:ident: $collective:ident($($argument:ident: $type:ty),*);
    )*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name<T: Element>(
            input: impl Into<View<'a, T>>,
            output: impl Into<ViewMut<'a, T>>,
            $($argument: $type),*
        ) -> Self {
            Self::new::<T>(Collective::$collective, Some(input.into().span()), output.into().0.span())$(.$argument($argument))*
        }

        $(#[$in_place_doc])*
        #[inline]
        pub fn $in_place<T: Element>(buffer: impl Into<ViewMut<'a, T>>, $($argument: $type),*) -> Self {
            Self::new::<T>(Collective::$collective, None, buffer.into().0.span())$(.$argument($argument))*
        }
    )*};
}

impl<'a> Operation<'a> {
    constructors! {
        /// Every rank's output becomes the element-wise reduction of all inputs.
        all_reduce,
        all_reduce_in_place: AllReduce(op: Op);

        /// Every rank's output becomes the root's input.
        broadcast,
        broadcast_in_place: Broadcast(root: usize);

        /// The root's output becomes the element-wise reduction of all inputs.
        reduce,
        reduce_in_place: Reduce(op: Op, root: usize);

        /// Block `r` of every output becomes rank `r`'s input.
        all_gather,
        /// The input is the rank's own block.
        all_gather_in_place: AllGather();

        /// Rank `r`'s output becomes the element-wise reduction of block `r` of all inputs.
        reduce_scatter,
        /// The output is the rank's own block.
        reduce_scatter_in_place: ReduceScatter(op: Op);

        /// Block `s` of rank `r`'s output becomes block `r` of rank `s`'s input.
        all_to_all,
        all_to_all_in_place: AllToAll();

        /// Block `r` of the root's output becomes rank `r`'s input.
        gather,
        /// The root's input is its own block. The other ranks' buffers are one block.
        gather_in_place: Gather(root: usize);

        /// Rank `r`'s output becomes block `r` of the root's input.
        scatter,
        /// The root's output is its own block. The other ranks' buffers are one block.
        scatter_in_place: Scatter(root: usize);

        /// [`all_gather`](Self::all_gather) with `counts[r]` elements in block `r`. It is made of transfers.
        all_gather_v,
        all_gather_v_in_place: AllGather(counts: &'a [usize]);

        /// [`reduce_scatter`](Self::reduce_scatter) with `counts[r]` elements in block `r`.
        reduce_scatter_v,
        reduce_scatter_v_in_place: ReduceScatter(counts: &'a [usize], op: Op);
    }

    /// [`all_to_all`](Self::all_to_all) with blocks of the given numbers of elements. It is made of transfers.
    pub fn all_to_all_v<T: Element>(
        input: impl Into<View<'a, T>>,
        input_counts: &'a [usize],
        output: impl Into<ViewMut<'a, T>>,
        output_counts: &'a [usize],
    ) -> Self {
        let mut operation = Self::all_to_all(input, output);
        operation.0.uneven = Some(Uneven { input_counts, output_counts });
        operation
    }

    /// Runs a plan, whatever its size range, with buffers as for its collective. Those of a sendrecv or a custom plan
    /// have the chunks that it declares. One that does not reduce ignores `op`.
    pub fn planned<T: Element>(
        plan: &'a Plan,
        input: impl Into<View<'a, T>>,
        output: impl Into<ViewMut<'a, T>>,
        op: Op,
    ) -> Self {
        Self::new::<T>(Collective::AllReduce, Some(input.into().span()), output.into().0.span()).plan(plan, op)
    }

    pub fn planned_in_place<T: Element>(plan: &'a Plan, buffer: impl Into<ViewMut<'a, T>>, op: Op) -> Self {
        Self::new::<T>(Collective::AllReduce, None, buffer.into().0.span()).plan(plan, op)
    }

    /// No rank's barrier is done before all have begun theirs.
    pub fn barrier() -> Self {
        Self::new::<u8>(Collective::Barrier, Some(Span::EMPTY), Span::EMPTY)
    }

    /// Transfers from one rank to another are matched in order, and must agree in size. A send may wait for its
    /// receive, so ranks that send to each other, or to themselves, put both halves in a [`Group`](crate::Group).
    pub fn send<T: Element>(input: impl Into<View<'a, T>>, to: usize) -> Self {
        Self::new::<T>(Collective::Send, Some(input.into().span()), Span::EMPTY).root(to)
    }

    pub fn recv<T: Element>(output: impl Into<ViewMut<'a, T>>, from: usize) -> Self {
        Self::new::<T>(Collective::Recv, Some(Span::EMPTY), output.into().0.span()).root(from)
    }

    /// Makes a sum pre-multiplied: this rank's input is multiplied by `factor`, and rounded, first. All ranks or none
    /// do this, and each may give another factor.
    pub fn scaled_by<T: Element>(self, factor: T) -> Self {
        let mut bits = [0; 8];
        bits[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&factor));
        self.factor(T::DATA_TYPE, Factor::Bits(u64::from_le_bytes(bits)))
    }

    /// As [`scaled_by`](Self::scaled_by), with the one element of `factor`, which is read when the operation runs.
    pub fn scaled_by_element<T: Element>(self, factor: impl Into<View<'a, T>>) -> Self {
        self.factor(T::DATA_TYPE, Factor::In(factor.into().span()))
    }

    #[inline]
    fn new<T: Element>(collective: Collective, input: Option<Span>, output: Span) -> Self {
        let shape = Shape::new(collective, 0, T::DATA_TYPE);
        Self(Request { shape, input, output, factor: None, uneven: None, plan: None }, PhantomData)
    }

    #[inline]
    fn op(mut self, op: Op) -> Self {
        self.0.shape.op = op;
        self
    }

    #[inline]
    fn root(mut self, root: usize) -> Self {
        self.0.shape.root = root;
        self
    }

    fn plan(mut self, plan: &'a Plan, op: Op) -> Self {
        (self.0.shape, self.0.plan) = (plan.terms().shape(0, self.0.shape.data_type, op), Some(plan));
        self
    }

    fn counts(mut self, counts: &'a [usize]) -> Self {
        self.0.uneven = Some(Uneven { input_counts: counts, output_counts: counts });
        self
    }

    fn factor(mut self, data_type: DataType, factor: Factor) -> Self {
        self.0.factor = Some((data_type, factor));
        self
    }
}
