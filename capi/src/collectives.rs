use std::ffi::c_int;

use anyccl::raw::{Call, Collective, Shape};

use crate::handles::Handle;
use crate::outcome::{Code, guard};
use crate::{group, values};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclAllReduce(
    input: usize,
    output: usize,
    count: usize,
    data_type: c_int,
    op: c_int,
    comm: Handle,
    stream: usize,
) -> Code {
    let call = || {
        let (data_type, op) = (values::data_type(data_type)?, values::op(op)?);
        Ok(Call { shape: Shape { collective: Collective::AllReduce, count, data_type, op }, input, output })
    };
    // SAFETY: the caller's buffers and stream.
    guard("ncclAllReduce", || unsafe { group::submit(comm, stream, call) })
}
