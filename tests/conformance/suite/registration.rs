//! Buffers that other processes map.

use anyccl::{Buffer, DataType, Op, Operation};
use anyccl_cli::harness::{Launch, Registered, Team};
use anyhow::Result;

use crate::platform::{Child, Platform};
use crate::support::*;

run_on!([cpu, gpus]:
    only_some_ranks_register,
    only_the_input_is_registered,
    buffers_come_and_go,
    a_buffer_goes_while_the_peer_is_in_its_next_call,
    a_buffer_outlives_its_communicator,
);
run_on!([gpus]: an_inbox_outlives_a_mapping_that_a_peer_cannot_close_yet);

/// Large enough for zero copy to be chosen.
const COUNT: usize = 50_000;

fn only_some_ranks_register(platform: Platform) -> Result<()> {
    let batches = [Launch::Eager.of(of_counts(DataType::F32, &[5, 9001]))];
    with_every_algorithm(&Team::processes(platform.backend, 3), 2)
        .filter(|team| team.registered == Registered::All)
        .try_for_each(|team| passes(Team { registered: Registered::EvenRanks, ..team }, &batches))
}

fn only_the_input_is_registered(platform: Platform) -> Result<()> {
    let (rank, peer) = with_peer_process(platform)?;
    let (mut input, mut output) = (filled(&rank, 4, COUNT)?, filled(&rank, 0, COUNT)?);
    rank.register(&mut input)?;
    rank.run(Operation::all_reduce(&input, &mut output, Op::Sum))?;
    assert_all(&output, 8);
    peer.map_or(Ok(()), Child::passes)
}

/// A new buffer may have the address and the translation table of an old one.
fn buffers_come_and_go(platform: Platform) -> Result<()> {
    let (rank, peer) = with_peer_process(platform)?;
    for round in 1..=5 {
        let mut buffer: Buffer<i32> = rank.buffer(COUNT + 1)?;
        buffer.write(0, &[2 * round])?;
        buffer.write(1, &vec![round; COUNT])?;
        rank.run(Operation::all_reduce_in_place(buffer.view_mut(1..), Op::Sum))?;
        assert_all(&buffer, 2 * round);
    }
    peer.map_or(Ok(()), Child::passes)
}

/// Unmapping may wait for the peer's GPU, where a kernel waits for this rank.
fn a_buffer_goes_while_the_peer_is_in_its_next_call(platform: Platform) -> Result<()> {
    let (rank, peer) = with_peer_process(platform)?;
    let (mut first, mut second) = (filled(&rank, 1, COUNT)?, filled(&rank, 2, COUNT)?);
    rank.register(&mut first)?;
    rank.run(sum(&mut first))?;
    if rank.rank() == 0 {
        let_others_wait();
        drop(first);
        rank.register(&mut second)?;
    }
    rank.run(sum(&mut second))?;
    assert_all(&second, 4);
    peer.map_or(Ok(()), Child::passes)
}

fn a_buffer_outlives_its_communicator(platform: Platform) -> Result<()> {
    let (rank, peer) = with_peer_process(platform)?;
    let mut buffer = filled(&rank, 3, COUNT)?;
    rank.register(&mut buffer)?;
    rank.run(sum(&mut buffer))?;
    drop(rank);
    assert_all(&buffer, 6);
    drop(buffer);
    peer.map_or(Ok(()), Child::passes)
}

/// A process that holds two ranks of some communicator puts off whatever would wait for its GPU.
fn an_inbox_outlives_a_mapping_that_a_peer_cannot_close_yet(platform: Platform) -> Result<()> {
    let (rank, peer) = with_peer_process(platform)?;
    let Some(mut peer) = peer else {
        let others = pair(platform, &loopback())?;
        drop(rank);
        std::io::stdin().read_line(&mut String::new())?;
        return assert_usable(&others);
    };
    fails_with(rank.run(sum(&mut filled(&rank, 1, 1)?)), "rank 1 has left");
    drop(rank);
    peer.process.tell(b"\n")?;
    peer.passes()
}
