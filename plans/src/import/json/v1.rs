//! MSCCL++'s first JSON format, whose channels each bind a local buffer to one of a peer.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::actions::{self, packets};
use super::channels::{ChannelType, Pairing, RankGroup};
use super::{Block, Gpu, Json, nth, required};
use crate::import::{Malformed, buffer, positive};
use crate::limits;
use crate::program::{Action, Link, LinkKind, Operand, Rank};

const OPERATIONS: &[&str] = &[
    "nop", "barrier", "signal", "flush", "wait", "put", "pws", "pwsf", "get", "copy", "re", "rs", "rrc", "rrcs",
    "tpkt", "cpkt", "ppkt", "rppkt", "rpkt", "rspkt", "glres",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declarations<'a> {
    chunk_groups: Option<usize>,
    #[serde(default, borrow)]
    channels: Vec<Declaration<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declaration<'a> {
    #[serde(alias = "buff")]
    srcbuff: &'a str,
    dstbuff: Option<&'a str>,
    r#type: ChannelType,
    #[serde(default)]
    connected_to: Vec<usize>,
    #[serde(default)]
    rank_groups: Vec<RankGroup>,
}

#[derive(Deserialize)]
struct Selection<'a> {
    src: &'a str,
    dst: &'a str,
    ctype: ChannelType,
    cids: Vec<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operation<'a> {
    name: &'a str,
    ctype: ChannelType,
    cnt: Option<usize>,
    i_buff: Option<Pair<'a>>,
    o_buff: Option<Pair<'a>>,
    i_cids: Vec<Use>,
    o_cids: Vec<Use>,
    srcbuff: Option<&'a str>,
    srcoff: Option<usize>,
    dstbuff: Option<&'a str>,
    dstoff: Option<usize>,
    srcs: Vec<Local<'a>>,
    dsts: Vec<Local<'a>>,
    barrier_id: Option<usize>,
    nthread_blocks: Option<usize>,
}

#[derive(Clone, Copy, Deserialize)]
struct Pair<'a> {
    src: &'a str,
    dst: &'a str,
}

#[derive(Deserialize)]
struct Use {
    id: usize,
    #[serde(default)]
    off: usize,
}

#[derive(Clone, Copy, Deserialize)]
struct Local<'a> {
    buff: &'a str,
    off: usize,
}

#[derive(Clone, Copy)]
enum Channel<'a> {
    Peer(Link),
    Switch(&'a [usize]),
}

/// By local buffer, remote buffer and type. Every index counts within one key.
type Channels<'a> = HashMap<(&'a str, &'a str, ChannelType), Vec<Channel<'a>>>;

/// It lacks its numbers of chunks.
pub(super) fn rank<'a>(json: &Json<'a>, raw: &'a RawValue, gpu: &Gpu<'a>) -> Result<Rank, Malformed> {
    let Declarations { chunk_groups, channels } = json.parse(raw)?;
    let groups = positive("chunkGroups", chunk_groups.unwrap_or(1), limits::CHUNKS).map_err(json.blame(raw))?;
    let declared = declare(json, &channels).map_err(json.blame(raw))?;
    let scope_of = |block: &Block<'_, Selection<'a>>| {
        select(&declared, &block.channels).map(|channels| Scope { rank: gpu.id, channels })
    };
    let blocks = json.blocks(gpu, scope_of, |scope, steps, raw, origin| {
        let op: Operation<'_> = json.parse(raw)?;
        json.add(steps, raw, origin, (op.name, OPERATIONS), || scope.actions(&op))
    })?;
    Ok(Rank { blocks, chunk_groups: Some(groups), ..Rank::default() })
}

