use std::ffi::c_int;

use anyccl::raw::{Call, Collective, Shape};

use crate::handles::Handle;
use crate::outcome::{Code, guard};
use crate::values::natural;
use crate::{group, operations, values};

/// A call as C spells it.
#[derive(Clone, Copy, Default)]
struct Arguments {
    input: usize,
    output: usize,
    count: usize,
    data_type: c_int,
    op: c_int,
    root: c_int,
}

#[inline(always)]
unsafe fn submit(function: &str, collective: Collective, given: Arguments, comm: Handle, stream: usize) -> Code {
    let call = || {
        let (data_type, root) = (values::data_type(given.data_type)?, natural(given.root, "the root or peer")?);
        let (op, factor) = operations::look_up(given.op, data_type, comm)?;
        let shape = Shape { collective, count: given.count, data_type, op, root };
        Ok(Call { shape, input: given.input, output: given.output, factor })
    };
    // SAFETY: the caller's buffers and stream.
    guard(function, || unsafe { group::submit(comm, stream, call) })
}

macro_rules! collectives {
    ($($function:ident: $collective:ident($($buffer:ident),*; $($number:ident),*);)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $function(
            $($buffer: usize,)*
            count: usize,
            data_type: c_int,
            $($number: c_int,)*
            comm: Handle,
            stream: usize,
        ) -> Code {
            let mut given = Arguments { count, data_type, ..Arguments::default() };
            $(given.$buffer = $buffer;)*
            $(given.$number = $number;)*
            // SAFETY: the caller's buffers and stream.
            unsafe { submit(stringify!($function), Collective::$collective, given, comm, stream) }
        }
    )*};
}

collectives! {
    ncclAllReduce: AllReduce(input, output; op);
    ncclBroadcast: Broadcast(input, output; root);
    ncclReduce: Reduce(input, output; op, root);
    ncclAllGather: AllGather(input, output;);
    ncclReduceScatter: ReduceScatter(input, output; op);
    ncclAlltoAll: AllToAll(input, output;);
    ncclGather: Gather(input, output; root);
    ncclScatter: Scatter(input, output; root);
    ncclSend: Send(input; root);
    ncclRecv: Recv(output; root);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclBcast(
    buffer: usize,
    count: usize,
    data_type: c_int,
    root: c_int,
    comm: Handle,
    stream: usize,
) -> Code {
    let given = Arguments { input: buffer, output: buffer, count, data_type, op: 0, root };
    // SAFETY: the caller's buffer and stream.
    unsafe { submit("ncclBcast", Collective::Broadcast, given, comm, stream) }
}
