//! Has a C compiler hold the declarations against libfabric's headers.

use std::io::Write;
use std::process::{Command, Stdio};

use super::*;

pub enum Extent {
    Start,
    Whole,
}

pub struct Structure {
    pub name: &'static str,
    pub extent: Extent,
    pub bytes: usize,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub bytes: usize,
    pub c_type: String,
}

/// The type in C, with every pointer to data as `void *`.
pub trait CType {
    fn c_type() -> String;
}

macro_rules! plain_types {
    ($($type:ty $(, $target:ident)? => $c:literal;)*) => {$(
        impl<$($target)?> CType for $type {
            fn c_type() -> String {
                $c.into()
            }
        }
    )*};
}

plain_types! {
    () => "void"; i32 => "int"; u32 => "uint32_t"; u64 => "uint64_t"; isize => "ssize_t"; usize => "size_t";
    fid => "struct fid"; [Pointer; 8] => "void *[8]"; *mut T, T => "void *"; *const T, T => "void *";
}

macro_rules! function_types {
    ($($argument:ident)*) => {
        impl<R: CType, $($argument: CType),*> CType for unsafe extern "C" fn($($argument),*) -> R {
            fn c_type() -> String {
                let arguments: Vec<String> = vec![$($argument::c_type()),*];
                let list = if arguments.is_empty() { "void".into() } else { arguments.join(", ") };
                format!("{} (*)({list})", R::c_type())
            }
        }
        function_types!(@shorter $($argument)*);
    };
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { function_types!($($rest)*); };
}

function_types!(A B C D E F G H I);

fn compiler_complaints(statements: &str) -> String {
    let headers = ["fabric", "fi_cm", "fi_errno", "fi_rma", "fi_tagged"]
        .map(|name| format!("#include <rdma/{name}.h>\n"))
        .concat();
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-Wcast-function-type", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(compiler.stdin.take().unwrap(), "{headers}void check(void) {{\n{statements}}}\n").unwrap();
    String::from_utf8(compiler.wait_with_output().unwrap().stderr).unwrap()
}

fn holds(condition: String) -> String {
    format!("_Static_assert({condition}, \"\");\n")
}

fn has_signature(function: &str, c_type: &str) -> String {
    format!("(void)({c_type}){function};\n")
}

#[test]
fn the_declarations_match_the_headers() {
    let mut statements: String = CONSTANTS.iter().map(|(name, value)| holds(format!("{name} == {value}ull"))).collect();
    for Structure { name, extent, bytes, fields } in structures() {
        let relation = if matches!(extent, Extent::Whole) { "==" } else { ">=" };
        statements += &holds(format!("sizeof(struct {name}) {relation} {bytes}"));
        for Field { name: field, offset, bytes, c_type } in fields {
            let value = format!("((struct {name} *)0)->{field}");
            statements += &holds(format!("offsetof(struct {name}, {field}) == {offset} && sizeof({value}) == {bytes}"));
            if c_type.contains("(*)") {
                statements += &has_signature(&value, &c_type);
            }
        }
    }
    macro_rules! functions {
        ($($name:ident),*) => { $(statements += &has_signature(stringify!($name), &<$name>::c_type());)* };
    }
    functions!(fi_version, fi_getinfo, fi_dupinfo, fi_freeinfo, fi_fabric, fi_strerror);
    assert_eq!(compiler_complaints(&statements), "", "this needs libfabric's headers: Debian's libfabric-dev");
}

#[test]
fn a_wrong_signature_is_noticed() {
    assert!(compiler_complaints(&has_signature("fi_getinfo", &fi_fabric::c_type())).contains("cast-function-type"));
}
