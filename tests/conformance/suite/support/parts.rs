//! Trials of `i32`, made through the safe API on communicators that a test holds itself.

use anyccl::{Buffer, Communicator, DataType, Group, Operation};
use anyccl_cli::reference::{Collective, Operator, Trial};
use anyhow::{Context, Result, ensure};
use itertools::Itertools;

/// One rank's part in a trial.
struct Part<'a> {
    rank: &'a Communicator,
    trial: Trial,
    /// Unused in place.
    input: Buffer<i32>,
    output: Buffer<i32>,
    factor: Buffer<i32>,
    input_counts: Vec<usize>,
    output_counts: Vec<usize>,
}

/// Runs the parts as one group, and compares their outputs with the reference.
pub fn run_together<'a>(parts: impl IntoIterator<Item = (&'a Communicator, Trial)>) -> Result<()> {
    let mut parts: Vec<_> = parts.into_iter().map(|(rank, trial)| Part::new(rank, trial)).try_collect()?;
    parts.iter_mut().flat_map(Part::operations).collect::<Group>().run()?;
    parts.iter().try_for_each(Part::check)
}

fn integers(bytes: &[u8]) -> Vec<i32> {
    bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect()
}

impl<'a> Part<'a> {
    fn new(communicator: &'a Communicator, trial: Trial) -> Result<Self> {
        assert_eq!(trial.data_type, DataType::I32);
        let (rank, ranks, device) = (communicator.rank(), communicator.ranks(), communicator.device());
        let (extent, input) = (trial.extent(rank, ranks), integers(&trial.input(rank, ranks)));
        let mut output = Buffer::zeroed(device, if trial.is_in_place() { extent.larger() } else { extent.output } / 4)?;
        if trial.is_in_place() {
            output.write(extent.input_start / 4, &input)?;
        }
        Ok(Self {
            rank: communicator,
            trial,
            input: Buffer::from_slice(device, &input)?,
            output,
            factor: Buffer::from_slice(device, &[trial.factor(rank).unwrap_or(0) as i32])?,
            input_counts: trial.input_counts(rank, ranks),
            output_counts: trial.output_counts(rank, ranks),
        })
    }

    fn operations(&mut self) -> Vec<(&Communicator, Operation<'_>)> {
        let Self { rank, trial, input, output, factor, input_counts, output_counts } = self;
        let (rank, input, op, root) = (*rank, &*input, trial.operator.op(), trial.root % rank.ranks());
        let operation = match (trial.collective, trial.in_place) {
            (Collective::AllReduce, false) => Operation::all_reduce(input, output, op),
            (Collective::AllReduce, true) => Operation::all_reduce_in_place(output, op),
            (Collective::Broadcast, false) => Operation::broadcast(input, output, root),
            (Collective::Broadcast, true) => Operation::broadcast_in_place(output, root),
            (Collective::Reduce, false) => Operation::reduce(input, output, op, root),
            (Collective::Reduce, true) => Operation::reduce_in_place(output, op, root),
            (Collective::AllGather, false) => Operation::all_gather(input, output),
            (Collective::AllGather, true) => Operation::all_gather_in_place(output),
            (Collective::ReduceScatter, false) => Operation::reduce_scatter(input, output, op),
            (Collective::ReduceScatter, true) => Operation::reduce_scatter_in_place(output, op),
            (Collective::AllToAll, false) => Operation::all_to_all(input, output),
            (Collective::AllToAll, true) => Operation::all_to_all_in_place(output),
            (Collective::Gather, false) => Operation::gather(input, output, root),
            (Collective::Gather, true) => Operation::gather_in_place(output, root),
            (Collective::Scatter, false) => Operation::scatter(input, output, root),
            (Collective::Scatter, true) => Operation::scatter_in_place(output, root),
            (Collective::AllGatherV, false) => Operation::all_gather_v(input, output, output_counts),
            (Collective::AllGatherV, true) => Operation::all_gather_v_in_place(output, output_counts),
            (Collective::ReduceScatterV, false) => Operation::reduce_scatter_v(input, output, input_counts, op),
            (Collective::ReduceScatterV, true) => Operation::reduce_scatter_v_in_place(output, input_counts, op),
            (Collective::AllToAllV, _) => Operation::all_to_all_v(input, input_counts, output, output_counts),
            (Collective::Barrier, _) => Operation::barrier(),
            (Collective::SendRecv, _) => {
                let [to, from] = trial.partners(rank.rank(), rank.ranks());
                return vec![(rank, Operation::send(input, to)), (rank, Operation::recv(output, from))];
            }
        };
        let operation = match trial.factor(rank.rank()) {
            None => operation,
            Some(bits) if trial.operator == Operator::MulSum => operation.scaled_by(bits as i32),
            Some(_) => operation.scaled_by_element(&*factor),
        };
        vec![(rank, operation)]
    }

    fn check(&self) -> Result<()> {
        let Self { rank, trial, .. } = self;
        let expected = trial.output(rank).context("integers have one result")?;
        let start = trial.extent(rank.rank(), rank.ranks()).output_start / 4;
        ensure!(self.output.to_vec()?[start..].starts_with(&integers(&expected)), "{rank:?}: {trial} is wrong");
        Ok(())
    }
}
