//! What a communicator costs one of its ranks, apart from the calls themselves. The schedules are really built.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use anyccl::model::{Model, Quote, bytes_of, pipes_of, plan};
use anyccl::raw::Shape;
use anyhow::Result;
use itertools::Itertools;

const MEBIBYTE: f64 = (1 << 20) as f64;

/// The quickest of so many builds counts, so that a busy machine does not.
const BUILDS: usize = 3;

#[derive(Clone, Copy, Default)]
struct Cost {
    building: Duration,
    schedule_bytes: usize,
    pipes: usize,
    pipe_bytes: usize,
}

impl Cost {
    fn or_more(self, other: Self) -> Self {
        let (building, pipes) = (self.building.max(other.building), self.pipes.max(other.pipes));
        let (schedule_bytes, pipe_bytes) =
            (self.schedule_bytes.max(other.schedule_bytes), self.pipe_bytes.max(other.pipe_bytes));
        Self { building, schedule_bytes, pipes, pipe_bytes }
    }
}

pub struct Costs {
    ranks: usize,
    /// The least and the most among the sizes.
    pricing: [Duration; 2],
    picking: Duration,
    /// For each algorithm that is chosen at some size, and last for a rank that has run them all.
    rows: Vec<(String, Cost)>,
    inbox_bytes: usize,
}

fn time_of_first_call(model: &Model, shape: &Shape) -> Duration {
    let (mut model, start) = (Model::new(model.system().clone(), model.config().clone()), Instant::now());
    std::hint::black_box(model.pick(shape, 0));
    start.elapsed()
}

/// The mean over a run of counts that were never asked for, so it includes the pricing of their steps of size.
fn time_of_new_size(model: &mut Model, quotes: &[(Shape, Quote)]) -> Duration {
    const COUNTS: u32 = 100_000;
    let (shape, start) = (quotes[0].0, Instant::now());
    for more in 1..=COUNTS as usize {
        std::hint::black_box(model.pick(&Shape { count: shape.count + more, ..shape }, 0));
    }
    start.elapsed() / COUNTS
}

impl Costs {
    /// Each figure is the worst among the ranks of the first, the middle and the last island.
    pub fn measure(model: &mut Model, quotes: &[(Shape, Quote)], inbox_bytes: usize) -> Self {
        let first_calls = quotes.iter().map(|(shape, _)| time_of_first_call(model, shape));
        let pricing = first_calls.minmax().into_option().unwrap_or_default().into();
        let picking = time_of_new_size(model, quotes);
        let (system, ranks) = (model.system(), model.system().ranks());
        let widest = quotes.iter().sorted_by_key(|(_, quote)| std::cmp::Reverse(quote.pipe_bytes));
        let chosen = widest.unique_by(|(_, quote)| quote.pick.algorithm).collect_vec();
        let names = chosen.iter().map(|(_, quote)| quote.pick.algorithm.to_string()).chain(["all sizes".into()]);
        let mut rows = names.map(|name| (name, Cost::default())).collect_vec();
        for &rank in
            [0, ranks / 2, ranks - 1].iter().flat_map(|&rank| system.islands.around(rank).iter().take(8)).unique()
        {
            let (mut all, mut all_pipes) = (Cost::default(), BTreeMap::new());
            for ((shape, quote @ Quote { pick, .. }), (_, worst)) in chosen.iter().zip(&mut rows) {
                let build = || plan(model.choice(shape, false, pick), rank, &system.islands);
                let timed = |_| {
                    let start = Instant::now();
                    drop(build());
                    start.elapsed()
                };
                let (building, schedule) = ((0..BUILDS).map(timed).min().unwrap_or_default(), build().staged);
                let pipes = pipes_of(&schedule, rank, &system.islands, pick.replicas);
                let (schedule_bytes, each) = (bytes_of(&schedule), quote.pipe_bytes / quote.pipes.max(1));
                let cost = Cost { building, schedule_bytes, pipes: pipes.len(), pipe_bytes: pipes.len() * each };
                *worst = worst.or_more(cost);
                for pipe in pipes {
                    all_pipes.entry(pipe).and_modify(|bytes| *bytes = each.max(*bytes)).or_insert(each);
                }
                let schedule_bytes = all.schedule_bytes.max(cost.schedule_bytes);
                all = Cost {
                    building: all.building + building,
                    schedule_bytes,
                    pipes: all_pipes.len(),
                    pipe_bytes: all_pipes.values().sum(),
                };
            }
            rows[chosen.len()].1 = rows[chosen.len()].1.or_more(all);
        }
        Self { ranks, pricing, picking, rows, inbox_bytes }
    }

    pub fn print(&self, out: &mut impl Write) -> Result<()> {
        let milliseconds = |time: Duration| time.as_secs_f64() * 1000.0;
        writeln!(out, "\nOne rank of {}. Times are measured here; connections and memory are counted.", self.ranks)?;
        let [least, most] = self.pricing.map(milliseconds);
        writeln!(out, "Pricing for a first call: {least:.1} to {most:.1} ms, by its size")?;
        writeln!(out, "Choosing for a new size: {} ns", self.picking.as_nanos())?;
        writeln!(
            out,
            "algorithm              building, ms  connections  MiB: schedule   island  connections    total"
        )?;
        for (name, Cost { building, schedule_bytes, pipes, pipe_bytes }) in &self.rows {
            let parts = [*schedule_bytes, self.inbox_bytes, *pipe_bytes].map(|it| it as f64 / MEBIBYTE);
            let ([schedule, island, far], total) = (parts, parts.iter().sum::<f64>());
            write!(out, "{name:<23}{:>12.2}{pipes:>13}", milliseconds(*building))?;
            writeln!(out, "{schedule:>15.1}{island:>9.1}{far:>13.1}{total:>9.1}")?;
        }
        Ok(())
    }
}
