//! How the ranks of a communicator agree on new ones.

use anyccl_net::Mesh;

use crate::device::Device;
use crate::network::Network;
use crate::profile::{self, Api};
use crate::{Communicator, Error, Result, Seat, UniqueId};

impl<D: Device> Communicator<D> {
    /// All ranks call it. Those of one `colour` get a seat each in a new communicator, ordered by `key` and then by
    /// their rank in this one.
    pub fn split(&self, colour: Option<u32>, key: i64, give_up: &dyn Fn() -> bool) -> Result<Option<Seat>> {
        let agree = || self.in_council(give_up, |mesh, give_up| self.agree_on_split(mesh, colour, key, give_up));
        profile::timed(Api::Split, agree)
    }

    fn agree_on_split(
        &self,
        mesh: &Mesh,
        colour: Option<u32>,
        key: i64,
        is_aborted: &dyn Fn() -> bool,
    ) -> Result<Option<Seat>> {
        let wishes = mesh.exchange_unless(&(colour, key), is_aborted)?;
        let mut members: Vec<_> =
            (0..self.ranks).filter(|&rank| colour.is_some() && wishes[rank].0 == colour).collect();
        members.sort_by_key(|&rank| wishes[rank].1);
        // An id may hold a port, so only the first of each colour makes one.
        let network = Network { root: None, ..self.config().network.clone() };
        let id = (members.first() == Some(&self.rank)).then(|| UniqueId::with_network(&network));
        let made = id.as_ref().and_then(|id| id.as_ref().ok()).map(|id| id.to_bytes().to_vec());
        let ids = mesh.exchange_unless(&made, is_aborted)?;
        id.transpose()?;
        let Some(rank) = members.iter().position(|&rank| rank == self.rank) else { return Ok(None) };
        let id = ids[members[0]].as_ref().ok_or_else(|| Error::Connection(format!("rank {} has no id", members[0])))?;
        Ok(Some(Seat { id: UniqueId::from_bytes(id)?, rank, ranks: members.len() }))
    }
}
