//! Gets anyccl as its users do, from git and as packaged crates, and runs an all-reduce outside the checkout.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::project::{Project, VERSION};
use crate::tools;

pub fn test(project: &Project) -> Result<()> {
    // The packaged kernel crates must find their sources too.
    tools::use_kernel_compilers(project)?;
    let (shell, outside) = (project.shell.clone(), project.shell.create_temp_dir()?);
    // `cargo install` takes what an earlier commit has left there for fresh.
    let target = project.fresh_folder("install")?;
    shell.set_var("CARGO_TARGET_DIR", &target);
    shell.set_var("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    shell.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    let source = snapshot(project)?;
    shell.change_dir(outside.path());
    from_git(&shell, &source)?;
    from_packages(&shell, &source, &target.join("package"))
}

/// A repository that holds the working tree, committed or not. Its path is fixed, since Cargo keeps a copy for each.
pub fn snapshot(project: &Project) -> Result<PathBuf> {
    let (shell, source) = (&project.shell, project.fresh_folder("install-source")?);
    let files = project.files(&[])?;
    cmd!(shell, "cp --parents --no-dereference {files...} {source}").quiet().run()?;
    for step in ["init --quiet", "add --all", "commit --quiet --no-gpg-sign --no-verify --message=Snapshot"] {
        let step = step.split(' ');
        cmd!(shell, "git -C {source} -c user.name=xtask -c user.email= {step...}").quiet().run()?;
    }
    Ok(source)
}

fn from_git(shell: &Shell, source: &Path) -> Result<()> {
    cmd!(shell, "cargo install --git file://{source} --locked --debug --root installed anyccl-cli").run()?;
    let command = shell.current_dir().join("installed/bin/anyccl");
    // The benchmark checks its results.
    Ok(cmd!(shell, "{command} bench all_reduce --ranks 3 -b 8 -e 1M -f 512 -n 2 -w 0").run()?)
}

/// Flags that leave out the packages that are not published, as `cargo publish` does unasked.
fn exclusions(shell: &Shell, workspace: &Path) -> Result<Vec<String>> {
    let metadata = cmd!(shell, "cargo metadata --format-version=1 --no-deps --manifest-path {workspace}").read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().context("Cargo lists no packages")?;
    let names = packages.iter().filter(|package| !package["publish"].is_null()).filter_map(|it| it["name"].as_str());
    Ok(names.map(|name| format!("--exclude={name}")).collect())
}

/// The program is the README's.
fn from_packages(shell: &Shell, source: &Path, packages: &Path) -> Result<()> {
    let workspace = source.join("Cargo.toml");
    let unpublished = exclusions(shell, &workspace)?;
    cmd!(shell, "cargo package --manifest-path {workspace} --workspace {unpublished...} --no-verify --quiet").run()?;
    let mut manifest = format!(
        "[package]\nname = 'user'\nedition = '2024'\n[workspace]\n\
         [dependencies]\nanyccl = {{ version = '{VERSION}', features = ['sm_90', 'gfx942'] }}\n\
         anyccl-capi = '{VERSION}'\n[patch.crates-io]\n"
    );
    for archive in shell.read_dir(packages)? {
        let file = archive.file_name().unwrap_or_default().to_string_lossy();
        let Some(name) = file.strip_suffix(&format!("-{VERSION}.crate")) else { continue };
        cmd!(shell, "tar --extract --touch --file {archive}").quiet().run()?;
        ensure!(shell.path_exists(format!("{name}-{VERSION}/LICENSE-MIT")), "{name} is packaged without its licences");
        manifest += &format!("{name} = {{ path = '../{name}-{VERSION}' }}\n");
    }
    let readme = shell.read_file(source.join("README.md"))?;
    let program = readme.split_once("```rust\n").and_then(|(_, rest)| rest.split_once("```"));
    shell.write_file("user/src/main.rs", program.context("the README has no program")?.0)?;
    shell.write_file("user/Cargo.toml", manifest)?;
    // The dependencies then have the versions that are tested here.
    shell.copy_file(source.join("Cargo.lock"), "user")?;
    Ok(cmd!(shell, "cargo run --manifest-path user/Cargo.toml").run()?)
}
