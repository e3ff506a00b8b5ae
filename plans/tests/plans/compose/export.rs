use anyccl_plans::compose::{Collective, Composer, Protocol};

use super::{ring, round_trip};

#[test]
fn the_file_has_what_msccl_reads() {
    let plan = Composer::new("<a \"b\" & c>", Collective::ReduceScatter, 2, 1).bytes(1024..=4096);
    for rank in 0..2 {
        plan.input(1 - rank, rank).reduce_into(plan.input(rank, rank)).copy_to(plan.output(rank, 0));
    }
    let plan = plan.compile().unwrap();
    let start = r#"<algo name="&lt;a &quot;b&quot; &amp; c&gt;" proto="LL" nchannels="1" nchunksperloop="2" ngpus="2" coll="reduce_scatter" inplace="0" outofplace="1" minBytes="1024" maxBytes="4096" anycclFormat="1">
  <gpu id="0" i_chunks="2" o_chunks="1" s_chunks="0">
    <tb id="0" send="1" recv="1" chan="0">
      <step s="0" type="s" srcbuf="i" srcoff="1" dstbuf="i" dstoff="1" cnt="1" depid="-1" deps="-1" hasdep="0"/>
      <step s="1" type="rrc" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
    </tb>
"#;
    assert_eq!(&plan.to_xml(Protocol::Ll).unwrap()[..start.len()], start);
    assert_eq!(round_trip(&plan).terms().bytes, 1024..=4096);
}

#[test]
fn every_standard_collective_comes_back_in_both_styles() {
    let (ranks, root, chunks) = (3, 1, 2);
    let collectives = Collective::ALL.iter().filter(|&&it| it != Collective::Barrier && !it.is_transfer());
    for (&collective, in_place) in collectives.flat_map(|it| [(it, false), (it, true)]) {
        let plan = Composer::new("direct", collective, ranks, chunks).instances(2);
        let plan = if collective.has_root() { plan.root(root) } else { plan };
        let plan = if in_place { plan.in_place() } else { plan };
        let (span, mut results) = (|block| block * chunks..(block + 1) * chunks, Vec::new());
        for rank in 0..ranks {
            for block in 0..collective.footprint(root, rank, ranks).output {
                let (source, senders) = collective.origin(root, rank, ranks, block);
                let mut parts = senders.map(|sender| plan.input(sender, span(source)));
                results.push((parts.next().unwrap().send(rank).reduce_from(parts), plan.output(rank, span(block))));
            }
        }
        results.into_iter().for_each(|(result, output)| _ = result.copy_to(output));
        let back = round_trip(&plan.compile().unwrap());
        assert_eq!((back.terms().collective, back.program().in_place), (Some(collective), in_place));
    }
}

#[test]
fn a_plan_beyond_msccl_compiles_but_is_not_exported() {
    let refusal = |composer: Composer| composer.compile().unwrap().to_xml(Protocol::Simple).unwrap_err().to_string();
    assert_eq!(refusal(ring(2, 1).instances(33)), "the number of channels is 33, and MSCCL's limit is 32");
    assert_eq!(refusal(ring(129, 1)), "the number of steps in block 0 of rank 0 is 257, and MSCCL's limit is 256");
    let long_name = Composer::custom(&"&".repeat(60), 1, 1, 1);
    assert_eq!(refusal(long_name), "the length of its name is 300, and MSCCL's limit is 255");
    let star = |ranks, channel: Option<usize>| {
        let plan = Composer::custom("star", ranks, 1, 1);
        let source = channel.map_or(plan.input(0, 0), |channel| plan.input(0, 0).on(channel));
        (1..ranks).for_each(|rank| _ = source.copy_to(plan.output(rank, 0)));
        refusal(plan)
    };
    assert!(star(218, None).starts_with("the number of blocks of rank 0 is 217"));
    assert!(star(34, Some(0)).starts_with("the number of peers that rank 0 sends to on channel 0 is 33"));
}
