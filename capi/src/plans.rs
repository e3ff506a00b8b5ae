//! The plans that `mscclLoadAlgo` has loaded.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use anyccl::Plan;
use anyccl::raw::{Call, Shape};
use parking_lot::RwLock;

use crate::collectives::Arguments;
use crate::fork;
use crate::group;
use crate::outcome::{Code, Failure, Result, invalid, misuse};
use crate::values::{Out, natural, required};

struct Table {
    /// No handle is given twice, so a stale one is recognised.
    last: c_int,
    plans: BTreeMap<c_int, Plan>,
}

static TABLE: RwLock<Table> = RwLock::new(Table { last: 0, plans: BTreeMap::new() });

fn unknown(handle: c_int) -> Failure {
    invalid(format_args!("{handle} is not a plan, or has been unloaded"))
}

/// A handle serves every rank of the process.
pub unsafe fn load(path: *const c_char, handle: Out<'_, c_int>, rank: c_int) -> Result<Code> {
    fork::check()?;
    let handle = required(handle, "the pointer for the handle")?;
    let path = required((!path.is_null()).then_some(path), "the path")?;
    // SAFETY: the caller's string.
    let plan = Plan::load(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes())).map_err(invalid)?;
    if natural(rank, "the rank")? >= plan.terms().ranks() {
        return Err(invalid(format_args!("rank {rank} is not among the plan's {} ranks", plan.terms().ranks())));
    }
    let Table { last, plans } = &mut *TABLE.write();
    *last = last.checked_add(1).ok_or_else(|| misuse("the process has run out of handles for plans"))?;
    plans.insert(*last, plan);
    handle.write(*last);
    Ok(Code::Success)
}

pub fn unload(handle: c_int) -> Result<Code> {
    fork::check()?;
    TABLE.write().plans.remove(&handle).map(|_| Code::Success).ok_or_else(|| unknown(handle))
}

/// The plan says which collective it is. It has one root, which a root that is not negative must match.
pub unsafe fn run(arguments: Arguments, handle: c_int) -> Result<Code> {
    group::defer(|group| {
        let party = group.party(arguments.comm)?;
        let plan = TABLE.read().plans.get(&handle).cloned().ok_or_else(|| unknown(handle))?;
        let (terms, op) = (plan.terms(), if plan.terms().reduces { arguments.op } else { 0 });
        let call = Arguments { op, root: 0, ..arguments }.call(group.live(party))?;
        let shape = terms.shape(call.shape.count, call.shape.data_type, call.shape.op);
        let root = usize::try_from(arguments.root).ok().filter(|_| shape.collective.has_root()).unwrap_or(shape.root);
        let call = Call { shape: Shape { root, ..shape }, plan: Some(plan.id()), ..call };
        group.plans.push(plan);
        // SAFETY: the caller's buffers and stream.
        unsafe { group.add_call(party, call, arguments.stream) }
    })
}
