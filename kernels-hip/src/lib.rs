//! The device code of anyccl, compiled for AMD GPUs.
