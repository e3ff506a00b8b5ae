//! Borrowed arrays, on the host or on a GPU, as operations take them.

use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;

use crate::lower::Span;
use crate::{Backend, Buffer};

/// Where a view's memory is, and who may use it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Home {
    pub backend: Backend,
    /// The queue that it is lent to.
    pub queue: Option<NonZeroU64>,
}

impl Home {
    pub const HOST: Self = Self { backend: Backend::Host, queue: None };
}

/// An input: made from a slice, an array, a `Vec`, a [`Buffer`] or a [`Lent`].
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T> {
    address: usize,
    len: usize,
    home: Home,
    borrow: PhantomData<&'a [T]>,
}

/// An output: made from the same, borrowed mutably.
#[derive(Debug)]
pub struct ViewMut<'a, T>(pub(crate) View<'a, T>, PhantomData<&'a mut [T]>);

/// An array that any number of operations in one queue may use: see [`Queue::lend`](crate::Queue::lend).
#[derive(Clone, Copy, Debug)]
pub struct Lent<'a, T>(View<'a, T>);

impl<'a, T> View<'a, T> {
    fn new(address: usize, len: usize, home: Home) -> Self {
        Self { address, len, home, borrow: PhantomData }
    }

    pub(crate) fn span(self) -> Span {
        Span { address: self.address, len: self.len, home: self.home }
    }

    /// Panics if the range is out of bounds.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        // Indexing an array of nothing checks the bounds as a slice does.
        let len = vec![(); self.len][bounds].len();
        let start = vec![(); self.len][(bounds.0, Bound::Unbounded)].len();
        Self::new(self.address + (self.len - start) * size_of::<T>(), len, self.home)
    }
}

impl<'a, T> ViewMut<'a, T> {
    fn new(view: View<'a, T>) -> Self {
        Self(view, PhantomData)
    }

    /// Panics if the range is out of bounds.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        Self::new(self.0.slice(range))
    }

    /// One that is lent already stays with its queue.
    pub(crate) fn lend(mut self, queue: NonZeroU64) -> Lent<'a, T> {
        self.0.home.queue.get_or_insert(queue);
        Lent(self.0)
    }
}

impl<T> Lent<'_, T> {
    /// Panics if the range is out of bounds.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        Self(self.0.slice(range))
    }
}

impl<'a, T> From<&'a [T]> for View<'a, T> {
    fn from(values: &'a [T]) -> Self {
        Self::new(values.as_ptr() as usize, values.len(), Home::HOST)
    }
}

impl<'a, T> From<&'a mut [T]> for ViewMut<'a, T> {
    fn from(values: &'a mut [T]) -> Self {
        Self::new(View::new(values.as_mut_ptr() as usize, values.len(), Home::HOST))
    }
}

impl<'a, T, const N: usize> From<&'a [T; N]> for View<'a, T> {
    fn from(values: &'a [T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T, const N: usize> From<&'a mut [T; N]> for ViewMut<'a, T> {
    fn from(values: &'a mut [T; N]) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a, T> From<&'a Vec<T>> for View<'a, T> {
    fn from(values: &'a Vec<T>) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T> From<&'a mut Vec<T>> for ViewMut<'a, T> {
    fn from(values: &'a mut Vec<T>) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a, T: Pod> From<&'a Buffer<T>> for View<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self::new(buffer.address(), buffer.len(), Home { backend: buffer.device().backend(), queue: None })
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for ViewMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self::new(View::from(&*buffer))
    }
}

impl<'a, T> From<Lent<'a, T>> for View<'a, T> {
    fn from(lent: Lent<'a, T>) -> Self {
        lent.0
    }
}

impl<'a, T> From<Lent<'a, T>> for ViewMut<'a, T> {
    fn from(lent: Lent<'a, T>) -> Self {
        Self::new(lent.0)
    }
}
