//! NCCL's numbers for types and operations.

use std::ffi::c_int;

use anyccl::{DataType, Op, Result};

use crate::outcome::invalid;

#[inline]
pub fn data_type(number: c_int) -> Result<DataType> {
    match number {
        2 => Ok(DataType::I32),
        4 => Ok(DataType::I64),
        6 => Ok(DataType::F16),
        7 => Ok(DataType::F32),
        8 => Ok(DataType::F64),
        9 => Ok(DataType::Bf16),
        _ => Err(invalid(format!("there is no data type {number}"))),
    }
}

#[inline]
pub fn op(number: c_int) -> Result<Op> {
    match number {
        0 => Ok(Op::Sum),
        1 => Ok(Op::Prod),
        2 => Ok(Op::Max),
        3 => Ok(Op::Min),
        _ => Err(invalid(format!("there is no reduction operation {number}"))),
    }
}

pub fn natural(number: c_int, name: &str) -> Result<usize> {
    number.try_into().map_err(|_| invalid(format!("{name} is {number}")))
}
