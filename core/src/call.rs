use crate::{DataType, Error, Op, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Collective {
    AllReduce,
}

/// The part of a call that all ranks must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub collective: Collective,
    pub count: usize,
    pub data_type: DataType,
    pub op: Op,
}

impl Shape {
    #[inline]
    pub(crate) fn bytes(&self) -> Result<usize> {
        let bytes = self.count.checked_mul(self.data_type.bytes()).filter(|&bytes| bytes <= isize::MAX as usize);
        bytes.ok_or_else(|| invalid(format_args!("count {} of {} overflows", self.count, self.data_type)))
    }

    /// Travels with every message, after the executor has mixed in the call's sequence number.
    pub(crate) fn fingerprint(&self) -> u32 {
        let kinds = u64::from_le_bytes([self.collective as u8, self.data_type as u8, self.op as u8, 0, 0, 0, 0, 0]);
        let mix = |word: u64| (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mix(mix(mix(self.count as u64) ^ kinds)) >> 32) as u32
    }
}

/// One rank's call: a shape, and the addresses of its buffers.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub shape: Shape,
    pub input: usize,
    /// Equal to `input` for a call in place.
    pub output: usize,
}

impl Call {
    /// Returns the size of the buffers.
    #[inline]
    pub(crate) fn validate(&self) -> Result<usize> {
        let bytes = self.shape.bytes()?;
        if bytes == 0 {
            return Ok(0);
        }
        for (name, address) in [("input", self.input), ("output", self.output)] {
            if address == 0 {
                return Err(invalid(format_args!("the {name} buffer is NULL")));
            }
            if address.checked_add(bytes).is_none() {
                return Err(invalid(format_args!("{bytes} bytes from the {name} address {address:#x} overflow")));
            }
        }
        let distance = self.input.abs_diff(self.output);
        if distance != 0 && distance < bytes {
            return Err(invalid(format_args!(
                "input and output overlap partly: they have {bytes} bytes each and start {distance} bytes apart"
            )));
        }
        Ok(bytes)
    }
}

#[cold]
fn invalid(cause: std::fmt::Arguments<'_>) -> Error {
    Error::InvalidArgument(cause.to_string())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn nearby_shapes_have_distinct_fingerprints() {
        let mut seen = HashSet::new();
        for count in (1..300).chain((9..40).map(|shift| 1 << shift)) {
            for &data_type in DataType::ALL {
                for &op in Op::ALL {
                    assert!(
                        seen.insert(Shape { collective: Collective::AllReduce, count, data_type, op }.fingerprint())
                    );
                }
            }
        }
    }
}
