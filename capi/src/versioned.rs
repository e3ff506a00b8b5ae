//! Structs that start with their size, a magic number and their version, and grow at the end.

use crate::outcome::{Result, invalid};

pub const MAGIC: u32 = 0xcafe_beef;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head {
    size: usize,
    magic: u32,
    version: u32,
}

/// Its offset, and the first version that has it. An older struct may have padding there.
#[derive(Clone, Copy)]
pub struct Field(pub usize, pub u32);

pub struct Versioned {
    start: *mut u8,
    head: Head,
}

impl Versioned {
    /// `None` for NULL.
    ///
    /// # Safety
    /// It must be NULL, or be as long as it says and outlive the result.
    pub unsafe fn new(pointer: *mut Head, magic: u32, initializer: &str) -> Result<Option<Self>> {
        // SAFETY: passed on from the caller.
        match unsafe { pointer.as_ref() } {
            Some(head) if head.magic != magic || head.size < size_of::<Head>() => {
                Err(invalid(format_args!("the struct was not initialised with {initializer}")))
            }
            head => Ok(head.map(|&head| Self { start: pointer.cast(), head })),
        }
    }

    fn place<T>(&self, Field(offset, since): Field) -> Option<*mut T> {
        let is_there = offset + size_of::<T>() <= self.head.size && since <= self.head.version;
        is_there.then(|| self.start.wrapping_add(offset).cast())
    }

    /// # Safety
    /// The field must have this type.
    pub unsafe fn get<T>(&self, field: Field) -> Option<T> {
        // SAFETY: it lies within the struct.
        self.place::<T>(field).map(|place| unsafe { place.read() })
    }

    /// Does nothing if the struct is too old for the field.
    ///
    /// # Safety
    /// The field must have this type, and the struct be writable.
    pub unsafe fn set<T>(&self, field: Field, value: T) {
        if let Some(place) = self.place::<T>(field) {
            // SAFETY: it lies within the struct.
            unsafe { place.write(value) }
        }
    }
}
