//! What the machine code of either vendor has to be like.

use super::code::{Code, Direction::*, Function, KERNEL, Operation, Operation::*};

/// The loops that move whole packs.
const BANDWIDTH_LOOP: &str = "foldPacks";

/// A fold loop, which is compiled for several types.
pub struct Loop {
    pub title: &'static str,
    /// What the names of its functions contain, and what they do not.
    names: (&'static [&'static str], &'static [&'static str]),
    /// Of 128 bits, in flight in a thread.
    least_loads: usize,
}

pub const LOOPS: [Loop; 7] = [
    Loop { title: "Copy", names: (&[BANDWIDTH_LOOP, "Raw"], &[]), least_loads: 8 },
    Loop { title: "Few sources", names: (&[BANDWIDTH_LOOP], &["Raw", "Across", "Fp8"]), least_loads: 4 },
    // Its elements grow fourfold in registers, which leaves room for half as many packs.
    Loop { title: "Few, fp8", names: (&[BANDWIDTH_LOOP, "Fp8"], &["Across"]), least_loads: 2 },
    Loop { title: "Many sources", names: (&["foldPacksAcross"], &[]), least_loads: 8 },
    Loop { title: "Flagged copy", names: (&["foldFlagged", "Raw"], &[]), least_loads: 4 },
    Loop { title: "LL", names: (&["foldFlagged", "Packets"], &["Raw"]), least_loads: 8 },
    Loop { title: "LL128", names: (&["foldFlagged", "Lines"], &["Raw"]), least_loads: 8 },
];

impl Loop {
    pub fn is(&self, function: &str) -> bool {
        let has = |part: &&str| function.contains(part);
        self.names.0.iter().all(has) && !self.names.1.iter().any(has)
    }
}

/// Program, team, counters, credit, two notices, fault, sequence and order.
const LOADS_OF_STATE: usize = 9;
const MAX_SCALAR_SPILLS: u32 = 100;
/// Room for the registers that calls save, and far too little for a copy of the kernel's parameter.
const MAX_STACK_BYTES: u32 = 384;

pub fn violations(code: &Code) -> Vec<String> {
    let mut found = Vec::new();
    for missing in LOOPS.iter().filter(|it| !code.functions.iter().any(|function| it.is(&function.name))) {
        found.push(format!("no function is the loop \"{}\"", missing.title));
    }
    if loads_at_entry(code) < LOADS_OF_STATE {
        found.push(format!("{KERNEL} does not load its state in one trip"));
    }
    if code.scalar_spills > MAX_SCALAR_SPILLS {
        found.push(format!("{KERNEL} spills more than {MAX_SCALAR_SPILLS} scalar registers"));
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
    let least_loads = LOOPS.iter().find(|it| it.is(name)).map_or(0, |it| it.least_loads);
    let acquires_alone = |pair: &[Operation]| pair[1] == Invalidate && !matches!(pair[0], Fence | SequentialFence);
    let faults = [
        (is_fold && has(|op| matches!(op, Access { system: false, .. })), "has an access below system scope"),
        (is_fold && spills(operations), "spills"),
        (
            is_bandwidth_loop && has(|op| matches!(op, Access { wide: false, .. })),
            "has an access narrower than 128 bits",
        ),
        (loads_in_flight(operations) < least_loads, "has too few loads in flight"),
        (must_release && !has(|op| matches!(op, Fence | WriteBack)), "has no release at system scope"),
        (
            name == KERNEL && has(|op| *op == Fence) && !operations.windows(2).any(acquires_alone),
            "acquires only by fences",
        ),
        (count_unawaited(operations.iter(), WriteBack) > 0, "does not wait for its release before it goes on"),
        // One is the light barrier.
        (count_unawaited(operations.iter().rev(), BareBarrier) > 1, "enters a barrier with stores in flight"),
    ];
    faults.into_iter().filter_map(|(is_so, fault)| is_so.then_some(fault))
}

/// Whether the stack is used other than to save the caller's registers on entry and restore them on return.
fn spills(operations: &[Operation]) -> bool {
    operations.split_inclusive(|op| matches!(op, Branch | Return)).enumerate().any(|(index, stretch)| {
        (index > 0 && stretch.contains(&Stack(Store))) || (stretch.contains(&Stack(Load)) && !stretch.contains(&Return))
    })
}

/// The most of 128 bits that follow each other with no wait between.
pub fn loads_in_flight(operations: &[Operation]) -> usize {
    let stretches = operations.split(|op| matches!(op, Wait | WaitForAll | Access { direction: Store, .. } | Return));
    let is_wide_load = |op: &&Operation| matches!(op, Access { direction: Load, wide: true, .. });
    stretches.map(|stretch| stretch.iter().filter(is_wide_load).count()).max().unwrap_or(0)
}

/// Those that the kernel makes before its first wait.
pub fn loads_at_entry(code: &Code) -> usize {
    let kernel = code.functions.iter().filter(|function| function.name == KERNEL).flat_map(|it| &it.operations);
    let before = kernel.take_while(|op| !matches!(op, Wait | WaitForAll));
    before.filter(|op| matches!(op, Access { direction: Load, .. } | Atomic)).count()
}

/// How often, in this order of operations, a `trigger` meets a store or a branch before a full wait.
fn count_unawaited<'a>(mut operations: impl Iterator<Item = &'a Operation>, trigger: Operation) -> usize {
    let mut count = 0;
    while operations.any(|op| *op == trigger) {
        let next = operations.find(|op| matches!(op, WaitForAll | Access { direction: Store, .. } | Branch | Return));
        count += usize::from(next != Some(&WaitForAll));
    }
    count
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
