//! An all-reduce through cudarc's `nccl` module, which knows nothing of anyccl. Prints its memory map.

use std::{fs, thread};

use cudarc::driver::CudaContext;
use cudarc::nccl::{Comm, Id, ReduceOp};

const RANKS: usize = 3;
const COUNT: usize = 5000;

fn run_rank(id: Id, rank: usize) {
    let stream = CudaContext::new(rank).unwrap().new_stream().unwrap();
    let comm = Comm::from_rank(stream.clone(), rank, RANKS, id).unwrap();
    let multiples = |factor: usize| (0..COUNT).map(|index| (index * factor) as f32).collect::<Vec<_>>();
    let input = stream.clone_htod(&multiples(rank + 1)).unwrap();
    let mut output = stream.alloc_zeros::<f32>(COUNT).unwrap();
    comm.all_reduce(&input, &mut output, &ReduceOp::Sum).unwrap();
    assert!(stream.clone_dtoh(&output).unwrap() == multiples((1..=RANKS).sum()), "rank {rank} has a wrong sum");
}

fn main() {
    let id = Id::new().unwrap();
    thread::scope(|scope| (0..RANKS).for_each(|rank| _ = scope.spawn(move || run_rank(id, rank))));
    print!("{}", fs::read_to_string("/proc/self/maps").unwrap());
}
