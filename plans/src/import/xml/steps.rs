//! The blocks and steps of MSCCL's XML.

use super::Element;
use crate::import::{among, at_most, buffer, operation};
use crate::limits;
use crate::msccl::Entry;
use crate::program::{Action, Buffer, Fold, Link, LinkKind, Operand, Origin, Step};

const OPERATIONS: &[&str] = &["s", "r", "rcs", "rrc", "rrs", "rrcs", "cpy", "re", "nop"];

pub struct Block {
    pub id: usize,
    rank: usize,
    send: Option<Link>,
    recv: Option<Link>,
    entries: Vec<(Origin, Entry)>,
}

impl Block {
    pub fn new(tb: &Element<'_>, rank: usize, ranks: usize) -> Result<Self, String> {
        let id = at_most("a block's id", tb.number("id")?, limits::BLOCKS - 1)?;
        let number = tb.optional("chan")?.unwrap_or(0);
        let link = |name| match tb.unless_negative(name)? {
            Some(peer) if peer == rank => Err("it is its own peer".into()),
            Some(peer) => among("peer", peer, ranks).map(|peer| Some(Link { peer, kind: LinkKind::Fifo, number })),
            None => Ok(None),
        };
        let link = |name| link(name).map_err(|cause: String| format!("rank {rank}, block {id}: {cause}"));
        Ok(Self { id, rank, send: link("send")?, recv: link("recv")?, entries: Vec::new() })
    }

    pub fn of_copies(rank: usize) -> Self {
        Self { id: 0, rank, send: None, recv: None, entries: Vec::new() }
    }

    pub fn add_copy(&mut self, copy: &Element<'_>, line: usize) -> Result<(), String> {
        let operand = |buffer, name| copy.number(name).map(|index| vec![Operand { rank: self.rank, buffer, index }]);
        let (sources, destinations) = (operand(Buffer::Input, "i_off")?, operand(Buffer::Output, "o_off")?);
        let origin = Origin { rank: self.rank, block: 0, step: self.entries.len(), inner: None, name: "copy", line };
        let fold = Some(Fold { sources, destinations, chunks: 1, ..Fold::default() });
        self.entries.push((origin, Entry { awaits: None, fold, publishes: true }));
        Ok(())
    }

    pub fn add_step(&mut self, element: &Element<'_>, line: usize) -> Result<(), String> {
        let step = element.optional("s")?.or(element.optional("step")?).unwrap_or(self.entries.len());
        let (rank, block) = (self.rank, self.id);
        let entry = || {
            let name = operation(element.text("type").ok_or("`type` is missing")?, OPERATIONS)?;
            let awaited = |block| element.number("deps").map(|step| (block, step));
            let entry = Entry {
                awaits: element.unless_negative("depid")?.map(awaited).transpose()?,
                fold: (name != "nop").then(|| self.fold(name, element)).transpose()?,
                publishes: name != "nop" && element.flag("hasdep")? == Some(true),
            };
            Ok((Origin { rank, block, step, inner: None, name, line }, entry))
        };
        let entry = entry().map_err(|cause: String| format!("rank {rank}, block {block}, step {step}: {cause}"))?;
        self.entries.push(entry);
        Ok(())
    }

    /// Reads only the operands that the operation uses: the others may describe the peer.
    fn fold(&self, name: &str, element: &Element<'_>) -> Result<Fold, String> {
        let operand = |buffer_key, offset_key| {
            // The oldest dialect has one operand for both.
            let keys = if element.text("buf").is_some() { ("buf", "off") } else { (buffer_key, offset_key) };
            let buffer = buffer(element.text(keys.0).ok_or_else(|| format!("`{}` is missing", keys.0))?)?;
            element.number(keys.1).map(|index| Operand { rank: self.rank, buffer, index })
        };
        let (source, destination) = (|| operand("srcbuf", "srcoff"), || operand("dstbuf", "dstoff"));
        let (sources, destinations) = match name {
            "s" | "rrs" => (vec![source()?], Vec::new()),
            "r" | "rcs" => (Vec::new(), vec![destination()?]),
            "re" => (vec![destination()?, source()?], vec![destination()?]),
            _ => (vec![source()?], vec![destination()?]),
        };
        let link = |is_used: bool, link: Option<Link>, key| {
            is_used.then(|| link.ok_or_else(|| format!("`{name}` needs a block with a `{key}` peer"))).transpose()
        };
        Ok(Fold {
            takes: link(name.starts_with('r') && name != "re", self.recv, "recv")?,
            sends: link(name.ends_with('s'), self.send, "send")?,
            sources,
            destinations,
            chunks: at_most("cnt", element.optional("cnt")?.unwrap_or(1), limits::CHUNKS)?,
            ..Fold::default()
        })
    }

    /// `first` is what it awaits before anything else.
    fn into_steps(mut self, mut first: Option<(usize, usize)>) -> Result<Vec<Step>, String> {
        self.entries.sort_by_key(|(origin, _)| origin.step);
        if let Some(pair) = self.entries.windows(2).find(|pair| pair[0].0.step == pair[1].0.step) {
            return Err(format!("{} comes twice", pair[1].0));
        }
        let (mut steps, mut open_sum) = (Vec::new(), None);
        for (origin, mut entry) in self.entries {
            let origin = Origin { block: self.id, ..origin };
            let sum = entry.fold.as_ref().filter(|_| origin.name == "re").map(|it| (it.destinations[0], it.chunks));
            if let Some(fold) = &mut entry.fold {
                fold.continues = sum.is_some() && sum == open_sum && entry.awaits.is_none();
            }
            open_sum = sum.filter(|_| !entry.publishes);
            steps.extend(first.take().map(|(block, step)| Step { origin, action: Action::Await { block, step } }));
            steps.extend(entry.into_steps(origin));
        }
        Ok(steps)
    }
}

/// The copies become one more block, which all others wait for.
pub fn finish(blocks: Vec<Option<Block>>, mut copies: Block) -> Result<Vec<Vec<Step>>, String> {
    copies.id = blocks.len();
    let last_copy = copies.entries.len().checked_sub(1).map(|step| (copies.id, step));
    let blocks = blocks.into_iter().map(|block| block.map_or(Ok(Vec::new()), |block| block.into_steps(last_copy)));
    blocks.chain(last_copy.map(|_| copies.into_steps(None))).collect()
}
