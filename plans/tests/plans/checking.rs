//! Sound plans pass, and each kind of fault is named with its rank, block and step.

use std::collections::BTreeSet;

use anyccl_core::Collective;
use anyccl_plans::{Format, Note, Purpose};
use serde_json::json;

use crate::samples::{self, plain_v2, steps, v1, v2, xml};
use crate::support::*;

fn notes(text: String) -> Vec<Note> {
    check(text).unwrap().1.notes.into_iter().collect()
}

#[test]
fn the_samples_are_sound_and_have_every_operation() {
    let mut names = BTreeSet::new();
    for (index, text) in samples::all().iter().enumerate() {
        let plan = check(text).unwrap_or_else(|error| panic!("sample {index}: {error}"));
        lower_in_every_way(&plan);
        names.extend(plan.0.steps().map(|step| (plan.0.format.to_string(), step.origin.name)));
    }
    // A `nop` of MSCCL++ leaves no step.
    let count = |format: Format| names.iter().filter(|(of, _)| *of == format.to_string()).count();
    assert_eq!([Format::Xml, Format::JsonV1, Format::JsonV2].map(count), [10, 20, 30], "{names:?}");
}

#[test]
fn roots_and_partners_are_found() {
    let (program, proof) = check(samples::chain_reduce()).unwrap();
    assert_eq!((program.purpose, proof.root), (Purpose::Collective(Collective::Reduce), 2));
    let (program, proof) = check(samples::OLD_GATHER).unwrap();
    assert_eq!((program.purpose, proof.root), (Purpose::Collective(Collective::Gather), 0));
    let backwards = xml(r#"coll="sendrecv""#, 3, [1, 1, 0], |rank| {
        vec![((rank as isize + 2) % 3, (rank as isize + 1) % 3, 0, steps("s i0 -; r - o0"))]
    });
    assert_eq!(check(backwards).unwrap().1.senders, [1, 2, 0]);
}

#[test]
fn what_a_plan_leaves_to_its_runtime_is_noted() {
    assert_eq!(notes(samples::rings(4, &[1])), [Note::NeedsRoom(2)]);
    assert_eq!(notes(samples::one_shot(3, 1)), [Note::BitsDiffer, Note::NeedsRoom(1)]);
    assert_eq!(notes(samples::one_shot(2, 1)), [Note::NeedsRoom(1)]);
    assert_eq!(notes(samples::chain_reduce()), [Note::NeedsRoom(1), Note::OverwritesInput]);
    assert_eq!(notes(samples::OLD_GATHER.into()), [Note::NeedsRoom(1), Note::UsesSpareOutput]);
    let swap = |text| notes(plain_v2("sendrecv", text));
    assert_eq!(swap("put @o0 < i0 2x"), [Note::EntersEarly, Note::LeavesEarly]);
    assert_eq!(swap("signal; wait; put @o0 < i0 2x"), [Note::LeavesEarly]);
    assert_eq!(swap("signal; wait; put @o0 < i0 2x; signal; wait"), []);
    assert_eq!(swap("ppkt @s0 < i0 2x | ppkt @s0 < i0 2x | upkt o0 < s0 2x"), [Note::WritesTwice, Note::IsContended]);
}

#[test]
fn uneven_chunks_are_served_where_no_step_mixes_their_lengths() {
    let verdict = |collective, groups: usize, text| {
        let text =
            v1(collective, text).replace("\"inputChunks\"", &format!("\"chunkGroups\": {groups}, \"inputChunks\""));
        let (_, proof) = check(text).unwrap();
        (proof.divisor, proof.notes.contains(&Note::NeedsEqualChunks))
    };
    assert_eq!(verdict("allreduce", 1, "rrcs oR @oR < iR @iR"), (1, false));
    assert_eq!(verdict("allreduce", 2, "rrcs oR @oR < iR @iR"), (2, false));
    assert_eq!(verdict("allreduce", 1, "put @sP < iP; signal; wait; rs oR @oR < iR sR"), (1, false));
    // Chunk 1 of the input may be shorter than chunk 0 of the scratch.
    assert_eq!(verdict("allreduce", 1, "put @s0 < iP; signal; wait; rs oR @oR < iR s0"), (2, true));
    assert_eq!(verdict("allreduce", 2, "put @s0 < iP; signal; wait; rs oR @oR < iR s0"), (2, false));
    assert_eq!(verdict("alltoall", 1, "copy oR < iR; get oP < @iR"), (1, true));
    assert_eq!(verdict("sendrecv", 1, "put @o0 < i0; put @o1 < i1"), (1, false));
}

