//! The NCCL C ABI over anyccl.
