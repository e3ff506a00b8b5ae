//! What every rank knows of all ranks once they have joined.

use std::collections::HashMap;

use super::message::Gathered;
use crate::call::wire::{decode, encode};
use crate::seat::Contact;
use crate::{Error, Result};

pub struct Row {
    pub position: usize,
    pub contact: Contact,
    /// Hosts are numbered in the order of their lowest ranks.
    pub host: usize,
}

pub struct Table {
    /// By rank.
    pub rows: Vec<Row>,
    /// Ranks, by position.
    pub order: Vec<usize>,
}

impl Table {
    /// A rank's value in round 0.
    pub fn entry(position: usize, contact: &Contact) -> Vec<u8> {
        encode(&(position, contact))
    }

    pub fn new(entries: &Gathered<'_>) -> Result<Self> {
        let (mut rows, mut order, mut hosts) = (Vec::new(), vec![None; entries.len()], HashMap::new());
        for (rank, entry) in entries.iter().enumerate() {
            let (position, contact): (usize, Contact) = decode(entry)?;
            *order.get_mut(position).ok_or(Error::NONSENSE)? = Some(rank);
            let next = hosts.len();
            rows.push(Row { position, host: *hosts.entry(contact.host).or_insert(next), contact });
        }
        Ok(Self { rows, order: order.into_iter().collect::<Option<_>>().ok_or(Error::NONSENSE)? })
    }
}
