//! What the two JSON formats of MSCCL++ have in common.

use std::cell::Cell;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Number;
use serde_json::value::RawValue;

use super::{Malformed, Text, among, at_most, json_v1, json_v2, operation, place, positive, printable};
use crate::limits;
use crate::program::{Action, Buffer, Fold, Format, Link, LinkKind, Operand, Origin, Program, Purpose, Rank, Step};

/// With `reuse_resources`.
const FIXED_SCRATCH_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
struct Header<'a> {
    #[serde(default)]
    name: String,
    #[serde(default, alias = "colletive")]
    collective: String,
    #[serde(default)]
    inplace: bool,
    min_message_size: Option<Number>,
    max_message_size: Option<Number>,
    #[serde(default)]
    use_double_scratch_buffer: bool,
    #[serde(default)]
    reuse_resources: bool,
    buffer_alignment: Option<usize>,
    #[serde(borrow)]
    gpus: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Identity {
    id: usize,
    #[serde(rename = "inputChunks")]
    input_chunks_of_v1: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ChannelType {
    #[serde(alias = "sm")]
    Memory,
    #[serde(alias = "proxy")]
    Port,
    #[serde(alias = "nvls")]
    Switch,
    #[default]
    None,
}

#[derive(Deserialize)]
pub struct RankGroup {
    pub ranks: Vec<usize>,
}

/// Each rank, block and operation is parsed by itself, so that its place in the file is known.
pub struct Json<'a> {
    text: &'a Text<'a>,
    /// The text with blanks for its comments.
    plain: &'a str,
    pub ranks: usize,
    operands: Cell<usize>,
}

pub fn import(text: &Text<'_>) -> Result<Program, Malformed> {
    let mut plain = text.all.to_owned();
    // It stops at a stray slash, and the parser then says where that is.
    _ = json_strip_comments::strip(&mut plain);
    if let Some(at) = too_deep(&plain) {
        return Err(text.error(at, format_args!("the nesting passes the limit of {}", limits::NESTING)));
    }
    let mut json = Json { text, plain: &plain, ranks: 0, operands: Cell::new(0) };
    let header: Header<'_> = json.parse_text(&plain)?;
    let at_start = |cause| text.error(0, cause);
    json.ranks = positive("the number of ranks", header.gpus.len(), limits::RANKS).map_err(at_start)?;

    let is_v1 = json.parse::<Identity>(header.gpus[0])?.input_chunks_of_v1.is_some();
    let mut ranks = Vec::new();
    for &gpu in &header.gpus {
        let id = among("rank", json.parse::<Identity>(gpu)?.id, json.ranks).map_err(json.blame(gpu))?;
        let rank = if is_v1 { json_v1::rank(&json, gpu, id) } else { json_v2::rank(&json, gpu, id) }?;
        place(&mut ranks, "rank", id, rank).map_err(json.blame(gpu))?;
    }
    // Some tools save the largest integer as a float.
    let bytes = |number: Option<Number>| number.and_then(|it| it.as_u64().or(it.as_f64().map(|float| float as u64)));
    let alignment = positive("buffer_alignment", header.buffer_alignment.unwrap_or(16), limits::UNIT_BYTES);
    Ok(Program {
        name: printable(&header.name),
        format: if is_v1 { Format::JsonV1 } else { Format::JsonV2 },
        purpose: Purpose::named(&header.collective),
        root: None,
        in_place: header.inplace,
        out_of_place: !header.inplace,
        bytes: bytes(header.min_message_size).unwrap_or(0)..=bytes(header.max_message_size).unwrap_or(u64::MAX),
        chunks: None,
        alignment: alignment.map_err(at_start)? as u64,
        fixed_scratch: header
            .reuse_resources
            .then_some(FIXED_SCRATCH_BYTES >> u8::from(header.use_double_scratch_buffer)),
        scratch_follows_output: false,
        ranks: ranks.into_iter().flatten().collect(),
    })
}

/// serde_json sets no limit within the values that it skips.
fn too_deep(plain: &str) -> Option<usize> {
    let (mut depth, mut in_string, mut is_escaped) = (0, false, false);
    plain.bytes().position(|byte| {
        match byte {
            b'"' if !is_escaped => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= usize::from(depth > 0),
            _ => {}
        }
        is_escaped = byte == b'\\' && !is_escaped;
        depth > limits::NESTING
    })
}

