//! Every symbol. A function that refuses whatever it is given declares only the leading parameters that it reads.

use std::ffi::{c_char, c_int, c_uint};
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;

use anyccl::raw::Collective;

use crate::collectives::Arguments;
use crate::collectives::Blocks::{Listed, Own};
use crate::device_api::{self, Team, no_device_api, no_window};
use crate::errands::Place;
use crate::handles::Handle;
use crate::init::{self, RawId};
use crate::outcome::{self, Code, Failure, Result, guard, invalid};
use crate::values::{Out, VERSION, answer};
use crate::versioned::Head;
use crate::{config, ending, group, memory, operations, plans, queries, recovery, suspension};

/// Defines a C function or twins. Neither twin calls the other, since a profiler replaces one and calls the other.
macro_rules! define {
    (twins $name:ident $($function:tt)*) => {
        define!(stringify!($name); $($function)*);
        define!(concat!("p", stringify!($name)); $($function)*);
    };
    ($symbol:expr; $parameters:tt -> $answer:ty $body:block) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn function $parameters -> $answer $body
        };
    };
}

/// Runs a body that returns a `Result`, behind the boundary.
macro_rules! guarded {
    ($name:ident, $body:expr) => {
        guard(
            stringify!($name),
            #[inline(always)]
            move || {
                #[allow(unused_unsafe)]
                // SAFETY: the C caller answers for the pointers, buffers and streams.
                unsafe {
                    $body
                }
            },
        )
    };
}

macro_rules! with_twins {
    (-> $answer:ty: $($name:ident $parameters:tt => $body:expr;)*) => {
        $(define!(twins $name $parameters -> $answer { guarded!($name, $body) });)*
    };
}

macro_rules! extensions {
    ($($name:ident $parameters:tt => $body:expr;)*) => {
        $(define!(stringify!($name); $parameters -> Code { guarded!($name, $body) });)*
    };
}

/// The arguments of a collective, from parameters that are named like their fields.
macro_rules! call {
    ($collective:ident, $data_type:expr, $comm:ident, $stream:ident $(, $field:ident $(: $value:expr)?)*) => {
        Arguments { $($field $(: $value)?,)* ..Arguments::new(Collective::$collective, $data_type, $comm, $stream) }
    };
}

macro_rules! collectives {
    (
        @one $name:ident $collective:ident ($($buffer:ident),*) ($($number:ident),*)
        $submit:ident($($last:ident: $type:ty)?)
    ) => {
        with_twins! { -> Code:
            $name(
                $($buffer: usize,)* count: usize, data_type: c_int, $($number: c_int,)* comm: Handle, stream: usize,
                $($last: $type)?
            ) => call!($collective, data_type, comm, stream, count $(, $buffer)* $(, $number)*).$submit($($last)?);
        }
    };
    ($($name:ident $(, $configured:ident)?: $collective:ident $buffers:tt $numbers:tt;)*) => {$(
        collectives!(@one $name $collective $buffers $numbers submit());
        $(collectives!(@one $configured $collective $buffers $numbers submit_configured(config: *mut Head));)?
    )*};
}

macro_rules! refused {
    ($failure:expr => $($name:ident),*) => {
        with_twins! { -> Code: $($name() => refuse($failure);)* }
    };
}

fn refuse(failure: Failure) -> Result<()> {
    Err(failure)
}

type Counts = *const usize;

define!(twins ncclGetErrorString(code: c_int) -> *const c_char { outcome::describe(code) });
define!(twins ncclGetLastError(_: Handle) -> *const c_char { outcome::last_error() });

