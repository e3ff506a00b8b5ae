//! The lists of `NCCL_SOCKET_IFNAME` and `NCCL_IB_HCA`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Interfaces or adapters, by the starts of their names: `eth,ib`. A leading `^` excludes them, and `=` asks for whole
/// names. An entry may name a port: `^=mlx5_0:1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    excludes: bool,
    is_exact: bool,
    entries: Vec<(String, Option<u32>)>,
}

impl Selection {
    /// `port` is `None` for an interface.
    pub fn admits(&self, name: &str, port: Option<u32>) -> bool {
        let is_listed = self.entries.iter().any(|(start, listed_port)| {
            let is_named = if self.is_exact { name == start } else { name.starts_with(start) };
            is_named && listed_port.zip(port).is_none_or(|(listed, port)| listed == port)
        });
        is_listed != self.excludes
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (excludes, list) = text.strip_prefix('^').map_or((false, text), |rest| (true, rest));
        let (is_exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
        let entry = |entry: &str| {
            // NCCL allows a rail and a plane after the port, which select nothing.
            let mut fields = entry.split(':');
            let name = fields.next().filter(|name| !name.is_empty() && name.chars().all(is_of_a_name))?;
            let port = fields.next().filter(|port| !port.is_empty()).map(str::parse).transpose().ok()?;
            Some((name.to_owned(), port))
        };
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(entry);
        let entries = entries.collect::<Option<Vec<_>>>().filter(|entries| !entries.is_empty());
        let entries = entries.ok_or_else(|| format!("{text:?} is not a list such as eth,ib or ^=mlx5_0:1,mlx5_1"))?;
        Ok(Self { excludes, is_exact, entries })
    }
}

fn is_of_a_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_.@+".contains(letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selection_admits_what_nccl_would() {
        for (text, admitted) in
            [("eth", "eth0 eth01 eth1"), ("=eth0, lo", "eth0 lo"), ("^eth0,lo", "eth1"), ("^=eth0", "eth01 eth1 lo")]
        {
            let selection: Selection = text.parse().unwrap();
            let names = ["eth0", "eth01", "eth1", "lo"].into_iter().filter(|name| selection.admits(name, None));
            assert_eq!(names.collect::<Vec<_>>().join(" "), admitted, "{text}");
        }
        let adapters: Selection = "=mlx5_0:2,mlx5_1::0".parse().unwrap();
        let ports = [("mlx5_0", 1), ("mlx5_0", 2), ("mlx5_1", 1), ("mlx5_10", 1)];
        assert_eq!(ports.map(|(name, port)| adapters.admits(name, Some(port))), [false, true, true, false]);
        for text in ["^", "=^eth", "eth,^lo", "eth0 eth1", "mlx5_0:one"] {
            assert!(text.parse::<Selection>().is_err(), "{text}");
        }
    }
}
