//! From a trial to one rank's calls.

use std::mem::replace;

use anyccl::raw::{self, Call, Scalar, Shape};

use crate::reference::{Collective, Operator, Trial};

#[derive(Clone, Copy)]
pub struct Addresses {
    pub input: usize,
    pub output: usize,
    pub factor: usize,
}

/// Several calls belong in one group.
pub fn calls(trial: &Trial, rank: usize, ranks: usize, addresses: Addresses) -> Vec<Call> {
    let (Trial { collective, count, data_type, operator, .. }, Addresses { input, output, .. }) = (*trial, addresses);
    let factor = trial.factor(rank).map(|bits| match operator {
        Operator::DeviceMulSum => Scalar::At(addresses.factor),
        _ => Scalar::Bits(bits),
    });
    let op = if collective.reduces() { operator } else { Operator::Sum }.op();
    let shape = |collective, root| Shape { collective, count, data_type, op, root };
    // A buffer of one block serves every peer.
    let blocks = |start, counts: Vec<usize>| {
        let size = data_type.bytes();
        counts.into_iter().scan(start, move |at, count| Some((replace(at, *at + count * size), count))).cycle()
    };
    let uneven = |collective| {
        let (inputs, outputs) = (trial.input_counts(rank, ranks), trial.output_counts(rank, ranks));
        let by_peer = blocks(input, inputs).zip(blocks(output, outputs)).take(ranks);
        raw::uneven_calls(shape(collective, 0), factor, by_peer).collect()
    };
    match collective {
        Collective::AllToAllV => uneven(raw::Collective::AllToAll),
        Collective::AllGatherV => uneven(raw::Collective::AllGather),
        Collective::ReduceScatterV => uneven(raw::Collective::ReduceScatter),
        Collective::SendRecv => {
            let [to, from] = trial.partners(rank, ranks);
            let (send, recv) = (shape(raw::Collective::Send, to), shape(raw::Collective::Recv, from));
            vec![Call::new(send, input, 0), Call::new(recv, 0, output)]
        }
        _ => {
            let root = if collective.has_root() { trial.root % ranks } else { 0 };
            vec![Call { shape: shape(collective.raw(), root), input, output, factor, plan: None }]
        }
    }
}
