//! `ncclRedOp_t`: the built-in operations, and above them the handles of pre-multiplied sums.

use std::collections::BTreeMap;
use std::ffi::c_int;

use anyccl::raw::Scalar;
use anyccl::{DataType, Op};
use parking_lot::RwLock;

use crate::handles::Handle;
use crate::outcome::{Failure, Result, invalid};
use crate::values::{Out, required};

const BUILT_IN: [Op; 5] = [Op::Sum, Op::Prod, Op::Max, Op::Min, Op::Avg];

struct PreMultiplied {
    comm: Handle,
    data_type: DataType,
    factor: Scalar,
}

struct Created {
    last: c_int,
    by_number: BTreeMap<c_int, PreMultiplied>,
}

static CREATED: RwLock<Created> = RwLock::new(Created { last: 0, by_number: BTreeMap::new() });

#[inline(always)]
pub fn look_up(number: c_int, data_type: DataType, comm: Handle) -> Result<(Op, Option<Scalar>)> {
    match BUILT_IN.get(number as usize) {
        Some(&op) => Ok((op, None)),
        None => Ok((Op::Sum, Some(factor(number, data_type, comm)?))),
    }
}

#[inline(never)]
fn factor(number: c_int, data_type: DataType, comm: Handle) -> Result<Scalar> {
    match CREATED.read().by_number.get(&number).filter(|sum| sum.comm == comm) {
        Some(sum) if sum.data_type == data_type => Ok(sum.factor),
        Some(sum) => Err(invalid(format_args!("the pre-multiplied sum is for {}, not {data_type}", sum.data_type))),
        None => Err(unknown(number)),
    }
}

fn unknown(number: c_int) -> Failure {
    invalid(format_args!("this communicator has no reduction operation {number}"))
}

pub fn forget(comm: Handle) {
    CREATED.write().by_number.retain(|_, sum| sum.comm != comm);
}

pub unsafe fn create(
    op: Out<'_, c_int>,
    scalar: *const u8,
    data_type: c_int,
    residence: c_int,
    comm: Handle,
) -> Result<()> {
    let data_type = comm.comm()?.ready()?.types.get(data_type)?;
    let result = required(op, "op")?;
    let factor = match residence {
        _ if scalar.is_null() => return Err(invalid("scalar is NULL")),
        0 => Scalar::At(scalar as usize),
        1 => {
            let mut bits = [0; 8];
            // SAFETY: it points to an element on the host.
            unsafe { scalar.copy_to(bits.as_mut_ptr(), data_type.bytes()) };
            Scalar::Bits(u64::from_le_bytes(bits))
        }
        _ => return Err(invalid(format_args!("there is no scalar residence {residence}"))),
    };
    let Created { last, by_number } = &mut *CREATED.write();
    while *last < BUILT_IN.len() as c_int || by_number.contains_key(last) {
        *last = last.checked_add(1).unwrap_or(0);
    }
    by_number.insert(*result.write(*last), PreMultiplied { comm, data_type, factor });
    // A stale handle then stays unknown for as long as can be.
    *last = last.checked_add(1).unwrap_or(0);
    Ok(())
}

pub fn destroy(op: c_int, comm: Handle) -> Result<()> {
    comm.comm()?;
    let destroyed = CREATED.write().by_number.extract_if(op..=op, |_, sum| sum.comm == comm).next();
    destroyed.map(drop).ok_or_else(|| unknown(op))
}
