//! From a [`Program`] to MSCCL XML.

use std::collections::HashMap;
use std::io;

use anyccl_core::{Collective, Protocol};
use quick_xml::Writer;
use quick_xml::escape::escape;

use crate::msccl::{self, operation};
use crate::program::{Action, Buffer, Fold, Format, Link, Operand, Program, Purpose, Rank, Step};
use crate::{Plan, limits};

/// Why MSCCL could not load a plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unexportable {
    #[error("{what} is {number}, and MSCCL's limit is {limit}")]
    TooLarge { what: String, number: usize, limit: usize },
    #[error("MSCCL XML has no form for {0}; `compose::recompile` makes a plan that it can express")]
    Foreign(String),
}

type Attributes = Vec<(&'static str, String)>;

/// An element, with those inside it.
struct Element(&'static str, Attributes, Vec<Element>);

impl Plan {
    /// MSCCL XML, for a plan that was composed or imported from it. MSCCL will run it with this protocol.
    pub fn to_xml(&self, protocol: Protocol) -> Result<String, Unexportable> {
        let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
        algo(self.program(), protocol)?.write(&mut writer).expect("a vector takes all bytes");
        Ok(String::from_utf8(writer.into_inner()).expect("all parts are text") + "\n")
    }
}

impl Element {
    fn write(&self, writer: &mut Writer<Vec<u8>>) -> io::Result<()> {
        let Self(name, attributes, children) = self;
        let element =
            writer.create_element(*name).with_attributes(attributes.iter().map(|(key, value)| (*key, &**value)));
        match children.is_empty() {
            true => element.write_empty()?,
            false => element.write_inner_content(|writer| children.iter().try_for_each(|child| child.write(writer)))?,
        };
        Ok(())
    }
}

fn at_most(number: usize, limit: usize, what: impl FnOnce() -> String) -> Result<(), Unexportable> {
    if number <= limit { Ok(()) } else { Err(Unexportable::TooLarge { what: what(), number, limit }) }
}

fn algo(program: &Program, protocol: Protocol) -> Result<Element, Unexportable> {
    if program.format != Format::Xml {
        return Err(Unexportable::Foreign(format!("a plan in {}", program.format)));
    }
    let links = program.folds().flat_map(|(_, fold)| fold.takes.into_iter().chain(fold.sends));
    let channels = links.map(|link| link.number.saturating_add(1)).fold(1, usize::max);
    at_most(channels, msccl::MOST_CHANNELS, || "the number of channels".into())?;
    at_most(escape(&program.name).len(), msccl::MOST_VALUE_BYTES, || "the length of its name".into())?;
    let protocol = match protocol {
        Protocol::Simple => "Simple",
        Protocol::Ll => "LL",
        Protocol::Ll128 => "LL128",
    };
    let collective = match program.purpose {
        Purpose::Collective(Collective::ReduceScatter) => "reduce_scatter".into(),
        purpose => purpose.to_string().replace('_', ""),
    };
    let declared = program.ranks.iter().map(|rank| rank.input_chunks.max(rank.output_chunks)).max();
    let attributes = vec![
        ("name", program.name.clone()),
        ("proto", protocol.into()),
        ("nchannels", channels.to_string()),
        ("nchunksperloop", program.chunks.or(declared).unwrap_or(1).to_string()),
        ("ngpus", program.ranks.len().to_string()),
        ("coll", collective),
        ("inplace", u8::from(program.in_place).to_string()),
        ("outofplace", u8::from(program.out_of_place).to_string()),
        ("minBytes", program.bytes.start().to_string()),
        // MSCCL reads a signed number, and has no word for "unlimited".
        ("maxBytes", (*program.bytes.end()).min(i64::MAX as u64).to_string()),
        (msccl::FORMAT_KEY, msccl::FORMAT.to_string()),
    ];
    let gpus = program.ranks.iter().enumerate().map(|(id, rank)| gpu(id, rank));
    Ok(Element("algo", attributes, gpus.collect::<Result<_, _>>()?))
}

fn gpu(id: usize, rank: &Rank) -> Result<Element, Unexportable> {
    at_most(rank.blocks.len(), msccl::MOST_BLOCKS, || format!("the number of blocks of rank {id}"))?;
    at_most(rank.scratch_chunks, limits::CHUNKS, || format!("the number of scratch chunks of rank {id}"))?;
    let (mut blocks, mut peers) = (Vec::new(), HashMap::new());
    for (block, steps) in rank.blocks.iter().enumerate() {
        let link = |end: fn(&Fold) -> Option<Link>| steps.iter().filter_map(fold_of).find_map(end);
        let (send, recv) = (link(|fold| fold.sends), link(|fold| fold.takes));
        let channel = send.or(recv).map_or(0, |link| link.number);
        for (end, _) in [("sends to", send), ("receives from", recv)].into_iter().filter(|(_, link)| link.is_some()) {
            let peers = *peers.entry((end, channel)).and_modify(|peers| *peers += 1).or_insert(1);
            at_most(peers, msccl::MOST_PEERS, || {
                format!("the number of peers that rank {id} {end} on channel {channel}")
            })?;
        }
        let entries: Vec<_> =
            steps.chunk_by(|one, other| one.origin == other.origin).map(step).collect::<Result<_, _>>()?;
        at_most(entries.len(), msccl::MOST_STEPS, || format!("the number of steps in block {block} of rank {id}"))?;
        let attributes = vec![
            ("id", block.to_string()),
            ("send", or_none(send.map(|link| link.peer))),
            ("recv", or_none(recv.map(|link| link.peer))),
            ("chan", channel.to_string()),
        ];
        blocks.push(Element("tb", attributes, entries));
    }
    let numbers = [
        ("id", id),
        ("i_chunks", rank.input_chunks),
        ("o_chunks", rank.output_chunks),
        ("s_chunks", rank.scratch_chunks),
    ];
    Ok(Element("gpu", numbers.map(|(key, number)| (key, number.to_string())).into(), blocks))
}

fn fold_of(step: &Step) -> Option<&Fold> {
    if let Action::Fold(fold) = &step.action { Some(fold) } else { None }
}

fn or_none(number: Option<usize>) -> String {
    number.map_or_else(|| "-1".into(), |number| number.to_string())
}

/// The steps of one origin.
fn step(steps: &[Step]) -> Result<Element, Unexportable> {
    let origin = steps[0].origin;
    let (mut awaits, mut fold, mut publishes) = (None, None, false);
    for step in steps {
        match &step.action {
            &Action::Await { block, step } if awaits.is_none() && fold.is_none() => awaits = Some((block, step)),
            Action::Fold(next) if fold.is_none() && operation(next).is_some() => fold = Some(&**next),
            Action::Publish => publishes = true,
            _ => return Err(Unexportable::Foreign(origin.to_string())),
        }
    }
    let chunks = fold.map_or(0, |fold| fold.chunks);
    at_most(chunks, msccl::MOST_COUNT, || format!("the count of {origin}"))?;
    // MSCCL wants both operands, even where a step uses one.
    let (source, destination) = fold.map_or((None, None), |fold| (fold.sources.last(), fold.destinations.first()));
    let (source, destination) = (source.or(destination), destination.or(source));
    let buffer = |operand: Option<&Operand>| match operand.map(|it| it.buffer) {
        None | Some(Buffer::Input) => "i".into(),
        Some(Buffer::Output) => "o".into(),
        Some(_) => "s".into(),
    };
    let attributes = vec![
        ("s", origin.step.to_string()),
        ("type", fold.and_then(operation).unwrap_or("nop").into()),
        ("srcbuf", buffer(source)),
        ("srcoff", or_none(source.map(|it| it.index))),
        ("dstbuf", buffer(destination)),
        ("dstoff", or_none(destination.map(|it| it.index))),
        ("cnt", chunks.to_string()),
        ("depid", or_none(awaits.map(|(block, _)| block))),
        ("deps", or_none(awaits.map(|(_, step)| step))),
        ("hasdep", u8::from(publishes).to_string()),
    ];
    Ok(Element("step", attributes, Vec::new()))
}
