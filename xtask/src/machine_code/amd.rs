//! Reads llvm-objdump's listings of AMD code objects, and llvm-readelf's of their metadata.

use anyhow::{Context, Result, bail};

use super::code::{self, Code, Direction::*, KERNEL, Operation};

/// What system scope looks like, by LLVM's AMDGPU memory model.
struct MemoryModel {
    load_bits: &'static [&'static str],
    store_bits: &'static [&'static str],
    /// The bits of `buffer_wbl2`, where there is such an instruction.
    write_back_bits: Option<&'static [&'static str]>,
}

fn memory_model(architecture: &str) -> Result<MemoryModel> {
    const SYSTEM: &[&str] = &["sc0", "sc1"];
    Ok(match architecture {
        "gfx908" | "gfx1100" => MemoryModel { load_bits: &["glc"], store_bits: &[], write_back_bits: None },
        "gfx90a" => MemoryModel { load_bits: &["glc"], store_bits: &[], write_back_bits: Some(&[]) },
        "gfx942" | "gfx950" => MemoryModel { load_bits: SYSTEM, store_bits: SYSTEM, write_back_bits: Some(SYSTEM) },
        _ => bail!("the memory model of {architecture} is unknown"),
    })
}

pub fn parse(architecture: &str, listing: &str, metadata: &str) -> Result<Code> {
    let model = memory_model(architecture)?;
    Ok(Code {
        functions: code::functions(listing, heading, |line| decode(&model, line)),
        has_release_instruction: model.write_back_bits.is_some(),
        registers: field(metadata, ".vgpr_count:")?,
        stack_bytes: field(metadata, ".private_segment_fixed_size:")?,
        scalar_spills: field(metadata, ".sgpr_spill_count:")?,
        shared_bytes: field(metadata, ".group_segment_fixed_size:")?,
        // A SIMD's registers for each lane, over a block's warps for each of the four SIMDs.
        registers_for_blocks: match architecture {
            "gfx908" => 256 / 2,
            "gfx1100" => 1536 / 4,
            _ => 512 / 2,
        },
    })
}

fn heading(line: &str) -> Option<&str> {
    line.strip_prefix('<')?.strip_suffix(">:")
}

fn decode(model: &MemoryModel, line: &str) -> Option<Operation> {
    let instruction = line.split("//").next()?;
    let mnemonic = instruction.split_whitespace().next()?;
    let has = |bits: &[&str]| bits.iter().all(|bit| instruction.split_whitespace().any(|word| word == *bit));
    let wide = mnemonic.ends_with("_dwordx4") || mnemonic.ends_with("_b128");
    let mut parts = mnemonic.split('_');
    Some(match (parts.next()?, parts.next()?) {
        (space @ ("scratch" | "buffer" | "global" | "flat"), verb @ ("load" | "store")) => {
            let (direction, bits) = if verb == "load" { (Load, model.load_bits) } else { (Store, model.store_bits) };
            // Before gfx942 the stack is a buffer too, the only one that is accessed in narrow pieces.
            if space == "scratch" || (space == "buffer" && !wide) {
                Operation::Stack(direction)
            } else {
                Operation::Access { direction, wide, system: has(bits) }
            }
        }
        ("global", "atomic") => Operation::Atomic,
        ("buffer", "wbl2") if model.write_back_bits.is_some_and(has) => Operation::WriteBack,
        ("s", "waitcnt") if has(&["vmcnt(0)"]) => Operation::WaitForAll,
        ("s", "waitcnt") if instruction.contains("vmcnt") => Operation::Wait,
        ("s", "barrier") => Operation::BareBarrier,
        ("s", "branch" | "cbranch") => Operation::Branch,
        ("s", "setpc") => Operation::Return,
        _ => return None,
    })
}

/// Each kernel's fields are sorted, and the first of them is its arguments.
fn field(metadata: &str, key: &str) -> Result<u32> {
    let kernel = metadata.split(".args:").find(|kernel| kernel.contains(KERNEL)).unwrap_or_default();
    let mut words = kernel.split_whitespace().skip_while(|word| *word != key);
    Ok(words.nth(1).with_context(|| format!("{KERNEL} has no {key}"))?.parse()?)
}

#[cfg(test)]
mod tests {
    use super::super::rules::violations;
    use super::*;

