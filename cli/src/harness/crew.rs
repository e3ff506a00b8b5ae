use std::thread;

use anyccl::raw::{self, Call, Graph, Shape, Submission};
use anyccl::{Communicator, DataType, Device, Stream, UniqueId};
use anyhow::Result;
use itertools::Itertools;

use super::Team;

/// The ranks that one thread drives.
pub struct Crew<'a> {
    pub team: &'a Team,
    pub communicators: Vec<Communicator>,
    /// One for each GPU in use.
    streams: Vec<Stream>,
}

impl<'a> Crew<'a> {
    pub fn join(team: &'a Team, id: UniqueId, ranks: &[usize]) -> Result<Self> {
        let devices: Vec<_> = ranks.iter().map(|&rank| team.device(rank)).try_collect()?;
        let join = |(&rank, &device)| Communicator::with_config(device, id, rank, team.ranks, &team.config_of(rank));
        let communicators = thread::scope(|scope| {
            let threads = ranks.iter().zip(&devices).map(|seat| scope.spawn(move || join(seat))).collect_vec();
            threads.into_iter().map(|thread| thread.join().expect("joining does not panic")).try_collect()
        })?;
        Self::of(team, communicators)
    }

    pub fn of(team: &'a Team, communicators: Vec<Communicator>) -> Result<Self> {
        let distinct =
            communicators.iter().map(Communicator::device).unique_by(|device| (device.backend(), device.ordinal()));
        let gpus = distinct.filter(|device| device.description().is_some());
        let streams = gpus.map(Stream::new).try_collect()?;
        Ok(Self { team, communicators, streams })
    }

    /// It has only a stream, if the device is a GPU. Returns the stream's handle too.
    pub fn without_communicators(team: &'a Team, device: Device) -> Result<(Self, usize)> {
        let stream = device.description().map(|_| Stream::new(device)).transpose()?;
        let handle = stream.as_ref().map_or(0, Stream::handle);
        Ok((Self { team, communicators: Vec::new(), streams: stream.into_iter().collect() }, handle))
    }

    /// Puts the calls of each rank with that rank and its stream.
    pub fn submissions<'s>(&'s self, calls: &'s [Vec<Call>]) -> Vec<Submission<'s>> {
        let of_rank = |(communicator, calls): (&'s Communicator, &'s Vec<_>)| {
            let stream = self.streams.iter().find(|stream| stream.device() == communicator.device());
            calls.iter().map(move |call| Submission { communicator, call, stream: stream.map_or(0, Stream::handle) })
        };
        self.communicators.iter().zip_eq(calls).flat_map(of_rank).collect()
    }

    pub fn barrier(&self) -> anyccl::Result<()> {
        let call = Call::new(Shape::new(raw::Collective::Barrier, 0, DataType::U8), 0, 0);
        // SAFETY: it has no buffers.
        unsafe { submit(&self.submissions(&vec![vec![call]; self.communicators.len()]), 1) }
    }

    /// Runs `submit` and waits for all that it has submitted, even if it fails.
    pub fn complete(&self, submit: impl FnOnce() -> anyccl::Result<()>) -> Result<()> {
        // What was submitted before a failure may lack its partners.
        let submitted = submit().inspect_err(|_| self.communicators.iter().for_each(Communicator::abort));
        submitted.and(self.streams.iter().try_for_each(Stream::synchronize))?;
        Ok(self.communicators.iter().try_for_each(Communicator::status)?)
    }

    pub fn can_capture(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Records what `body` submits, as a graph for each GPU.
    pub fn capture(&self, body: impl Fn() -> anyccl::Result<()>) -> Result<Vec<Graph>> {
        anyhow::ensure!(self.can_capture(), "graphs need a GPU backend");
        Ok(capture_all(&self.streams, &body)?)
    }

    /// # Safety
    /// As for [`submit`], for the calls that were captured.
    pub unsafe fn replay(&self, graphs: &[Graph]) -> anyccl::Result<()> {
        // SAFETY: passed on from the caller.
        self.streams.iter().zip(graphs).try_for_each(|(stream, graph)| unsafe { stream.replay(graph) })
    }
}

fn capture_all(streams: &[Stream], body: &dyn Fn() -> anyccl::Result<()>) -> anyccl::Result<Vec<Graph>> {
    let Some((last, others)) = streams.split_last() else { return body().map(|()| Vec::new()) };
    let mut graphs = Vec::new();
    // SAFETY: a crew opens no scopes.
    let graph = unsafe { last.capture(|| capture_all(others, body).map(|inner| graphs = inner)) }?;
    graphs.push(graph);
    Ok(graphs)
}

/// Submits a group `times` over; a single call goes without a group.
///
/// # Safety
/// The buffers must stay valid, and otherwise untouched, until the calls are done.
pub unsafe fn submit(group: &[Submission<'_>], times: usize) -> anyccl::Result<()> {
    // SAFETY: passed on from the caller.
    unsafe {
        match *group {
            [Submission { communicator, call, stream }] => {
                (0..times).try_for_each(|_| communicator.submit(call, stream))
            }
            _ => (0..times).try_for_each(|_| raw::submit_group(group.iter().copied())),
        }
    }
}
