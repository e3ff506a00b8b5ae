//! How to run `collbench.c` over each library under comparison. All traffic stays on this machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::{Context, Result};
use xshell::cmd;

use crate::project::Project;
use crate::tools;

/// The harness over one library, up to the collective and the sizes.
pub struct Launch {
    pub name: &'static str,
    pub command: Vec<OsString>,
    pub environment: Vec<(&'static str, OsString)>,
}

/// Over TCP or with more ranks than cores, only Open MPI: it is the one set up here to yield and to use loopback.
pub fn mpi_libraries(project: &Project, ranks: usize, tcp: bool) -> Result<Vec<Launch>> {
    let crowded = ranks > thread::available_parallelism()?.get();
    let transport = if tcp { "tcp" } else { "sm" };
    let placement = if crowded { "--oversubscribe" } else { "--bind-to core" };
    let options = format!(
        "--allow-run-as-root -n {ranks} {placement} --mca pml ob1 --mca btl self,{transport} --mca btl_tcp_if_include lo"
    );
    let (open_mpi, _) = mpi(project, "openmpi", &["openmpi"], &options)?;
    if tcp || crowded {
        return Ok(vec![open_mpi]);
    }
    let local = format!("-hosts 127.0.0.1 -n {ranks}");
    let (mpich, _) = mpi(project, "mpich", &["mpich"], &format!("{local} -bind-to core"))?;
    let (mut intel, home) = mpi(project, "intelmpi", &["impi-rt", "impi-devel"], &local)?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([home.join("bin")].into_iter().chain(env::split_paths(&path)))?;
    intel.environment = vec![("I_MPI_ROOT", home.into()), ("I_MPI_FABRICS", "shm".into()), ("PATH", path)];
    Ok(vec![open_mpi, mpich, intel])
}

pub fn nccl_library(project: &Project, library: &Path, ranks: usize, tcp: bool) -> Result<Launch> {
    let mut environment = vec![("ANYCCL_BACKEND", "host".into()), ("NCCL_SOCKET_IFNAME", "lo".into())];
    if tcp {
        environment.extend([("NCCL_SHM_DISABLE", "1".into()), ("NCCL_P2P_DISABLE", "1".into())]);
    }
    let harness = build_harness(project, "nccl", &["-ldl".into()])?;
    Ok(Launch { name: "library", command: vec![harness.into(), library.into(), ranks.to_string().into()], environment })
}

/// Also returns where the library is installed.
fn mpi(project: &Project, name: &'static str, packages: &[&str], options: &str) -> Result<(Launch, PathBuf)> {
    let home = tools::python_environment(project, name, packages)?;
    let is_mpi = |file: &PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().starts_with("libmpi.so."));
    let library = project.shell.read_dir(home.join("lib"))?.into_iter().find(is_mpi);
    let library = library.with_context(|| format!("{name} came without libmpi"))?;
    let (library, at) = (library.display().to_string(), home.display());
    let flags = ["-DWITH_MPI".into(), format!("-I{at}/include"), library, format!("-Wl,-rpath,{at}/lib")];

    let mut command = vec![home.join("bin/mpiexec").into()];
    command.extend(options.split(' ').map(OsString::from));
    command.push(build_harness(project, name, &flags)?.into());
    Ok((Launch { name, command, environment: vec![] }, home))
}

fn build_harness(project: &Project, name: &str, flags: &[String]) -> Result<PathBuf> {
    let program = project.shell.create_dir(project.target.join("collbench"))?.join(name);
    cmd!(project.shell, "cc -O2 xtask/collbench.c {flags...} -o {program}").quiet().run()?;
    Ok(program)
}
