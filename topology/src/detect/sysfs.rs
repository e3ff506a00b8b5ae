//! The kernel's one-value files.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// Empty if it cannot be read.
pub fn text(folder: &Path, file: &str) -> String {
    fs::read_to_string(folder.join(file)).unwrap_or_default().trim().into()
}

pub fn number<T: FromStr>(folder: &Path, file: &str) -> Option<T> {
    text(folder, file).parse().ok()
}

pub fn hexadecimal(folder: &Path, file: &str) -> u32 {
    u32::from_str_radix(text(folder, file).trim_start_matches("0x"), 16).unwrap_or(0)
}

/// By name, with `a2` before `a10`.
pub fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<(String, _)> = found.map(|it| (it.file_name().to_string_lossy().into(), it.path())).collect();
    entries.sort_by_cached_key(|(name, _)| (name.len(), name.clone()));
    entries
}

/// The entries whose names are a prefix and a number.
pub fn numbered<T: FromStr>(folder: &Path, prefix: &str) -> impl Iterator<Item = (T, PathBuf)> {
    entries(folder).into_iter().filter_map(move |(name, path)| Some((name.strip_prefix(prefix)?.parse().ok()?, path)))
}
