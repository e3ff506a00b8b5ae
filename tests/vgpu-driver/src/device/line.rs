//! Gathers the shares of eight neighbouring threads in one access to a 128-byte line.

use std::mem;

use super::memory_port::Fault;

pub const BYTES: u64 = 128;
pub const THREADS: usize = 8;

pub type Words = [[u64; 2]; THREADS];

#[derive(Clone, Default)]
pub struct Gathering {
    joined: usize,
    /// `None` if the threads want no access.
    address: Option<u64>,
    pub words: Words,
}

impl Gathering {
    /// Returns the line's address to the last thread, if they want it accessed.
    pub fn join(&mut self, thread: usize, share: Option<(u64, [u64; 2])>) -> Result<Option<u64>, Fault> {
        let place = thread % THREADS;
        let address = share.map(|(address, _)| address.wrapping_sub(16 * place as u64));
        if mem::replace(&mut self.address, address) != address && self.joined > 0 {
            return Err("is not in one line with its neighbours'");
        }
        self.words[place] = share.unwrap_or_default().1;
        self.joined = (self.joined + 1) % THREADS;
        Ok(address.filter(|_| self.joined == 0))
    }
}
