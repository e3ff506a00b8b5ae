//! Which cells a run takes.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use fastrand::Rng;
use itertools::{Itertools, iproduct};

use super::cell::{Buffers, Case, Cell, Interface, Job, Transport, Type};

const FIXED_SIZES: [&str; 9] = ["8", "64", "1K", "4K", "32K", "256K", "1M", "4M", "32M"];
/// MPI counts elements in an `int`.
const LARGEST: usize = 1 << 30;
/// In a sample, cells whose ranks together hold more than this become as much rarer as they are dearer.
const CHEAP_BYTES: f64 = (32 << 20) as f64;
/// A sample leaves out a job, and a workload, whose share is less than this.
const LEAST_JOB: f64 = 0.015;
const LEAST_WORKLOAD: f64 = 0.05;

// Each value's share in a sample. The targets are on the first.
const INTERFACES: [(Interface, f64); 4] =
    [(Interface::C, 1.0), (Interface::Rust, 0.12), (Interface::Python, 0.12), (Interface::Pytorch, 0.08)];
const TRANSPORTS: [(Transport, f64); 3] = [(Transport::Shm, 1.0), (Transport::Tcp, 0.15), (Transport::Libfabric, 0.08)];
const RANKS: [(usize, f64); 4] = [(2, 1.0), (3, 0.4), (4, 0.4), (8, 0.25)];
const BUFFERS: [(Buffers, f64); 2] = [(Buffers::Heap, 1.0), (Buffers::Library, 0.25)];
const TYPES: [(Type, f64); 3] = [(Type::F32, 1.0), (Type::Bf16, 1.0), (Type::I64, 1.0)];

#[derive(clap::Args)]
#[command(next_help_heading = "Cells (a dimension that is not listed is sampled)")]
pub struct Selection {
    #[arg(short, long, num_args = 1..)]
    interfaces: Vec<Interface>,
    #[arg(short, long, num_args = 1..)]
    transports: Vec<Transport>,
    /// Up to 16. A sample has 2, 3, 4 and 8.
    #[arg(short, long, num_args = 1.., value_parser = RangedU64ValueParser::<usize>::new().range(2..=16))]
    ranks: Vec<usize>,
    #[arg(short, long, num_args = 1..)]
    buffers: Vec<Buffers>,
    #[arg(short, long, num_args = 1..)]
    cases: Vec<Case>,
    #[arg(short = 'd', long, num_args = 1..)]
    types: Vec<Type>,
    /// These sizes, or alone nine from 8 to 32M. A dimension that is not listed then has only its first value.
    #[arg(short, long, num_args = 0.., default_missing_values = FIXED_SIZES, value_parser = bytes)]
    sizes: Vec<usize>,
    /// The least random size. Above 1, large sizes are as frequent as small ones.
    #[arg(long, default_value = "1", value_parser = bytes)]
    from: usize,
    /// The greatest random size.
    #[arg(long, default_value = "1G", value_parser = bytes)]
    to: usize,
    /// How many random sizes a case has, where it is sampled most densely.
    #[arg(short = 'n', long, default_value_t = 16)]
    count: u16,
    /// Picks the random sizes, and the counts of uneven calls and workloads.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Every value of each dimension that is not listed, with every other.
    #[arg(long)]
    full: bool,
    /// What the ranks may hold together, at three buffers each. It lowers the greatest random size.
    #[arg(long, default_value = "12G", value_parser = bytes)]
    memory: usize,
}

fn bytes(text: &str) -> Result<usize> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text)?;
    ensure!(bytes > 0, "a size is at least 1");
    Ok(bytes.try_into()?)
}

impl Selection {
    /// Those of one job are together.
    pub fn cells(&self) -> Result<Vec<Cell>> {
        let share = |&case| (case, if case == Case::AllReduce { 2.0 } else { 1.0 });
        let cases = self.values(&self.cases, &Case::value_variants().iter().map(share).collect_vec());
        let mut random = Rng::with_seed(self.seed);
        // Fractions of a cell are carried on, so that the rare combinations take turns.
        let (mut cells, mut owed) = (Vec::new(), random.f64());
        for ((interface, a), (transport, b), (ranks, c), (buffers, d), &(case, e)) in iproduct!(
            self.values(&self.interfaces, &INTERFACES),
            self.values(&self.transports, &TRANSPORTS),
            self.values(&self.ranks, &RANKS),
            self.values(&self.buffers, &BUFFERS),
            &cases
        ) {
            let (job, share) = (Job { interface, transport, ranks }, a * b * c * d * e);
            let types = case.fixed_type().map_or_else(|| self.values(&self.types, &TYPES), |only| vec![(only, 1.0)]);
            let of_type = |(element, _)| Cell { job, buffers, case, element, bytes: 0 };
            let kinds = types.into_iter().map(of_type).filter(Cell::exists).collect_vec();
            if kinds.is_empty() || a * b * c < LEAST_JOB {
                continue;
            }
            let largest = LARGEST.min(self.memory / (3 * ranks));
            if case.fixed_type().is_some() {
                cells.extend(kinds.iter().filter(|_| share >= LEAST_WORKLOAD));
            } else if let Some(&greatest) = self.sizes.iter().max() {
                ensure!(greatest <= largest, "{ranks} ranks take at most {largest} bytes: 1G, or less by --memory");
                cells.extend(iproduct!(kinds, &self.sizes).map(|(kind, &bytes)| kind.sized(bytes)));
            } else {
                let to = self.to.min(largest);
                ensure!(self.from <= to, "--from is above {to}, the greatest size for {ranks} ranks");
                owed += share * f64::from(self.count);
                let apart = if self.full || !self.types.is_empty() { 1 } else { kinds.len() };
                for kinds in kinds.chunks(apart) {
                    cells.extend(self.draw(kinds, owed as usize, to, &mut random));
                }
                owed = owed.fract();
            }
        }
        cells.dedup();
        cells.first().context("no cell has all of these values")?;
        Ok(cells)
    }

