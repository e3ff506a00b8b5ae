//! Compiles the device source to one AMD code object per architecture.

use std::path::{Path, PathBuf};

use anyccl_kernels::compile;

/// Each with its warp size.
const ARCHITECTURES: [(&str, u32); 5] =
    [("gfx908", 64), ("gfx90a", 64), ("gfx942", 64), ("gfx950", 64), ("gfx1100", 32)];

const ADVICE: &str = "install clang and lld 22 or ROCm, set ANYCCL_HIP_COMPILER, \
                      or name only the architectures that you need as features";

fn main() {
    let (possible, ruled_out): (Vec<_>, Vec<_>) =
        ARCHITECTURES.into_iter().partition(|&(_, warp_size)| warp_size == 32 || !compile::feature("wave32"));
    if let Some((name, warp_size)) = ruled_out.iter().find(|(name, _)| compile::feature(name)) {
        println!("cargo::error=the features `wave32` and `{name}` contradict: {name} has warps of {warp_size} threads");
        return;
    }
    let possible: Vec<_> = possible.into_iter().map(|(name, _)| name).collect();
    compile::build_script(&compile::selected(&possible), |folder, architecture| {
        let output = format!("{architecture}.hsaco");
        folder.compile(programs().iter().map(|program| compiler(program, architecture)), &output, ADVICE)?;
        Ok(vec![output])
    });
}

fn programs() -> Vec<PathBuf> {
    if let Some(chosen) = compile::setting("ANYCCL_HIP_COMPILER") {
        return vec![chosen];
    }
    let rocm = compile::setting("ROCM_PATH").unwrap_or("/opt/rocm".into()).join("llvm/bin/clang++");
    [compile::clangs(), compile::on_path(["amdclang++"]), Vec::from_iter(rocm.is_file().then_some(rocm))].concat()
}

fn compiler(program: &Path, architecture: &str) -> cc::Build {
    let (_, warp_size) = ARCHITECTURES.iter().find(|(name, _)| *name == architecture).expect("it is from this list");
    let mut clang = compile::clang(program);
    clang.flags(["--target=amdgcn-amd-amdhsa", &format!("-mcpu={architecture}"), "-mcode-object-version=5"]);
    clang.flags(["-nogpulib", "-nostdlib", "-fvisibility=hidden"]);
    // Otherwise inline assembly counts as a possible recursion, and the runtime reserves a large stack per thread.
    clang.flags(["-mllvm", "-force-attribute=norecurse"]);
    // Only single threads add atomically, and it would make each addition wait for the one before.
    clang.flags(["-mllvm", "-amdgpu-atomic-optimizer-strategy=None"]);
    clang.flag(if *warp_size == 64 { "-mwavefrontsize64" } else { "-mno-wavefrontsize64" });
    clang.define("ANYCCL_WARP_SIZE", warp_size.to_string().as_str());
    clang
}
