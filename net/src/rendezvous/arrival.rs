//! The part of every rank but 0: it looks for rank 0 until that admits it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::directory;
use super::door::{self, Admission, Verdict, WARN_AFTER};
use crate::call::dial::{Line, Miss, Place};
use crate::call::listener::{is_listening, unix_names};
use crate::call::wire::{Wire, decode, encode};
use crate::control::message::Opening;
use crate::id::Venue;
use crate::patience::Patience;
use crate::seat::Seat;
use crate::{Error, Result};

/// Ranks that start together on one host meet within it, and never touch the network.
const LOCAL_HEAD_START: Duration = Duration::from_millis(2);
/// A directory that names a rank 0 which refuses calls may only be behind for this long.
const STALE_LIMIT: Duration = Duration::from_secs(2);

/// The admission, and the connection on which it came.
pub fn arrive(seat: &Seat, timeout: Duration, patience: Patience<'_>) -> Result<(Admission, Wire)> {
    let mut search = Search { seat, obstacle: None, refused_since: None };
    let (started, mut has_warned) = (Instant::now(), false);
    let (mut seen, mut next_look) = (HashSet::from([seat.rank]), timeout / 2);
    let opening = encode(&Opening::Arrival { ranks: seat.ranks, contact: seat.contact.clone() });
    loop {
        if let Some(mut line) = search.look(started.elapsed() > LOCAL_HEAD_START, patience)? {
            match line.ask(&opening, None, patience) {
                Ok(verdict) => return Ok((accept(seat, decode(&verdict)?)?, line.wire)),
                Err(Miss::Failed(error)) => return Err(error),
                // That was the door of an earlier communicator.
                Err(_) => {}
            }
        }
        let unreachable = search.obstacle.clone().map(|tried| Error::Unreachable { from: seat.rank, peer: 0, tried });
        if let Some(error) = unreachable.as_ref().filter(|_| started.elapsed() > WARN_AFTER && !has_warned) {
            log::warn!("still trying: {error}");
            has_warned = true;
        }
        // Ranks that came earlier also give up earlier.
        if started.elapsed() >= next_look {
            seen.extend(waiting_on_this_host(seat));
            next_look = next_look.saturating_add(timeout / 8);
        }
        // The longest pause bounds the rate at which all ranks together call.
        let longest = Duration::from_millis(100).max(Duration::from_micros(500) * seat.ranks as u32);
        if !patience.sleep((started.elapsed() / 4).clamp(Duration::from_micros(100), longest))? {
            seen.extend(waiting_on_this_host(seat));
            let missing = (0..seat.ranks).filter(|&rank| rank == 0 || !seen.contains(&rank)).collect();
            return Err(unreachable.unwrap_or(Error::NoRoot { missing, waited: timeout }));
        }
    }
}

/// Their sockets are named after them.
fn waiting_on_this_host(seat: &Seat) -> impl Iterator<Item = usize> {
    let names = unix_names(&seat.unix_prefix()).into_iter().flatten();
    names.filter_map(|leaf| leaf.split('/').next()?.parse().ok())
}

fn accept(seat: &Seat, verdict: Verdict) -> Result<Admission> {
    match verdict {
        Verdict::Admitted(admission) => {
            let is_sound = (1..seat.ranks).contains(&admission.position)
                && admission.ring.len() <= 2
                && admission.ring.iter().chain([&admission.parent]).all(|&(rank, _)| rank < seat.ranks);
            if is_sound { Ok(admission) } else { Err(Error::NONSENSE) }
        }
        Verdict::RankTaken => Err(Error::RankTaken(seat.rank)),
        Verdict::OtherSize(theirs) => Err(Error::SizeDisagreement { peer: 0, theirs, ours: seat.ranks }),
    }
}

struct Search<'a> {
    seat: &'a Seat,
    /// What is in the way, if it is more than that rank 0 is late.
    obstacle: Option<String>,
    refused_since: Option<Instant>,
}

impl Search<'_> {
    fn look(&mut self, tries_network: bool, patience: Patience<'_>) -> Result<Option<Line>> {
        let door = self.seat.unix_name(door::UNIX_LEAF);
        match self.seat.dial(vec![Place::Unix(door.clone())], 0, door::INSTANCE, patience) {
            Ok(line) => return Ok(Some(line)),
            Err(Miss::Failed(error)) => return Err(error),
            Err(_) if !tries_network => return Ok(None),
            Err(_) => {}
        }
        // A silent network must not keep this rank from a rank 0 that turns up on its own host.
        let started = Instant::now();
        let is_pointless =
            || (patience.give_up)() || started.elapsed() > LOCAL_HEAD_START && is_listening(&door).is_ok_and(|is| is);
        match self.look_on_network(Patience::new(patience.left(), &is_pointless)) {
            Err(Error::GivenUp) => patience.slice().map(|_| None),
            other => other,
        }
    }

    fn look_on_network(&mut self, patience: Patience<'_>) -> Result<Option<Line>> {
        let (seat, started) = (self.seat, Instant::now());
        let obstacle = match &seat.id.venue {
            Venue::Fixed(address) => {
                let places = address.resolve(seat.site.family).map(|all| all.into_iter().map(Place::Tcp).collect());
                let places = places.map_err(|error| Miss::Unreachable(format!("{address} ({error})")));
                match places.and_then(|places| seat.dial(places, 0, door::INSTANCE, patience)) {
                    Ok(line) => return Ok(Some(line)),
                    Err(Miss::Failed(error)) => return Err(error),
                    Err(Miss::Gone | Miss::Refused(_)) => None,
                    Err(Miss::Unreachable(tried)) => Some(tried),
                }
            }
            Venue::Directory { stack, addresses } => {
                match (directory::Client { seat, stack: *stack, addresses }).find(patience) {
                    Ok(Some(contact)) => return self.judge(seat.call(0, &contact, patience), patience),
                    Err(Miss::Failed(error)) => return Err(error),
                    // On one host the creator is not needed.
                    Err(Miss::Refused(tried) | Miss::Unreachable(tried)) if *stack != seat.site.stack => {
                        Some(format!("it is not on this host, and the id's creator does not answer: {tried}"))
                    }
                    Ok(None) | Err(_) => None,
                }
            }
        };
        // A call that the deadline has cut short proves nothing.
        if !patience.left().is_zero() || started.elapsed() > Duration::from_millis(200) {
            self.obstacle = obstacle;
        }
        Ok(None)
    }

    /// Rank 0 is known to have arrived, so waiting does not help.
    fn judge(&mut self, call: Result<Line, Miss>, patience: Patience<'_>) -> Result<Option<Line>> {
        match call {
            Ok(line) => Ok(Some(line)),
            Err(Miss::Gone) => Ok(None),
            Err(Miss::Refused(tried))
                if self.refused_since.get_or_insert_with(Instant::now).elapsed() < STALE_LIMIT
                    && !patience.left().is_zero() =>
            {
                self.obstacle = Some(tried);
                Ok(None)
            }
            Err(miss) => Err(miss.into_error(self.seat.rank, 0)),
        }
    }
}
