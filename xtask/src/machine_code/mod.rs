//! Checks what the compilers made of the device source, since most machines have no GPU to run it on.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::project::Project;
use crate::{kernels, tools};

mod amd;
mod code;
mod nvidia;
mod report;
mod rules;

/// Every architecture as clang compiles it, and one as nvcc does. Indirect calls are checked for one of each vendor, or
/// for all of those.
pub fn check(project: &Project, is_exhaustive: bool) -> Result<()> {
    tools::use_kernel_compilers(project)?;
    tools::install(project, &[tools::LLVM])?;
    let toolkit = tools::cuda_toolkit(project)?;
    let (mut faults, mut table) = (0, vec![report::heading()]);
    let mut check_build = |compiler: &str, packages: &[&str], features: &str| -> Result<()> {
        for file in kernels::build(project, packages, features)? {
            let Some(code) = disassemble(project, &toolkit, &file)? else { continue };
            let (architecture, is_indirect) =
                (file.file_stem().unwrap_or_default(), features.contains("indirect-call"));
            let build =
                format!("{}, {compiler}{}", architecture.display(), if is_indirect { ", indirect" } else { "" });
            table.push(report::row(&build, &code));
            let mut found = rules::violations(&code);
            found.extend(rules::dispatch(&project.shell.read_binary_file(&file)?, is_indirect));
            found.iter().for_each(|violation| println!("{build}: {violation}"));
            faults += found.len();
        }
        Ok(())
    };
    check_build("clang", &[kernels::CUDA, kernels::HIP], "")?;
    let indirect = if is_exhaustive { "indirect-call" } else { "indirect-call,sm_90,gfx942" };
    check_build("clang", &[kernels::CUDA, kernels::HIP], indirect)?;
    let _nvcc = project.shell.push_env("ANYCCL_CUDA_COMPILER", toolkit.join("nvcc"));
    let _ptxas = project.shell.push_env("ANYCCL_PTXAS", toolkit.join("ptxas"));
    check_build("nvcc", &[kernels::CUDA], "sm_90")?;
    if is_exhaustive {
        check_build("nvcc", &[kernels::CUDA], "sm_90,indirect-call")?;
    }
    println!("{}", table.join("\n"));
    ensure!(faults == 0, "the machine code breaks {faults} rules");
    Ok(())
}

/// None for PTX, which is checked as the cubin beside it.
fn disassemble(project: &Project, toolkit: &Path, file: &Path) -> Result<Option<code::Code>> {
    let shell = &project.shell;
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let sass = |cubin: &Path| {
        let listing = cmd!(shell, "{toolkit}/nvdisasm --print-instruction-encoding {cubin}").output()?.stdout;
        nvidia::parse(&String::from_utf8(listing)?)
    };
    let code = match name.split_once('.') {
        Some((architecture, "hsaco")) => {
            let listing = cmd!(shell, "llvm-objdump-22 --disassemble --no-leading-addr {file}").read()?;
            amd::parse(architecture, &listing, &cmd!(shell, "llvm-readelf-22 --notes {file}").read()?)
        }
        // nvdisasm has dropped sm_70, so its PTX is also assembled for the next architecture, and read as that.
        Some(("sm_70", "cubin")) => {
            let folder = shell.create_temp_dir()?;
            let (ptx, cubin) = (file.with_extension("ptx"), folder.path().join("sm_75.cubin"));
            cmd!(shell, "{toolkit}/ptxas -arch=sm_75 {ptx} -o {cubin}").quiet().run()?;
            sass(&cubin)
        }
        Some((_, "cubin")) => sass(file),
        _ => {
            ensure!(file.with_extension("cubin").exists(), "{name} was not assembled");
            return Ok(None);
        }
    };
    code.map(Some).with_context(|| format!("reading {name}"))
}
