//! MSCCL++'s second JSON format, which has remote buffers, semaphores, block groups and pipelines.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::actions::{self, packets};
use super::channels::{ChannelType, Pairing, RankGroup};
use super::{Block, Gpu, Json, nth, required};
use crate::import::{Malformed, among, at_most, buffer, positive};
use crate::limits;
use crate::program::{Action, Buffer, Link, Operand, Origin, Rank, Step};

const OPERATIONS: &[&str] = &[
    "nop",
    "barrier",
    "signal",
    "wait",
    "flush",
    "rlxsignal",
    "rlxwait",
    "sem_acquire",
    "sem_release",
    "copy",
    "put",
    "pws",
    "pwsf",
    "get",
    "re",
    "rre",
    "res",
    "rres",
    "cpkt",
    "upkt",
    "ppkt",
    "rppkt",
    "repkt",
    "respkt",
    "recpkt",
    "recspkt",
    "glre",
    "glres",
    "gstore",
    "gstorepkt",
    "pipeline",
];

#[derive(Deserialize)]
struct Declarations<'a> {
    #[serde(default, borrow)]
    channels: Vec<Declaration<'a>>,
    #[serde(default, borrow)]
    remote_buffers: Vec<RemoteBuffer<'a>>,
    #[serde(default)]
    semaphores: Vec<Semaphore>,
}

#[derive(Deserialize)]
struct Declaration<'a> {
    channel_type: ChannelType,
    #[serde(default)]
    connected_to: Vec<usize>,
    #[serde(alias = "buff")]
    buffer_type: Option<&'a str>,
    #[serde(default)]
    rank_groups: Vec<RankGroup>,
}

#[derive(Clone, Copy, Deserialize)]
struct RemoteBuffer<'a> {
    rank: usize,
    r#type: &'a str,
}

#[derive(Deserialize)]
struct Semaphore {
    init_value: u32,
}

#[derive(Deserialize)]
struct Selection {
    #[serde(alias = "access_channel_type")]
    channel_type: ChannelType,
    #[serde(alias = "remote_buffer_ids")]
    channel_ids: Vec<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operation<'a> {
    name: &'a str,
    channel_type: ChannelType,
    channel_ids: Vec<usize>,
    semaphore_ids: Vec<usize>,
    src_buff: Vec<Range<'a>>,
    dst_buff: Vec<Range<'a>>,
    tbg_info: Option<Slice>,
    barrier_id: Option<usize>,
    num_threadblocks: Option<usize>,
    iter_context: Option<Iteration>,
    #[serde(borrow)]
    ops: Vec<&'a RawValue>,
    // Of `glre`.
    buffer_offset: Option<usize>,
    dst_chunk: Option<Range<'a>>,
}

#[derive(Clone, Copy, Deserialize)]
struct Range<'a> {
    index: usize,
    size: usize,
    r#type: Option<&'a str>,
    buffer_id: Option<usize>,
    switch_channel_id: Option<usize>,
}

#[derive(Clone, Copy, Deserialize)]
struct Slice {
    tb_id: usize,
    tbg_size: usize,
}

#[derive(Clone, Copy, Deserialize)]
struct Iteration {
    unit_size: usize,
    num_chunks: usize,
}

/// What the operations of a rank, or of one of its blocks, can name.
#[derive(Default)]
struct Scope<'a> {
    rank: usize,
    semaphores: usize,
    links: HashMap<ChannelType, Vec<Link>>,
    groups: Vec<(Buffer, &'a [usize])>,
    remote: HashMap<ChannelType, Vec<(usize, Buffer)>>,
}

/// It lacks its numbers of chunks.
pub(super) fn rank<'a>(json: &Json<'a>, raw: &'a RawValue, gpu: &Gpu<'a>) -> Result<Rank, Malformed> {
    let declarations: Declarations<'_> = json.parse(raw)?;
    let declared = Scope::of_rank(json, &declarations, gpu.id).map_err(json.blame(raw))?;
    let scope_of = |block: &Block<'_, _>| declared.of_block(json, &declarations, block);
    let blocks = json.blocks(gpu, scope_of, |scope, steps, raw, origin| scope.add(json, steps, raw, origin, None))?;
    let semaphores = declarations.semaphores.iter().map(|it| it.init_value as usize).collect();
    Ok(Rank { blocks, semaphores, ..Rank::default() })
}