impl<'a> Json<'a> {
    fn offset(&self, part: &str) -> usize {
        part.as_ptr() as usize - self.plain.as_ptr() as usize
    }

    fn parse_text<T: Deserialize<'a>>(&self, part: &'a str) -> Result<T, Malformed> {
        serde_json::from_str(part).map_err(|error| {
            let lines: usize = part.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            self.text.error(self.offset(part) + lines + error.column().saturating_sub(1), cause)
        })
    }

    pub fn parse<T: Deserialize<'a>>(&self, raw: &'a RawValue) -> Result<T, Malformed> {
        self.parse_text(raw.get())
    }

    /// For `map_err`.
    pub fn blame(&self, raw: &RawValue) -> impl Fn(String) -> Malformed {
        move |cause| self.text.error(self.offset(raw.get()), cause)
    }

    /// A rank that lacks its blocks.
    pub fn rank(&self, raw: &RawValue, chunks: [usize; 3]) -> Result<Rank, Malformed> {
        let [input, output, scratch] =
            chunks.map(|chunks| at_most("a number of chunks", chunks, limits::CHUNKS).map_err(self.blame(raw)));
        Ok(Rank { input_chunks: input?, output_chunks: output?, scratch_chunks: scratch?, ..Rank::default() })
    }

    /// `block` returns the id and the steps of one.
    pub fn blocks(
        &self,
        raws: &[&'a RawValue],
        block: impl Fn(&'a RawValue) -> Result<(usize, Vec<Step>), Malformed>,
    ) -> Result<Vec<Vec<Step>>, Malformed> {
        let mut blocks = Vec::new();
        for &raw in raws {
            let (id, steps) = block(raw)?;
            let id = at_most("a block's id", id, limits::BLOCKS - 1);
            id.and_then(|id| place(&mut blocks, "block", id, steps)).map_err(self.blame(raw))?;
        }
        Ok(blocks.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// Adds the steps of the operation `raw`, which is to have a name among the `known`.
    pub fn add(
        &self,
        steps: &mut Vec<Step>,
        raw: &RawValue,
        origin: Origin,
        (name, known): (&str, &[&'static str]),
        actions: impl FnOnce() -> Result<Vec<Action>, String>,
    ) -> Result<(), Malformed> {
        let (mut origin, blame) = (Origin { line: self.text.line(self.offset(raw.get())), ..origin }, self.blame(raw));
        let Origin { rank, block, step, .. } = origin;
        let blame = |cause| blame(format!("rank {rank}, block {block}, step {step}: {cause}"));
        origin.name = operation(name, known).map_err(blame)?;
        for action in actions().map_err(blame)? {
            let operands = if let Action::Fold(fold) = &action { fold.operands().count() } else { 1 };
            self.operands.set(self.operands.get() + operands);
            at_most("the number of operands", self.operands.get(), limits::OPERANDS).map_err(blame)?;
            steps.push(Step { origin, action });
        }
        Ok(())
    }

    /// Checks a switch channel's members.
    pub fn members<'g>(&self, group: &'g RankGroup) -> Result<&'g [usize], String> {
        positive("the size of a rank group", group.ranks.len(), self.ranks)?;
        group.ranks.iter().try_for_each(|&rank| among("rank", rank, self.ranks).map(drop))?;
        Ok(&group.ranks)
    }
}

/// Numbers a rank's channels as they pair with the peers': in file order, by peer and type.
#[derive(Default)]
pub struct Pairing(HashMap<(usize, LinkKind), usize>);

impl Pairing {
    pub fn next(&mut self, channel_type: ChannelType, peer: usize, ranks: usize) -> Result<Link, String> {
        let kind = if channel_type == ChannelType::Port { LinkKind::Port } else { LinkKind::Memory };
        let count = self.0.entry((among("rank", peer, ranks)?, kind)).or_default();
        *count += 1;
        Ok(Link { peer, kind, number: *count - 1 })
    }
}

/// The position of an operation whose name and line are not known yet.
pub fn position(rank: usize, block: usize, step: usize) -> Origin {
    Origin { rank, block, step, inner: None, name: "", line: 0 }
}

pub fn nth<T: Copy>(what: &str, list: &[T], index: usize) -> Result<T, String> {
    among(what, index, list.len()).map(|index| list[index])
}

pub fn required<T>(key: &str, value: Option<T>) -> Result<T, String> {
    value.ok_or_else(|| format!("`{key}` is missing"))
}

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
