//! The CPU backend of anyccl.
