//! anyccl
