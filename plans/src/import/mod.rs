//! From a file's bytes to a [`Program`].

mod json;
mod xml;

use std::fmt::Display;

use crate::limits;
use crate::program::{Buffer, Program};

/// A file that is no plan, or that passes a [limit](crate::limits). Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {cause}")]
pub struct Malformed {
    pub line: usize,
    pub column: usize,
    pub cause: String,
}

impl Program {
    /// Tells the format from the contents.
    pub fn import(bytes: &[u8]) -> Result<Self, Malformed> {
        if bytes.len() > limits::FILE_BYTES {
            return Err(Text::new("").error(0, format_args!("a plan has at most {} MiB", limits::FILE_BYTES >> 20)));
        }
        let (decoded, ..) = encoding_rs::UTF_8.decode(bytes);
        let (text, contents) = (Text::new(&decoded), decoded.trim_start());
        match contents.chars().next() {
            Some('<') => xml::import(&text),
            Some('{' | '/' | '#') => json::import(&text),
            Some(_) => Err(text.error(decoded.len() - contents.len(), "this is neither MSCCL XML nor MSCCL++ JSON")),
            None => Err(text.error(0, "the file is empty")),
        }
    }
}

struct Text<'a> {
    all: &'a str,
    /// Where each line but the first starts.
    lines: Vec<usize>,
}

impl<'a> Text<'a> {
    fn new(all: &'a str) -> Self {
        Self { all, lines: all.match_indices('\n').map(|(at, _)| at + 1).collect() }
    }

    fn line(&self, offset: usize) -> usize {
        self.lines.partition_point(|&start| start <= offset) + 1
    }

    fn error(&self, offset: usize, cause: impl Display) -> Malformed {
        let before = &self.all[..self.all.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|&it| it != '\n').count() + 1;
        // The cause may quote the file, which must not fill or drive a terminal.
        let cause = cause.to_string().chars().filter(|it| !it.is_control()).take(300).collect();
        Malformed { line: self.line(offset), column, cause }
    }
}

fn at_most(what: &str, number: usize, limit: usize) -> Result<usize, String> {
    if number <= limit { Ok(number) } else { Err(format!("{what} is {number}, and the limit is {limit}")) }
}

fn positive(what: &str, number: usize, limit: usize) -> Result<usize, String> {
    if number == 0 { Err(format!("{what} is 0")) } else { at_most(what, number, limit) }
}

fn among(what: &str, number: usize, count: usize) -> Result<usize, String> {
    if number < count { Ok(number) } else { Err(format!("{what} {number} is out of range: there are {count}")) }
}

fn buffer(name: &str) -> Result<Buffer, String> {
    match name {
        "i" => Ok(Buffer::Input),
        "o" => Ok(Buffer::Output),
        "s" => Ok(Buffer::Scratch),
        _ => Err(format!("there is no buffer `{name}`")),
    }
}

/// Finds the operation in a format's list, whose name outlives the file.
fn operation(name: &str, known: &[&'static str]) -> Result<&'static str, String> {
    known.iter().copied().find(|&it| it == name).ok_or_else(|| format!("there is no operation `{name}` in this format"))
}

/// Puts a rank or a block in the place that its id gives.
fn place<T>(list: &mut Vec<Option<T>>, what: &str, id: usize, item: T) -> Result<(), String> {
    if list.len() <= id {
        list.resize_with(id + 1, || None);
    }
    list[id].replace(item).map_or(Ok(()), |_| Err(format!("{what} {id} comes twice")))
}
