//! Our headers and libraries, as programs use them.

use anyhow::Result;

use crate::toolchain::{Language, compiler, link, on_cpu, run, source};

#[test]
fn a_client_runs_on_the_static_library() -> Result<()> {
    let mut compiler = compiler(Language::C, &source("include"));
    compiler.arg(source("tests/c/client.c")).arg("-Wl,--strip-debug");
    run(&mut on_cpu(&link(&mut compiler, "libnccl.a", "static")?)).map(drop)
}

#[test]
fn a_profiler_wraps_librccl() -> Result<()> {
    let mut compiler = compiler(Language::Cxx, &source("include"));
    run(&mut on_cpu(&link(compiler.arg(source("tests/c/profiler.cc")), "librccl.so", "profiler")?)).map(drop)
}

#[test]
fn each_header_stands_alone_in_old_dialects() -> Result<()> {
    for header in ["nccl.h", "rccl/rccl.h", "anyccl.h"] {
        for (language, dialect) in [(Language::C, "-std=c99"), (Language::Cxx, "-std=c++11")] {
            let mut compiler = compiler(language, &source("include"));
            run(compiler.args([dialect, "-pedantic", "-fsyntax-only"]).arg(source("include").join(header)))?;
        }
    }
    Ok(())
}
