//! Reads a conf file: lines of `NAME=value`, as NCCL has them or as a shell would.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{Given, Origin, TABLE};
use crate::Result;

const MOST_MEBIBYTES: usize = 16;

pub fn read(path: &Path) -> io::Result<String> {
    let (most, mut bytes) = (MOST_MEBIBYTES << 20, Vec::new());
    if File::open(path)?.take(most as u64 + 1).read_to_end(&mut bytes)? > most {
        return Err(io::Error::other(format!("it is larger than {MOST_MEBIBYTES} MiB")));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(io::Error::other("it is not text; save it as UTF-8"));
    }
    Ok(text.into_owned())
}

/// Lines about anything but our settings are passed over, since the file serves NCCL too.
pub fn assignments(text: &str, path: &Path) -> Result<Vec<(&'static str, Given)>> {
    // Files that have been joined keep their byte-order marks.
    let is_blank = |letter: char| letter.is_whitespace() || letter == '\u{feff}';
    let mut assignments = Vec::new();
    for (index, line) in text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')).enumerate() {
        let line = line.trim_matches(is_blank);
        let line = line.strip_prefix("export").map_or(line, str::trim_start);
        let name_ends = line.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let (name, rest) = line.split_at(name_ends.unwrap_or(line.len()));
        let Some(setting) = TABLE.iter().find(|setting| setting.name.eq_ignore_ascii_case(name)) else { continue };
        let origin = Origin::File { path: path.into(), line: index + 1 };
        let text = value(rest).map_err(|cause| origin.refusal(setting.name, cause))?.trim().into();
        assignments.push((setting.name, Given { text, origin }));
    }
    Ok(assignments)
}

/// From what follows a name.
fn value(rest: &str) -> std::result::Result<&str, &'static str> {
    let rest = rest.trim_start().strip_prefix('=').ok_or("an = must follow the name")?;
    let mut letters = rest.trim_start().chars();
    let Some(quote @ ('"' | '\'')) = letters.next() else { return Ok(without_comment(rest)) };
    let (quoted, after) = letters.as_str().split_once(quote).ok_or("the quote is not closed")?;
    if without_comment(after).trim().is_empty() { Ok(quoted) } else { Err("only a comment may follow the quote") }
}

/// As in a shell, `#` starts one only after a space.
fn without_comment(text: &str) -> &str {
    let mut before_marks = text.match_indices('#').map(|(at, _)| &text[..at]);
    before_marks.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(text)
}