with_twins! { -> Code:
    ncclGetVersion(version: Out<c_int>) => answer(version, VERSION);
    ncclGetUniqueId(id: Out<RawId>) => init::unique_id(id);
    ncclSetEncryption(config: *mut Head) => config::check_encryption(config);

    ncclCommInitRank(comm: Option<Place>, ranks: c_int, id: RawId, rank: c_int)
        => init::init_rank(comm, [rank, ranks], (&id, 1), null_mut(), null_mut());
    ncclCommInitRankConfig(comm: Option<Place>, ranks: c_int, id: RawId, rank: c_int, config: *mut Head)
        => init::init_rank(comm, [rank, ranks], (&id, 1), config, null_mut());
    ncclCommInitRankScalable(
        comm: Option<Place>, ranks: c_int, rank: c_int, id_count: c_int, ids: *const RawId, config: *mut Head
    ) => init::init_rank(comm, [rank, ranks], (ids, id_count), config, null_mut());
    ncclCommInitAll(comms: *const AtomicUsize, ranks: c_int, devices: *const c_int)
        => init::init_all(comms, ranks, devices);
    ncclCommSplit(comm: Handle, colour: c_int, key: c_int, new: Option<Place>, config: *mut Head)
        => init::split(comm, colour, key, new, config);
    ncclCommShrink(
        comm: Handle, excluded: *const c_int, count: c_int, new: Option<Place>, config: *mut Head, flags: c_int
    ) => recovery::shrink(comm, Some((excluded, count)), new, config, flags);
    ncclCommGetUniqueId(comm: Handle, id: Out<RawId>) => recovery::unique_id(comm, id);
    ncclCommGrow(comm: Handle, ranks: c_int, id: *const RawId, rank: c_int, new: Option<Place>, config: *mut Head)
        => recovery::grow(comm, [rank, ranks], id, new, config);
    ncclCommRevoke(comm: Handle, flags: c_int) => recovery::revoke(comm, flags);

    ncclCommFinalize(comm: Handle) => ending::finalize(comm);
    ncclCommDestroy(comm: Handle) => ending::destroy(comm);
    ncclCommAbort(comm: Handle) => ending::abort(comm);
    ncclCommSuspend(comm: Handle, flags: c_int) => suspension::suspend(comm, flags);
    ncclCommResume(comm: Handle) => suspension::resume(comm);
    ncclCommMemStats(comm: Handle, statistic: c_int, value: Out<u64>)
        => suspension::memory_statistic(comm, statistic, value);

    ncclCommGetAsyncError(comm: Handle, error: Out<Code>) => queries::async_error(comm, error);
    ncclCommCount(comm: Handle, count: Out<c_int>) => queries::number(comm, count, |seat, _| seat.ranks);
    ncclCommUserRank(comm: Handle, rank: Out<c_int>) => queries::number(comm, rank, |seat, _| seat.rank);
    ncclCommCuDevice(comm: Handle, number: Out<c_int>) => queries::number(comm, number, |_, device| device.ordinal());

    ncclMemAlloc(pointer: Out<usize>, bytes: usize) => memory::allocate(pointer, bytes);
    ncclMemFree(address: usize) => memory::free(address);
    ncclCommRegister(comm: Handle, address: usize, bytes: usize, handle: Out<usize>)
        => memory::register(comm, address, bytes, handle);
    ncclCommDeregister(comm: Handle, handle: usize) => memory::deregister(comm, handle);

    ncclRedOpCreatePreMulSum(op: Out<c_int>, scalar: *const u8, data_type: c_int, residence: c_int, comm: Handle)
        => operations::create(op, scalar, data_type, residence, comm);
    ncclRedOpDestroy(op: c_int, comm: Handle) => operations::destroy(op, comm);

    ncclGroupStart() => group::start();
    ncclGroupEnd() => group::end();
    ncclGroupSimulateEnd(info: *mut Head) => group::simulate_end(info);

    ncclBcast(buffer: usize, count: usize, data_type: c_int, root: c_int, comm: Handle, stream: usize)
        => call!(Broadcast, data_type, comm, stream, input: buffer, output: buffer, count, root).submit();
}

