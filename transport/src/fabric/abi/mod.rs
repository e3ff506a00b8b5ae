//! The part of libfabric's ABI that is used, under its C names. Of a structure that the library allocates, only the
//! start is declared. A test holds all of it against the headers.

#![allow(non_camel_case_types)]

#[cfg(test)]
mod header_check;

use std::ffi::{c_char, c_int, c_void};

type Pointer = *mut c_void;

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type),* })*

        #[cfg(test)]
        fn structures() -> Vec<header_check::Structure> {
            use header_check::{CType, Extent, Field, Structure};
            vec![$(Structure {
                name: stringify!($name),
                extent: Extent::$extent,
                bytes: size_of::<$name>(),
                fields: vec![$(Field {
                    name: stringify!($field).trim_start_matches("r#"),
                    offset: std::mem::offset_of!($name, $field),
                    bytes: size_of::<$type>(),
                    c_type: <$type>::c_type(),
                }),*],
            }),*]
        }
    };
}

constants! {
    FI_RMA: u64 = 1 << 2;
    FI_TAGGED: u64 = 1 << 3;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_COMPLETION: u64 = 1 << 24;
    FI_INJECT: u64 = 1 << 25;
    FI_TRANSMIT_COMPLETE: u64 = 1 << 27;
    FI_HMEM: u64 = 1 << 47;
    FI_LOCAL_COMM: u64 = 1 << 51;
    FI_REMOTE_COMM: u64 = 1 << 52;
    FI_CONTEXT2: u64 = 1 << 52;
    FI_CONTEXT: u64 = 1 << 59;
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;
    FI_MR_HMEM: c_int = 1 << 10;
    FI_HMEM_CUDA: c_int = 1;
    FI_HMEM_ROCR: c_int = 2;
    FI_OPT_ENDPOINT: c_int = 0;
    FI_OPT_XPU_TRIGGER: c_int = 9;
    FI_EP_RDM: c_int = 3;
    FI_THREAD_SAFE: c_int = 1;
    FI_PROGRESS_MANUAL: c_int = 2;
    FI_RM_ENABLED: c_int = 2;
    FI_CQ_FORMAT_MSG: c_int = 2;
    FI_WAIT_NONE: c_int = 0;
    FI_WAIT_FD: c_int = 3;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;
    FI_EAGAIN: c_int = libc::EAGAIN;
    FI_EAVAIL: c_int = 259;
}

/// From libfabric 1.18, which is newer than the headers that the test may find.
pub const FI_OPT_CUDA_API_PERMITTED: c_int = FI_OPT_XPU_TRIGGER + 1;

pub type fi_version = unsafe extern "C" fn() -> u32;
pub type fi_getinfo =
    unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;
pub type fi_dupinfo = unsafe extern "C" fn(*const fi_info) -> *mut fi_info;
pub type fi_freeinfo = unsafe extern "C" fn(*mut fi_info);
pub type fi_fabric = unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, Pointer) -> c_int;
pub type fi_strerror = unsafe extern "C" fn(c_int) -> *const c_char;

