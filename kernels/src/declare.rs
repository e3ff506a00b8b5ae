//! Macros that declare an item in Rust and remember its C++ spelling, so that the two cannot drift apart.

/// How C++ declares a member of this type.
pub(crate) trait Member {
    fn declare(name: &str) -> String;
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        impl Member for $type {
            fn declare(name: &str) -> String {
                format!("{} {name}", stringify!($type))
            }
        }
    )*};
}
integers!(u8 u16 u32 u64);

impl<T: Member, const N: usize> Member for [T; N] {
    fn declare(name: &str) -> String {
        T::declare(&format!("{name}[{N}]"))
    }
}

/// `MAX_RANKS` becomes `kMaxRanks`.
pub(crate) fn constant_name(name: &str) -> String {
    name.split('_').fold("k".to_owned(), |all, word| all + &word[..1] + &word[1..].to_lowercase())
}

/// Declares constants, enums and structs, and a function `header` that returns them as C++. There, each member's
/// offset is a constant too: `Status::kFaultAt` for `fault`.
macro_rules! shared {
    (
        constants { $($(#[$constant_doc:meta])* $constant:ident = $value:expr;)* }
        enums { $($(#[$enum_doc:meta])* $enum:ident { $($(#[$variant_doc:meta])* $variant:ident,)* })* }
        structs { $($(#[$doc:meta])* $struct:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })* }
    ) => {
        $($(#[$constant_doc])* pub const $constant: usize = $value;)*
        $(
            $(#[$enum_doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::NoUninit)]
            #[repr(u8)]
            pub enum $enum { $($(#[$variant_doc])* $variant,)* }

            impl $crate::declare::Member for $enum {
                fn declare(name: &str) -> String {
                    format!("{} {name}", stringify!($enum))
                }
            }

            // SAFETY: the first variant is zero.
            unsafe impl bytemuck::Zeroable for $enum {}
        )*
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, bytemuck::Zeroable)]
            #[repr(C)]
            pub struct $struct { $($(#[$field_doc])* pub $field: $type,)* }

            const _: () = assert!(size_of::<$struct>() == 0 $(+ size_of::<$type>())*, "padding must be spelt out");
            // SAFETY: it has no padding, as just asserted, and its fields are integers, enums and such structs.
            unsafe impl bytemuck::NoUninit for $struct {}

            impl $crate::declare::Member for $struct {
                fn declare(name: &str) -> String {
                    format!("{} {name}", stringify!($struct))
                }
            }
        )*

        /// The text of `abi.h`.
        pub fn header() -> String {
            use $crate::declare::{Member, constant_name};
            let mut text = String::from("// Generated from abi.rs.\n#pragma once\n#include \"base.h\"\n");
            text += "namespace anyccl {\n";
            $(text += &format!("constexpr u32 {} = {};\n", constant_name(stringify!($constant)), $constant);)*
            $(text += &format!("enum class {} : u8 {{ {} }};\n", stringify!($enum), stringify!($($variant),*));)*
            $(
                text += concat!("struct ", stringify!($struct), " {\n");
                $(text += &format!("  {};\n", <$type>::declare(stringify!($field)));)*
                $(text += &format!(
                    "  static constexpr u32 {}At = {};\n",
                    constant_name(&stringify!($field).to_uppercase()),
                    std::mem::offset_of!($struct, $field)
                );)*
                text += &format!("}};\nstatic_assert(sizeof({}) == {});\n", stringify!($struct), size_of::<$struct>());
            )*
            text + "}\n"
        }
    };
}
pub(crate) use shared;
