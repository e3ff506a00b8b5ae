//! Finds `libamdhip64`.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};

use anyccl_gpu::driver::{DriverError, Result};
use libloading::os::unix::{Library, RTLD_LAZY};

/// The last is what PyTorch's wheels call their copy.
const NAMES: [&str; 4] = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];

/// Prefers a runtime that the application has loaded: its streams and memory mean nothing to a second one.
pub fn open() -> Result<Library> {
    // SAFETY: this runs no code, since it only finds what is loaded already.
    let loaded =
        NAMES.iter().find_map(|name| unsafe { Library::open(Some(*name), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok());
    if let Some(library) = loaded {
        return Ok(library);
    }
    let rocm = env::var_os("ROCM_PATH").map_or("/opt/rocm".into(), PathBuf::from).join("lib");
    open_first([Path::new(""), &rocm].into_iter().flat_map(|folder| NAMES.map(|name| folder.join(name))))
}

fn open_first(files: impl Iterator<Item = PathBuf>) -> Result<Library> {
    let mut reason = "libamdhip64.so.5, 6 and 7 are neither on the library path nor in ROCM_PATH".to_string();
    for file in files {
        // SAFETY: the runtime's initialisers have no preconditions.
        let error = match unsafe { Library::new(&file) } {
            Ok(library) => return Ok(library),
            Err(error) => error.source().unwrap_or(&error).to_string(),
        };
        // A runtime that is there but does not load, say for want of a dependency, is the more useful news.
        if !error.starts_with(&format!("{}: cannot open shared object file", file.display())) {
            reason = error;
        }
    }
    Err(DriverError(format!("no HIP runtime: {reason}")))
}

#[cfg(test)]
mod tests {
    use super::open_first;

    fn refusal(files: &[&str]) -> String {
        open_first(files.iter().map(Into::into)).expect_err("these are no libraries").0
    }

    #[test]
    fn a_missing_library_is_named() {
        assert!(refusal(&["libamdhip64-absent.so"]).starts_with("no HIP runtime: libamdhip64.so.5, 6 and 7"));
    }

    #[test]
    fn a_broken_library_outranks_a_missing_one() {
        let broken = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        assert!(refusal(&[broken, "libamdhip64-absent.so"]).contains("Cargo.toml: invalid ELF header"));
    }
}
