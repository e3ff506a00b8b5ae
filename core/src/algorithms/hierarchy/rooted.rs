//! Broadcast down a tree of islands on every rail, and reduction up one. A rail has one chunk.

use super::Rails;
use crate::Algorithm;
use crate::algorithms::Outline;
use crate::algorithms::tree::Node;
use crate::primitives::*;
use crate::schedule::Operand::Local;

fn island_node(rails: Rails<'_>, algorithm: Algorithm, root: usize) -> Node {
    let island = rails.island_seat(root);
    if algorithm == Algorithm::Hierarchical { Node::in_chain(island) } else { Node::in_binomial(island) }
}

pub fn broadcast(rails: Rails<'_>, algorithm: Algorithm, root: usize) -> Outline {
    let Node { parent, children, .. } = island_node(rails, algorithm, root);
    let below = |rail| children.iter().map(move |&child| rails.far(child, rail));
    let steps = if rails.rank == root {
        // A neighbour takes the chunks of its own rails and of the root's as two messages.
        let share = |rail| fold([Local(input(rail))], below(rail).chain(rails.neighbours().map(fifo)));
        let own = (0..rails.count).map(|chunk| copy(input(chunk), output(chunk)));
        vec![rails.deal(Some), together(rails.own().map(share)), together(own)]
    } else {
        let pass_on = |rail| {
            let above = parent.map_or(fifo(root), |parent| rails.far(parent, rail));
            fold([above], below(rail).chain(rails.whole_island(rail).filter(|&it| it != fifo(root))))
        };
        vec![together(rails.own().map(pass_on)), rails.collect(Some)]
    };
    rails.outline(rails.count, steps)
}

pub fn reduce(rails: Rails<'_>, algorithm: Algorithm, root: usize) -> Outline {
    let Node { parent, children, .. } = island_node(rails, algorithm, root);
    let add = |rail| {
        let sources = rails.contributions(rail).chain(children.iter().map(|&child| rails.far(child, rail)));
        match parent {
            Some(parent) => fold(sources, [rails.far(parent, rail)]),
            None => fold(sources, [if rails.rank == root { Local(output(rail)) } else { fifo(root) }]).completing(),
        }
    };
    let mut steps = vec![rails.deal(Some), together(rails.own().map(add))];
    steps.extend((rails.rank == root).then(|| rails.collect(Some)));
    rails.outline(rails.count, steps)
}
