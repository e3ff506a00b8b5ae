use anyccl_core::algorithms::{self, Choice, Scaling};
use anyccl_core::{Algorithm, Collective, MAX_RANKS};
use anyccl_kernels::abi::MAX_ISLAND;

use super::*;

/// Each algorithm, with its longest scaling.
fn choices(protocol: Protocol, direct: Option<Algorithm>) -> impl Iterator<Item = Choice> {
    Collective::ALL.iter().flat_map(move |&collective| {
        let scaling = if collective.reduces() { Scaling::Inputs } else { Scaling::None };
        let direct = direct.filter(|_| collective != Collective::Barrier && !collective.is_transfer());
        Algorithm::of(collective).iter().map(move |&staged| Choice {
            collective,
            root: 0,
            staged,
            protocol,
            direct,
            scaling,
        })
    })
}

fn code(choice: Choice, rank: usize, islands: &Islands, layout: &Layout) -> Code {
    let context = Context { rank, islands, layout, far_links: &|peer| 4096 * (peer as u64 + 1), list: 128 };
    Code::new(&algorithms::plan(choice, rank, islands), &context).unwrap_or_else(|error| panic!("{choice:?}: {error}"))
}

#[test]
fn on_one_island_a_block_holds_every_algorithm_whole() {
    let (islands, layout) = (Islands::new([0; MAX_ISLAND]), Layout::tightest(MAX_ISLAND, MAX_ISLAND));
    for choice in Protocol::ALL.iter().flat_map(|&protocol| choices(protocol, Some(Algorithm::TwoShot))) {
        for rank in [0, 1, MAX_ISLAND - 1] {
            let program = code(choice, rank, &islands, &layout).whole();
            assert!(program.is_some_and(|program| !program.words.contains(&0)), "{choice:?}");
        }
    }
}

#[test]
fn every_algorithm_can_be_paged_at_the_most_ranks() {
    for (island, rank) in [(1, 0), (MAX_ISLAND, MAX_RANKS - 1)] {
        let islands = Islands::new((0..MAX_RANKS).map(|rank| rank / island));
        let layout = Layout::usual(MAX_RANKS, island);
        for choice in choices(Protocol::Simple, None) {
            let (code, mut stored) = (code(choice, rank, &islands, &layout), 0);
            let stub = code.paged(|page| {
                assert!(page.len() <= PAGE_WORDS, "{choice:?}");
                stored += page.len();
                Ok(8 * stored as u64)
            });
            assert!(stub.unwrap().lane_words <= PAGE_AT, "{choice:?}");
            assert!(stored >= code.0.iter().flatten().flat_map(|script| &script.steps).map(Vec::len).sum());
        }
    }
}
