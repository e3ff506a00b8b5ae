//! Capture and replay.

use anyccl::{DataType, Stream};
use anyccl_cli::harness::{Launch, Team};
use anyhow::Result;

use crate::platform::Platform;
use crate::support::*;

run_on!([gpus]: replays_mix_with_eager_calls, a_replay_is_the_peer_of_an_eager_call, a_scope_cannot_be_captured);

fn replays_mix_with_eager_calls(platform: Platform) -> Result<()> {
    let graph = Launch::Graph.of(of_counts(DataType::F32, &[7]).chain(of_counts(DataType::I8, &[9001])));
    let batches = [graph, Launch::Group.of(of_counts(DataType::I64, &[3]))];
    with_every_algorithm(&Team::threads(platform.backend, 3), 1).try_for_each(|team| passes(team, &batches))?;
    passes(Team::processes(platform.backend, 2), &batches)
}

fn a_replay_is_the_peer_of_an_eager_call(platform: Platform) -> Result<()> {
    let [replaying, eager] = pair(platform, &loopback())?;
    let (captured, mut other) = (filled(&replaying, 1, 1000)?, filled(&eager, 1, 1000)?);
    let call = sum_call(&captured);
    let stream = Stream::new(replaying.device())?;
    // SAFETY: the stream has no scope, and the buffer outlives the graph.
    let graph = unsafe { stream.capture(|| replaying.submit(&call, stream.handle())) }?;
    assert_all(&captured, 1);
    for _ in 0..10 {
        // SAFETY: the buffer is left alone until the stream has been waited for.
        unsafe { stream.replay(&graph) }?;
        eager.run(sum(&mut other))?;
    }
    stream.synchronize()?;
    assert_all(&captured, 1024);
    Ok(())
}

fn a_scope_cannot_be_captured(platform: Platform) -> Result<()> {
    let stream = Stream::new(platform.device(0))?;
    // SAFETY: no scope is open yet.
    fails_with(unsafe { stream.capture(|| stream.scope(|_| Ok(()))) }.map(drop), "a graph outlives a scope");
    Ok(())
}
