//! `anyccl explain` and `anyccl simulate`: what the cost model says of ranks that are only described.

use anyccl::DataType;
use anyccl::raw::{Collective, Shape};

mod costs;
pub mod explain;
mod machines;
mod plot;
pub mod simulate;

const NOTICE: &str = "A prediction from link figures. Nothing was run or measured.";

const PRICED: &[Collective] = Collective::ALL.split_at(Collective::Recv as usize).0;

/// Sizes are those of nccl-tests: of the largest buffer.
fn shape(collective: Collective, bytes: usize, ranks: usize) -> Shape {
    let count = match collective {
        Collective::Barrier => 0,
        _ if collective.has_block_per_rank() => bytes.div_ceil(ranks),
        _ => bytes,
    };
    // A transfer goes to the rank that is furthest away.
    Shape { root: if collective.is_transfer() { ranks - 1 } else { 0 }, ..Shape::new(collective, count, DataType::U8) }
}

fn blocks(collective: Collective, ranks: usize) -> usize {
    if collective.has_block_per_rank() { ranks } else { 1 }
}
