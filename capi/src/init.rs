//! Making communicators.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use anyccl::{Device, Seat, UniqueId};

use crate::caller::Caller;
use crate::comm::{Comm, Phase};
use crate::config::Wishes;
use crate::deferred::Deferred;
use crate::errands::{Errand, Newborn, Place};
use crate::handles::Handle;
use crate::outcome::{Code, Result, invalid};
use crate::values::{Out, answer, array, natural, required};
use crate::versioned::Head;
use crate::{config, fork, group};

/// `ncclUniqueId`.
#[repr(C)]
pub struct RawId(pub [u8; UniqueId::BYTES]);

pub fn unique_id(id: Out<'_, RawId>) -> Result<()> {
    answer(id, RawId(UniqueId::new()?.to_bytes()))
}

pub fn cleared(place: Option<Place>) -> Result<Place> {
    required(place, "the pointer for the communicator").inspect(|place| place.store(Handle::NULL.0, Release))
}

fn add_join(group: &mut Deferred, mut newborn: Newborn, seat: Seat) {
    // Unlike a split's, an init's pointer need not outlive the call.
    newborn.place.take_if(|_| Caller::current().depth.get() > 0);
    let join =
        move |comm: &Comm, give_up: &dyn Fn() -> bool| comm.join(seat, give_up).map(|()| comm.enter(Phase::Ready));
    group.errands.push(Errand::new(newborn.comm.clone(), join));
    group.newborns.push(newborn);
}

/// Ranks find each other without a root, so the first id serves as well as many.
pub unsafe fn init_rank(
    place: Option<Place>,
    [rank, ranks]: [c_int; 2],
    (ids, id_count): (*const RawId, c_int),
    config: *mut Head,
    options: *mut Head,
) -> Result<Code> {
    group::defer(|group| {
        let (place, usage, settings) = (cleared(place)?, fork::Use::begin()?, config::settings()?);
        let (rank, ranks) = (natural(rank, "the rank")?, natural(ranks, "the number of ranks")?);
        if !(1..=ranks.max(1)).contains(&(id_count as usize)) {
            return Err(invalid(format_args!("there are {id_count} unique ids for {ranks} ranks")));
        }
        // SAFETY: the caller's pointers.
        let (ids, wishes) = unsafe { (array(ids, id_count as usize, "commIds")?, config::wishes(config)?) };
        let id = UniqueId::from_bytes(&ids[0].0)?;
        let seat = Seat::new(id, rank, ranks)?;
        // SAFETY: likewise.
        let (device, mut config) = unsafe { config::options(options, settings.config.clone()) }?;
        let is_blocking = wishes.unwrap_or_default().grant(&settings, &mut config);
        let comm = Comm::new(device, config, is_blocking, usage)?;
        add_join(group, Newborn::announce(comm, place), seat);
        Ok(())
    })
}

pub unsafe fn init_all(places: *const AtomicUsize, ranks: c_int, ordinals: *const c_int) -> Result<Code> {
    group::defer(|group| {
        let (id, ranks) = (UniqueId::local()?, natural(ranks, "the number of devices")?);
        Seat::new(id, 0, ranks)?;
        // SAFETY: both arrays have an entry for each rank, and the second may be NULL.
        let (places, ordinals) = unsafe { (array(places, ranks, "comms")?, array(ordinals, ranks, "").ok()) };
        places.iter().for_each(|place| place.store(Handle::NULL.0, Release));
        let settings = config::settings()?;
        let mut config = settings.config.clone();
        let is_blocking = Wishes::default().grant(&settings, &mut config);
        for (rank, place) in places.iter().enumerate() {
            let (usage, current) = (fork::Use::begin()?, Device::current()?);
            let ordinal = ordinals.map_or(Ok(rank), |ordinals| natural(ordinals[rank], "a device number"))?;
            let device = if current == Device::HOST { current } else { Device::new(current.backend(), ordinal)? };
            let comm = Comm::new(device, config.clone(), is_blocking, usage)?;
            add_join(group, Newborn::announce(comm, place), Seat::new(id, rank, ranks)?);
        }
        Ok(())
    })
}

pub unsafe fn split(
    parent: Handle,
    colour: c_int,
    key: c_int,
    place: Option<Place>,
    config: *mut Head,
) -> Result<Code> {
    const NO_COLOUR: c_int = -1;

    group::defer(|group| {
        let (place, parent) = (cleared(place)?, parent.comm()?);
        let live = parent.ready_or_revoked()?;
        let colour = (colour != NO_COLOUR).then_some(colour as u32);
        // SAFETY: the caller's pointer.
        let wishes = unsafe { config::wishes(config) }?;
        let child = colour.map(|_| child_of(&parent, wishes)).transpose()?;
        group.newborns.extend(child.clone().map(|child| Newborn::announce(child, place)));
        group.errands.push(Errand::new(parent, move |parent, give_up| {
            let is_unwanted = || give_up() || child.as_ref().is_some_and(|child| child.phase() == Phase::Ended);
            let seat = live.communicator.seat_in_split(colour, key.into(), is_unwanted)?;
            let Some((child, seat)) = child.zip(seat) else { return Ok(()) };
            child.join(seat, || give_up() || parent.phase() == Phase::Ended).map(|()| child.enter(Phase::Ready))
        }));
        Ok(())
    })
}

/// Without wishes, it inherits its parent's.
pub fn child_of(parent: &Comm, wishes: Option<Wishes>) -> Result<Arc<Comm>> {
    let mut config = parent.config.clone();
    let is_blocking = match wishes {
        Some(wishes) => wishes.grant(&config::settings()?, &mut config),
        None => parent.is_blocking,
    };
    Comm::new(parent.device, config, is_blocking, fork::Use::begin()?)
}
