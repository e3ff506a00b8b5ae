//! Debian packages. They keep to a prefix that the loader does not search, so the vendors' libraries stay in use.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use crate::dist::{COMMAND, LIBRARY};
use crate::elf;
use crate::project::{Project, VERSION};

const PREFIX: &str = "/opt/anyccl";
/// The unversioned links are not among them, since cudarc and AMD's bindings open those at run time.
const DEVELOPMENT_FILES: [&str; 5] = ["include", "lib/libnccl.a", "lib/libnccl_static.a", "lib/pkgconfig", "lib/cmake"];

/// Writes the runtime and the development package to `folder`.
pub fn build(project: &Project, dist: &Path, folder: &Path, compression: &str) -> Result<()> {
    let (shell, work) = (&project.shell, project.fresh_folder("deb-trees")?);
    let [runtime, development] = ["anyccl", "anyccl-dev"].map(|name| work.join(name));
    let prefix = |tree: &PathBuf| tree.join(&PREFIX[1..]);
    let (whole, part) = (shell.create_dir(prefix(&runtime))?, prefix(&development));
    cmd!(shell, "cp -a {dist}/. {whole}").quiet().run()?;
    shell.create_dir(part.join("lib"))?;
    for file in DEVELOPMENT_FILES {
        std::fs::rename(whole.join(file), part.join(file))?;
    }
    symlink(Path::new(PREFIX).join(COMMAND), shell.create_dir(runtime.join("usr/bin"))?.join("anyccl"))?;

    let glibc = elf::oldest_glibc(project, &[dist.join(COMMAND), dist.join(LIBRARY)])?;
    let architecture = cmd!(shell, "dpkg --print-architecture").read()?;
    for (name, section, depends, contents) in [
        ("anyccl", "libs", format!("libc6 (>= {glibc}), libgcc-s1"), "command and shared libraries"),
        ("anyccl-dev", "libdevel", format!("anyccl (= {VERSION})"), "headers, static library and package files"),
    ] {
        let tree = work.join(name);
        let kibibytes = project.bytes_in(&tree)?.div_ceil(1024);
        let control = format!(
            "Package: {name}\nVersion: {VERSION}\nArchitecture: {architecture}\nMaintainer: The anyccl project\n\
             Section: {section}\nPriority: optional\nInstalled-Size: {kibibytes}\nDepends: {depends}\n\
             Description: collective communication for GPUs and CPUs: {contents}\n \
             anyccl has the ABI of NCCL and RCCL. It installs in {PREFIX}, beside them.\n"
        );
        shell.write_file(tree.join("DEBIAN/control"), control)?;
        cmd!(shell, "chmod -R u=rwX,go=rX,g-s {tree}").quiet().run()?;
        cmd!(shell, "dpkg-deb --root-owner-group -Z{compression} --build {tree} {folder}").quiet().run()?;
    }
    Ok(shell.remove_path(work)?)
}
