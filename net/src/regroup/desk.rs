//! Where the control thread finds a rank's agreements, past and present, to answer for them.

use std::collections::{HashMap, HashSet};

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::Trail;
use super::agreement::{Agreement, Goal};
use super::message::{Answer, Question};
use crate::call::wire::{decode, encode};
use crate::secret::digest;
use crate::{Error, Result};

/// Names an agreement alike on all who take part.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Topic {
    /// A digest of the goal and the ranks.
    kind: u128,
    /// How many of that kind came before.
    serial: usize,
}

/// The error names another agreement, in which the rank waits for the asker.
pub type Reply = Result<Answer, Topic>;

pub struct Record {
    /// The ranks, by position.
    pub members: Vec<usize>,
    pub agreement: Agreement,
    /// The positions that have called since this rank last looked, and so may have news.
    pub callers: Vec<usize>,
    pub is_open: bool,
    /// To the mesh that this rank has joined last.
    pub trail: Trail,
}

#[derive(Default)]
pub struct Records {
    by_topic: HashMap<Topic, Record>,
    /// Those that this rank will never enter, each with the one that it entered instead.
    pub declined: HashMap<Topic, Topic>,
    /// The ranks that this one's latest new communicator lacks.
    pub not_in_successor: Vec<usize>,
    /// The same, of all ranks that have left.
    pub left_behind: HashSet<usize>,
}

#[derive(Default)]
pub struct Desk {
    pub records: Mutex<Records>,
    pub changed: Condvar,
}

impl Records {
    /// `members` is sorted.
    pub fn open(&mut self, members: Vec<usize>, own: usize, goal: Goal) -> Topic {
        let kind = digest(&[&[goal as u8], &encode(&members)]);
        let mut topic = Topic { kind, serial: 0 };
        while self.knows(&topic) {
            topic.serial += 1;
        }
        let agreement = Agreement::new(own, members.len(), goal);
        self.by_topic
            .insert(topic, Record { members, agreement, callers: Vec::new(), is_open: true, trail: Trail::default() });
        topic
    }

    pub fn get(&mut self, topic: Topic) -> &mut Record {
        self.by_topic.get_mut(&topic).expect("records are kept")
    }

    pub fn knows(&self, topic: &Topic) -> bool {
        self.by_topic.contains_key(topic) || self.declined.contains_key(topic)
    }
}

impl Desk {
    /// For rank `own`. It never waits.
    pub fn answer(&self, own: usize, asker: usize, body: &[u8]) -> Result<Vec<u8>> {
        let (topic, question): (Topic, Question) = decode(body)?;
        let mut records = self.records.lock();
        let Some(Record { members, agreement, callers, is_open, .. }) = records.by_topic.get_mut(&topic) else {
            let shared = |record: &Record| record.is_open && record.members.binary_search(&asker).is_ok();
            let other = records.by_topic.iter().find_map(|(topic, record)| shared(record).then_some(*topic));
            let other = records.declined.get(&topic).copied().or(other);
            return Ok(encode(&other.map_or(Reply::Ok(Answer::Late), Err)));
        };
        let position = |rank| members.binary_search(&rank).map_err(|_| Error::NONSENSE);
        let (own, asker) = (position(own)?, position(asker)?);
        if own == asker || !question.is_sound(own, members.len()) {
            return Err(Error::NONSENSE);
        }
        // A leader's calls are no reason to call back, or the two would never rest.
        callers.extend((*is_open && matches!(question, Question::Watch)).then_some(asker));
        let answer = agreement.answer(asker, question);
        self.changed.notify_all();
        Ok(encode(&Reply::Ok(answer)))
    }
}
