//! Seeded messages. `ANYCCL_TEST_SEED` picks others.

use std::sync::LazyLock;

use anyccl_transport::Label;

pub const MAX_BYTES: usize = 1 << 20;

pub struct Random(u64);

impl Random {
    pub fn new(stream: u64) -> Self {
        let seed = std::env::var("ANYCCL_TEST_SEED").map_or(1, |seed| seed.parse::<u64>().unwrap());
        Self(seed << 32 ^ stream)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 32) as usize % limit
    }
}

/// Each message's data is the stretch of this that starts at its fingerprint.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = Random::new(0);
    (0..2 * MAX_BYTES).map(|_| random.below(256) as u8).collect()
});

pub fn data(label: Label) -> &'static [u8] {
    &NOISE[label.fingerprint as usize % MAX_BYTES..][..label.bytes as usize]
}

pub fn of_sizes(stream: u64, sizes: impl IntoIterator<Item = usize>) -> Vec<Label> {
    let mut random = Random::new(stream);
    sizes.into_iter().map(|bytes| Label { fingerprint: random.below(1 << 32) as u32, bytes: bytes as u32 }).collect()
}

/// Every order of magnitude is as likely as any other.
pub fn mixed(stream: u64, count: usize) -> Vec<Label> {
    let mut random = Random::new(!stream);
    let size = |_| {
        let limit = MAX_BYTES >> random.below(21);
        random.below(limit + 1)
    };
    of_sizes(stream, (0..count).map(size))
}
