//! The Debian packages, unpacked but not installed.

use std::fs;
use std::path::Path;

use anyhow::Result;
use xshell::cmd;

use crate::support::*;

#[test]
fn the_packages_keep_to_their_prefix_and_work_there() -> Result<()> {
    let (shell, folder) = sandbox()?;
    let (root, packages) = (folder.path().canonicalize()?.join("root"), shell.read_dir(product("deb"))?);
    let (prefix, [development, runtime]) = (root.join("opt/anyccl"), &packages[..]) else { panic!("{packages:?}") };

    cmd!(shell, "dpkg-deb --extract {runtime} {root}").run()?;
    assert!(!prefix.join("include").exists() && !prefix.join("lib/libnccl.a").exists());
    assert_eq!(fs::read_link(root.join("usr/bin/anyccl"))?, Path::new("/opt/anyccl/bin/anyccl"));
    assert_eq!(
        served_by(cmd!(shell, "{prefix}/bin/anyccl run --preload cat /proc/self/maps"))?,
        both_libraries(&prefix)
    );

    cmd!(shell, "dpkg-deb --extract {development} {root}").run()?;
    let (program, dist) = (build_with_pkg_config(&shell, &prefix, &["anyccl"], &[])?, product("dist"));
    assert_eq!(served_by(shell.cmd(program))?, [prefix.join("lib/libnccl.so.2")]);
    cmd!(shell, "diff --recursive --brief --no-dereference {dist} {prefix}").run()?;
    assert_eq!(cmd!(shell, "find root -not -type d -not -path root/opt/anyccl/*").read()?, "root/usr/bin/anyccl");

    let relations = |package| cmd!(shell, "dpkg-deb --field {package} Depends Conflicts Replaces Provides").read();
    assert_eq!(relations(development)?, concat!("Depends: anyccl (= ", env!("CARGO_PKG_VERSION"), ")"));
    assert!(relations(runtime)?.starts_with("Depends: libc6 (>= 2.") && !relations(runtime)?.contains('\n'));
    Ok(())
}
