//! NCCL's numbers.

use std::ffi::c_int;

use anyccl::{DataType, Result};

use crate::outcome::invalid;

#[inline]
pub fn data_type(number: c_int) -> Result<DataType> {
    use DataType::*;
    const TYPES: [DataType; 12] = [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, E4M3, E5M2];
    TYPES.get(number as usize).copied().ok_or_else(|| invalid(format!("there is no data type {number}")))
}

#[inline]
pub fn natural(number: c_int, name: &str) -> Result<usize> {
    number.try_into().map_err(|_| invalid(format!("{name} is {number}")))
}