    fn values<T: Copy>(&self, listed: &[T], usual: &[(T, f64)]) -> Vec<(T, f64)> {
        match listed {
            [] if self.full => usual.iter().map(|&(value, _)| (value, 1.0)).collect(),
            [] if self.sizes.is_empty() => usual.to_vec(),
            [] => vec![(usual[0].0, 1.0)],
            _ => listed.iter().map(|&value| (value, 1.0)).collect(),
        }
    }

    /// A size from each of `count` equal parts of the logarithmic range, with the kinds in turn.
    fn draw(&self, kinds: &[Cell], count: usize, to: usize, random: &mut Rng) -> Vec<Cell> {
        let (mut cells, first) = (Vec::new(), random.usize(..kinds.len()));
        for part in 0..count {
            let mut kind = kinds[(first + part) % kinds.len()];
            // The densest series, which is all-reduce's, reaches the top of the range.
            let is_top = part + 1 == count && count > self.count.into();
            let position = (part as f64 + if is_top { 1.0 } else { random.f64() }) / count as f64;
            let bytes = self.from as f64 * (to as f64 / self.from as f64).powf(position);
            let is_thinned = !self.full && !is_top && self.from == 1;
            if is_thinned && random.f64() * bytes * kind.job.ranks as f64 > CHEAP_BYTES {
                continue;
            }
            if self.types.is_empty() && bytes < 3.0 * kind.unit() as f64 {
                kind.element = Type::U8;
            }
            let mut cell = kind.sized(bytes as usize);
            if cell.bytes.is_power_of_two() && cell.bytes > 1 {
                cell.bytes = (cell.bytes - cell.unit()).max(3 * cell.unit());
            }
            cells.push(cell);
        }
        cells
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn cells(flags: &str) -> Result<Vec<Cell>> {
        let command = Selection::augment_args(Command::new("compare").no_binary_name(true));
        Selection::from_arg_matches(&command.try_get_matches_from(flags.split_whitespace())?)?.cells()
    }

    #[test]
    fn a_sample_has_every_value_of_every_dimension() {
        fn has_all<T: ValueEnum + PartialEq>(cells: &[Cell], value: fn(&Cell) -> T) -> bool {
            T::value_variants().iter().all(|wanted| cells.iter().any(|cell| value(cell) == *wanted))
        }
        for seed in 1..=5 {
            let cells = cells(&format!("--seed {seed}")).unwrap();
            assert!(has_all(&cells, |cell| cell.job.interface) && has_all(&cells, |cell| cell.job.transport));
            assert!(has_all(&cells, |cell| cell.buffers) && has_all(&cells, |cell| cell.case));
            assert!(has_all(&cells, |cell| cell.element));
            assert_eq!(cells.iter().map(|cell| cell.job.ranks).unique().collect_vec(), [2, 3, 4, 8]);
            let sizes = cells.iter().map(|cell| cell.bytes).filter(|&bytes| bytes > 0);
            assert!(sizes.clone().all(|bytes| bytes == 1 || !bytes.is_power_of_two()));
            assert!(matches!(sizes.minmax().into_option(), Some((1, 1_000_000_000..LARGEST))));
        }
        assert_eq!(cells("--seed 7").unwrap(), cells("--seed 7").unwrap());
        assert_ne!(cells("--seed 7").unwrap(), cells("--seed 8").unwrap());
    }

    #[test]
    fn a_cells_flags_select_it_alone() {
        for cell in cells("").unwrap() {
            assert_eq!(cells(&cell.flags()).unwrap(), [cell]);
        }
    }

    #[test]
    fn fixed_sizes_leave_the_rest_at_their_first_values() {
        let cells = cells("--sizes").unwrap();
        assert_eq!(cells.len(), 9);
        assert_eq!(cells[8].flags(), "-i c -t shm -r 2 -b heap -c all-reduce -d f32 -s 33554432");
    }

    #[test]
    fn what_cannot_run_is_refused() {
        for (flags, cause) in [("-r 8 -s 1G", "--memory"), ("-i c -c training", "no cell"), ("--from 2G", "--from")] {
            assert!(cells(flags).unwrap_err().to_string().contains(cause), "{flags}");
        }
    }
}
