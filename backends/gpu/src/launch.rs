//! Puts rows into streams. All that a group has for one device goes into as few kernels as hold it, because two
//! kernels that wait for each other might never run at the same time.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use anyccl_core::device::{Control, Executor, Row, Work};
use anyccl_core::journal::Horizon;
use anyccl_core::{Error, Result};
use anyccl_kernels::abi::{self, Batch};
use bytemuck::Zeroable;
use smallvec::SmallVec;

use crate::control::GpuControl;
use crate::driver::Stream;
use crate::executor::GpuExecutor;
use crate::far::FarLinks;
use crate::packing::{self, Piece, Unit};
use crate::proxy::Announcement;
use crate::stream::Event;
use crate::{Gpu, retire};

type Few<T> = SmallVec<[T; 16]>;
type GpuRow<'a> = Row<'a, GpuExecutor>;

/// Keeps a rank's launches in order, whichever streams they are in. Dropping it waits for those not in graphs.
pub struct Order {
    eager: Event,
    /// An event that a capture has recorded is of no use outside it.
    captured: Event,
    capture: Option<u64>,
    join: Event,
    /// What [`abi::Workspace::order`] will be after the launches so far, unless there are graphs.
    rows_order: Cell<u32>,
    /// Each graph that has captured a call holds a clone of the first.
    graphs: Option<(Arc<()>, Arc<GpuControl>)>,
}

impl Order {
    pub fn new(gpu: Gpu) -> Result<Self> {
        Ok(Self {
            eager: Event::new(gpu)?,
            captured: Event::new(gpu)?,
            capture: None,
            join: Event::new(gpu)?,
            rows_order: Cell::new(0),
            graphs: None,
        })
    }

    unsafe fn follow_previous(&self, stream: Stream, capture: Option<u64>) -> Result<()> {
        // SAFETY: the stream is live, says the caller.
        unsafe {
            match capture {
                None => self.eager.precede(stream),
                Some(_) if capture == self.capture => self.captured.precede(stream),
                Some(_) => Ok(()),
            }
        }
    }

    unsafe fn become_previous(&mut self, stream: Stream, capture: Option<u64>) -> Result<()> {
        self.capture = capture.or(self.capture);
        // SAFETY: the stream is live, says the caller.
        unsafe { if capture.is_some() { &self.captured } else { &self.eager }.record(stream) }
    }
}

impl GpuExecutor {
    /// Waits for the launches that are not in graphs, and until what they have sent is on its way.
    pub fn finish(&self) -> Result<()> {
        self.order.eager.synchronize()?;
        self.far.iter().for_each(FarLinks::flush);
        Ok(())
    }

    /// Once for each capture. The stream must be live, and in it.
    unsafe fn tie_to_graph(&mut self, stream: Stream) {
        unsafe extern "C" fn untie(token: *mut c_void) {
            // SAFETY: it is from `into_raw`, and the driver calls this once.
            drop(unsafe { Arc::<()>::from_raw(token.cast()) });
        }

        let control = self.control();
        Horizon::Open.note(control.journal());
        let token = Arc::into_raw(self.order.graphs.get_or_insert((Arc::default(), control)).0.clone());
        // SAFETY: passed on from the caller.
        if let Err(error) = unsafe { self.gpu.driver().at_end_of_graph(untie, token as usize, stream) } {
            log::info!("a graph's end cannot be seen, so its communicator's memory is kept: {error}");
        }
    }

    pub fn is_in_graph(&self) -> bool {
        self.order.capture.is_some()
    }
}

impl Drop for Order {
    fn drop(&mut self) {
        self.eager.synchronize_for_release();
        if let Some((graphs, control)) = &self.graphs {
            retire::outlast(Arc::downgrade(graphs));
            // A proxy does so itself, once it has sent what it holds.
            control.bell.is_none().then(|| control.leave());
        }
    }
}

pub unsafe fn launch(rows: &mut [GpuRow<'_>]) -> Result<()> {
    for Row { executor, works } in rows.iter_mut().filter(|row| row.executor.far.is_some()) {
        works.iter().try_for_each(|work| executor.connect_afar(work))?;
    }
    // SAFETY: the streams are live, says the caller.
    let captures = rows.iter().map(|row| unsafe { capture_of(row) }).collect::<Result<Few<_>>>()?;
    let mut waiting: Few<_> = rows.iter_mut().zip(captures).collect();
    while let Some((first, capture)) = waiting.first() {
        let (gpu, capture) = (first.executor.gpu, *capture);
        let (together, others): (Few<_>, _) =
            waiting.into_iter().partition(|(row, theirs)| row.executor.gpu == gpu && *theirs == capture);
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

unsafe fn capture_of(row: &GpuRow<'_>) -> Result<Option<u64>> {
    let (gpu, streams) = (row.executor.gpu, distinct_streams(row.works.iter()));
    let _entered = gpu.enter()?;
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
    let _entered = gpu.enter()?;
    let streams = distinct_streams(rows.iter().flat_map(|row| row.works));
    let (leader, followers) = (streams[0], &streams[1..]);
    // SAFETY: the streams are live and the buffers valid, says the caller.
    unsafe {
        let join = &rows[0].executor.order.join;
        followers.iter().try_for_each(|&stream| join.record(stream).and_then(|()| join.precede(leader)))?;
        rows.iter().try_for_each(|row| row.executor.order.follow_previous(leader, capture))?;
        for row in rows.iter_mut().filter(|row| capture.is_some() && capture != row.executor.order.capture) {
            row.executor.tie_to_graph(leader);
        }
        let launched = launch_in_turns(gpu, rows, leader, capture);
        // Even after a failure, so that the kernels before it are waited for.
        rows.iter_mut().try_for_each(|row| row.executor.order.become_previous(leader, capture))?;
        if !followers.is_empty() {
            let join = &rows[0].executor.order.join;
            join.record(leader)?;
            followers.iter().try_for_each(|&stream| join.precede(stream))?;
        }
        launched
    }
}

unsafe fn launch_in_turns(gpu: Gpu, rows: &mut [&mut GpuRow<'_>], stream: Stream, capture: Option<u64>) -> Result<()> {
    let resident = gpu.loaded()?.resident_blocks;
    let mut packer = std::mem::take(&mut rows[0].executor.packer);
    // SAFETY: passed on from the caller.
    let launch = |kernel| unsafe { launch_kernel(gpu, rows, kernel, stream, capture) };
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
unsafe fn launch_kernel(
    gpu: Gpu,
    rows: &[&mut GpuRow<'_>],
    pieces: &[Piece],
    stream: Stream,
    capture: Option<u64>,
) -> Result<()> {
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
        let taken = executor.order.rows_order.get();
        executor.order.rows_order.set(taken.wrapping_add(abi::MAX_WORKS as u32));
        if height > 1 {
            Horizon::Order(taken.wrapping_add(1)).note(executor.control().journal());
        }
        if let Some(far) = &executor.far
            && chain.iter().any(|piece| executor.needs_proxy(&works[piece.work]))
        {
            batch.works[y].reports_end = 1;
            // SAFETY: the stream is live, says the caller.
            announcements.push(unsafe { far.announcer.announce(columns.into(), stream, capture) }?);
        }
    }
    let (grid, used) = ([width.into(), height as u32], used * size_of::<abi::Work>());
    // SAFETY: passed on from the caller.
    unsafe { gpu.driver().launch(loaded.run, grid, loaded.threads, bytemuck::bytes_of(&batch), used, stream) }?;
    announcements.into_iter().for_each(Announcement::confirm);
    Ok(())
}
