//! Runs on what `cargo xtask test clients` has made: a dist folder, its Debian packages and a Python environment.

mod bindings;
mod deb;
mod linking;
mod package;
mod preload;
mod support;