    const METADATA: &str = ".group_segment_fixed_size: 24864 .name: anyccl_run .private_segment_fixed_size: 8 \
                            .sgpr_spill_count: 60 .vgpr_count: 100";
    const LOAD: &str = "buffer_load_dwordx4 v[0:3], v9, s[4:7], 0 offen sc0 sc1// 5FC0\n";
    const SPILL: &str = "scratch_store_dword off, v40, s32\n";
    const RELOAD: &str = "scratch_load_dword v40, off, s32\n";

    fn good() -> String {
        let others = ["foldPacksAcross", "foldPacks3Fp8", "foldFlagged3F32Packets", "foldFlagged3F32Lines"];
        let others = others.map(|name| format!("<{name}>:\n{}", LOAD.repeat(8))).concat();
        let (state, copies) = (
            LOAD.repeat(9),
            ["foldPacks3Raw", "foldFlagged3Raw"].map(|name| format!("<{name}>:\n{}", LOAD.repeat(8))).concat(),
        );
        format!(
            "<anyccl_run>:
               {state} s_waitcnt vmcnt(0) lgkmcnt(0)
               s_barrier
               s_cbranch_scc1 9
               s_barrier
               buffer_wbl2 sc0 sc1
               s_waitcnt vmcnt(0) // release
               global_store_dwordx2 v[0:1], v[2:3], off sc0 sc1
             <foldPacks>:
               {SPILL} s_cbranch_scc1 9
               {LOAD}{LOAD}{LOAD}{LOAD} s_waitcnt vmcnt(3)
               buffer_store_dwordx4 v[0:3], v9, s[4:7], 0 offen sc0 sc1
               s_cbranch_scc0 65500
               {RELOAD} s_setpc_b64 s[30:31]
             {others}{copies}"
        )
    }

    #[track_caller]
    fn assert_caught(listing: &str, metadata: &str, expected: &str) {
        let found = violations(&parse("gfx942", listing, metadata).unwrap());
        assert!(found.iter().any(|violation| violation.contains(expected)), "{found:?}");
    }

    #[track_caller]
    fn assert_edit_caught(from: &str, to: &str, expected: &str) {
        assert_caught(&good().replacen(from, to, 1), METADATA, expected);
    }

    #[test]
    fn good_code_passes() {
        assert_eq!(violations(&parse("gfx942", &good(), METADATA).unwrap()), [""; 0]);
    }

    #[test]
    fn the_release_trap_is_caught() {
        assert_edit_caught("s_waitcnt vmcnt(0) // release", "", "does not wait for its release");
        assert_edit_caught("vmcnt(0) // release", "lgkmcnt(0)", "does not wait for its release");
        assert_edit_caught("buffer_wbl2 sc0 sc1", "buffer_wbl2 sc1", "no release at system scope");
        assert_edit_caught("vmcnt(0) lgkmcnt(0)", "lgkmcnt(0)", "enters a barrier");
    }

    #[test]
    fn a_narrow_scope_is_caught() {
        assert_caught(&good().replace("offen sc0 sc1", "offen sc1"), METADATA, "below system scope");
    }

    #[test]
    fn narrow_or_serial_accesses_are_caught() {
        assert_edit_caught("buffer_store_dwordx4", "global_store_dwordx2", "narrower than 128 bits");
        for (function, expected) in [("anyccl_run", "trip"), ("foldFlagged3F32Lines", "loads in flight")] {
            let (good, heading) = (good(), format!("<{function}>:"));
            let (before, body) = good.split_once(&heading).unwrap();
            let serial = body.replacen(LOAD, &format!("{LOAD} s_waitcnt vmcnt(0)\n"), 1);
            assert_caught(&format!("{before}{heading}{serial}"), METADATA, expected);
        }
    }

    #[test]
    fn spills_and_copied_parameters_are_caught() {
        assert_edit_caught("s_waitcnt vmcnt(3)", SPILL, "spills");
        assert_edit_caught("s_waitcnt vmcnt(3)", RELOAD, "spills");
        assert_caught(&good(), &METADATA.replace(": 8", ": 4056"), "bytes of stack");
        assert_caught(&good(), &METADATA.replace(": 60", ": 124"), "scalar registers");
    }

    #[test]
    fn a_listing_that_is_not_understood_does_not_pass() {
        assert_caught("", METADATA, "no function");
    }
}
