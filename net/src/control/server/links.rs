//! What comes over the lasting connections, and what their end means.

use super::Server;
use crate::call::wire::{MAX_FRAME, decode};
use crate::control::board::{Board, Departure};
use crate::control::link::{Link, Role, say_all};
use crate::control::message::{Cause, Note};
use crate::{Error, Result};

impl Server {
    pub(super) fn add_link(&mut self, mut link: Link) {
        link.say(if self.is_leaving { &Note::Farewell } else { &Note::Alive });
        self.gather.brief(&mut link);
        self.links.push(link);
    }

    pub(super) fn attend_link(&mut self, index: usize) {
        // Reading tells whether it is broken.
        let _ = self.links[index].wire.flush();
        let end = loop {
            match self.links[index].wire.try_receive(MAX_FRAME) {
                Ok(None) => return,
                Ok(Some(frame)) => match self.hear(index, &frame) {
                    Ok(true) => {}
                    Ok(false) => return drop(self.links.swap_remove(index)),
                    Err(error) => break error,
                },
                Err(error) => break error.into(),
            }
        };
        let (link, rank) = (self.links.swap_remove(index), self.shared.seat.rank);
        log::debug!("rank {rank} has lost its link to rank {}: {end}", link.peer);
        if link.is_in_tree() {
            let culprit = if self.board.is_gone(rank) { rank } else { link.peer };
            let departure = self.board.departure(culprit).map_or(link.ending, |known| known.max(link.ending));
            self.gather.break_now(Cause::of_departure(culprit, departure), &mut self.links);
        }
        self.accuse(link.peer, link.ending);
    }

    /// False if the link ends.
    fn hear(&mut self, index: usize, frame: &[u8]) -> Result<bool> {
        let (ranks, link) = (self.shared.seat.ranks, &mut self.links[index]);
        (link.quiet_beats, link.ending) = (0, link.ending.max(Departure::Died));
        match (decode(frame)?, link.role) {
            (Note::Values { round, values }, Role::Child) => self.gather.add(round, values)?,
            (Note::Outcome(outcome), Role::Parent) => self.gather.conclude(outcome, &mut self.links)?,
            (Note::Received, Role::Child) => link.owes_receipt = false,
            (Note::Overdue { round, waited }, _) => self.hurry(round, waited),
            (Note::Broken { round, cause }, _) if cause.is_within(ranks) => {
                self.gather.break_from(round, cause, &mut self.links);
            }
            (Note::News(items), _) if items.iter().all(|item| item.rank < ranks) => self.board.hear(items, link),
            (Note::Whisper(body), _) => self.board.observer.iter().for_each(|observer| observer.whisper(body)),
            (Note::Ping, _) => link.say(&Note::Alive),
            (Note::Alive, _) => {}
            (Note::Farewell, _) => link.ending = Departure::Left,
            (Note::LeftBehind(all), _) if all.iter().all(|&rank| rank < ranks) => self.pass_on_left_behind(all),
            (Note::Unlink, Role::Entry | Role::Neighbour) => return Ok(false),
            _ => return Err(Error::NONSENSE),
        }
        Ok(true)
    }

    pub(super) fn drop_the_silent(&mut self) {
        let silent = self.heartbeat.as_mut().map(|heartbeat| heartbeat.beat(&mut self.links, &self.shared));
        for (peer, limit) in silent.into_iter().flatten() {
            self.accuse(peer, Departure::Silent(limit));
        }
        let is_silent = |board: &Board, link: &Link| matches!(board.departure(link.peer), Some(Departure::Silent(_)));
        let mut dropped: Vec<_> = self.links.extract_if(.., |link| is_silent(&self.board, link)).collect();
        // Should it come back, it learns why its links have ended.
        self.board.spread(&mut dropped);
        for link in dropped.iter().filter(|link| link.is_in_tree()) {
            let cause = self.board.departure(link.peer).map(|departure| Cause::of_departure(link.peer, departure));
            cause.into_iter().for_each(|cause| self.gather.break_now(cause, &mut self.links));
        }
    }

    /// The word of a rank that the others have given up counts for nothing.
    fn accuse(&mut self, peer: usize, departure: Departure) {
        if !self.board.is_gone(self.shared.seat.rank) {
            self.board.note_departure(peer, departure);
        }
    }

    fn pass_on_left_behind(&mut self, mut ranks: Vec<usize>) {
        let mut records = self.shared.desk.records.lock();
        ranks.retain(|&rank| records.left_behind.insert(rank));
        if !ranks.is_empty() {
            say_all(self.links.iter_mut(), &Note::LeftBehind(ranks));
        }
    }

    pub(super) fn say_farewell(&mut self) {
        self.is_leaving = true;
        let left_behind = self.shared.desk.records.lock().not_in_successor.clone();
        self.pass_on_left_behind(left_behind);
        say_all(self.links.iter_mut(), &Note::Farewell);
        self.board.spread(&mut self.links);
    }
}
