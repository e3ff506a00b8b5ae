//! A plan beyond any of these is refused. All are far above what MSCCL and MSCCL++ can run.

pub const FILE_BYTES: usize = 64 << 20;
/// Of XML elements, and of JSON arrays and objects.
pub const NESTING: usize = 32;
pub const RANKS: usize = 1024;
/// On one rank.
pub const BLOCKS: usize = 1024;
/// In one buffer.
pub const CHUNKS: usize = 1 << 16;
/// In the larger buffer, times the ranks.
pub const ALL_CHUNKS: usize = 1 << 20;
/// Of all steps, with each member of a switch group counted.
pub const OPERANDS: usize = 1 << 22;
/// A pipeline's unit, and the buffers' alignment.
pub const UNIT_BYTES: usize = 1 << 30;
/// The least common multiple of the sizes of the block groups.
pub const GROUP_SLICES: usize = 1 << 24;
/// The reads, writes and waits in one symbolic run, and the values that it leaves.
pub const ACCESSES: usize = 1 << 23;
/// Of all pipelines together, in one symbolic run.
pub const ITERATIONS: usize = 1 << 20;
