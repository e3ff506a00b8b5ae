//! Capture and replay.

use anyccl::raw::Call;
use anyccl::{Config, DataType, Op, Stream};
use anyccl_cli::harness::{Launch, Team};
use anyccl_cli::reference::{Collective, Trial};
use anyhow::Result;

use crate::platform::Platform;
use crate::support::*;

run_on!([gpus]: replays_mix_with_eager_calls, a_replay_is_the_peer_of_an_eager_call, a_scope_cannot_be_captured);

fn replays_mix_with_eager_calls(platform: Platform) -> Result<()> {
    let graph = Launch::Graph.of(sums(DataType::F32, &[7, 9001]));
    let batches = [graph.clone(), Launch::Group.of(sums(DataType::I64, &[3])), graph];
    with_every_schedule(&Team::threads(platform.backend, 3)).try_for_each(|team| passes(team, &batches))?;
    passes(Team::processes(platform.backend, 2), &batches)
}

fn a_replay_is_the_peer_of_an_eager_call(platform: Platform) -> Result<()> {
    let [replaying, eager] = pair(platform, &Config::default())?;
    let (captured, mut other) = (filled(&replaying, 1, 1000)?, filled(&eager, 1, 1000)?);
    let shape = Trial::new(Collective::AllReduce, 1000, DataType::I32, Op::Sum).shape();
    let call = Call { shape, input: captured.address(), output: captured.address() };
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
