//! NCCL's numbers, and C's pointers.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;

use anyccl::{DataType, Device};

use crate::outcome::{Result, invalid};

/// The version of NCCL whose ABI this is.
pub const VERSION: c_int = 23207;

/// The data types, by their numbers.
pub struct Types([DataType; 12]);

impl Types {
    /// On gfx942 and its forerunners, RCCL's 8-bit floats are those of the hardware.
    pub fn of(device: Device) -> Self {
        use DataType::*;
        let is_fnuz = device.description().is_some_and(|gpu| gpu.architecture.starts_with("gfx94"));
        let [e4m3, e5m2] = if is_fnuz { [E4M3Fnuz, E5M2Fnuz] } else { [E4M3, E5M2] };
        Self([I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, e4m3, e5m2])
    }

    #[inline(always)]
    pub fn get(&self, number: c_int) -> Result<DataType> {
        self.0.get(number as usize).copied().ok_or_else(move || invalid(format_args!("there is no data type {number}")))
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
