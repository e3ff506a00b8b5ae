//! What a shared library must be like to be shipped, and what it needs of the system.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::project::Project;

const MAX_BYTES: u64 = 20_000_000;
const C_RUNTIME: [&str; 7] = ["libc.so", "libm.so", "libdl.so", "libpthread.so", "librt.so", "libgcc_s.so", "ld-linux"];
/// The C ABI's tests hold the exact list.
const EXPORTS: [&str; 6] = ["nccl", "pnccl", "msccl", "pmsccl", "anyccl", "_Z12ncclCommDump"];

pub fn check_library(project: &Project, file: &Path) -> Result<()> {
    let bytes = file.metadata()?.len();
    ensure!(bytes <= MAX_BYTES, "it has {bytes} bytes, and may have {MAX_BYTES}");

    let headers = cmd!(project.shell, "objdump --private-headers {file}").read()?;
    let tagged = |tag| headers.lines().filter_map(move |line| line.trim().strip_prefix(tag)).map(str::trim);
    // The loader takes it for the vendor's library only if it calls itself so.
    ensure!(tagged("SONAME").next().map(AsRef::as_ref) == file.file_name(), "its SONAME is not its name");
    none_but(&C_RUNTIME, tagged("NEEDED")).context("it needs more than the C runtime")?;

    let symbols = cmd!(project.shell, "nm --dynamic --defined-only {file}").read()?;
    none_but(&EXPORTS, symbols.lines().filter_map(|line| line.split(' ').next_back())).context("it exports too much")
}

fn none_but<'a>(starts: &[&str], names: impl Iterator<Item = &'a str>) -> Result<()> {
    let others: Vec<_> = names.filter(|name| !starts.iter().any(|start| name.starts_with(start))).collect();
    ensure!(others.is_empty(), "{}", others.join(", "));
    Ok(())
}

/// The oldest glibc that loads all of these.
pub fn oldest_glibc(project: &Project, files: &[impl AsRef<std::ffi::OsStr>]) -> Result<String> {
    let headers = cmd!(project.shell, "objdump --private-headers {files...}").read()?;
    let versions = headers.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
    let numbers = |version: &&str| version.split('.').map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>();
    Ok(versions.max_by_key(numbers).context("nothing is linked with glibc")?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flaw_of_a_library_is_found() {
        let project = Project::open().unwrap();
        let folder = project.shell.create_temp_dir().unwrap();
        let check = |source: &str, flags: &[&str]| {
            let file = folder.path().join("libnccl.so.2");
            let compile = cmd!(project.shell, "cc -shared -fPIC -x c - -Wl,-soname,libnccl.so.2 {flags...} -o {file}");
            compile.stdin(source).run().unwrap();
            check_library(&project, &file).map_or_else(|error| format!("{error:#}"), |()| "good".into())
        };
        assert_eq!(check("int ncclOne;", &[]), "good");
        assert_eq!(check("int ncclOne, stray;", &[]), "it exports too much: stray");
        assert_eq!(check("int ncclOne;", &["-Wl,-soname,libnccl.so"]), "its SONAME is not its name");
        assert!(check("int ncclOne;", &["-Wl,--no-as-needed", "-lresolv"]).contains("C runtime: libresolv"));
        assert!(check("char ncclOne[20000000] = {1};", &[]).contains("may have 20000000"));
    }
}
