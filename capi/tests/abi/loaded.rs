//! A communicator of a library that is loaded by its SONAME, and called as C calls it.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::ptr::null;

use anyccl::raw::{Call, Collective, Scalar};
use anyccl::{Algorithm, DataType, Device, Error, Op, Result};
use libloading::Library;

/// By their numbers in `nccl.h`.
pub const TYPES: [DataType; 12] = {
    use DataType::*;
    [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, E4M3, E5M2]
};
const OPERATIONS: [Op; 5] = [Op::Sum, Op::Prod, Op::Max, Op::Min, Op::Avg];
const UNSET: c_int = c_int::MIN;

#[repr(C)]
struct Id([u8; 128]);

/// `anycclOptions_t`.
#[repr(C)]
struct Options {
    size: usize,
    magic_and_version: [c_uint; 2],
    backend: *const c_char,
    algorithms: *const c_char,
    protocols: *const c_char,
    device: c_int,
    reproducible: c_int,
    others: [c_int; 2],
}

/// The arguments' types give the function's.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: they are those of the header, and the buffers are the caller's.
        let code = unsafe {
            let function: unsafe extern "C" fn($(call!(@infer $argument)),*) -> c_int =
                *$library.get(stringify!($name).as_bytes()).unwrap();
            function($($argument),*)
        };
        check($library, stringify!($name), code)
    }};
    (@infer $argument:expr) => { _ };
}

fn check(library: &Library, name: &str, code: c_int) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: that is its type, and it returns a string.
    let cause = unsafe {
        CStr::from_ptr(library.get::<unsafe extern "C" fn(usize) -> *const c_char>(b"ncclGetLastError").unwrap()(0))
    };
    Err(Error::InvalidUsage(format!("{name} returned {code}: {cause:?}")))
}

fn number_in<T: PartialEq>(all: &[T], value: T) -> c_int {
    all.iter().position(|known| *known == value).unwrap() as c_int
}

pub struct Comm<'a> {
    library: &'a Library,
    handle: usize,
}

impl<'a> Comm<'a> {
    /// At `NCCL_COMM_ID`.
    pub fn join(
        library: &'a Library,
        [rank, ranks]: [usize; 2],
        device: Device,
        algorithm: Option<Algorithm>,
        reproducible: bool,
    ) -> Result<Self> {
        let backend = CString::new(device.backend().to_string()).unwrap();
        let algorithm = algorithm.map(|algorithm| CString::new(algorithm.to_string()).unwrap());
        let options = Options {
            size: size_of::<Options>(),
            magic_and_version: [0xcafe_beef, 1],
            backend: backend.as_ptr(),
            algorithms: algorithm.as_ref().map_or(null(), |name| name.as_ptr()),
            protocols: null(),
            device: device.ordinal() as c_int,
            reproducible: reproducible.into(),
            others: [UNSET; 2],
        };
        let (mut id, mut handle, [rank, ranks]) = (Id([0; 128]), 0usize, [rank, ranks].map(|it| it as c_int));
        call!(library, ncclGetUniqueId(&raw mut id))?;
        call!(library, anycclCommInitRank(&raw mut handle, ranks, id, rank, null::<u8>(), &raw const options))?;
        Ok(Self { library, handle })
    }

    /// Several calls make a group.
    pub fn submit(&self, calls: &[Call], stream: usize) -> Result<()> {
        if let [call] = calls {
            return self.make(call, stream);
        }
        call!(self.library, ncclGroupStart())?;
        let made = calls.iter().try_for_each(|call| self.make(call, stream));
        made.and(call!(self.library, ncclGroupEnd()))
    }

    fn make(&self, &Call { shape, input, output, factor, .. }: &Call, stream: usize) -> Result<()> {
        let (library, comm, count, root) = (self.library, self.handle, shape.count, shape.root as c_int);
        let (data_type, mut op) = (number_in(&TYPES, shape.data_type), number_in(&OPERATIONS, shape.op));
        if let Some(factor) = &factor {
            let (address, residence): (usize, c_int) = match factor {
                Scalar::At(address) => (*address, 0),
                Scalar::Bits(bits) => (std::ptr::from_ref(bits) as usize, 1),
            };
            call!(library, ncclRedOpCreatePreMulSum(&raw mut op, address, data_type, residence, comm))?;
        }
        match shape.collective {
            Collective::AllReduce => call!(library, ncclAllReduce(input, output, count, data_type, op, comm, stream)),
            Collective::Broadcast => call!(library, ncclBroadcast(input, output, count, data_type, root, comm, stream)),
            Collective::Reduce => call!(library, ncclReduce(input, output, count, data_type, op, root, comm, stream)),
            Collective::AllGather => call!(library, ncclAllGather(input, output, count, data_type, comm, stream)),
            Collective::ReduceScatter => {
                call!(library, ncclReduceScatter(input, output, count, data_type, op, comm, stream))
            }
            Collective::AllToAll => call!(library, ncclAlltoAll(input, output, count, data_type, comm, stream)),
            Collective::Gather => call!(library, ncclGather(input, output, count, data_type, root, comm, stream)),
            Collective::Scatter => call!(library, ncclScatter(input, output, count, data_type, root, comm, stream)),
            Collective::Barrier => call!(library, anycclBarrier(comm, stream)),
            Collective::Send => call!(library, ncclSend(input, count, data_type, root, comm, stream)),
            Collective::Recv => call!(library, ncclRecv(output, count, data_type, root, comm, stream)),
        }?;
        factor.map_or(Ok(()), |_| call!(library, ncclRedOpDestroy(op, comm)))
    }

    pub fn destroy(self) -> Result<()> {
        call!(self.library, ncclCommFinalize(self.handle))?;
        call!(self.library, ncclCommDestroy(self.handle))
    }
}