#[test]
fn faults_of_two_sided_plans() {
    let ring = samples::rings(3, &[1]);
    let with = |from, to| ring.replacen(from, to, 1);
    refused(
        with(r#"type="rrcs""#, r#"type="rcs""#),
        "rank 0, block 0, step 2 (rcs, line 6): wrong result: output chunk 0 of rank 0 ends up as in1[0] + in2[0], not the sum",
    );
    refused(with(r#"srcoff="2""#, r#"srcoff="3""#), "rank 0, block 0, step 0 (s, line 4): out of range");
    refused(with(r#"type="s""#, r#"type="nop""#), "deadlock: it waits for a message on channel 0");
    refused(with(r#"type="r" "#, r#"type="nop" "#), "rank 2, block 0, step 3 (rcs, line 25): left over");
    refused(with(r#"chan="0""#, r#"chan="1""#), "which nothing is left to provide");
    refused(with(r#"i_chunks="3""#, r#"i_chunks="2""#), "that buffer has 2");

    let pair = |blocks: &'static [(bool, &str)]| {
        xml(r#"coll="sendrecv""#, 2, [2, 2, 2], |rank| {
            let peer = |has_peer| if has_peer { 1 - rank as isize } else { -1 };
            blocks.iter().map(|&(has_peer, list)| (peer(has_peer), peer(has_peer), 0, steps(list))).collect()
        })
    };
    check(pair(&[(true, "s i0 - 2; r - s0 2 publish"), (false, "cpy s0 o0 2 after 0 1")])).unwrap();
    refused(
        pair(&[(true, "s i0 - 2; r - s0 2"), (false, "cpy s0 o0 2")]),
        "rank 0, block 0, step 1 (r, line 5): race: it writes scratch chunk 0 of rank 0, in no order with rank 0, block 1, step 0",
    );
    refused(
        pair(&[(true, "s i0 - 2; r - s0 2"), (false, "cpy s0 o0 2 after 0 1")]),
        "rank 0, block 1, step 0 (cpy, line 8): deadlock: it waits for block 0 to publish step 1",
    );
    refused(
        pair(&[(true, "r - o0 2; s i0 - 2")]),
        "deadlock: it waits for a message on channel 0 with rank 1; rank 1, block 0, step 0",
    );
    refused(
        pair(&[(true, "s i0 - 2; r - o0; r - o1")]),
        "wrong count: it receives 1 chunks where rank 1, block 0, step 0",
    );
    refused(pair(&[(true, "s i0 -; r - o0"), (true, "s i1 -; r - o1")]), "race: it uses the same end of channel 0");
    refused(pair(&[(true, "s s0 - 2; r - o0 2")]), "<uninitialised, read by rank 1, block 0, step 0");
    refused(pair(&[(true, "s i0 -; r - o0")]), "output chunk 1 of rank 0 ends up as whatever was there");
    // It is right out of place only.
    let both = pair(&[(true, "s i0 -; r - o1; s i1 -; r - s0; cpy o1 o0; cpy s0 o1")]);
    check(&both).unwrap();
    refused(both.replace("coll=", r#"inplace="1" outofplace="1" coll="#), "(in place)");
}

#[test]
fn faults_of_one_sided_plans() {
    let swap = |text| plain_v2("sendrecv", text);
    check(swap("put @s0 < i0 2x; signal; wait; copy o0 < s0 2x")).unwrap();
    refused(swap("put @s0 < i0 2x; copy o0 < s0 2x"), "race");
    refused(swap("signal; put @s0 < i0 2x; wait; copy o0 < s0 2x"), "race");
    refused(swap("put @s0 < i0 2x; rlxsignal; rlxwait; copy o0 < s0 2x"), "only a relaxed signal or a packet says");
    refused(swap("put @s0 < i0 2x; wait; signal; copy o0 < s0 2x"), "rank 0, block 0, step 1 (wait, line");
    refused(
        swap("put @s0 < i0 2x; signal; signal; wait; copy o0 < s0 2x"),
        "its signal on memory channel 0 with rank 1 is never awaited",
    );
    refused(
        swap("put @s7 < i0 2x"),
        "out of range: it uses 2 from scratch chunk 7 of rank 1 on, but that buffer has 8",
    );
    refused(swap("copy s0 < i0 2x; copy s1 < s0 2x"), "overlaps one of its sources");
    refused(swap("put @o0 < i0 2x; barrier"), "more blocks of rank 0 at barrier 0");
    refused(swap("put @o0 < i0 2x; sem_acquire"), "deadlock: it waits for semaphore 0");
    refused(v1("allreduce", "rrc o0 < i0 @i0; rrc o1 < i1 @i0"), "rank 0, block 0, step 1 (rrc, line");
}

#[test]
fn a_port_reads_its_source_until_it_is_flushed() {
    let reusing = |between| {
        plain_v2("sendrecv", &format!("copy s0 < i0; put:port @o0 < s0; {between}; copy s0 < i1; put @o1 < s0"))
    };
    check(reusing("flush:port")).unwrap();
    check(reusing("signal:port; wait:port; signal; wait")).unwrap();
    refused(reusing("nop"), "race: it writes scratch chunk 0 of rank 0, in no order with rank 0, block 0, step 1 (put");
    // A signal on another channel can overtake the port.
    refused(plain_v2("sendrecv", "put:port @s0 < i0 2x; signal; wait; copy o0 < s0 2x"), "race");
}

#[test]
fn faults_of_packets() {
    let swap = |text| plain_v2("sendrecv", text);
    refused(swap("ppkt @s0 < i0; upkt o0 < s0; upkt o1 < s1"), "deadlock: it waits for packet chunk 1 of rank 0");
    refused(
        swap("ppkt @s0 < i0; upkt o0 < s0; signal; wait; ppkt @s0 < i1; upkt o1 < s0"),
        "a packet carries one value",
    );
    refused(
        swap("ppkt @s1 < i0; upkt o0 < s1; copy s3 < i1"),
        "it uses scratch chunk 3 of rank 0, where rank 1, block 0, step 0",
    );
    refused(swap("cpkt s0 < i0 2x | ppkt:port @s2 < s0 2x; upkt o0 < s2 2x"), "race: it reads packet chunk 0");
    refused(swap("put @s4 < i1; ppkt @s0 < i0; upkt o0 < s0; copy o1 < s4"), "only a relaxed signal or a packet says");
}

#[test]
fn some_faults_show_only_at_some_sizes_or_in_some_orders() {
    // Halves of two chunks are those chunks at every size. Quarters make up halves only at some.
    check(plain_v2("sendrecv", "get s0 < @i0 2x 0/2; copy o0 < s0 | get s0 < @i0 2x 1/2; copy o1 < s1")).unwrap();
    let half = |first, second, half| {
        format!("get s0 < @i0 2x {first}/4; get s0 < @i0 2x {second}/4; copy o0 < s0 2x {half}/2")
    };
    refused(plain_v2("sendrecv", &format!("{} | {}", half(0, 1, 0), half(2, 3, 1))), "(with chunks of 464 bytes)");

    let relay = "pipeline get s0 < @i0, get s1 < @i1, sem_release | pipeline sem_acquire, copy o0 < s0, copy o1 < s1";
    check(plain_v2("sendrecv", relay)).unwrap();
    let reusing = |header| v2("sendrecv", header, relay).replace(r#""unit_size": 64"#, r#""unit_size": 1048576"#);
    refused(reusing(json!({"reuse_resources": true})), "when chunks pass 8388608 bytes, and scratch wraps round");
    check(reusing(json!({"reuse_resources": true, "max_message_size": 16 << 20}))).unwrap();
    refused(plain_v2("sendrecv", "pipeline get o0 < @i0 2x"), "wrong result");
    refused(
        plain_v2("sendrecv", "pipeline get o0 < @i0 0/2, get o0 < @i0 1/2; get o1 < @i1"),
        "used up before the pipeline's last iteration",
    );

    // The first token may come from either block.
    let two = "get s0 < @i0; sem_release | get s1 < @i1; sem_release | sem_acquire; ";
    check(plain_v2("sendrecv", &format!("{two} sem_acquire; copy o0 < s0 2x"))).unwrap();
    refused(
        plain_v2("sendrecv", &format!("{two} copy o0 < s0; sem_acquire; copy o1 < s1")),
        "in some orders of the blocks",
    );
}
