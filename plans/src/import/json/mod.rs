//! The two JSON formats of MSCCL++, as far as they nest alike: `gpus` > `threadblocks` > `ops`.

mod actions;
mod channels;
mod v1;
mod v2;

use std::cell::Cell;

use serde::Deserialize;
use serde_json::Number;
use serde_json::value::RawValue;

use super::{Malformed, Text, among, at_most, operation, place, positive};
use crate::limits;
use crate::program::{Action, Format, Origin, Program, Purpose, Rank, Step, printable};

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
struct Version {
    #[serde(rename = "inputChunks")]
    input_chunks_of_v1: Option<usize>,
}

/// Each format reads the rank's channels and the like from the same text.
#[derive(Deserialize)]
struct Gpu<'a> {
    id: usize,
    #[serde(alias = "inputChunks")]
    input_chunks: usize,
    #[serde(alias = "outputChunks")]
    output_chunks: usize,
    #[serde(alias = "scratchChunks")]
    scratch_chunks: usize,
    #[serde(borrow)]
    threadblocks: Vec<&'a RawValue>,
}

/// `S` selects from what its rank declares.
#[derive(Deserialize)]
struct Block<'a, S> {
    id: usize,
    #[serde(default = "Vec::new")]
    channels: Vec<S>,
    #[serde(default = "Vec::new")]
    remote_buffer_refs: Vec<S>,
    #[serde(borrow)]
    ops: Vec<&'a RawValue>,
}

/// Each rank, block and operation is parsed by itself, so that its place in the file is known.
struct Json<'a> {
    text: &'a Text<'a>,
    /// The text with blanks for its comments.
    plain: &'a str,
    ranks: usize,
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

    let is_v1 = json.parse::<Version>(header.gpus[0])?.input_chunks_of_v1.is_some();
    let mut ranks = Vec::new();
    for &raw in &header.gpus {
        let gpu: Gpu<'_> = json.parse(raw)?;
        let id = among("rank", gpu.id, json.ranks).map_err(json.blame(raw))?;
        let rank = if is_v1 { v1::rank(&json, raw, &gpu) } else { v2::rank(&json, raw, &gpu) }?;
        let [input, output, scratch] = [gpu.input_chunks, gpu.output_chunks, gpu.scratch_chunks]
            .map(|chunks| at_most("a number of chunks", chunks, limits::CHUNKS).map_err(json.blame(raw)));
        let rank = Rank { input_chunks: input?, output_chunks: output?, scratch_chunks: scratch?, ..rank };
        place(&mut ranks, "rank", id, rank).map_err(json.blame(raw))?;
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

    fn parse<T: Deserialize<'a>>(&self, raw: &'a RawValue) -> Result<T, Malformed> {
        self.parse_text(raw.get())
    }

    /// For `map_err`.
    fn blame(&self, raw: &RawValue) -> impl Fn(String) -> Malformed {
        move |cause| self.text.error(self.offset(raw.get()), cause)
    }

    /// `scope_of` finds what a block's operations can name, and `add` adds the steps of one.
    fn blocks<S: Deserialize<'a>, C>(
        &self,
        gpu: &Gpu<'a>,
        scope_of: impl Fn(&Block<'a, S>) -> Result<C, String>,
        add: impl Fn(&C, &mut Vec<Step>, &'a RawValue, Origin) -> Result<(), Malformed>,
    ) -> Result<Vec<Vec<Step>>, Malformed> {
        let (rank, mut blocks) = (gpu.id, Vec::new());
        for &raw in &gpu.threadblocks {
            let (block, blame): (Block<'_, S>, _) = (self.parse(raw)?, self.blame(raw));
            let id = at_most("a block's id", block.id, limits::BLOCKS - 1).map_err(&blame)?;
            let scope = scope_of(&block).map_err(|cause| blame(format!("rank {rank}, block {id}: {cause}")))?;
            let mut steps = Vec::new();
            for (step, &raw) in block.ops.iter().enumerate() {
                add(&scope, &mut steps, raw, Origin { rank, block: id, step, inner: None, name: "", line: 0 })?;
            }
            place(&mut blocks, "block", id, steps).map_err(blame)?;
        }
        Ok(blocks.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// Adds the steps of the operation `raw`, which is to have a name among the `known`.
    fn add(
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
}

fn nth<T: Copy>(what: &str, list: &[T], index: usize) -> Result<T, String> {
    among(what, index, list.len()).map(|index| list[index])
}

fn required<T>(key: &str, value: Option<T>) -> Result<T, String> {
    value.ok_or_else(|| format!("`{key}` is missing"))
}
