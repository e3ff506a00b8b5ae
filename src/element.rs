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

elements!(i32 => I32, i64 => I64, f16 => F16, f32 => F32, f64 => F64, bf16 => Bf16);
