//! The HIP runtime behind anyccl's GPU backend.
