use std::fmt::Display;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::{Collective, Error, Result};

/// Names that NCCL has for what needs hardware of its own, or has no twin here. They select nothing.
const FOREIGN: [&str; 6] = ["collnet", "collnetdirect", "collnetchain", "nvls", "nvlstree", "pat"];

/// For each collective, the algorithms or protocols that it may use. One that has none of them chooses as usual.
///
/// Made from one value, or parsed as `NCCL_ALGO` is: `ring,tree`, `^ll128`, or `ring;allreduce:tree`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowed<T> {
    sets: [u16; Collective::ALL.len()],
    of: PhantomData<T>,
}

impl<T: VariantArray + PartialEq + Copy> Allowed<T> {
    fn everywhere(set: u16) -> Self {
        Self { sets: [set; Collective::ALL.len()], of: PhantomData }
    }

    fn bit(value: T) -> u16 {
        T::VARIANTS.iter().position(|&variant| variant == value).map_or(0, |position| 1 << position)
    }

    /// Whether some collective may use nothing but `value`.
    pub fn forces(&self, value: T) -> bool {
        Collective::ALL.iter().any(|&collective| self.among(collective, T::VARIANTS.iter().copied()) == [value])
    }

    /// Those of `candidates` that are allowed or, if none is, all.
    pub(crate) fn among(&self, collective: Collective, candidates: impl IntoIterator<Item = T>) -> Vec<T> {
        // The two ends of a transfer must choose alike.
        let set = self.sets[if collective.is_transfer() { Collective::Send } else { collective } as usize];
        let (allowed, others): (Vec<_>, _) = candidates.into_iter().partition(|&value| set & Self::bit(value) != 0);
        if allowed.is_empty() { others } else { allowed }
    }
}

impl<T: VariantArray + PartialEq + Copy> Default for Allowed<T> {
    fn default() -> Self {
        Self::everywhere(!0)
    }
}

impl<T: VariantArray + PartialEq + Copy> From<T> for Allowed<T> {
    fn from(only: T) -> Self {
        Self::everywhere(Self::bit(only))
    }
}

/// `None` allows all.
impl<T: VariantArray + PartialEq + Copy> From<Option<T>> for Allowed<T> {
    fn from(only: Option<T>) -> Self {
        only.map_or_else(Self::default, Self::from)
    }
}

impl<T: VariantArray + PartialEq + Copy + Display> FromStr for Allowed<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut allowed = Self::default();
        for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (collective, list) =
                entry.split_once(':').map_or((None, entry), |(name, list)| (Some(name), list.trim()));
            let mut set = 0;
            for name in list.trim_start_matches('^').split(',').filter(|name| !name.trim().is_empty()) {
                if !FOREIGN.contains(&letters(name).as_str()) {
                    set |= Self::bit(find(name, T::VARIANTS)?);
                }
            }
            let set = if list.starts_with('^') { !set } else { set };
            match collective {
                Some(name) if letters(name) == "sendrecv" => allowed.sets[Collective::Send as usize] = set,
                Some(name) => allowed.sets[find(name, Collective::ALL)? as usize] = set,
                None => allowed = Self::everywhere(set),
            }
        }
        Ok(allowed)
    }
}

fn letters(name: &str) -> String {
    name.trim().replace(['-', '_'], "").to_lowercase()
}

pub(crate) fn find<T: Copy + Display>(name: &str, known: &[T]) -> Result<T> {
    known.iter().copied().find(|value| letters(&value.to_string()) == letters(name)).ok_or_else(|| {
        let known: Vec<_> = known.iter().map(T::to_string).collect();
        Error::InvalidArgument(format!("{:?} is none of {}", name.trim(), known.join(", ")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Algorithm::{self, Ring, Tree, TwoShot};
    use crate::Collective::{AllReduce, Broadcast};

    fn among(text: &str, collective: Collective) -> Vec<Algorithm> {
        text.parse::<Allowed<Algorithm>>().unwrap().among(collective, [TwoShot, Ring, Tree])
    }

    #[test]
    fn parses_what_nccl_does() {
        assert_eq!(among(" TREE , ring ", AllReduce), [Ring, Tree]);
        assert_eq!(among("^Ring,NVLS", AllReduce), [TwoShot, Tree]);
        assert_eq!(among("ring;AllReduce:two_shot", AllReduce), [TwoShot]);
        assert_eq!(among("ring;allreduce:^ring", Broadcast), [Ring]);
        for nothing_that_applies in ["", "bruck", "CollNetDirect"] {
            assert_eq!(among(nothing_that_applies, AllReduce), [TwoShot, Ring, Tree]);
        }
    }

    #[test]
    fn forces_only_what_a_collective_is_left_with() {
        let forces = |text: &str| text.parse::<Allowed<crate::Protocol>>().unwrap().forces(crate::Protocol::Ll128);
        assert_eq!(["ll128", "^ll,simple", "simple;sendrecv:ll128"].map(forces), [true; 3]);
        assert_eq!(["", "^ll128", "ll,ll128", "^ll,ll128,simple"].map(forces), [false; 4]);
    }

    #[test]
    fn names_what_it_does_not_know() {
        for text in ["ring,rnig", "rnig:ring"] {
            assert!(text.parse::<Allowed<Algorithm>>().unwrap_err().to_string().contains("\"rnig\" is none of"));
        }
    }
}
