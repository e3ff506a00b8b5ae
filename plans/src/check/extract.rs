//! From the results of a launch to its [`Dataflow`].

use num_integer::Integer;

use super::layout::Layout;
use super::results::{Part, Results};
use super::run::Run;
use super::{Defect, Flaw};
use crate::dataflow::{Dataflow, Graph, Source, Value};
use crate::limits;

/// Also returns the dataflow's chunks in one block.
pub fn dataflow(run: &Run<'_>, layout: &Layout, results: &Results) -> Result<(Dataflow, usize), Box<Flaw>> {
    let (per_block, chunk_bytes) = (layout.per_block, run.scenario.chunk_bytes);
    let (block_bytes, ranks) = (per_block as u64 * chunk_bytes, results.footprints.len());

    // Named by block rather than by chunk, values that go the same way are equal.
    let mut ways = Graph::default();
    let values: Vec<_> = results.parts.iter().filter_map(|part| part.value).collect();
    let mut grafted = ways.graft(&run.values.graph, &values, |chunk| chunk / per_block).into_iter();
    let block = |part: &Part| (part.rank, part.chunk / per_block);
    let start = |part: &Part| (part.chunk % per_block) as u64 * chunk_bytes + part.offset;
    let mut stretches: Vec<_> =
        results.parts.iter().map(|part| (block(part), start(part), part.value.and_then(|_| grafted.next()))).collect();
    stretches.dedup_by_key(|&mut (block, _, way)| (block, way));

    let grain = stretches.iter().fold(block_bytes, |grain, (_, start, _)| grain.gcd(start));
    let cuts = (block_bytes / grain) as usize;
    let blocks = layout.chunks() / per_block;
    let too_large = || Defect::TooLarge("its block groups or pipelines cut its chunks too finely".into()).at(None);
    if cuts.saturating_mul(blocks * ranks) > limits::ALL_CHUNKS {
        return Err(too_large());
    }

    let in_blocks = |chunks: usize| chunks / per_block * cuts;
    let footprints = results.footprints.iter().map(|it| anyccl_core::Footprint {
        input: in_blocks(it.input),
        output: in_blocks(it.output),
        in_place: it.in_place / per_block as isize * cuts as isize,
    });
    let footprints: Vec<_> = footprints.collect();
    let mut outputs: Vec<_> = footprints.iter().map(|it| vec![None; it.output]).collect();
    let mut graph = Graph::default();
    let by_block: Vec<_> = stretches.chunk_by(|a, b| a.0 == b.0).collect();
    for cut in 0..cuts {
        let at_cut = by_block.iter().map(|all| all[all.partition_point(|it| it.1 <= cut as u64 * grain) - 1]);
        let (places, roots): (Vec<_>, Vec<_>) = at_cut.filter_map(|(block, _, way)| Some((block, way?))).unzip();
        for ((rank, block), value) in places.into_iter().zip(graph.graft(&ways, &roots, |block| block * cuts + cut)) {
            outputs[rank][block * cuts + cut] = Some(value);
        }
        if graph.nodes.len() > limits::ACCESSES {
            return Err(too_large());
        }
    }
    Ok((simplify(graph, Dataflow { footprints, nodes: Vec::new(), channels: Vec::new(), outputs }), cuts))
}

/// Cuts a fold that has more sources than an executor takes, and makes a fold of each input that is an output elsewhere
/// than in its own place. Only custom plans have either.
fn simplify(old: Graph, mut flow: Dataflow) -> Dataflow {
    let (mut graph, mut renamed) = (Graph::default(), Vec::<Value>::new());
    let most_sources = flow.footprints.len() + 1;
    for (node, &channel) in old.nodes.iter().zip(&old.channels) {
        let source = match &node.source {
            Source::Input(chunk) => Source::Input(*chunk),
            Source::Move(value) => Source::Move(renamed[*value]),
            Source::Fold(values) => {
                let (mut sources, mut rest) =
                    (vec![renamed[values[0]]], values[1..].chunks(most_sources - 1).peekable());
                while let Some(more) = rest.next() {
                    sources.extend(more.iter().map(|&value| renamed[value]));
                    if rest.peek().is_some() {
                        sources = vec![graph.add(node.rank, Source::Fold(sources.into()), 0)];
                    }
                }
                Source::Fold(sources.into())
            }
        };
        renamed.push(graph.add(node.rank, source, channel));
    }
    for rank in 0..flow.outputs.len() {
        for chunk in 0..flow.outputs[rank].len() {
            let own_place = flow.input_under(rank, chunk);
            flow.outputs[rank][chunk] = flow.outputs[rank][chunk].map(|old| match graph.nodes[renamed[old]].source {
                Source::Input(input) if Some(input) != own_place => {
                    graph.add(rank, Source::Fold([renamed[old]].into()), 0)
                }
                _ => renamed[old],
            });
        }
    }
    Dataflow { nodes: graph.nodes, channels: graph.channels, ..flow }
}
