//! Schedules that work straight in the peers' buffers. Each chunk is written by one rank, which is the only one to
//! read what it overwrites, so all that remains is not to leave early.

use super::{Outline, Seat};
use crate::Collective;
use crate::primitives::*;
use crate::schedule::Operand::{Local, Peer};

pub fn outline(collective: Collective, seat: Seat) -> Outline {
    let Seat { rank, ranks, root } = seat;
    let at = |owner, chunk| if owner == rank { Local(chunk) } else { Peer(owner, chunk) };
    let all_inputs = (0..ranks).map(|owner| at(owner, input(rank)));
    let all_outputs = (0..ranks).map(|distance| at(seat.ahead(distance), output(rank)));
    // Ranks write rather than read where they have the choice: a store need not wait for an answer.
    let deal = together(seat.receivers().map(|peer| fold([Local(input(peer))], [Peer(peer, output(rank))])));
    let tiled = match collective {
        Collective::AllReduce => vec![fold(all_inputs, all_outputs).completing()],
        Collective::Reduce => vec![fold(all_inputs, [at(root, output(rank))]).completing()],
        Collective::ReduceScatter => vec![fold(all_inputs, [Local(output(0))]).completing()],
        Collective::Broadcast => vec![fold([at(root, input(rank))], all_outputs)],
        Collective::AllGather => vec![fold([Local(input(0))], all_outputs)],
        Collective::AllToAll => vec![deal, copy(input(rank), output(rank))],
        Collective::Gather => vec![fold([Local(input(0))], [at(root, output(rank))])],
        Collective::Scatter => vec![fold([at(root, input(rank))], [Local(output(0))])],
        Collective::Barrier | Collective::Send | Collective::Recv => unreachable!("{collective} makes no offers"),
    };
    let mut outline = Outline::tiled(ranks, tiled);
    outline.lanes[0].closing = vec![signal(seat.receivers()), wait(seat.senders())];
    outline
}
