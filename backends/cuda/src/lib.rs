//! The CUDA driver behind anyccl's GPU backend.