collectives! {
    ncclAllReduce, ncclAllReduceConfig: AllReduce(input, output)(op);
    ncclBroadcast, ncclBroadcastConfig: Broadcast(input, output)(root);
    ncclReduce, ncclReduceConfig: Reduce(input, output)(op, root);
    ncclAllGather, ncclAllGatherConfig: AllGather(input, output)();
    ncclReduceScatter, ncclReduceScatterConfig: ReduceScatter(input, output)(op);
    ncclAlltoAll, ncclAlltoAllConfig: AllToAll(input, output)();
    ncclGather, ncclGatherConfig: Gather(input, output)(root);
    ncclScatter, ncclScatterConfig: Scatter(input, output)(root);
    ncclSend: Send(input)(root);
    ncclRecv: Recv(output)(root);
}

// RCCL's additions.

macro_rules! all_to_all_v {
    ($($name:ident),*) => {$(with_twins! { -> Code:
        $name(
            input: usize, sent: Counts, from: Counts, output: usize, received: Counts, to: Counts,
            data_type: c_int, comm: Handle, stream: usize
        ) => call!(AllToAll, data_type, comm, stream, input, output)
            .submit_uneven(Listed(sent, from), Listed(received, to));
    })*};
}

all_to_all_v!(ncclAllToAllv, ncclAlltoAllv);
collectives! { ncclAllToAll: AllToAll(input, output)(); }
with_twins! { -> Code:
    ncclAllReduceWithBias(
        input: usize, output: usize, count: usize, data_type: c_int, op: c_int, comm: Handle, stream: usize, bias: usize
    ) => call!(AllReduce, data_type, comm, stream, input, output, count, op).submit_with_bias(bias);
}
// `ncclCommDump(ncclComm_t, std::unordered_map<std::string, std::string>&)`, to which RCCL adds no entry either.
define!(
    concat!(
        "_Z12ncclCommDumpP8ncclCommRSt13unordered_mapINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES7_",
        "St4hashIS7_ESt8equal_toIS7_ESaISt4pairIKS7_S7_EEE"
    );
    (comm: Handle) -> Code { guarded!(ncclCommDump, comm.comm().map(drop)) }
);

// What needs symmetric memory.

with_twins! { -> Code:
    ncclCommQueryProperties(comm: Handle, properties: *mut Head) => device_api::properties(comm, properties);
    ncclCommWindowRegister(comm: Handle, address: usize, bytes: usize, window: Out<usize>)
        => device_api::register_window(comm, address, bytes, window);
    ncclCommWindowDeregister(comm: Handle, window: usize) => device_api::deregister_window(comm, window);
    ncclWinGetUserPtr(comm: Handle, _: usize, pointer: Out<usize>) => comm.comm().and_then(|_| answer(pointer, 0));
    ncclDevCommCreate(comm: Handle, requirements: usize) => device_api::create(comm, requirements);
    ncclDevCommDestroy(comm: Handle, device_comm: usize) => device_api::destroy(comm, device_comm);
    ncclPutSignal(
        _: usize, _: usize, _: c_int, _: c_int, _: usize, _: usize, _: c_int, _: c_int, _: c_uint, comm: Handle
    ) => device_api::one_sided(comm);
    ncclSignal(_: c_int, _: c_int, _: c_int, _: c_uint, comm: Handle) => device_api::one_sided(comm);
    ncclWaitSignal(_: c_int, _: usize, comm: Handle) => device_api::one_sided(comm);
}
with_twins! { -> Team:
    ncclTeamWorld(comm: Handle) => device_api::world(comm);
    ncclTeamLsa(comm: Handle) => device_api::local(comm);
    ncclTeamRail(comm: Handle) => device_api::rail(comm);
    ncclTeamCft(comm: Handle) => device_api::alone(comm);
    ncclTeamCftMultimem(comm: Handle) => device_api::alone(comm);
}
with_twins! { -> c_int:
    ncclTeamRankToWorld(comm: Handle, team: Team, rank: c_int) => device_api::rank_in(device_api::world(comm), team, rank);
    ncclTeamRankToLsa(comm: Handle, team: Team, rank: c_int) => device_api::rank_in(device_api::local(comm), team, rank);
}
define!(twins ncclLLA2ACalcSlots(elements: c_int, element_bytes: c_int) -> c_int {
    elements.wrapping_mul(element_bytes.wrapping_add(7) / 8)
});
refused!(no_window() =>
    ncclGetLsaDevicePointer, ncclGetLsaMultimemDevicePointer, ncclGetMultimemDevicePointer, ncclGetPeerDevicePointer,
    ncclGetCftDeviceLeInfo, ncclGetMultimemDeviceLeInfo, ncclGetPeerDeviceLeInfo
);
refused!(no_device_api() =>
    ncclGinBarrierCreateRequirement, ncclGinInboxA2ACreateRequirement, ncclGinOutboxCreateRequirement,
    ncclLLA2ACreateRequirement, ncclLsaBarrierCreateRequirement
);

