use smallvec::SmallVec;

use super::{Array, Fold, invalid};
use crate::Result;
use crate::raw::{Block, Collective};

/// The input or the output of a [`Request`].
#[derive(Clone, Debug)]
pub enum Side {
    Unused,
    /// In equal blocks, if there is one for each rank.
    Whole(Array),
    /// In blocks of so many elements.
    Split(Array, Vec<usize>),
    /// An array for each rank. All ranks must give a list if one does; in a gather or scatter, all but the root's are empty.
    List(Vec<Array>),
}

/// One rank's part in a collective or transfer. It is in place where the arrays lie as a communicator's buffers would.
#[derive(Debug)]
pub struct Request {
    pub collective: Collective,
    pub input: Side,
    pub output: Side,
    pub fold: Fold,
    /// Or the peer of a transfer.
    pub root: usize,
    /// One element, by which this rank's input is multiplied before a sum.
    pub factor: Option<Array>,
}

impl Request {
    #[inline]
    pub fn new(collective: Collective, input: Side, output: Side) -> Self {
        Self { collective, input, output, fold: Fold::Sum, root: 0, factor: None }
    }
}

impl Side {
    #[inline]
    pub(super) fn arrays(&mut self) -> &mut [Array] {
        match self {
            Self::Unused => &mut [],
            Self::Whole(array) | Self::Split(array, _) => std::slice::from_mut(array),
            Self::List(arrays) => arrays,
        }
    }

    #[inline]
    pub(super) fn is_even(&self) -> bool {
        matches!(self, Self::Unused | Self::Whole(_))
    }

    /// The first of its equal blocks, if it has any.
    #[inline(always)]
    pub(super) fn first_block(&self, name: &str, blocks: usize) -> Result<Option<Block>> {
        match self {
            _ if blocks == 0 => Ok(None),
            Self::Whole(array) if blocks == 1 => Ok(Some((array.address, array.len))),
            Self::Whole(array) if array.len % blocks == 0 => Ok(Some((array.address, array.len / blocks))),
            Self::Whole(array) => {
                Err(invalid(format!("the {name}'s {} elements cannot be shared among {blocks} ranks", array.len)))
            }
            _ => Err(invalid(format!("this rank needs one array as the {name}"))),
        }
    }

    /// Its arrays must be dense.
    pub(super) fn blocks(&self, name: &str, blocks: usize) -> Result<SmallVec<[Block; 8]>> {
        fn cut(array: &Array, counts: impl Iterator<Item = usize>) -> SmallVec<[Block; 8]> {
            let mut next = array.address;
            let block = |count| {
                let address = next;
                next += count * array.element.bytes();
                (address, count)
            };
            counts.map(block).collect()
        }
        let found = match self {
            _ if blocks == 0 => SmallVec::new(),
            Self::Unused => return Err(invalid(format!("this rank needs an {name}"))),
            Self::Whole(array) => {
                self.first_block(name, blocks)?;
                cut(array, std::iter::repeat_n(array.len / blocks, blocks))
            }
            Self::Split(array, counts) => {
                let total = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
                if total != array.len {
                    return Err(invalid(format!("the {name} has {} elements, but its blocks {total}", array.len)));
                }
                cut(array, counts.iter().copied())
            }
            Self::List(arrays) => arrays.iter().map(|array| (array.address, array.len)).collect(),
        };
        if found.len() != blocks {
            return Err(invalid(format!("the {name} has {} blocks, and must have {blocks}", found.len())));
        }
        Ok(found)
    }
}
