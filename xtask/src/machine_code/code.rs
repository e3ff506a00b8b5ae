//! Machine code, reduced to what the rules ask about and to terms that fit both vendors.

pub const KERNEL: &str = "anyccl_run";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Load,
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// To global memory. `wide` is 128 bits; `system` is the scope that other devices and the host share.
    Access {
        direction: Direction,
        wide: bool,
        system: bool,
    },
    Stack(Direction),
    Atomic,
    /// A fence at system scope that is complete before the next instruction.
    Fence,
    /// One that also orders stores before loads.
    SequentialFence,
    /// Drops what a cache holds, which acquires. On NVIDIA, each fence ends in one.
    Invalidate,
    /// Starts a release at system scope, which is complete only after [`Operation::WaitForAll`].
    WriteBack,
    /// Waits for some of the warp's accesses to global memory.
    Wait,
    WaitForAll,
    /// A block barrier that does not itself wait for accesses.
    BareBarrier,
    Branch,
    Return,
}

pub struct Function {
    pub name: String,
    pub operations: Vec<Operation>,
}

pub struct Code {
    pub functions: Vec<Function>,
    /// Whether a release takes an instruction of its own. Where it does not, it is only a wait.
    pub has_release_instruction: bool,
    /// Per thread of [`KERNEL`].
    pub registers: u32,
    pub stack_bytes: u32,
    /// To lanes of vector registers, on AMD.
    pub scalar_spills: u32,
    pub shared_bytes: u32,
    /// What a multiprocessor has, for each thread of a full block.
    pub registers_for_blocks: u32,
}

/// Splits a listing into functions: `heading` finds the name in a line that starts one.
pub fn functions<Operations: IntoIterator<Item = Operation>>(
    listing: &str,
    heading: impl Fn(&str) -> Option<&str>,
    mut decode: impl FnMut(&str) -> Operations,
) -> Vec<Function> {
    let mut functions = Vec::new();
    for line in listing.lines().map(str::trim) {
        if let Some(name) = heading(line) {
            functions.push(Function { name: name.into(), operations: Vec::new() });
        } else if let Some(function) = functions.last_mut() {
            function.operations.extend(decode(line));
        }
    }
    functions
}
