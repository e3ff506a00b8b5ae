use strum::{Display, EnumString, VariantArray};

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum DataType {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    Bf16,
    /// OCP's: no infinities, and up to 448.
    E4M3,
    /// OCP's: the upper half of an f16.
    E5M2,
    /// As on gfx942: no infinities, no negative zero, one NaN, and up to 240.
    E4M3Fnuz,
    /// Likewise, up to 57344.
    E5M2Fnuz,
}

impl DataType {
    pub const ALL: &[Self] = Self::VARIANTS;

    #[inline]
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::E4M3 | Self::E5M2 | Self::E4M3Fnuz | Self::E5M2Fnuz => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U8 | Self::I32 | Self::U32 | Self::I64 | Self::U64)
    }
}

/// How elements are combined. Integers wrap. 8-bit floats saturate where a finite result is too large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Op {
    Sum,
    Prod,
    /// Ignores a NaN unless all operands are NaN.
    Max,
    /// Likewise.
    Min,
    /// Integers are summed and then divided towards zero. Floats are scaled first, so the sum does not overflow.
    Avg,
}

impl Op {
    pub const ALL: &[Self] = Self::VARIANTS;
}

/// One number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    /// In the low bits.
    Bits(u64),
    /// An element at this address on the rank's device, which is read when the call runs.
    At(usize),
}

/// What a fold computes. It accumulates floats of under 32 bits in f32, and rounds once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
    /// For integers: the sum, divided by the work's scalar, which is the number of ranks and at least 2. For floats:
    /// the sum of each source times the work's scalar, which is an f32 or, for f64, an f64.
    Mean,
    /// The one source times the work's scalar, which is an element.
    Scale,
}

impl Reduction {
    pub const ALL: &[Self] = Self::VARIANTS;
}
