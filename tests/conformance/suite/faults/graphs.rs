//! Graphs that outlive their communicators. The virtual GPU ends a process whose kernel touches freed memory.

use std::fs;

use anyccl::raw::{Call, Collective, Shape};
use anyccl::{DataType, Error, Stream};
use anyhow::Result;

use super::job::*;
use crate::platform::Platform;
use crate::support::*;

run_on!([gpus]: a_graph_keeps_its_memory_until_it_is_destroyed);

/// A rank's pinned memory is among them.
fn shared_mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:anyccl").count()
}

fn a_graph_keeps_its_memory_until_it_is_destroyed(platform: Platform) -> Result<()> {
    on_every_route(platform, &[()], |job, ()| {
        let (before, [rank, peer]) = (shared_mappings(), job.ranks()?);
        let (buffer, stream) = (filled(&rank, 1, 10)?, Stream::new(rank.device())?);
        let call = Call::new(Shape::new(Collective::AllReduce, 10, DataType::I32), buffer.address(), buffer.address());
        // SAFETY: the stream has no scope, and the buffer outlives the graph.
        let graph = unsafe { stream.capture(|| rank.submit(&call, stream.handle())) }?;
        // SAFETY: the buffer is left alone until the stream has been waited for.
        let replay = || unsafe { stream.replay(&graph) };
        replay()?;
        sum_of(&peer, 10)?;
        stream.synchronize()?;
        assert_all(&buffer, 2);

        // One replay waits for the peer, and one comes after both ranks have gone.
        replay()?;
        drop(rank);
        stream.synchronize()?;
        let outcome = peer.run(anyccl::Operation::recv(&mut filled(&peer, 0, 1)?, 0));
        assert!(matches!(outcome, Err(Error::PeerDeparted { rank: 0 })), "{outcome:?}");
        drop(peer);
        replay()?;
        stream.synchronize()?;
        assert!(shared_mappings() > before);

        // Memory is freed when the library next gives some back.
        drop(graph);
        drop(job.ranks::<1>()?);
        assert_eq!(shared_mappings(), before);
        Ok(())
    })
}
