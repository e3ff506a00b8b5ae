//! The operations that mean the same in both formats.

use super::required;
use crate::import::{at_most, positive};
use crate::limits;
use crate::program::{Action, Buffer, Fold, Link, Operand};

pub fn packets(operand: Operand) -> Result<Operand, String> {
    match operand.buffer {
        Buffer::Scratch => Ok(Operand { buffer: Buffer::Packets, ..operand }),
        _ => Err(format!("packets live in scratch, not in {operand}")),
    }
}

pub fn fold(sources: Vec<Operand>, destinations: Vec<Operand>, chunks: usize) -> Result<Fold, String> {
    positive("the number of sources", sources.len(), usize::MAX)?;
    positive("the number of destinations", destinations.len(), usize::MAX)?;
    Ok(Fold { sources, destinations, chunks: at_most("its length", chunks, limits::CHUNKS)?, ..Fold::default() })
}

pub fn barrier(id: Option<usize>, blocks: Option<usize>) -> Result<Vec<Action>, String> {
    let blocks = positive("its number of blocks", blocks.unwrap_or(0), limits::BLOCKS)?;
    Ok(vec![Action::Barrier { id: required("barrier_id", id)?, blocks }])
}

/// One copy by an operation of the `put` family, through `port` if it has one.
pub fn put(name: &str, from: Operand, to: Operand, chunks: usize, port: Option<Link>) -> Result<Vec<Action>, String> {
    if let Some(link) = port.filter(|link| link.peer != to.rank) {
        return Err(format!("{to} cannot be reached through the {link}"));
    }
    // A port cannot pack: it ships packets as they are.
    let ignores_flags = name == "ppkt" && port.is_some();
    let from = if name == "rppkt" || ignores_flags { packets(from)? } else { from };
    let to = if name.ends_with("pkt") { packets(to)? } else { to };
    let copy = Action::Fold(Fold { port, ignores_flags, ..fold(vec![from], vec![to], chunks)? }.into());
    let signal = port.filter(|_| name.starts_with("pws")).map(|link| Action::Signal { link, is_relaxed: false });
    Ok([copy].into_iter().chain(signal).chain(port.filter(|_| name == "pwsf").map(Action::Flush)).collect())
}
