//! Clocks, and the lines that turn one's readings into another's.

use std::fs;
use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

use crate::format::{SAMPLES, Samples};

/// How much the quartzes of two machines usually differ.
const USUAL_DRIFT: f64 = 50e-6;

/// The machine's clock, in nanoseconds. NTP does not steer it, so all other clocks are straight lines against it.
#[inline]
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::MonotonicRaw);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Equal for processes whose [`now`] is one clock.
pub(crate) fn identity() -> String {
    let text = |path| fs::read_to_string(path).unwrap_or_default();
    let parts = text("/proc/sys/kernel/random/boot_id") + &text("/proc/self/timens_offsets");
    parts.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The cheapest clock that all cores agree on, in a unit of its own.
#[inline]
pub fn ticks() -> u64 {
    // Linux withdraws the cycle counter from this list once it has seen the cores disagree.
    static HAS_COUNTER: LazyLock<bool> = LazyLock::new(|| {
        let sources = fs::read_to_string("/sys/devices/system/clocksource/clocksource0/available_clocksource");
        sources.is_ok_and(|sources| sources.split_whitespace().any(|source| source == "tsc"))
    });
    match *HAS_COUNTER {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has the instruction.
        true => unsafe { std::arch::x86_64::_rdtsc() },
        _ => now(),
    }
}

impl Samples {
    /// The other clock showed `reading` at some time between these two of [`now`].
    pub fn note(&self, reading: u64, [before, after]: [u64; 2]) {
        if self.since.get() == 0 {
            self.since.set(before);
        }
        let age_in_ms = before.saturating_sub(self.since.get()) as f64 / 1e6;
        let best = &self.best[((4.0 * (1.0 + age_in_ms).log2()) as usize).min(SAMPLES - 1)];
        let error = after.saturating_sub(before) / 2 + 1;
        if !(1..error).contains(&best.error.get()) {
            best.error.set(0);
            best.reading.set(reading);
            best.time.set(before.midpoint(after));
            best.error.set(error);
        }
    }

    /// For a clock that counts nanoseconds too, which one sample is enough to place.
    pub fn line_of_nanoseconds(&self) -> Option<Line> {
        self.fit(USUAL_DRIFT.powi(-2))
    }

    pub fn line(&self) -> Option<Line> {
        self.fit(0.0)
    }

    /// Least squares, in which the belief that the slope is 1 has the weight `prior`.
    fn fit(&self, prior: f64) -> Option<Line> {
        let valid = || self.best.iter().filter(|sample| sample.error.get() != 0);
        let (from, to) = valid().next().map(|first| (first.reading.get(), first.time.get()))?;
        let points: Vec<_> = valid()
            .map(|it| (since(from, it.reading.get()), since(to, it.time.get()), (it.error.get() as f64).powi(-2)))
            .collect();
        let sum =
            |term: &dyn Fn(f64, f64) -> f64| points.iter().map(|&(x, y, weight)| weight * term(x, y)).sum::<f64>();
        let (mean_x, mean_y) = (sum(&|x, _| x) / sum(&|_, _| 1.0), sum(&|_, y| y) / sum(&|_, _| 1.0));
        let slope = (sum(&|x, y| (x - mean_x) * (y - mean_y)) + prior) / (sum(&|x, _| (x - mean_x).powi(2)) + prior);
        let to = to.wrapping_add_signed((mean_y - slope * mean_x) as i64);
        (slope.is_finite() && slope > 0.0).then_some(Line { from, to, slope })
    }
}

fn since(origin: u64, time: u64) -> f64 {
    time.wrapping_sub(origin) as i64 as f64
}

/// Takes the reading `from` of one clock to the reading `to` of another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    pub from: u64,
    pub to: u64,
    pub slope: f64,
}

impl Line {
    pub const SAME: Self = Self { from: 0, to: 0, slope: 1.0 };

    pub fn at(self, reading: u64) -> u64 {
        self.to.wrapping_add_signed((self.slope * since(self.from, reading)).round() as i64)
    }

    pub fn inverse(self) -> Self {
        Self { from: self.to, to: self.from, slope: self.slope.recip() }
    }

    pub fn then(self, next: Self) -> Self {
        Self { from: self.from, to: next.at(self.to), slope: self.slope * next.slope }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Word, Words};

    fn zeros() -> Vec<Word> {
        (0..Samples::WORDS).map(|_| [0; 8].into()).collect()
    }

    #[test]
    fn a_drifting_clock_is_followed_for_a_day_despite_loose_samples() {
        let (words, start) = (zeros(), 5_000_000_000_000u64);
        let samples = &Samples::view(&words)[0];
        let reading = |time: u64| (1 << 60) + ((time - start) as f64 * 0.025_002) as u64;
        for second in 0..86_400 {
            let time = start + second * 1_000_000_000;
            samples.note(
                reading(time),
                if second % 7 == 0 { [time - 900, time + 1100] } else { [time, time + 9_000_000] },
            );
        }
        let (line, end) = (samples.line().unwrap(), start + 86_400_000_000_000);
        assert!(line.at(reading(end)).abs_diff(end) < 1000, "{line:?}");
        assert!(line.then(line.inverse()).at(reading(end)).abs_diff(reading(end)) <= 1);
    }

    #[test]
    fn two_close_samples_of_another_machine_invent_no_drift() {
        let words = zeros();
        let samples = &Samples::view(&words)[0];
        samples.note(7_000_000, [1_000_000, 1_100_000]);
        assert!(samples.line().is_none());
        samples.note(9_000_000, [3_040_000, 3_140_000]);
        assert!((samples.line_of_nanoseconds().unwrap().slope - 1.0).abs() < 1e-6);
    }
}
