use std::fmt;
use std::ops::Range;

use super::invalid;
use crate::{DataType, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    Number(DataType),
    /// A pair of these.
    Complex(DataType),
    /// A byte that is 0 or 1.
    Bool,
    /// Any other type, which can be moved but not reduced.
    Opaque {
        bytes: usize,
    },
}

impl ElementType {
    pub const fn bytes(self) -> usize {
        match self {
            Self::Number(number) => number.bytes(),
            Self::Complex(part) => 2 * part.bytes(),
            Self::Bool => 1,
            Self::Opaque { bytes } => bytes,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Complex(part) => write!(f, "complex {part}"),
            Self::Bool => f.write_str("bool"),
            Self::Opaque { bytes } => write!(f, "this {}-bit type", 8 * bytes),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub len: usize,
    /// In bytes.
    pub stride: isize,
}

/// Elements in row-major order, wherever their strides put them.
#[derive(Clone, Debug)]
pub struct Array {
    pub(super) address: usize,
    pub(super) len: usize,
    pub(super) element: ElementType,
    /// Outermost first. `None` if the elements follow each other.
    axes: Option<Box<[Axis]>>,
}

impl Array {
    #[inline]
    pub fn dense(address: usize, len: usize, element: ElementType) -> Self {
        Self { address, len, element, axes: None }
    }

    /// `address` is that of the first element, and the outermost axis comes first.
    #[inline]
    pub fn strided(address: usize, axes: impl DoubleEndedIterator<Item = Axis> + Clone, element: ElementType) -> Self {
        let dense_len = axes.clone().try_rfold(1, |inner: usize, Axis { len, stride }| {
            (len == 1 || stride as usize == inner.wrapping_mul(element.bytes())).then(|| inner.saturating_mul(len))
        });
        dense_len.map_or_else(|| Self::with_gaps(address, axes, element), |len| Self::dense(address, len, element))
    }

    #[cold]
    fn with_gaps(address: usize, axes: impl Iterator<Item = Axis>, element: ElementType) -> Self {
        let mut merged = Vec::<Axis>::new();
        for axis in axes.filter(|axis| axis.len != 1) {
            match merged.last_mut() {
                Some(outer) if outer.stride == axis.stride.wrapping_mul(axis.len as isize) => {
                    *outer = Axis { len: outer.len.saturating_mul(axis.len), ..axis }
                }
                _ => merged.push(axis),
            }
        }
        let len = merged.iter().fold(1, |len: usize, axis| len.saturating_mul(axis.len));
        Self { address, len, element, axes: (len > 0).then(|| merged.into()) }
    }

    #[inline]
    pub fn element(&self) -> ElementType {
        self.element
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        self.axes.is_none()
    }

    /// A tensor keeps its shape when its storage is freed.
    pub(super) fn check_memory(&self) -> Result<()> {
        if self.address == 0 && self.bytes() > 0 { Err(invalid("the array has no memory")) } else { Ok(()) }
    }

    pub(super) fn bytes(&self) -> usize {
        self.len.saturating_mul(self.element.bytes())
    }

    /// Copies the elements to `dense`, which is as long as they are.
    ///
    /// # Safety
    /// The array must be readable by the CPU.
    pub(super) unsafe fn read(&self, dense: &mut [u8]) {
        // SAFETY: passed on from the caller.
        self.for_each_run(|address, at| unsafe { copy(dense[at.clone()].as_mut_ptr(), address, at.len()) })
    }

    /// # Safety
    /// The array must be writable by the CPU.
    pub(super) unsafe fn write(&self, dense: &[u8]) {
        // SAFETY: passed on from the caller.
        self.for_each_run(|address, at| unsafe { copy(address, dense[at.clone()].as_ptr(), at.len()) })
    }

    /// Visits each run of adjacent elements, with the bytes that it has in a dense copy.
    fn for_each_run(&self, mut visit: impl FnMut(*mut u8, Range<usize>)) {
        let element = self.element.bytes();
        let (axes, run) = match self.axes.as_deref() {
            None => (&[][..], self.bytes()),
            Some([outer @ .., last]) if last.stride == element as isize => (outer, last.len * element),
            Some(axes) => (axes, element),
        };
        let mut done = 0;
        walk(self.address as *mut u8, axes, &mut |address| {
            visit(address, done..done + run);
            done += run;
        });
    }
}

fn walk(start: *mut u8, axes: &[Axis], visit: &mut impl FnMut(*mut u8)) {
    let Some((axis, inner)) = axes.split_first() else { return visit(start) };
    for index in 0..axis.len as isize {
        let address = start.wrapping_offset(index * axis.stride);
        if inner.is_empty() { visit(address) } else { walk(address, inner, visit) }
    }
}

/// A copy of a constant size needs no call.
#[inline(always)]
unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: passed on from the caller.
    unsafe {
        match bytes {
            0 => (),
            2 => to.copy_from_nonoverlapping(from, 2),
            4 => to.copy_from_nonoverlapping(from, 4),
            8 => to.copy_from_nonoverlapping(from, 8),
            _ => to.copy_from_nonoverlapping(from, bytes),
        }
    }
}

/// Zeroed memory, or an error if there is not that much.
pub(super) fn room(bytes: usize) -> Result<Vec<u8>> {
    let mut room = Vec::new();
    room.try_reserve_exact(bytes).map_err(Error::system("allocate a copy of an array"))?;
    room.resize(bytes, 0);
    Ok(room)
}
