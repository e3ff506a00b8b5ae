//! The libraries' symbols, against the table in the docs and against what clients import.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::toolchain::{library, run, source};

fn exported(file: &str, flags: &[&str]) -> Result<BTreeSet<String>> {
    let mut nm = Command::new("nm");
    let listed = run(nm.args(["--dynamic", "--defined-only", "--just-symbols"]).args(flags).arg(library(file)))?;
    // A C++ function loses its parameters.
    Ok(listed.lines().filter_map(|line| line.split('(').next()).map(String::from).collect())
}

/// The names in the first column of the table of symbols, and their twins.
fn documented() -> Result<BTreeSet<String>> {
    let page = fs::read_to_string(source("../docs/c-api.md"))?;
    let section = page.split("\n## ").find(|section| section.starts_with("Symbols")).unwrap();
    let mut symbols = BTreeSet::new();
    for row in section.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        assert!(["works", "refused", "empty"].contains(&cells[2]), "{row}");
        for name in cells[1].split('`').skip(1).step_by(2) {
            assert!(symbols.insert(name.to_string()), "{name} is listed twice");
            if !name.starts_with("anyccl") && !["ncclCommDump", "ncclResetDebugInitInternal"].contains(&name) {
                symbols.insert(format!("p{name}"));
            }
        }
    }
    Ok(symbols)
}

#[test]
fn both_libraries_export_what_is_documented_and_no_more() -> Result<()> {
    for file in ["libnccl.so", "librccl.so"] {
        let (exported, documented) = (exported(file, &["--demangle"])?, documented()?);
        let differences: Vec<_> = exported.symmetric_difference(&documented).collect();
        assert!(differences.is_empty(), "{file} and the docs differ in {differences:?}");
    }
    Ok(())
}

#[test]
fn both_libraries_have_their_soname_and_need_only_the_c_runtime() -> Result<()> {
    const RUNTIME: [&str; 7] = ["libc.", "libm.", "libdl.", "librt.", "libpthread.", "libgcc_s.", "ld-linux"];
    for (file, soname) in [("libnccl.so", "libnccl.so.2]"), ("librccl.so", "librccl.so.1]")] {
        let section = run(Command::new("readelf").arg("--dynamic").arg(library(file)))?;
        let entries =
            |tag| section.lines().filter(move |line| line.contains(tag)).filter_map(|line| line.split('[').nth(1));
        assert_eq!(Vec::from_iter(entries("(SONAME)")), [soname]);
        assert!(entries("(NEEDED)").all(|needed| RUNTIME.iter().any(|start| needed.starts_with(start))), "{section}");
    }
    Ok(())
}

/// `ANYCCL_SHARED` adds the lists that were taken from the clients themselves.
#[test]
fn every_import_of_the_clients_is_exported() -> Result<()> {
    let mut lists = vec![source("tests/imports.txt")];
    if let Some(shared) = env::var_os("ANYCCL_SHARED") {
        let files = fs::read_dir(Path::new(&shared).join("abi"))?.flatten().map(|entry| entry.path());
        lists.extend(files.filter(|file| !file.to_string_lossy().ends_with("-env.txt")));
    }
    let exported = exported("libnccl.so", &[])?;
    for list in lists {
        let text = fs::read_to_string(&list)?;
        let names = text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
        let missing: Vec<_> = names.filter(|&name| !exported.contains(name)).collect();
        assert!(missing.is_empty(), "{} has {missing:?}", list.display());
    }
    Ok(())
}
