//! Loads `libfabric.so.1`, once and for good.

use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

use super::abi::*;
use crate::{Error, Result};

const OLDEST_VERSION: u32 = 1 << 16 | 9;
const NEWEST_VERSION: u32 = 1 << 16 | 18;

pub struct Library {
    /// The version of the interface to ask for.
    pub version: u32,
    pub getinfo: fi_getinfo,
    pub dupinfo: fi_dupinfo,
    pub freeinfo: fi_freeinfo,
    pub fabric: fi_fabric,
    strerror: fi_strerror,
    _code: libloading::Library,
}

pub fn library() -> Result<&'static Library> {
    static LIBRARY: OnceLock<std::result::Result<Library, String>> = OnceLock::new();
    let loaded = LIBRARY.get_or_init(|| match keeping_signal_handlers(load) {
        Ok(library) if library.version < OLDEST_VERSION => Err("libfabric is older than 1.9".into()),
        Ok(library) => Ok(library),
        Err(error) => Err(error.source().unwrap_or(&error).to_string()),
    });
    loaded.as_ref().map_err(|reason| Error::Unavailable(reason.clone()))
}

fn load() -> std::result::Result<Library, libloading::Error> {
    // SAFETY: the library's initialisers have no preconditions, and the types are those of its headers.
    unsafe {
        let code = libloading::Library::new("libfabric.so.1")?;
        Ok(Library {
            version: code.get::<fi_version>("fi_version")?().min(NEWEST_VERSION),
            getinfo: *code.get("fi_getinfo")?,
            dupinfo: *code.get("fi_dupinfo")?,
            freeinfo: *code.get("fi_freeinfo")?,
            fabric: *code.get("fi_fabric")?,
            strerror: *code.get("fi_strerror")?,
            _code: code,
        })
    }
}

/// Distributions link libfabric with PSM, which takes these signals from the application as it loads.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    let handlers =
        [libc::SIGINT, libc::SIGTERM, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT].map(|signal| {
            // SAFETY: zeros are a valid action, and the call only fills it in.
            unsafe {
                let mut handler = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut handler);
                (signal, handler)
            }
        });
    let loaded = load();
    for (signal, handler) in handlers {
        // SAFETY: this is the handler that was in place.
        unsafe { libc::sigaction(signal, &handler, ptr::null_mut()) };
    }
    loaded
}

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: passed on from the caller.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}

/// Whether this process cannot open so many more files.
pub fn lacks_descriptors(wanted: usize) -> bool {
    let opened: rustix::io::Result<Vec<_>> = (0..wanted).map(|_| eventfd(0, EventfdFlags::CLOEXEC)).collect();
    matches!(opened, Err(Errno::MFILE | Errno::NFILE))
}

/// Providers report that lack under many names, and by then have closed what they had opened.
pub fn shortage_hint() -> &'static str {
    if lacks_descriptors(16) {
        " (this process has hardly a file descriptor left: is `ulimit -n` too low?)"
    } else {
        ""
    }
}

/// The error for a positive error code.
pub fn failure(what: &str, code: c_int) -> Error {
    // SAFETY: it returns a static string for any code.
    let reason = library().map(|library| unsafe { string((library.strerror)(code)) }).unwrap_or_default();
    let hint = if code == libc::ENOMEM { " (is `ulimit -l` too low?)" } else { shortage_hint() };
    Error::Io(io::Error::other(format!("libfabric: {what}: {reason}{hint}")))
}

pub fn check(call: &str, status: c_int) -> Result<()> {
    if status < 0 { Err(failure(call, -status)) } else { Ok(()) }
}
