//! Rendezvous and control plane of anyccl.