structures! {
    Start fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32, src_addrlen: usize, dest_addrlen: usize,
        src_addr: Pointer, dest_addr: Pointer, handle: Pointer, tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr, domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr,
    }
    Start fi_tx_attr { caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, inject_size: usize }
    Start fi_rx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, total_buffered_recv: usize, size: usize,
    }
    Start fi_ep_attr {
        r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize, msg_prefix_size: usize,
        max_order_raw_size: usize, max_order_war_size: usize, max_order_waw_size: usize, mem_tag_format: u64,
    }
    Start fi_domain_attr {
        domain: Pointer, name: *mut c_char, threading: c_int, control_progress: c_int, data_progress: c_int,
        resource_mgmt: c_int, av_type: c_int, mr_mode: c_int,
    }
    Start fi_fabric_attr { fabric: Pointer, name: *mut c_char, prov_name: *mut c_char }

    Whole fi_av_attr {
        r#type: c_int, rx_ctx_bits: c_int, count: usize, ep_per_node: usize, name: Pointer, map_addr: Pointer,
        flags: u64,
    }
    Whole fi_cq_attr {
        size: usize, flags: u64, format: c_int, wait_obj: c_int, signaling_vector: c_int, wait_cond: c_int,
        wait_set: Pointer,
    }
    Whole fi_cq_msg_entry { op_context: Pointer, flags: u64, len: usize }
    Start fi_cq_err_entry {
        op_context: Pointer, flags: u64, len: usize, buf: Pointer, data: u64, tag: u64, olen: usize, err: c_int,
    }
    Start fi_mr_attr {
        mr_iov: *const libc::iovec, iov_count: usize, access: u64, offset: u64, requested_key: u64, context: Pointer,
        auth_key_size: usize, auth_key: Pointer, iface: c_int, device: u64,
    }
    Whole fi_msg_tagged {
        msg_iov: *const libc::iovec, desc: *mut Pointer, iov_count: usize, addr: u64, tag: u64, ignore: u64,
        context: Pointer, data: u64,
    }
    Whole fi_rma_iov { addr: u64, len: usize, key: u64 }
    Whole fi_msg_rma {
        msg_iov: *const libc::iovec, desc: *mut Pointer, iov_count: usize, addr: u64, rma_iov: *const fi_rma_iov,
        rma_iov_count: usize, context: Pointer, data: u64,
    }
    Whole fi_context2 { internal: [Pointer; 8] }

    Whole fid { fclass: usize, context: Pointer, ops: *const fi_ops }
    Start fid_fabric { fid: fid, ops: *const fi_ops_fabric }
    Start fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr }
    Start fid_av { fid: fid, ops: *const fi_ops_av }
    Start fid_cq { fid: fid, ops: *const fi_ops_cq }
    Start fid_mr { fid: fid, mem_desc: Pointer, key: u64 }
    Start fid_ep {
        fid: fid, ops: *const fi_ops_ep, cm: *const fi_ops_cm, msg: Pointer, rma: *const fi_ops_rma,
        tagged: *const fi_ops_tagged,
    }

    Start fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, Pointer) -> c_int,
    }
    Start fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(*mut fid_fabric, *mut fi_info, *mut *mut fid_domain, Pointer) -> c_int,
        passive_ep: Pointer, eq_open: Pointer, wait_open: Pointer,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
    }
    Start fi_ops_domain {
        size: usize,
        av_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_av_attr, *mut *mut fid_av, Pointer) -> c_int,
        cq_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_cq_attr, *mut *mut fid_cq, Pointer) -> c_int,
        endpoint: unsafe extern "C" fn(*mut fid_domain, *mut fi_info, *mut *mut fid_ep, Pointer) -> c_int,
    }
    Start fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(*mut fid, *const u8, usize, u64, u64, u64, u64, *mut *mut fid_mr, Pointer) -> c_int,
        regv: Pointer,
        regattr: unsafe extern "C" fn(*mut fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int,
    }
    Start fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const u8, usize, *mut u64, u64, Pointer) -> c_int,
    }
    Start fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_msg_entry, usize) -> isize,
        readfrom: Pointer,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
    }
    Start fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(*mut fid, Pointer) -> isize,
        getopt: Pointer,
        setopt: unsafe extern "C" fn(*mut fid, c_int, c_int, *const c_void, usize) -> c_int,
    }
    Start fi_ops_rma {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Pointer, u64, u64, u64, Pointer) -> isize,
        readv: Pointer, readmsg: Pointer, write: Pointer, writev: Pointer,
        writemsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize,
    }
    Start fi_ops_cm {
        size: usize, setname: Pointer,
        getname: unsafe extern "C" fn(*mut fid, *mut u8, *mut usize) -> c_int,
    }
    Start fi_ops_tagged {
        size: usize,
        recv: unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, Pointer, u64, u64, u64, Pointer) -> isize,
        recvv: Pointer, recvmsg: Pointer,
        send: Pointer, sendv: Pointer,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg_tagged, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *const u8, usize, u64, u64) -> isize,
    }
}
