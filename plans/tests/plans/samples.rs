//! Small plans, written for these tests, that have every operation of every format.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value, json};

/// A step of MSCCL XML from `type src dst [cnt] [after BLOCK STEP] [publish]`, where an operand is like `i3`.
fn step(position: usize, words: &str) -> String {
    let words: Vec<_> = words.split_whitespace().collect();
    let operand = |at: usize| words.get(at).filter(|it| **it != "-").map_or(("i", "-1"), |it| it.split_at(1));
    let ((src, from), (dst, to)) = (operand(1), operand(2));
    let count = words.get(3).and_then(|word| word.parse().ok()).unwrap_or(1);
    let after = words.iter().position(|&word| word == "after").map_or(["-1"; 2], |at| [words[at + 1], words[at + 2]]);
    format!(
        r#"      <step s="{position}" type="{}" srcbuf="{src}" srcoff="{from}" dstbuf="{dst}" dstoff="{to}" cnt="{count}" depid="{}" deps="{}" hasdep="{}"/>"#,
        words[0],
        after[0],
        after[1],
        u8::from(words.contains(&"publish"))
    )
}

/// Whom a block sends to and receives from, its channel, and its steps.
pub type Block = (isize, isize, usize, Vec<String>);

pub fn steps(list: &str) -> Vec<String> {
    list.split(';').map(String::from).collect()
}

