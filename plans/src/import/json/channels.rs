//! How both formats declare channels.

use std::collections::HashMap;

use serde::Deserialize;

use crate::import::{among, positive};
use crate::program::{Link, LinkKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ChannelType {
    #[serde(alias = "sm")]
    Memory,
    #[serde(alias = "proxy")]
    Port,
    #[serde(alias = "nvls")]
    Switch,
    #[default]
    None,
}

#[derive(Deserialize)]
pub struct RankGroup {
    ranks: Vec<usize>,
}

impl RankGroup {
    pub fn members(&self, ranks: usize) -> Result<&[usize], String> {
        positive("the size of a rank group", self.ranks.len(), ranks)?;
        self.ranks.iter().try_for_each(|&rank| among("rank", rank, ranks).map(drop))?;
        Ok(&self.ranks)
    }
}

/// Numbers a rank's channels as they pair with the peers': in file order, by peer and type.
#[derive(Default)]
pub struct Pairing(HashMap<(usize, LinkKind), usize>);

impl Pairing {
    pub fn next(&mut self, channel_type: ChannelType, peer: usize, ranks: usize) -> Result<Link, String> {
        let kind = if channel_type == ChannelType::Port { LinkKind::Port } else { LinkKind::Memory };
        let count = self.0.entry((among("rank", peer, ranks)?, kind)).or_default();
        *count += 1;
        Ok(Link { peer, kind, number: *count - 1 })
    }
}
