//! Links the C ABI as `librccl.so.1`.

extern crate anyccl_capi;