/// `chunks` are those of input, output and scratch.
pub fn xml(algo: &str, ranks: usize, [i, o, s]: [usize; 3], blocks: impl Fn(usize) -> Vec<Block>) -> String {
    let mut lines = vec![format!(r#"<algo name="sample" proto="Simple" ngpus="{ranks}" {algo}>"#)];
    for rank in 0..ranks {
        lines.push(format!(r#"  <gpu id="{rank}" i_chunks="{i}" o_chunks="{o}" s_chunks="{s}">"#));
        for (id, (send, recv, channel, steps)) in blocks(rank).into_iter().enumerate() {
            lines.push(format!(r#"    <tb id="{id}" send="{send}" recv="{recv}" chan="{channel}">"#));
            lines.extend(steps.iter().enumerate().map(|(position, words)| step(position, words)));
            lines.push("    </tb>".into());
        }
        lines.push("  </gpu>".into());
    }
    lines.join("\n") + "\n</algo>\n"
}

/// One ring for each stride, each with chunks and a channel of its own.
pub fn rings(ranks: usize, strides: &[usize]) -> String {
    let chunks = ranks * strides.len();
    xml(r#"coll="allreduce" inplace="1" maxBytes="0""#, ranks, [chunks, 0, 0], |rank| {
        let ring = |(channel, &stride): (usize, &usize)| {
            let behind = |hops: usize| (rank + (ranks - stride) * hops) % ranks;
            let hop = |name: &str, hops| format!("{name} i{0} i{0}", channel * ranks + behind(hops));
            let mut steps = vec![hop("s", 1)];
            steps.extend((2..ranks).map(|hops| hop("rrs", hops)).chain([hop("rrcs", 0)]));
            steps.extend((1..ranks - 1).map(|hops| hop("rcs", hops)).chain([hop("r", ranks - 1)]));
            (((rank + stride) % ranks) as isize, behind(1) as isize, channel, steps)
        };
        strides.iter().enumerate().map(ring).collect()
    })
}

/// Every rank adds up all inputs, its own first, in `instances` parts.
pub fn one_shot(ranks: usize, instances: usize) -> String {
    xml(r#"coll="allreduce" inplace="0""#, ranks, [instances, instances, instances * ranks], |rank| {
        let mut blocks = Vec::new();
        for part in 0..instances {
            let (peers, first) = ((0..ranks).filter(|&peer| peer != rank), blocks.len());
            let slot = |peer| part * ranks + peer;
            let swap = |peer| {
                (peer as isize, peer as isize, part, steps(&format!("s i{part} -; r - s{} publish", slot(peer))))
            };
            blocks.extend(peers.clone().map(swap));
            let mut sum = vec![format!("cpy i{part} o{part}")];
            sum.extend((first..blocks.len()).map(|block| format!("nop - - 0 after {block} 1")));
            sum.extend(peers.map(|peer| format!("re s{} o{part}", slot(peer))));
            blocks.push((-1, -1, part, sum));
        }
        blocks
    })
}

/// Down a line of three ranks to rank 2, which no attribute names. It overwrites the inputs.
pub fn chain_reduce() -> String {
    xml(r#"coll="reduce" inplace="0""#, 3, [2, 2, 0], |rank| match rank {
        0 => vec![(1, -1, 0, steps("s i0 - 2"))],
        1 => vec![(-1, 0, 0, steps("rrc i0 i0 2 publish")), (2, -1, 0, steps("s i0 - 2 after 0 0"))],
        _ => vec![(-1, 1, 0, steps("rrc i0 o0 2"))],
    })
}

/// The dialect from before October 2021, with scratch behind the output.
pub const OLD_GATHER: &str = r#"<algo name="Gather(n=3,root=0)-Line(n=3)" proto="Simple" nchannels="1">
  <gpu id="0" i_chunks="1" o_chunks="3" s_chunks="0">
    <copy i_off="0" o_off="0"/>
    <tb id="0" send="-1" recv="1" chan="0"><op step="0" type="r" buf="o" off="1"/><op step="1" type="r" buf="o" off="2"/></tb>
  </gpu>
  <gpu id="1" i_chunks="1" o_chunks="0" s_chunks="1">
    <tb id="0" send="-1" recv="2" chan="0"><op step="0" type="r" buf="o" off="0" hasdep="1"/></tb>
    <tb id="1" send="0" recv="-1" chan="0">
      <op step="0" type="s" buf="i" off="0"/><op step="1" type="s" buf="o" off="0" depid="0" deps="0"/>
    </tb>
  </gpu>
  <gpu id="2" i_chunks="1" o_chunks="0" s_chunks="0">
    <tb id="0" send="1" recv="-1" chan="0"><op step="0" type="s" buf="i" off="0"/></tb>
  </gpu>
</algo>"#;

/// Puts `R` for the rank and `P` for the other one of two, and splits the blocks at `|` and their operations at `;`.
fn blocks(text: &str, rank: usize, op: fn(&[&str]) -> Value) -> Vec<Vec<Value>> {
    let text = text.replace('R', &rank.to_string()).replace('P', &(1 - rank).to_string());
    let parse = |words: &str| op(&Vec::from_iter(words.split_whitespace()));
    text.split('|').map(|block| block.split(';').map(parse).collect()).collect()
}

fn split(operand: &str) -> (&str, usize) {
    let (buffer, index) = operand.trim_start_matches(['@', '*']).split_at(1);
    (buffer, index.parse().unwrap())
}

/// From `name[:type] destinations < sources`, where `@s1` is scratch chunk 1 of the peer.
fn op_of_v1(words: &[&str]) -> Value {
    let (name, ctype) = words[0].split_once(':').unwrap_or((words[0], "sm"));
    let (to, from) = words[1..].split_at(words[1..].iter().position(|&word| word == "<").unwrap_or(0));
    let from = from.get(1..).unwrap_or_default();
    let pick = |list: &[&str], is_remote| {
        let chosen = list.iter().filter(|it| it.starts_with('@') == is_remote).map(|it| split(it));
        Vec::from_iter(chosen.map(|(buff, off)| json!({"buff": buff, "off": off, "id": 0})))
    };
    let ([outs, ins], [dsts, srcs]) = ([to, from].map(|it| pick(it, true)), [to, from].map(|it| pick(it, false)));
    let (first, or_input) = (
        |list: &[Value]| list.first().cloned().unwrap_or_default(),
        |it: &Value| it.as_str().unwrap_or("i").to_owned(),
    );
    let (src, dst, has_data) = (first(&srcs), first(&dsts), !to.is_empty());
    let key = |local: &Value, remote: &[Value]| json!({"src": or_input(&local["buff"]), "dst": or_input(&first(remote)["buff"])});
    let cids = |list: &[Value]| if has_data && name != "glres" { json!(list) } else { json!([{"id": 0}]) };
    json!({
        "name": name, "ctype": ctype, "cnt": 1, "barrier_id": 0, "nthread_blocks": 2, "deps": [{"tb": 7, "step": 7}],
        "srcbuff": src["buff"], "srcoff": src["off"], "dstbuff": dst["buff"], "dstoff": dst["off"],
        "srcs": srcs.get(usize::from(!dsts.is_empty())..).unwrap_or_default(), "dsts": dsts,
        "i_buff": key(&dst, &ins), "i_cids": cids(&ins), "o_buff": key(&src, &outs), "o_cids": cids(&outs),
    })
}

/// For two ranks, with two chunks in and out. Each pair of buffers has a channel, and `i` to `i` has the signals.
pub fn v1(collective: &str, text: &str) -> String {
    let gpu = |rank: usize| {
        let keys = ["sm", "proxy"]
            .into_iter()
            .flat_map(|it| ["ii", "is", "io", "oi", "oo", "ss"].map(|key| (it, key.split_at(1))));
        let mut declared = Vec::from_iter(
            keys.clone()
                .map(|(it, (src, dst))| json!({"srcbuff": src, "dstbuff": dst, "type": it, "connectedTo": [1 - rank]})),
        );
        declared.extend(
            ["i", "o"].map(|buff| json!({"buff": buff, "type": "nvls", "rankGroups": [{"size": 2, "ranks": [0, 1]}]})),
        );
        let keys = keys.chain([("nvls", ("i", "i")), ("nvls", ("o", "o"))]);
        let selected =
            Vec::from_iter(keys.map(|(it, (src, dst))| json!({"src": src, "dst": dst, "ctype": it, "cids": [0]})));
        let blocks = blocks(text, rank, op_of_v1).into_iter().enumerate();
        let blocks = Vec::from_iter(blocks.map(|(id, ops)| json!({"id": id, "ops": ops, "channels": selected})));
        json!({"id": rank, "inputChunks": 2, "outputChunks": 2, "scratchChunks": 8, "channels": declared, "threadblocks": blocks})
    };
    format!(
        "{:#}",
        json!({"name": "sample", "colletive": collective, "protocol": "LL", "inplace": false, "gpus": [gpu(0), gpu(1)]})
    )
}

/// Likewise, and `*o1` is output chunk 1 of both ranks, `2x` doubles the length, and `0/2` takes the first half.
/// A pipeline of 64-byte units is `pipeline op, op`.
fn op_of_v2(words: &[&str]) -> Value {
    let (name, channel_type) = words[0].split_once(':').unwrap_or((words[0], "memory"));
    if name == "pipeline" {
        let body = words[1..].join(" ");
        let ops = Vec::from_iter(body.split(',').map(|op| op_of_v2(&Vec::from_iter(op.split_whitespace()))));
        return json!({"name": name, "iter_context": {"unit_size": 64, "num_chunks": 1}, "ops": ops});
    }
    let size = if words.contains(&"2x") { 2 } else { 1 };
    let range = |word: &&str| {
        let (buffer, index) = split(word);
        let id = "ios".find(buffer).unwrap();
        match &word[..1] {
            "@" => json!({"buffer_id": id, "index": index, "size": size}),
            "*" => json!({"switch_channel_id": id, "index": index, "size": size}),
            _ => json!({"type": buffer, "index": index, "size": size}),
        }
    };
    let operands = Vec::from_iter(words[1..].iter().copied().filter(|word| !word.starts_with(char::is_numeric)));
    let mut sides = operands.split(|&word| word == "<").map(|side| Vec::from_iter(side.iter().map(range)));
    let (to, from) = (sides.next().unwrap_or_default(), sides.next().unwrap_or_default());
    let slice = words
        .iter()
        .find_map(|word| word.split_once('/'))
        .map(|(id, size)| [id, size].map(|it| it.parse::<usize>().unwrap()));
    json!({
        "name": name, "channel_type": channel_type, "channel_ids": [0], "semaphore_ids": [0], "barrier_id": 0,
        "num_threadblocks": 2, "tbg_info": slice.map(|[id, size]| json!({"tb_id": id, "tbg_size": size})),
        "buffer_offset": from.first().map(|it| &it["index"]), "dst_chunk": to.first(), "src_buff": from, "dst_buff": to,
    })
}

/// As [`v1`]. Each block has a memory and a port channel of its own. `header` replaces keys.
pub fn v2(collective: &str, header: Value, text: &str) -> String {
    let gpu = |rank: usize| {
        let blocks = blocks(text, rank, op_of_v2);
        let mut channels = ["memory", "port"]
            .map(|it| json!({"channel_type": it, "connected_to": vec![1 - rank; blocks.len()]}))
            .to_vec();
        channels.extend(
            ["i", "o", "s"]
                .map(|it| json!({"channel_type": "switch", "buffer_type": it, "rank_groups": [{"ranks": [0, 1]}]})),
        );
        let block = |(id, ops): (usize, Vec<Value>)| {
            let lists = [("memory", vec![id]), ("port", vec![id]), ("switch", vec![0, 1, 2])];
            let channels = lists.map(|(it, ids)| json!({"channel_type": it, "channel_ids": ids}));
            let remote =
                ["memory", "port"].map(|it| json!({"access_channel_type": it, "remote_buffer_ids": [0, 1, 2]}));
            json!({"id": id, "ops": ops, "channels": channels, "remote_buffer_refs": remote})
        };
        json!({
            "id": rank, "input_chunks": 2, "output_chunks": 2, "scratch_chunks": 8, "channels": channels,
            "remote_buffers": (["i", "o", "s"].map(|it| json!({"rank": 1 - rank, "type": it}))),
            "semaphores": [{"init_value": 0}], "threadblocks": Vec::from_iter(blocks.into_iter().enumerate().map(block)),
        })
    };
    let mut plan = json!({"name": "sample", "collective": collective, "protocol": "LL", "inplace": false, "gpus": [gpu(0), gpu(1)]});
    plan.as_object_mut().unwrap().extend(header.as_object().cloned().unwrap_or_default());
    format!("{plan:#}")
}

pub fn plain_v2(collective: &str, text: &str) -> String {
    v2(collective, Value::Null, text)
}

pub fn all() -> Vec<String> {
    let of_v1 = [
        ("allreduce", "put @s0 < iP; nop; signal; wait; re oR < iR s0; put @oR < oR"),
        ("allreduce", "put @s0 < iP; signal; wait; rs oR @oR < iR s0"),
        ("allreduce", "rrcs iR @oR < iR @iR; barrier | barrier; copy oR < iR"),
        ("allreduce", "rrc o0 < i0 @i0 | rrc o1 < i1 @i1"),
        ("allreduce", "glres:nvls oR < iR"),
        ("allreduce", "ppkt @s0 < iP; rspkt oR @s1 < iR s0 | cpkt oP < s1"),
        (
            "allreduce",
            "tpkt s0 < i0; ppkt:proxy @s1 < s0; rpkt o0 < i0 s1 | tpkt s2 < i1; rppkt @s3 < s2; rpkt o1 < i1 s3",
        ),
        ("alltoall", "copy oR < iR; get oP < @iR"),
        ("sendrecv", "pws:proxy @o0 < i0; flush:proxy; pwsf:proxy @o1 < i1"),
    ];
    let of_v2 = [
        ("allreduce", "rlxsignal; rlxwait; rres oR @oR < iR @iR; nop; signal; wait"),
        ("allreduce", "rre o0 < i0 @i0 | get s0 < @i1; sem_release | sem_acquire; re o1 < s0 i1"),
        (
            "allreduce",
            "put @s0 < iP 0/2; signal; wait; barrier | put @s0 < iP 1/2; signal; wait; barrier; res oR @oR < iR s0",
        ),
        ("allreduce", "pipeline glres *oR < *iR"),
        ("allreduce", "glre sR < *iR; gstore *oR < sR"),
        ("allreduce", "ppkt @s0 < iP; respkt oR @s1 < iR s0; upkt oP < s1"),
        ("allreduce", "ppkt @s0 < iP; recspkt oR s2 @s1 < iR s0; upkt oP < s1"),
        ("allreduce", "ppkt @s0 < iP; recpkt oR s2 < iR s0; rppkt:port @s1 < s2; upkt oP < s1"),
        ("allreduce", "cpkt s0 < i0 2x; ppkt:port @s2 < s0 2x; repkt o0 < i0 s2 2x"),
        ("allreduce", "rres o0 @o0 < i0 @i0 2x R/3 | rre o0 < i0 @i0 2x 2/3"),
        (
            "alltoall",
            "pipeline put @s0 < iP, signal, wait, sem_release | copy oR < iR; pipeline sem_acquire, copy oP < s0",
        ),
        ("sendrecv", "pws:port @s0 < i0; pwsf:port @o1 < i1; wait:port; wait:port; flush:port; copy o0 < s0"),
        ("swap", "cpkt sR < i0; gstorepkt *sR < sR; upkt o1 < sP; copy o0 < i1"),
    ];
    let mut all = vec![rings(4, &[1]), rings(5, &[1, 2]), one_shot(3, 2), chain_reduce(), OLD_GATHER.into()];
    all.extend(of_v1.map(|(collective, text)| v1(collective, text)));
    all.extend(of_v2.map(|(collective, text)| plain_v2(collective, text)));
    all
}

/// A sound plan whose every chunk takes a random route. It has a channel for each transfer.
pub fn random(seed: u64) -> String {
    let mut random = Dice(seed << 32);
    let (ranks, per_block) = (2 + random.below(5), [1, 2, 3, 11][random.below(4)]);
    let name = ["allreduce", "reducescatter", "allgather", "alltoall"][seed as usize % 4];
    let [inputs, outputs] =
        [[1, 1], [ranks, 1], [1, ranks], [ranks, ranks]][seed as usize % 4].map(|it| it * per_block);
    let mut routes = Routes { blocks: vec![Vec::new(); ranks], slots: 0, random: Dice(!seed << 32) };
    let input = |rank, chunk| (rank, format!("i{chunk}"), String::new());
    for chunk in 0..inputs {
        let (owner, within) = (chunk / per_block, chunk % per_block);
        let mut pieces = Vec::from_iter((0..ranks).map(|rank| input(rank, chunk)));
        while name.contains("reduce") && pieces.len() > 1 {
            let [one, other] = [(); 2].map(|()| pieces.swap_remove(random.below(pieces.len())));
            let other = routes.carry(other, one.0);
            let sum = routes.slot();
            let list = format!("cpy {} {sum} 1 {}; re {} {sum} 1 {}", one.1, one.2, other.1, other.2);
            pieces.push(routes.add(one.0, (-1, -1), &list, sum));
        }
        for (source, piece) in pieces.into_iter().enumerate() {
            let mut holders = vec![piece];
            for rank in if name.starts_with("allr") || name == "allgather" { 0..ranks } else { owner..owner + 1 } {
                let held = routes.carry(holders[random.below(holders.len())].clone(), rank);
                routes.add(
                    rank,
                    (-1, -1),
                    &format!("cpy {} o{} 1 {}", held.1, source * per_block + within, held.2),
                    String::new(),
                );
                holders.push(held);
            }
        }
    }
    xml(&format!(r#"coll="{name}""#), ranks, [inputs, outputs, routes.slots], |rank| routes.blocks[rank].clone())
}

/// A rank, an operand there, and the words that wait for it.
type Piece = (usize, String, String);

struct Routes {
    blocks: Vec<Vec<Block>>,
    slots: usize,
    random: Dice,
}

impl Routes {
    fn slot(&mut self) -> String {
        self.slots += 1;
        format!("s{}", self.slots - 1)
    }

    fn add(&mut self, rank: usize, (send, recv): (isize, isize), list: &str, result: String) -> Piece {
        let steps = steps(&format!("{list} publish"));
        let after = format!("after {} {}", self.blocks[rank].len(), steps.len() - 1);
        self.blocks[rank].push((send, recv, self.slots, steps));
        (rank, result, after)
    }

    fn carry(&mut self, mut piece: Piece, to: usize) -> Piece {
        while piece.0 != to {
            let next = if self.random.below(4) == 0 { self.random.below(self.blocks.len()) } else { to };
            if next != piece.0 {
                let slot = self.slot();
                self.add(piece.0, (next as isize, -1), &format!("s {} - 1 {}", piece.1, piece.2), String::new());
                piece = self.add(next, (-1, piece.0 as isize), &format!("r - {slot} 1"), slot);
            }
        }
        piece
    }
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        self.0 += 1;
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self.0) as usize % end
    }
}

/// Reduces along ranks 0, 1, 2 and shares along 2, 0, 1. In its peers' buffers, rank 0 needs no FIFO but signals.
pub fn relay() -> String {
    xml(r#"coll="allreduce" inplace="1""#, 3, [1, 0, 0], |rank| {
        let list = ["s i0 -; rcs - i0", "rrs i0 -; r - i0", "rrcs i0 i0"][rank];
        vec![((rank as isize + 1) % 3, (rank as isize + 2) % 3, 0, steps(list))]
    })
}