// NCCL's registry of parameters, which is empty here, and its log, of which there is none.

with_twins! { -> Code:
    ncclParamGetAllParameterKeys(keys: Out<usize>, count: Out<c_int>) => answer(keys, 0).and(answer(count, 0));
}
refused!(invalid("anyccl has no such parameter") =>
    ncclParamBind, ncclParamGet, ncclParamGetParameter, ncclParamGetStr, ncclParamGetI8, ncclParamGetI16,
    ncclParamGetI32, ncclParamGetI64, ncclParamGetU8, ncclParamGetU16, ncclParamGetU32, ncclParamGetU64
);
define!(twins ncclParamDumpAll() -> () {});
define!(twins ncclResetDebugInit() -> () { let _: Code = guard("ncclResetDebugInit", config::restart_log); });
define!("ncclResetDebugInitInternal"; () -> () { let _: Code = guard("ncclResetDebugInit", config::restart_log); });

with_twins! { -> Code:
    mscclLoadAlgo(path: *const c_char, plan: Out<'_, c_int>, rank: c_int) => plans::load(path, plan, rank);
    mscclUnloadAlgo(plan: c_int) => plans::unload(plan);
    mscclRunAlgo(
        input: usize, _input_counts: usize, _input_offsets: usize,
        output: usize, _output_counts: usize, _output_offsets: usize,
        count: usize, data_type: c_int, root: c_int, _peer: c_int, op: c_int, plan: c_int, comm: Handle, stream: usize
    ) => {
        let arguments = Arguments::new(Collective::AllReduce, data_type, comm, stream);
        plans::run(Arguments { input, output, count, op, root, ..arguments }, plan)
    };
}

extensions! {
    anycclCommInitRank(comm: Option<Place>, ranks: c_int, id: RawId, rank: c_int, config: *mut Head, options: *mut Head)
        => init::init_rank(comm, [rank, ranks], (&id, 1), config, options);
    anycclCommBackend(comm: Handle, name: Out<*const c_char>) => queries::backend(comm, name);
    anycclCommShrinkToSurvivors(comm: Handle, new: Option<Place>, config: *mut Head)
        => recovery::shrink(comm, None, new, config, 0);
    anycclCommFormerRanks(comm: Handle, ranks: *mut c_int) => recovery::former_ranks(comm, ranks);
    anycclBarrier(comm: Handle, stream: usize) => call!(Barrier, 0, comm, stream).submit();
    anycclAllGatherV(
        input: usize, output: usize, counts: Counts, to: Counts, data_type: c_int, comm: Handle, stream: usize
    ) => call!(AllGather, data_type, comm, stream, input, output).submit_uneven(Own, Listed(counts, to));
    anycclReduceScatterV(
        input: usize, output: usize, counts: Counts, from: Counts, data_type: c_int, op: c_int,
        comm: Handle, stream: usize
    ) => call!(ReduceScatter, data_type, comm, stream, input, output, op).submit_uneven(Listed(counts, from), Own);
}