impl<'a> Scope<'a> {
    fn of_rank(json: &Json<'_>, gpu: &'a Declarations<'_>, rank: usize) -> Result<Self, String> {
        let (mut scope, mut pairing) =
            (Self { rank, semaphores: gpu.semaphores.len(), ..Self::default() }, Pairing::default());
        for Declaration { channel_type, connected_to, buffer_type, rank_groups } in &gpu.channels {
            for &peer in connected_to {
                scope.links.entry(*channel_type).or_default().push(pairing.next(*channel_type, peer, json.ranks)?);
            }
            for group in rank_groups {
                scope.groups.push((buffer(required("buffer_type", *buffer_type)?)?, group.members(json.ranks)?));
            }
        }
        Ok(scope)
    }

    fn of_block(&self, json: &Json<'_>, gpu: &Declarations<'_>, block: &Block<'_, Selection>) -> Result<Self, String> {
        let mut scope = Self { rank: self.rank, semaphores: self.semaphores, ..Self::default() };
        for Selection { channel_type, channel_ids } in &block.channels {
            for &id in channel_ids {
                match *channel_type {
                    ChannelType::Switch => scope.groups.push(nth("switch channel", &self.groups, id)?),
                    other => scope.links.entry(other).or_default().push(self.link(other, id)?),
                }
            }
        }
        for Selection { channel_type, channel_ids } in &block.remote_buffer_refs {
            for &id in channel_ids {
                let RemoteBuffer { rank, r#type } = nth("remote buffer", &gpu.remote_buffers, id)?;
                scope
                    .remote
                    .entry(*channel_type)
                    .or_default()
                    .push((among("rank", rank, json.ranks)?, buffer(r#type)?));
            }
        }
        Ok(scope)
    }

    fn link(&self, channel_type: ChannelType, id: usize) -> Result<Link, String> {
        nth(&format!("{channel_type} channel"), self.links.get(&channel_type).map_or(&[], Vec::as_slice), id)
    }

    /// `unit` is that of the pipeline around the operation.
    fn add<'j>(
        &self,
        json: &Json<'j>,
        steps: &mut Vec<Step>,
        raw: &'j RawValue,
        origin: Origin,
        unit: Option<u64>,
    ) -> Result<(), Malformed> {
        let (op, from): (Operation<'_>, _) = (json.parse(raw)?, steps.len());
        if let ("pipeline", Some(Iteration { unit_size, .. }), None) = (op.name, op.iter_context, unit) {
            for (inner, &raw) in op.ops.iter().enumerate() {
                self.add(json, steps, raw, Origin { inner: Some(inner), ..origin }, Some(unit_size as u64))?;
            }
        }
        json.add(steps, raw, origin, (op.name, OPERATIONS), || {
            if op.name == "pipeline" {
                let Iteration { unit_size, num_chunks } = required("iter_context", op.iter_context)?;
                let (None, unit) = (unit, positive("unit_size", unit_size, limits::UNIT_BYTES)? as u64) else {
                    return Err("pipelines do not nest".into());
                };
                return Ok(vec![Action::Repeat {
                    from,
                    unit,
                    chunks: positive("num_chunks", num_chunks, limits::CHUNKS)?,
                }]);
            }
            let mut actions = self.actions(&op)?;
            for action in &mut actions {
                let Action::Fold(fold) = action else { continue };
                fold.unit = unit.filter(|_| !op.name.ends_with("pkt"));
                if let Some(Slice { tb_id, tbg_size }) = op.tbg_info {
                    let slices = positive("tbg_size", tbg_size, limits::BLOCKS)?;
                    fold.slice = Some((among("tb_id", tb_id, slices)?, slices));
                }
            }
            Ok(actions)
        })
    }

    /// A switch operand stands for one on each member.
    fn operands(&self, op: &Operation<'_>, ranges: &[Range<'_>]) -> Result<Vec<Operand>, String> {
        let mut operands = Vec::new();
        for &Range { index, r#type, buffer_id, switch_channel_id, .. } in ranges {
            if let Some(id) = switch_channel_id {
                let (buffer, members) = nth("switch channel", &self.groups, id)?;
                operands.extend(members.iter().map(|&rank| Operand { rank, buffer, index }));
                at_most("the number of operands", operands.len(), limits::OPERANDS)?;
            } else if let Some(id) = buffer_id {
                let remote = self.remote.get(&op.channel_type).map_or(&[][..], Vec::as_slice);
                operands.push(nth("remote buffer", remote, id).map(|(rank, buffer)| Operand {
                    rank,
                    buffer,
                    index,
                })?);
            } else {
                operands.push(Operand { rank: self.rank, buffer: buffer(required("type", r#type)?)?, index });
            }
        }
        Ok(operands)
    }

    fn actions(&self, op: &Operation<'_>) -> Result<Vec<Action>, String> {
        let on_links = |action: &dyn Fn(Link) -> Action| {
            op.channel_ids.iter().map(|&id| self.link(op.channel_type, id).map(action)).collect()
        };
        let on_semaphores = |action: fn(usize) -> Action| {
            op.semaphore_ids.iter().map(|&id| among("semaphore", id, self.semaphores).map(action)).collect()
        };
        let (is_relaxed, all) = (op.name.starts_with("rlx"), (&op.src_buff[..], &op.dst_buff[..]));
        let first = || Ok::<_, String>(([nth("source", all.0, 0)?], [nth("destination", all.1, 0)?]));
        match op.name {
            "nop" => Ok(Vec::new()),
            "barrier" => actions::barrier(op.barrier_id, op.num_threadblocks),
            "signal" | "rlxsignal" => on_links(&|link| Action::Signal { link, is_relaxed }),
            "wait" | "rlxwait" => on_links(&|link| Action::Wait { link, is_relaxed }),
            "flush" => on_links(&Action::Flush),
            "sem_acquire" => on_semaphores(Action::Acquire),
            "sem_release" => on_semaphores(Action::Release),
            "put" | "pws" | "pwsf" | "ppkt" | "rppkt" | "get" => self.copies(op),
            "glre" => {
                let to = required("dst_chunk", op.dst_chunk)?;
                let (index, group) =
                    (required("buffer_offset", op.buffer_offset)?, nth("channel", &op.channel_ids, 0)?);
                self.fold(op, &[Range { index, switch_channel_id: Some(group), ..to }], &[to])
            }
            "re" | "rre" | "repkt" => self.fold(op, all.0, &first()?.1),
            "res" | "rres" | "respkt" | "recpkt" | "recspkt" => self.fold(op, all.0, all.1),
            _ => first().and_then(|(source, destination)| self.fold(op, &source, &destination)),
        }
    }

    fn copies(&self, op: &Operation<'_>) -> Result<Vec<Action>, String> {
        let mut actions = Vec::new();
        for (at, &to) in op.dst_buff.iter().enumerate() {
            let mut from = nth("source", &op.src_buff, if op.name == "rppkt" { 0 } else { at })?;
            let port = match op.channel_type {
                ChannelType::Port => Some(self.link(ChannelType::Port, nth("channel", &op.channel_ids, at)?)?),
                _ => None,
            };
            if port.is_none() && op.name != "get" {
                from.r#type = op.src_buff[0].r#type;
            }
            let [source, destination] = self.operands(op, &[from, to])?[..] else {
                return Err("it cannot use a switch channel".into());
            };
            actions.extend(actions::put(op.name, source, destination, length(&[from], &[to])?, port)?);
        }
        Ok(actions)
    }

    fn fold(&self, op: &Operation<'_>, from: &[Range<'_>], to: &[Range<'_>]) -> Result<Vec<Action>, String> {
        let mut fold = actions::fold(self.operands(op, from)?, self.operands(op, to)?, length(from, to)?)?;
        // The operands from these on are packets.
        let (source, destination) = match op.name {
            "cpkt" => (usize::MAX, 0),
            "upkt" => (0, usize::MAX),
            "gstorepkt" => (0, 0),
            "repkt" | "respkt" | "recpkt" | "recspkt" => (1, 1),
            _ => (usize::MAX, usize::MAX),
        };
        for operand in fold.sources.iter_mut().skip(source).chain(fold.destinations.iter_mut().skip(destination)) {
            *operand = packets(*operand)?;
        }
        // The plain source is added last.
        fold.sources.rotate_left(usize::from(source == 1));
        Ok(vec![Action::Fold(fold.into())])
    }
}

fn length(from: &[Range<'_>], to: &[Range<'_>]) -> Result<usize, String> {
    let chunks = nth("source", from, 0)?.size;
    match from.iter().chain(to).find(|range| range.size != chunks) {
        Some(other) => Err(format!("its operands have {chunks} and {} chunks", other.size)),
        None => Ok(chunks),
    }
}
