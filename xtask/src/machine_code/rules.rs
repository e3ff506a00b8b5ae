//! What the machine code of either vendor has to be like.

use super::code::{Code, Direction::*, Function, KERNEL, Operation, Operation::*};

/// The loops that move whole packs.
const BANDWIDTH_LOOP: &str = "foldPacks";
const MIN_LOADS_IN_FLIGHT: usize = 4;
/// Its elements grow fourfold in registers, which leaves room for half as many packs.
const NARROWEST_FLOAT: &str = "Fp8";
/// Room for the registers that calls save, and far too little for a copy of the kernel's parameter.
const MAX_STACK_BYTES: u32 = 384;

pub fn violations(code: &Code) -> Vec<String> {
    let mut found = Vec::new();
    for name in [KERNEL, BANDWIDTH_LOOP] {
        if !code.functions.iter().any(|function| function.name.contains(name)) {
            found.push(format!("no function is called {name}"));
        }
    }
    if code.stack_bytes > MAX_STACK_BYTES {
        found.push(format!("{KERNEL} needs more than {MAX_STACK_BYTES} bytes of stack"));
    }
    for function in &code.functions {
        found.extend(faults(code, function).map(|fault| format!("{} {fault}", function.name)));
    }
    found
}

/// The table is in an image exactly if it was asked for.
pub fn dispatch(image: &[u8], indirect: bool) -> Option<String> {
    let has_table = String::from_utf8_lossy(image).contains("kFoldTable");
    (has_table != indirect).then(|| format!("kFoldTable is {}", if has_table { "present" } else { "missing" }))
}

fn faults(code: &Code, Function { name, operations }: &Function) -> impl Iterator<Item = &'static str> {
    // Besides the entry points there are only fold loops, and all that those touch may be another device's.
    let (is_fold, is_bandwidth_loop) = (!name.starts_with("anyccl_"), name.contains(BANDWIDTH_LOOP));
    let has = |wanted: fn(&Operation) -> bool| operations.iter().any(wanted);
    let must_release = name == KERNEL && code.has_release_instruction;
    let min_loads = if name.contains(NARROWEST_FLOAT) { MIN_LOADS_IN_FLIGHT / 2 } else { MIN_LOADS_IN_FLIGHT };
    let faults = [
        (is_fold && has(|op| matches!(op, Access { system: false, .. })), "has an access below system scope"),
        (is_fold && spills(operations), "spills"),
        (
            is_bandwidth_loop && has(|op| matches!(op, Access { wide: false, .. })),
            "has an access narrower than 128 bits",
        ),
        (is_bandwidth_loop && loads_in_flight(operations) < min_loads, "has too few loads in flight"),
        (must_release && !has(|op| matches!(op, Fence | WriteBack)), "has no release at system scope"),
        (!waits_after_each(operations.iter(), WriteBack), "does not wait for its release before it goes on"),
        (!waits_after_each(operations.iter().rev(), BareBarrier), "enters a barrier with stores in flight"),
    ];
    faults.into_iter().filter_map(|(is_so, fault)| is_so.then_some(fault))
}

/// Whether the stack is used other than to save the caller's registers on entry and restore them on return.
fn spills(operations: &[Operation]) -> bool {
    operations.split_inclusive(|op| matches!(op, Branch | Return)).enumerate().any(|(index, stretch)| {
        (index > 0 && stretch.contains(&Stack(Store))) || (stretch.contains(&Stack(Load)) && !stretch.contains(&Return))
    })
}

fn loads_in_flight(operations: &[Operation]) -> usize {
    operations.split(|op| !matches!(op, Access { direction: Load, .. })).map(<[_]>::len).max().unwrap_or(0)
}

/// Whether, in this order of operations, each `trigger` meets a full wait before any store or branch.
fn waits_after_each<'a>(mut operations: impl Iterator<Item = &'a Operation>, trigger: Operation) -> bool {
    while operations.any(|op| *op == trigger) {
        let next = operations.find(|op| matches!(op, WaitForAll | Access { direction: Store, .. } | Branch | Return));
        if next != Some(&WaitForAll) {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::dispatch;

    #[test]
    fn the_wrong_dispatch_style_is_caught() {
        let (with, without) = (b"\xff_ZN6anycclL10kFoldTableE\0", b"\xffanyccl_run\0");
        assert!(dispatch(with, true).is_none() && dispatch(without, false).is_none());
        assert!(dispatch(with, false).is_some() && dispatch(without, true).is_some());
    }
}
