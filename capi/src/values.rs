//! NCCL's numbers, and C's pointers.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;

use anyccl::{Communicator, DataType};

use crate::outcome::{Result, invalid, misuse};

/// The version of NCCL whose ABI this is.
pub const VERSION: c_int = 23207;

/// The data types, by their numbers. `None` where the ranks mean different formats.
pub struct Types([Option<DataType>; 12]);

impl Types {
    /// On gfx942 and its forerunners, RCCL's 8-bit floats are those of the hardware.
    pub fn of(communicator: &Communicator) -> Self {
        use DataType::*;
        let is_fnuz = |rank| communicator.architecture_of(rank).is_some_and(|name| name.starts_with("gfx94"));
        let [e4m3, e5m2] = if is_fnuz(0) { [E4M3Fnuz, E5M2Fnuz] } else { [E4M3, E5M2] };
        let ranks_agree = (1..communicator.ranks()).all(|rank| is_fnuz(rank) == is_fnuz(0));
        let types = [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, e4m3, e5m2];
        Self(types.map(|it| Some(it).filter(|_| ranks_agree || (it != e4m3 && it != e5m2))))
    }

    #[inline(always)]
    pub fn get(&self, number: c_int) -> Result<DataType> {
        match self.0.get(number as usize) {
            Some(&Some(data_type)) => Ok(data_type),
            Some(None) => Err(misuse(
                "8-bit floats are FNUZ on this communicator's gfx942 ranks and OCP on the others; use a wider type",
            )),
            None => Err(invalid(format_args!("there is no data type {number}"))),
        }
    }
}

#[inline(always)]
pub fn natural(number: c_int, name: &str) -> Result<usize> {
    number.try_into().map_err(move |_| invalid(format_args!("{name} is {number}")))
}

/// Where a result goes.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| invalid(format_args!("{name} is NULL")))
}

pub fn answer<T>(place: Out<'_, T>, value: T) -> Result<()> {
    required(place, "the pointer for the result")?.write(value);
    Ok(())
}

/// # Safety
/// It must be NULL, or point to `len` values.
pub unsafe fn array<'a, T>(pointer: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    // SAFETY: passed on from the caller.
    required((!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, len) }), name)
}

/// `None` for NULL and for an empty string.
///
/// # Safety
/// It must be NULL or a C string.
pub unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: passed on from the caller.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    (!text.is_empty()).then(|| text.to_string_lossy().into_owned())
}
