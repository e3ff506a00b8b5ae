//! Puts rows into streams. All that a group has for one device goes into as few kernels as hold it, because two
//! kernels that wait for each other might never run at the same time.

use anyccl_core::device::{Row, Work};
use anyccl_core::{Error, Result};
use anyccl_kernels::abi::{self, Batch};
use bytemuck::Zeroable;
use smallvec::SmallVec;

use crate::Gpu;
use crate::driver::{Launch, Stream};
use crate::executor::GpuExecutor;
use crate::order::Destination;
use crate::packing::{self, Piece, Unit};
use crate::proxy::Announcement;

type Few<T> = SmallVec<[T; 16]>;
type GpuRow<'a> = Row<'a, GpuExecutor>;

pub unsafe fn launch(rows: &mut [GpuRow<'_>]) -> Result<()> {
    for Row { executor, works } in rows.iter_mut().filter(|row| row.executor.far.is_some()) {
        works.iter().try_for_each(|work| executor.connect_afar(work))?;
    }
    let Some(home) = rows.first().map(|row| row.executor.gpu) else { return Ok(()) };
    // Most processes have one device, and so enter it once.
    let _entered = home.enter()?;
    let visit = |gpu: Gpu| (gpu != home).then(|| gpu.enter()).transpose();
    // SAFETY: the streams are live, says the caller.
    let capture = |row: &GpuRow<'_>| visit(row.executor.gpu).and_then(|_entered| unsafe { capture_of(row) });
    let captures = rows.iter().map(capture).collect::<Result<Few<_>>>()?;
    let mut waiting: Few<_> = rows.iter_mut().zip(captures).collect();
    while let Some((first, capture)) = waiting.first() {
        let (gpu, capture) = (first.executor.gpu, *capture);
        let (together, others): (Few<_>, _) =
            waiting.into_iter().partition(|(row, theirs)| row.executor.gpu == gpu && *theirs == capture);
        let _entered = visit(gpu)?;
        // SAFETY: passed on from the caller.
        unsafe { launch_on(gpu, capture, &mut together.into_iter().map(|(row, _)| row).collect::<Few<_>>()) }?;
        waiting = others;
    }
    Ok(())
}

fn distinct_streams<'a>(works: impl Iterator<Item = &'a Work<'a>>) -> Few<Stream> {
    let mut streams = Few::new();
    for work in works {
        if !streams.contains(&Stream(work.stream)) {
            streams.push(Stream(work.stream));
        }
    }
    streams
}

/// Its device must be current, here and below.
unsafe fn capture_of(row: &GpuRow<'_>) -> Result<Option<u64>> {
    let (gpu, streams) = (row.executor.gpu, distinct_streams(row.works.iter()));
    // SAFETY: the streams are live, says the caller.
    let capture_id = |stream| unsafe { gpu.driver().capture_id(stream) };
    let capture = capture_id(streams[0])?;
    for &stream in &streams[1..] {
        if capture_id(stream)? != capture {
            return Err(Error::InvalidUsage(
                "a communicator's streams in one group must all be captured into one graph, or none be".into(),
            ));
        }
    }
    Ok(capture)
}

