//! Compiles the device source to PTX and, where NVIDIA's assembler is installed, to cubins.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyccl_kernels::compile::{self, Folder, Result};

/// Each with the first PTX version that has it, which the widest range of drivers accepts.
const ARCHITECTURES: [(&str, u32); 5] = [("sm_70", 63), ("sm_80", 70), ("sm_90", 78), ("sm_100", 86), ("sm_120", 87)];

const ADVICE: &str = "install clang 22 or the CUDA toolkit, set ANYCCL_CUDA_COMPILER, \
                      or name only the architectures that you need as features";

fn main() {
    let selected = compile::selected(&ARCHITECTURES.map(|(name, _)| name));
    compile::build_script(&selected, |folder, architecture| {
        let ptx = format!("{architecture}.ptx");
        let compilers = match compile::setting("ANYCCL_CUDA_COMPILER") {
            Some(chosen) => vec![chosen],
            None => [compile::clangs(), toolkit("nvcc")].concat(),
        };
        folder.compile(compilers.iter().map(|program| compiler(program, architecture)), &ptx, ADVICE)?;
        let cubin = assemble(folder, &ptx, architecture)?;
        // The oldest PTX serves every device and driver that the cubins miss.
        let is_needed = cubin.is_none() || architecture == selected[0];
        Ok(cubin.into_iter().chain(is_needed.then_some(ptx)).collect())
    });
}

fn toolkit(program: &str) -> Vec<PathBuf> {
    let homes = [compile::setting("CUDA_HOME"), compile::setting("CUDA_PATH"), Some("/usr/local/cuda".into())];
    let installed = homes.into_iter().flatten().map(|home| home.join("bin").join(program));
    compile::on_path([program]).into_iter().chain(installed.filter(|file| file.is_file())).collect()
}

fn compiler(program: &Path, architecture: &str) -> cc::Build {
    if program.ends_with("nvcc") {
        let mut nvcc = compile::compiler(program);
        nvcc.flags(["-x", "cu", "-ptx", "-fmad=false", "--expt-relaxed-constexpr", "-Werror=all-warnings"]);
        nvcc.flags(["-Wno-deprecated-gpu-targets", &format!("-arch={architecture}")]);
        return nvcc;
    }
    let (_, version) = ARCHITECTURES.iter().find(|(name, _)| *name == architecture).expect("it is from this list");
    let mut clang = compile::clang(program);
    // A path without a toolkit, because clang would raise the PTX version to that of one that it found.
    clang.flags(["-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib", "--cuda-path=.", "-S"]);
    clang.flags([format!("--cuda-gpu-arch={architecture}"), format!("--cuda-feature=+ptx{version}")]);
    clang
}

/// A cubin spares each machine the driver's compilation. One is optional, unless the user chose the assembler.
fn assemble(folder: &Folder, ptx: &str, architecture: &str) -> Result<Option<String>> {
    let cubin = format!("{architecture}.cubin");
    let run = |ptxas: &Path| {
        let mut command = Command::new(ptxas);
        command.arg(format!("-arch={architecture}"));
        folder.run(command, ptx, &cubin)
    };
    if let Some(chosen) = compile::setting("ANYCCL_PTXAS") {
        return run(&chosen).map(|()| Some(cubin));
    }
    let assemblers = toolkit("ptxas");
    if assemblers.iter().any(|ptxas| run(ptxas).is_ok()) {
        return Ok(Some(cubin));
    }
    if !assemblers.is_empty() {
        println!("cargo::warning=the installed ptxas cannot assemble {ptx}; the driver will compile it at run time");
    }
    Ok(None)
}
