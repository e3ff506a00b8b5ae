use crate::{DataType, bf16, f16};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that has a [`DataType`].
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    const DATA_TYPE: DataType;
}

macro_rules! elements {
    ($($type:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DATA_TYPE: DataType = DataType::$variant;
        }
    )*};
}

elements!(i8 => I8, u8 => U8, i32 => I32, u32 => U32, i64 => I64, u64 => U64);
elements!(f16 => F16, f32 => F32, f64 => F64, bf16 => Bf16);

macro_rules! bytes {
    ($($name:ident),*) => {$(
        #[doc = concat!("The bits of a [`DataType::", stringify!($name), "`].")]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub u8);

        elements!($name => $name);
    )*};
}

bytes!(E4M3, E5M2, E4M3Fnuz, E5M2Fnuz);
