//! What `NCCL_NET` asks for.

use crate::{Error, Result};

const RDMA_PROVIDERS: [&str; 3] = ["efa", "cxi", "verbs"];

#[derive(Debug, PartialEq)]
pub enum Network {
    /// RDMA where there is some, and otherwise TCP.
    Best,
    Socket,
    Rdma,
    Provider(String),
}

impl Network {
    pub fn parse(setting: &str) -> Result<Self> {
        let name = setting.trim().to_ascii_lowercase();
        match (name.as_str(), name.strip_prefix("libfabric:")) {
            ("", _) => Ok(Self::Best),
            ("socket", _) => Ok(Self::Socket),
            // The last two are the names of NCCL's plug-in for libfabric.
            ("ib" | "libfabric" | "aws libfabric" | "ofi", _) => Ok(Self::Rdma),
            (_, Some(provider)) if !provider.is_empty() => Ok(Self::Provider(provider.into())),
            _ => Err(Error::Unavailable(format!(
                "NCCL_NET is `{setting}`, but must be Socket, IB, Libfabric or Libfabric:PROVIDER"
            ))),
        }
    }

    pub fn demands_fabric(&self) -> bool {
        matches!(self, Self::Rdma | Self::Provider(_))
    }

    /// libfabric's providers that may be used, the best first.
    pub fn providers(&self, rdma_disabled: bool) -> Vec<&str> {
        let mut providers = match self {
            Self::Socket => Vec::new(),
            Self::Best | Self::Rdma => RDMA_PROVIDERS.into(),
            Self::Provider(provider) => vec![provider.as_str()],
        };
        providers.retain(|provider| !(rdma_disabled && RDMA_PROVIDERS.iter().any(|rdma| provider.starts_with(rdma))));
        providers
    }
}
