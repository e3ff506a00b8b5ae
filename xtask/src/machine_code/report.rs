//! The table in `docs/gpu.md`.

use super::code::Code;
use super::rules::{self, LOOPS};

pub fn heading() -> String {
    let loops = LOOPS.iter().map(|it| format!(" {} |", it.title)).collect::<String>();
    let titles = format!("| Build | Registers | Stack | Scalar spills | Shared | Blocks | Entry |{loops}");
    format!("{titles}\n|{}", "---|".repeat(titles.matches('|').count() - 1))
}

pub fn row(build: &str, code: &Code) -> String {
    let Code { registers, stack_bytes, scalar_spills, shared_bytes, .. } = code;
    let (blocks, entry) = (code.registers_for_blocks / registers, rules::loads_at_entry(code));
    let fewest = |it: &rules::Loop| {
        let functions = code.functions.iter().filter(|function| it.is(&function.name));
        functions.map(|function| rules::loads_in_flight(&function.operations)).min().unwrap_or(0)
    };
    let loops = LOOPS.iter().map(|it| format!(" {} |", fewest(it))).collect::<String>();
    format!("| {build} | {registers} | {stack_bytes} | {scalar_spills} | {shared_bytes} | {blocks} | {entry} |{loops}")
}
