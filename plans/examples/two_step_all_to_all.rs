//! Prints an all-to-all as MSCCL XML in which each GPU sends one long message to each other node, not many short ones.

use anyccl_plans::Plan;
use anyccl_plans::compose::{Collective, Composer, Mistake, Protocol};

pub fn all_to_all(nodes: usize, gpus: usize) -> Result<Plan, Mistake> {
    let plan = Composer::new("two-step", Collective::AllToAll, nodes * gpus, 1);
    for receiver in 0..nodes * gpus {
        for node in 0..nodes {
            // The GPU of this node that is on the receiver's rail collects what the node has for the receiver.
            let (first, end) = (node * gpus, (node + 1) * gpus);
            let collector = first + receiver % gpus;
            for sender in first..end {
                plan.input(sender, receiver).copy_to(plan.scratch(collector, sender - first));
            }
            plan.scratch(collector, 0..gpus).copy_to(plan.output(receiver, first..end));
        }
    }
    plan.compile()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    print!("{}", all_to_all(2, 4)?.to_xml(Protocol::Simple)?);
    Ok(())
}
