//! MSCCL's XML: `algo` > `gpu` > `tb` > `step`.

mod steps;

use std::borrow::Cow;
use std::str::FromStr;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::{Malformed, Text, among, at_most, place, positive};
use crate::limits;
use crate::msccl::{FORMAT, FORMAT_KEY};
use crate::program::{Buffer, Format, Program, Purpose, Rank, printable};
use steps::Block;

/// Where MSCCL stops using a plan that gives no bound.
const DEFAULT_MOST_BYTES: u64 = (128 << 20) - 1;

/// An element's attributes.
pub struct Element<'a>(Vec<(&'a str, Cow<'a, str>)>);

impl<'a> Element<'a> {
    fn new(start: &'a BytesStart<'_>) -> Result<Self, String> {
        let mut attributes = Vec::with_capacity(12);
        for attribute in start.attributes() {
            let attribute = attribute.map_err(|error| error.to_string())?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(|error| error.to_string())?;
            attributes.push((attribute.key.into_inner(), value));
            at_most("the number of attributes", attributes.len(), 256)?;
        }
        Ok(Self(attributes))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| *key == name).map(|(_, value)| value.trim())
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let parse = |text: &str| text.parse().map_err(|_| format!("`{name}` is out of range or no number: \"{text}\""));
        self.text(name).map(parse).transpose()
    }

    pub fn number(&self, name: &str) -> Result<usize, String> {
        self.optional(name)?.ok_or_else(|| format!("`{name}` is missing"))
    }

    /// A number for which -1 stands for none.
    pub fn unless_negative(&self, name: &str) -> Result<Option<usize>, String> {
        Ok(self.optional::<i64>(name)?.and_then(|number| number.try_into().ok()))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, String> {
        Ok(self.optional::<u8>(name)?.map(|number| number != 0))
    }

    fn chunks(&self, name: &str) -> Result<usize, String> {
        at_most(name, self.optional(name)?.unwrap_or(0), limits::CHUNKS)
    }
}

/// The elements that are open, and what those that have closed have left.
#[derive(Default)]
struct Builder {
    program: Option<Program>,
    stated_ranks: Option<usize>,
    ranks: Vec<Option<Rank>>,
    gpu: Option<Gpu>,
    block: Option<Block>,
}

struct Gpu {
    id: usize,
    rank: Rank,
    blocks: Vec<Option<Block>>,
    /// The oldest dialect's copies, which come before everything else.
    copies: Block,
}

pub fn import(text: &Text<'_>) -> Result<Program, Malformed> {
    let (mut reader, mut builder, mut depth) = (Reader::from_str(text.all), Builder::default(), 0);
    reader.config_mut().expand_empty_elements = true;
    loop {
        let at = reader.buffer_position() as usize;
        let event = reader.read_event().map_err(|error| text.error(reader.error_position() as usize, error))?;
        let outcome = match event {
            Event::Start(start) => {
                depth += 1;
                builder.open(&start, depth, text.line(at))
            }
            Event::End(_) => {
                depth -= 1;
                builder.close(depth + 1)
            }
            Event::Eof if depth > 0 => Err("the file ends before `</algo>`".into()),
            Event::Eof => return builder.finish().map_err(|cause| text.error(at, cause)),
            _ => Ok(()),
        };
        outcome.map_err(|cause| text.error(at, cause))?;
    }
}

