//! The device code of anyccl, compiled for NVIDIA GPUs.
