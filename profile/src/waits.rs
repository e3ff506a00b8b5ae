//! Which rank the others waited for.
//!
//! A collective that needs all ranks ends at about the same time on all. So the rank that spends the least time in it
//! came last, and what another spends beyond that is its wait. No clocks are compared. In a long run neighbouring calls
//! share a bin, which loses only the delays that ranks cause each other in turn within it.

use crate::format::{BINS, Waits, Word};

const SPOILT: u64 = u64::MAX;

impl Waits {
    #[inline]
    pub fn note(&self, number: u64, ticks: u64) {
        self.bin(number).add(ticks);
        self.collectives.set(self.collectives.get().max(number + 1));
    }

    /// Some of these calls are missing.
    #[cold]
    pub fn spoil(&self, first: u64, last: u64) {
        self.bin(last);
        let level = self.level.get();
        self.bins_in_use()[(first >> level) as usize..=(last >> level) as usize].iter().for_each(|bin| bin.set(SPOILT));
    }

    #[inline]
    fn bins_in_use(&self) -> &[Word; BINS] {
        &self.bins[self.level.get() as usize % 2]
    }

    #[inline]
    fn bin(&self, number: u64) -> &Word {
        loop {
            match self.bins_in_use().get((number >> self.level.get()) as usize) {
                Some(bin) => return bin,
                None => self.coarsen(),
            }
        }
    }

    /// Into the other array, so that the file is right at every moment.
    #[cold]
    fn coarsen(&self) {
        let level = self.level.get() + 1;
        let mut sums = self.bins_in_use().chunks(2).map(|pair| pair[0].get().saturating_add(pair[1].get()));
        self.bins[level as usize % 2].iter().for_each(|bin| bin.set(sums.next().unwrap_or(0)));
        self.level.set(level);
    }

    /// The ticks in a bin of a level that is at least its own.
    fn ticks(&self, level: u32, bin: usize) -> Option<u64> {
        let width = 1 << u64::from(level).saturating_sub(self.level.get()).min(BINS.ilog2().into());
        let own = self.bins_in_use().iter().skip(bin * width).take(width);
        Some(own.fold(0, |sum: u64, bin| sum.saturating_add(bin.get()))).filter(|&sum| sum != SPOILT)
    }
}

/// In nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Delay {
    /// How long the other ranks waited for this one, on average.
    pub caused: f64,
    pub suffered: f64,
}

/// For two or more ranks of one communicator, each with the nanoseconds in its tick.
pub(crate) fn delays(ranks: &[(&Waits, f64)]) -> Vec<Delay> {
    let level = ranks.iter().map(|(waits, _)| waits.level.get().min(63) as u32).max().unwrap_or(0);
    let counts = || ranks.iter().map(|(waits, _)| waits.collectives.get());
    let shared = counts().min().unwrap_or(0);
    // A bin counts only if all have the same calls in it.
    let bins = if counts().all(|count| count == shared) { shared.div_ceil(1 << level) } else { shared >> level };
    let mut delays = vec![Delay::default(); ranks.len()];
    for bin in 0..bins.min(BINS as u64) as usize {
        let times = ranks.iter().map(|(waits, tick)| Some(waits.ticks(level, bin)? as f64 * tick));
        let Some(times) = times.collect::<Option<Vec<_>>>() else { continue };
        let Some(last) = (0..ranks.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])) else { continue };
        for (rank, time) in times.iter().enumerate() {
            delays[rank].suffered += time - times[last];
            delays[last].caused += (time - times[last]) / (ranks.len() - 1) as f64;
        }
    }
    delays
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Words;

    fn caused(record: impl Fn(usize, &Waits)) -> Vec<f64> {
        let words: Vec<Word> = (0..3 * Waits::WORDS).map(|_| [0; 8].into()).collect();
        let ranks: Vec<_> = Waits::view(&words).iter().map(|waits| (waits, 1.0)).collect();
        ranks.iter().enumerate().for_each(|(rank, (waits, _))| record(rank, waits));
        delays(&ranks).iter().map(|delay| delay.caused).collect()
    }

    #[test]
    fn one_stall_and_a_steady_straggler_both_show_in_a_long_run() {
        let caused = caused(|rank, waits| {
            for call in 0..300_000 {
                let (late, by) = if call == 1234 { (1, 1_000_000) } else { (2, 2 * u64::from(call >= 100_000)) };
                waits.note(call, 10 + if rank == late { 0 } else { by });
            }
        });
        assert_eq!(caused, [0.0, 1e6, 4e5]);
    }

    #[test]
    fn a_rank_that_lacks_calls_is_not_blamed() {
        let ends_early = |rank, waits: &Waits| (0..[5000, 5000, 2001][rank]).for_each(|call| waits.note(call, 10));
        assert_eq!(caused(ends_early), [0.0; 3]);
        let loses_some = |rank, waits: &Waits| {
            (0..5000).filter(|call| rank != 0 || !(70..900).contains(call)).for_each(|call| waits.note(call, 10));
            (rank == 0).then(|| waits.spoil(70, 900));
        };
        assert_eq!(caused(loses_some), [0.0; 3]);
    }
}
