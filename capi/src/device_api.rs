//! Windows, one-sided calls and the device API, as NCCL answers where there is no symmetric memory.

use std::ffi::c_int;

use crate::caller::Caller;
use crate::group;
use crate::handles::Handle;
use crate::outcome::{Answer, Code, Failure, Result, invalid, misuse};
use crate::values::{Out, answer, required};
use crate::versioned::{Field, Head, MAGIC, Versioned};

/// `ncclTeam_t`: evenly spaced ranks, among them this one.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Team {
    ranks: c_int,
    rank: c_int,
    stride: c_int,
}

impl Answer for Team {
    fn after_failure(_: Code) -> Self {
        Self::default()
    }
}

pub fn world(handle: Handle) -> Result<Team> {
    let seat = handle.comm()?.seat()?;
    Ok(Team { ranks: seat.ranks as c_int, rank: seat.rank as c_int, stride: 1 })
}

/// The ranks are cut into equal teams, as large as can be with each inside an island.
pub fn local(handle: Handle) -> Result<Team> {
    let communicator = &Caller::current().live(handle)?.communicator;
    let (rank, ranks) = (communicator.rank(), communicator.ranks());
    let is_border = |&rank: &usize| rank == ranks || communicator.island_of(rank) != communicator.island_of(rank - 1);
    let borders = Vec::from_iter((1..=ranks).filter(is_border));
    let size = (1..=borders[0]).rfind(|size| borders.iter().all(|border| border % size == 0)).unwrap_or(1);
    Ok(Team { ranks: size as c_int, rank: (rank % size) as c_int, stride: 1 })
}

/// This rank, and its like in the other local teams.
pub fn rail(handle: Handle) -> Result<Team> {
    let (world, stride) = (world(handle)?, local(handle)?.ranks);
    Ok(Team { ranks: world.ranks / stride, rank: world.rank / stride, stride })
}

pub fn alone(handle: Handle) -> Result<Team> {
    world(handle).map(|_| Team { ranks: 1, rank: 0, stride: 1 })
}

/// The number in `outer` of a rank of `team`.
pub fn rank_in(outer: Result<Team>, team: Team, rank: c_int) -> Result<c_int> {
    Ok(outer?.rank.wrapping_add(rank.wrapping_sub(team.rank).wrapping_mul(team.stride)))
}

/// Fills an `ncclCommProperties_t`.
pub unsafe fn properties(handle: Handle, properties: *mut Head) -> Result<()> {
    const INITIALIZER: &str = "NCCL_COMM_PROPERTIES_INITIALIZER";
    let comm = handle.comm()?;
    let (seat, ordinal) = (comm.seat()?, comm.device.ordinal() as c_int);
    // SAFETY: the caller's pointer.
    let given = unsafe { Versioned::new(properties, MAGIC, INITIALIZER) };
    let given = required(given.map_err(|_| misuse(format_args!("props needs {INITIALIZER}")))?, "props")?;
    // SAFETY: these are the types of the fields. Zeros say that a feature is missing.
    unsafe {
        (size_of::<Head>()..152).for_each(|offset| given.set(Field(offset, 0), 0u8));
        given.set(Field(16, 0), [seat.rank as c_int, seat.ranks as c_int, ordinal, ordinal]);
        let (local_teams, hash) = (Field(40, 22904), Field(56, 23100));
        given.set::<c_int>(local_teams, rail(handle)?.ranks);
        given.set(hash, seat.id.name() as u64);
    }
    Ok(())
}

pub fn register_window(handle: Handle, address: usize, bytes: usize, window: Out<'_, usize>) -> Result<()> {
    handle.comm()?;
    answer(window, 0)?;
    if address == 0 || bytes == 0 {
        return Err(invalid(format_args!("a window cannot be {bytes} bytes at {address:#x}")));
    }
    Ok(())
}

pub fn deregister_window(handle: Handle, window: usize) -> Result<()> {
    handle.comm()?;
    if window == 0 { Ok(()) } else { Err(no_window()) }
}

pub fn no_window() -> Failure {
    invalid("there are no windows: anyccl has no symmetric memory")
}

pub fn no_device_api() -> Failure {
    misuse("there is no device API: anyccl has no symmetric memory")
}

pub fn create(handle: Handle, requirements: usize) -> Result<Code> {
    handle.comm()?;
    required((requirements != 0).then_some(()), "reqs")?;
    group::refuse(no_device_api())
}

/// None can have been made, so there is nothing to free.
pub fn destroy(handle: Handle, device_comm: usize) -> Result<()> {
    handle.comm()?;
    required((device_comm != 0).then_some(()), "devComm")
}

pub fn one_sided(handle: Handle) -> Result<Code> {
    group::defer(|_| handle.comm().and(Err(invalid("there are no one-sided calls: anyccl has no symmetric memory"))))
}
