//! Symbolic data. Equal expressions are one value, so equal values have equal bits.

use std::collections::HashMap;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::program::Program;
use super::{Contents, Defect};
use crate::algorithms::Scaling;

/// The inputs come first, by rank and chunk, and then the results.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(u32);

/// What has gone into a value.
#[derive(Clone)]
struct Sum {
    chunk: usize,
    count: usize,
    /// A bit for each rank.
    ranks: SmallVec<[u64; 2]>,
}

pub struct Values {
    ranks: usize,
    chunks: usize,
    reduces: bool,
    scaling: Scaling,
    is_reproducible: bool,
    results: Vec<Sum>,
    /// By sources. These decide whether a fold may scale, so that is no part of the key.
    known: HashMap<Box<[Value]>, Value>,
}

impl Values {
    pub fn new(program: &Program<'_>) -> Self {
        let claim = program.goal.claim;
        Self {
            ranks: program.goal.ranks,
            chunks: program.chunks,
            reduces: claim.collective.reduces(),
            scaling: claim.scaling,
            is_reproducible: if program.is_direct {
                claim.direct_is_reproducible
            } else {
                claim.staged_is_reproducible
            },
            results: Vec::new(),
            known: HashMap::new(),
        }
    }

    pub fn input(&self, rank: usize, chunk: usize) -> Value {
        Value((rank * self.chunks + chunk) as u32)
    }

    /// What a fold on this rank makes of the sources.
    pub fn fold(&mut self, sources: &[Value], scales: bool, rank: usize) -> Result<Value, Defect> {
        if let (&[only], false) = (sources, scales) {
            return Ok(only);
        }
        let result = match self.known.get(sources) {
            Some(&known) => known,
            None => {
                let result = Value((self.ranks * self.chunks + self.results.len()) as u32);
                self.results.push(self.add(sources)?);
                self.known.insert(sources.into(), result);
                result
            }
        };
        let must_scale = match (self.scaling, sources) {
            (Scaling::None, _) => false,
            (Scaling::Inputs, &[only]) => self.owner(only) == Some(rank),
            (Scaling::Inputs, _) => match sources.iter().find(|&&source| self.owner(source).is_some()) {
                Some(&raw) => return Err(Defect::Unscaled(self.contents(raw))),
                None => false,
            },
            // A sum that has been stored is rounded, so it is too late to scale it.
            (Scaling::Result, &[only]) => self.ranks == 1 && self.owner(only).is_some(),
            (Scaling::Result, _) => self.result(result).is_some_and(|sum| sum.count == self.ranks),
        };
        match (scales, must_scale) {
            (true, false) => Err(Defect::ScalesWrongly(self.contents(result))),
            (false, true) => Err(Defect::Unscaled(self.contents(result))),
            _ => Ok(result),
        }
    }

    /// Checks that output chunk `at` holds input chunk `chunk` of `ranks`, which are one or all.
    pub fn check_output(&self, value: Value, at: usize, (chunk, ranks): (usize, Range<usize>)) -> Result<(), Defect> {
        let is_right = match self.result(value) {
            Some(sum) => sum.chunk == chunk && sum.count == ranks.len() && sum.has(ranks.start),
            None => ranks.len() == 1 && value == self.input(ranks.start, chunk),
        };
        if !is_right {
            let expected = Contents { chunk, ranks: ranks.collect() };
            return Err(Defect::WrongOutput { chunk: at, found: self.contents(value), expected });
        }
        if self.scaling != Scaling::None && self.result(value).is_none() {
            return Err(Defect::Unscaled(self.contents(value)));
        }
        Ok(())
    }

    fn add(&self, sources: &[Value]) -> Result<Sum, Defect> {
        let mut total = self.sum(sources[0]);
        if sources.len() == 1 {
            return Ok(total);
        }
        if !self.reduces {
            return Err(Defect::Reduces);
        }
        let (chunk, mut is_in_rank_order) = (total.chunk, sources.len() == self.ranks && total.has(0));
        for (position, &source) in sources.iter().enumerate().skip(1) {
            let term = self.sum(source);
            if term.chunk != chunk {
                return Err(Defect::MixesChunks(chunk, term.chunk));
            }
            for (index, (word, &more)) in total.ranks.iter_mut().zip(&term.ranks).enumerate() {
                if *word & more != 0 {
                    return Err(Defect::CountsTwice {
                        rank: 64 * index + (*word & more).trailing_zeros() as usize,
                        chunk,
                    });
                }
                *word |= more;
            }
            total.count += term.count;
            is_in_rank_order = is_in_rank_order && term.has(position);
        }
        if self.is_reproducible && !is_in_rank_order { Err(Defect::NotReproducible(chunk)) } else { Ok(total) }
    }

    /// The rank whose unchanged input this is.
    fn owner(&self, value: Value) -> Option<usize> {
        Some(value.0 as usize / self.chunks).filter(|&rank| rank < self.ranks)
    }

    fn result(&self, value: Value) -> Option<&Sum> {
        (value.0 as usize).checked_sub(self.ranks * self.chunks).map(|index| &self.results[index])
    }

    fn sum(&self, value: Value) -> Sum {
        self.result(value).cloned().unwrap_or_else(|| {
            let (rank, chunk) = (value.0 as usize / self.chunks, value.0 as usize % self.chunks);
            let mut ranks = smallvec![0; self.ranks.div_ceil(64)];
            ranks[rank / 64] = 1 << (rank % 64);
            Sum { chunk, count: 1, ranks }
        })
    }

    fn contents(&self, value: Value) -> Contents {
        let sum = self.sum(value);
        Contents { chunk: sum.chunk, ranks: (0..self.ranks).filter(|&rank| sum.has(rank)).collect() }
    }
}

impl Sum {
    fn has(&self, rank: usize) -> bool {
        self.ranks[rank / 64] >> (rank % 64) & 1 == 1
    }
}
