//! Links the C ABI as `libnccl.so.2`.

extern crate anyccl_capi;