fn declare<'a>(json: &Json<'_>, declarations: &'a [Declaration<'a>]) -> Result<Channels<'a>, String> {
    let (mut channels, mut pairing) = (Channels::new(), Pairing::default());
    for Declaration { srcbuff, dstbuff, r#type, connected_to, rank_groups } in declarations {
        let list = channels.entry((srcbuff, dstbuff.unwrap_or(srcbuff), *r#type)).or_default();
        for &peer in connected_to {
            list.push(Channel::Peer(pairing.next(*r#type, peer, json.ranks)?));
        }
        for group in rank_groups {
            list.push(Channel::Switch(group.members(json.ranks)?));
        }
    }
    Ok(channels)
}

fn select<'a>(declared: &Channels<'a>, selections: &[Selection<'a>]) -> Result<Channels<'a>, String> {
    let mut channels = Channels::new();
    for &Selection { src, dst, ctype, ref cids } in selections {
        let all = declared.get(&(src, dst, ctype)).map_or(&[][..], Vec::as_slice);
        for &id in cids {
            channels.entry((src, dst, ctype)).or_default().push(nth("channel", all, id)?);
        }
    }
    Ok(channels)
}

/// What a block's operations can name.
struct Scope<'a> {
    rank: usize,
    channels: Channels<'a>,
}

impl Scope<'_> {
    fn channel(&self, pair: Pair<'_>, ctype: ChannelType, id: usize) -> Result<Channel<'_>, String> {
        nth("channel", self.channels.get(&(pair.src, pair.dst, ctype)).map_or(&[], Vec::as_slice), id)
    }

    fn remote(&self, pair: Option<Pair<'_>>, ctype: ChannelType, uses: &[Use]) -> Result<Vec<(Link, Operand)>, String> {
        let resolve = |&Use { id, off }| {
            let pair = pair.ok_or("`i_buff` or `o_buff` is missing")?;
            let Channel::Peer(link) = self.channel(pair, ctype, id)? else { return Err("it needs a peer".into()) };
            Ok((link, Operand { rank: link.peer, buffer: buffer(pair.dst)?, index: off }))
        };
        uses.iter().map(resolve).collect()
    }

    fn group(&self, Local { buff, off }: Local<'_>, uses: &[Use]) -> Result<Vec<Operand>, String> {
        let id = uses.first().ok_or("it names no channel")?.id;
        let Channel::Switch(members) = self.channel(Pair { src: buff, dst: buff }, ChannelType::Switch, id)? else {
            return Err("it needs a rank group".into());
        };
        members.iter().map(|&rank| Ok(Operand { rank, buffer: buffer(buff)?, index: off })).collect()
    }

    fn local(&self, Local { buff, off }: Local<'_>) -> Result<Operand, String> {
        Ok(Operand { rank: self.rank, buffer: buffer(buff)?, index: off })
    }

    fn actions(&self, op: &Operation<'_>) -> Result<Vec<Action>, String> {
        let src =
            || Ok::<_, String>(Local { buff: required("srcbuff", op.srcbuff)?, off: required("srcoff", op.srcoff)? });
        let dst =
            || Ok::<_, String>(Local { buff: required("dstbuff", op.dstbuff)?, off: required("dstoff", op.dstoff)? });
        let (source, destination) = (|| self.local(src()?), || self.local(dst()?));
        let ins = || self.remote(op.i_buff, op.ctype, &op.i_cids);
        let outs = || self.remote(op.o_buff, op.ctype, &op.o_cids);
        let operands = |remote: Vec<(Link, Operand)>| remote.into_iter().map(|(_, operand)| operand);
        let links = |remote: Vec<(Link, Operand)>| remote.into_iter().map(|(link, _)| link);
        let chunks = || required("cnt", op.cnt);
        // Puts and gets take their local buffer from the channel's key. The earliest files have no list.
        let end = |list: &[Local<'_>], at, single: &dyn Fn() -> Result<usize, String>, pair: Option<Pair<'_>>| {
            let off = if list.is_empty() { single()? } else { nth("local operand", list, at)?.off };
            self.local(Local { buff: pair.map_or("", |pair| pair.src), off })
        };

        let (mut sources, mut destinations) = match op.name {
            "nop" => return Ok(Vec::new()),
            "barrier" => return actions::barrier(op.barrier_id, op.nthread_blocks),
            "signal" => return Ok(links(outs()?).map(|link| Action::Signal { link, is_relaxed: false }).collect()),
            "wait" => return Ok(links(ins()?).map(|link| Action::Wait { link, is_relaxed: false }).collect()),
            "flush" => return Ok(links(outs()?).map(Action::Flush).collect()),
            "put" | "pws" | "pwsf" | "ppkt" | "rppkt" => {
                let mut puts = Vec::new();
                for (at, (link, to)) in outs()?.into_iter().enumerate() {
                    let from = end(&op.srcs, at, &|| required("srcs", op.srcoff), op.o_buff)?;
                    let port = (link.kind == LinkKind::Port).then_some(link);
                    puts.extend(actions::put(op.name, from, to, chunks()?, port)?);
                }
                return Ok(puts);
            }
            "get" => {
                let get = |(at, from)| {
                    let to = end(&op.dsts, at, &|| required("dsts", op.dstoff), op.i_buff)?;
                    Ok(Action::Fold(actions::fold(vec![from], vec![to], chunks()?)?.into()))
                };
                return operands(ins()?).enumerate().map(get).collect();
            }
            "glres" => (self.group(src()?, &op.i_cids)?, self.group(dst()?, &op.o_cids)?),
            "tpkt" => (vec![source()?], vec![packets(destination()?)?]),
            "cpkt" => (vec![packets(source()?)?], vec![destination()?]),
            _ => (vec![source()?], vec![destination()?]),
        };
        match op.name {
            "re" | "rs" => {
                for &Local { off, .. } in &op.srcs {
                    sources.push(self.local(Local { off, ..op.srcs[0] })?);
                }
            }
            "rrc" | "rrcs" => sources.extend(operands(ins()?)),
            "rpkt" | "rspkt" => {
                let arrived: Result<Vec<_>, _> = op.srcs.iter().map(|&it| packets(self.local(it)?)).collect();
                sources = [arrived?, sources].concat();
            }
            _ => {}
        }
        match op.name {
            "rs" | "rrcs" => destinations.extend(operands(outs()?)),
            "rspkt" => destinations.extend(operands(outs()?).map(packets).collect::<Result<Vec<_>, _>>()?),
            _ => {}
        }
        Ok(vec![Action::Fold(actions::fold(sources, destinations, chunks()?)?.into())])
    }
}
