use strum::{Display, EnumString, VariantArray};

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum DataType {
    I32,
    I64,
    F16,
    F32,
    F64,
    Bf16,
}

impl DataType {
    pub const ALL: &[Self] = Self::VARIANTS;

    #[inline]
    pub const fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }
}

/// How elements are combined. Integers wrap. `Max` and `Min` ignore a NaN unless all operands are NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Op {
    Sum,
    Prod,
    Max,
    Min,
}

impl Op {
    pub const ALL: &[Self] = Self::VARIANTS;
}
