//! Prints an all-reduce as MSCCL XML: a reduce-scatter in each node, rings across the nodes, and an all-gather in each.

use anyccl_plans::Plan;
use anyccl_plans::compose::{Collective, Composer, Mistake, Protocol};

pub fn all_reduce(nodes: usize, gpus: usize) -> Result<Plan, Mistake> {
    let plan = Composer::new("hierarchical", Collective::AllReduce, nodes * gpus, nodes * gpus).in_place();
    for owner in 0..gpus {
        // The owner's share of the data, so many hops further round its node.
        let near = |node, hop| plan.input(node * gpus + (owner + hop) % gpus, owner * nodes..(owner + 1) * nodes);
        for node in 0..nodes {
            (2..=gpus).fold(near(node, 1), |sum, hop| sum.reduce_into(near(node, hop)));
        }
        for chunk in 0..nodes {
            let far = |hop| near((chunk + hop) % nodes, 0).part(chunk);
            let sum = (2..=nodes).fold(far(1), |sum, hop| sum.reduce_into(far(hop)));
            (1..nodes).fold(sum, |sum, hop| sum.copy_to(far(hop)));
        }
        for node in 0..nodes {
            (1..gpus).fold(near(node, 0), |sum, hop| sum.copy_to(near(node, hop)));
        }
    }
    plan.compile()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    print!("{}", all_reduce(2, 4)?.to_xml(Protocol::Simple)?);
    Ok(())
}