impl Builder {
    fn open(&mut self, start: &BytesStart<'_>, depth: usize, line: usize) -> Result<(), String> {
        at_most("the nesting", depth, limits::NESTING)?;
        let ranks = self.stated_ranks.unwrap_or(limits::RANKS);
        match (depth, start.name().into_inner(), &mut self.gpu, &mut self.block) {
            (1, "algo", ..) if self.program.is_some() => return Err("there is a second `<algo>`".into()),
            (1, "algo", ..) => {
                let algo = Element::new(start)?;
                self.program = Some(header(&algo)?);
                self.stated_ranks =
                    algo.optional("ngpus")?.map(|it| positive("ngpus", it, limits::RANKS)).transpose()?;
            }
            (1, name, ..) => return Err(format!("this is no MSCCL plan: it starts with `<{name}>`, not `<algo>`")),
            (2, "gpu", ..) => {
                let gpu = Element::new(start)?;
                let rank = Rank {
                    input_chunks: gpu.chunks("i_chunks")?,
                    output_chunks: gpu.chunks("o_chunks")?,
                    scratch_chunks: gpu.chunks("s_chunks")?,
                    ..Rank::default()
                };
                let id = among("rank", gpu.number("id")?, ranks)?;
                self.gpu = Some(Gpu { id, rank, blocks: Vec::new(), copies: Block::of_copies(id) });
            }
            (3, "tb", Some(gpu), _) => self.block = Some(Block::new(&Element::new(start)?, gpu.id, ranks)?),
            (3, "copy", Some(gpu), _) => gpu.copies.add_copy(&Element::new(start)?, line)?,
            (4, "step" | "op", _, Some(block)) => block.add_step(&Element::new(start)?, line)?,
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self, depth: usize) -> Result<(), String> {
        if let (3, Some(gpu)) = (depth, &mut self.gpu)
            && let Some(block) = self.block.take()
        {
            place(&mut gpu.blocks, "block", block.id, block)?;
        } else if let Some(Gpu { id, mut rank, blocks, copies }) = self.gpu.take_if(|_| depth == 2) {
            rank.blocks = steps::finish(blocks, copies)?;
            place(&mut self.ranks, "rank", id, rank)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Program, String> {
        let mut program = self.program.ok_or("this is no MSCCL plan: it has no `<algo>`")?;
        self.ranks.resize(self.stated_ranks.unwrap_or(self.ranks.len().max(1)), None);
        for (id, rank) in self.ranks.into_iter().enumerate() {
            program.ranks.push(rank.ok_or_else(|| format!("rank {id} has no `<gpu>`"))?);
        }
        let names_scratch = program.folds().any(|(_, fold)| fold.operands().any(|it| it.buffer == Buffer::Scratch));
        program.scratch_follows_output = !program.in_place && !names_scratch;
        Ok(program)
    }
}

fn header(algo: &Element<'_>) -> Result<Program, String> {
    if let Some(format) = algo.optional::<u64>(FORMAT_KEY)?.filter(|format| !(1..=FORMAT).contains(format)) {
        return Err(format!("anyccl has written the plan in format {format}, and this release reads format {FORMAT}"));
    }
    let name = algo.text("name").unwrap_or("");
    // ncclize names its plans like `Broadcast(n=4,root=0)-Line(n=4)`, and labels the rooted ones `custom`.
    let (title, arguments) = name.split(')').next().and_then(|it| it.split_once('(')).unwrap_or_default();
    let root = arguments.split(',').find_map(|argument| argument.strip_prefix("root=")?.parse().ok());
    let purpose = match Purpose::named(algo.text("coll").unwrap_or(title)) {
        Purpose::Custom if root.is_some() => Purpose::named(title),
        purpose => purpose,
    };
    let in_place = algo.flag("inplace")?.unwrap_or(false);
    let most_bytes = match algo.optional("maxBytes")? {
        None => DEFAULT_MOST_BYTES,
        Some(0) => u64::MAX,
        Some(bytes) => bytes,
    };
    Ok(Program {
        name: printable(name),
        format: Format::Xml,
        purpose,
        root,
        in_place,
        out_of_place: !in_place || algo.flag("outofplace")? == Some(true),
        bytes: algo.optional("minBytes")?.unwrap_or(0)..=most_bytes,
        chunks: algo
            .optional("nchunksperloop")?
            .map(|it| positive("nchunksperloop", it, limits::CHUNKS))
            .transpose()?,
        alignment: 1,
        fixed_scratch: None,
        scratch_follows_output: false,
        ranks: Vec::new(),
    })
}