/// Launches in the first stream, which all the others join before and after.
unsafe fn launch_on(gpu: Gpu, capture: Option<u64>, rows: &mut [&mut GpuRow<'_>]) -> Result<()> {
    let streams = distinct_streams(rows.iter().flat_map(|row| row.works));
    let (leader, followers) = (streams[0], &streams[1..]);
    // SAFETY: the streams are live and the buffers valid, says the caller.
    unsafe {
        let id = if capture.is_none() { gpu.driver().stream_id(leader)? } else { None };
        let to = Destination { stream: leader, capture, id };
        let join = &rows[0].executor.order.join;
        followers.iter().try_for_each(|&stream| join.record(stream).and_then(|()| join.precede(leader)))?;
        rows.iter_mut().try_for_each(|row| row.executor.order.follow_previous(to))?;
        let launched = launch_in_turns(gpu, rows, to);
        // Even after a failure, so that the kernels before it are waited for. Outside a capture, each launch has seen to
        // the first row.
        let has_ended = usize::from(capture.is_none() && launched.is_ok());
        rows[has_ended..].iter().try_for_each(|row| row.executor.order.become_previous(to))?;
        if !followers.is_empty() {
            let join = &rows[0].executor.order.join;
            join.record(leader)?;
            followers.iter().try_for_each(|&stream| join.precede(stream))?;
        }
        launched
    }
}

unsafe fn launch_in_turns(gpu: Gpu, rows: &mut [&mut GpuRow<'_>], to: Destination) -> Result<()> {
    let resident = gpu.loaded()?.resident_blocks;
    let mut packer = std::mem::take(&mut rows[0].executor.packer);
    // SAFETY: passed on from the caller.
    let launch = |kernel| unsafe { launch_kernel(gpu, rows, kernel, to) };
    let launched = packer.pack(pieces(rows), resident).try_for_each(launch);
    rows[0].executor.packer = packer;
    launched
}

fn pieces(rows: &[&mut GpuRow<'_>]) -> impl Iterator<Item = Piece> {
    rows.iter().enumerate().flat_map(move |(row, Row { executor, works })| {
        let team = &executor.team;
        let communicator = rows.partition_point(|other| other.executor.team.name < team.name);
        let present = rows[communicator..].partition_point(|other| other.executor.team.name == team.name);
        works.iter().enumerate().map(move |(at, work)| {
            let track = work.task.track;
            let index = at - works.partition_point(|other| other.task.track < track);
            let unit = Unit { communicator, round: packing::round(track, team.rank, team.ranks()), index };
            // Leaves room for the ranks on this GPU that other threads launch.
            let blocks = (executor.blocks(work) * executor.sharing).div_ceil(present);
            Piece { unit, row, track, work: at, blocks }
        })
    })
}

/// Each chain is a row of the grid.
unsafe fn launch_kernel(gpu: Gpu, rows: &[&mut GpuRow<'_>], pieces: &[Piece], to: Destination) -> Result<()> {
    let Destination { stream, capture, .. } = to;
    let encode = |piece: &Piece| rows[piece.row].executor.encode(&rows[piece.row].works[piece.work]);
    let (loaded, chains) = (gpu.loaded()?, pieces.chunk_by(Piece::chains_with));
    let (mut batch, height) = (Batch::zeroed(), chains.clone().count());
    let (mut used, mut width, mut announcements) = (height, 1, Few::new());
    for (y, chain) in chains.enumerate() {
        batch.works[y] = encode(&chain[0]);
        let (mut last, mut columns) = (y, batch.works[y].blocks);
        for piece in &chain[1..] {
            batch.works[used] = encode(piece);
            batch.works[last].next = used as u8;
            columns = columns.max(batch.works[used].blocks);
            (last, used) = (used, used + 1);
        }
        batch.works[y].columns = columns;
        width = width.max(columns);
        let Row { executor, works } = &*rows[chain[0].row];
        executor.order.count_row(height > 1);
        if let Some(far) = &executor.far
            && chain.iter().any(|piece| executor.needs_proxy(&works[piece.work]))
        {
            batch.works[y].reports_end = 1;
            // SAFETY: the stream is live, says the caller.
            announcements.push(unsafe { far.announcer.announce(columns.into(), stream, capture) }?);
        }
    }
    let (grid, used) = ([width.into(), height as u32], used * size_of::<abi::Work>());
    let launch =
        Launch { function: loaded.run, grid, threads: loaded.threads, parameters: bytemuck::bytes_of(&batch), used };
    // SAFETY: passed on from the caller.
    unsafe { gpu.driver().launch(launch, stream, capture.is_none().then(|| rows[0].executor.order.eager_end())) }?;
    announcements.into_iter().for_each(Announcement::confirm);
    Ok(())
}
