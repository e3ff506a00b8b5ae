//! The instructions that use far links. Data goes straight between the pipe and the caller's buffers where it can.

use anyccl_transport::Label;

use crate::channel::Channel;
use crate::executor::Setting;
use crate::far::FarLink;
use crate::lane::{Halt, Job};
use crate::program::{FarFold, Lending, Place};

/// What a far link's answer means for a lane.
fn settle<T>(answer: anyccl_transport::Result<Option<T>>, link: &FarLink, setting: &Setting) -> Result<T, Halt> {
    match answer {
        Ok(value) => value.ok_or(Halt::Blocked(0)),
        Err(error) => Err(Halt::Failed(setting.peers.fault_of(link.peer, &error))),
    }
}

impl Job {
    fn label(&self, bytes: usize) -> Label {
        Label { fingerprint: self.fingerprint, bytes: bytes as u32 }
    }

    #[inline(never)]
    pub fn wait_far(&self, link: &mut FarLink, setting: &Setting) -> Result<(), Halt> {
        // SAFETY: it is the link's own memory.
        settle(unsafe { link.receive(self.label(0), None) }, link, setting)?;
        link.consume();
        Ok(())
    }

    #[inline(never)]
    pub fn signal_far(&self, link: &mut FarLink, setting: &Setting) -> Result<(), Halt> {
        let room = settle(link.room(), link, setting)?;
        // SAFETY: it is the room.
        settle(unsafe { link.send(self.label(0), room, false) }.map(Some), link, setting)
    }

    #[inline(never)]
    pub fn reclaim(&self, link: &mut FarLink, setting: &Setting) -> Result<(), Halt> {
        settle(link.repay(), link, setting)
    }

    /// # Safety
    /// As for [`advance`](Self::advance).
    #[inline(never)]
    pub unsafe fn fold_far(
        &self,
        far: &FarFold,
        tile_start: usize,
        channel: &mut Channel,
        setting: &Setting,
    ) -> Result<(), Halt> {
        let fold = &far.fold;
        let bytes = self.length(fold.extent, tile_start);
        let stride = self.tile_bytes.min(self.chunk_bytes - tile_start).next_multiple_of(16);
        let label = |parts: usize| self.label(if parts == 1 { bytes } else { parts * stride });
        let is_move = fold.sources.len() == 1 && !fold.scales;

        // Whole far messages are sent from where the result is anyway, so they are written only if it is nowhere else.
        let mut written = 0;
        for place in &fold.destinations {
            channel.destinations[written] = match *place {
                Place::Memory(memory) => self.address(memory, tile_start, channel),
                Place::Link { link, offset } => {
                    self.room(&mut channel.links[link as usize], self.size(bytes))? as usize + offset as usize
                }
                Place::Far { link, part, parts } => {
                    let link = &mut channel.far_links[link as usize];
                    let room = settle(link.room(), link, setting)? as usize;
                    if parts == 1 && (is_move || written > 0) {
                        continue;
                    }
                    room + part as usize * stride
                }
            };
            written += 1;
        }

        // All far sources are asked, so that all are on their way.
        let mut halt = None;
        for (at, place) in fold.sources.iter().enumerate() {
            let source = match *place {
                Place::Memory(memory) => Ok(self.address(memory, tile_start, channel)),
                Place::Link { link, offset } => {
                    self.message(&mut channel.links[link as usize], setting).map(|data| data as usize + offset as usize)
                }
                Place::Far { link, part, parts } => {
                    let is_straight = is_move && parts == 1 && matches!(fold.destinations[0], Place::Memory(_));
                    let into = is_straight.then(|| channel.destinations[0] as *mut u8);
                    let link = &mut channel.far_links[link as usize];
                    // SAFETY: the destination holds the fold's bytes, and a call that fails closes its far links.
                    let message = unsafe { link.receive(label(parts as usize), into) };
                    settle(message, link, setting).map(|data| data as usize + part as usize * stride)
                }
            };
            match (source, &mut halt) {
                (Ok(source), _) => channel.sources[at] = source,
                (Err(Halt::Blocked(more)), Some(peers)) => *peers |= more,
                (Err(Halt::Blocked(peers)), None) => halt = Some(peers),
                (Err(failed), _) => return Err(failed),
            }
        }
        halt.map_or(Ok(()), |peers| Err(Halt::Blocked(peers)))?;

        let (sources, destinations) = (&channel.sources[..fold.sources.len()], &channel.destinations[..written]);
        // SAFETY: as for a near fold.
        unsafe { self.compute(fold, sources, destinations, bytes) };
        let result = if is_move { sources[0] } else { destinations[0] } as *const u8;
        let is_lent = match far.lending {
            Lending::Never => false,
            // `bytes` is the length of the longer buffer.
            Lending::OutOfPlace => self.input.abs_diff(self.output) >= self.bytes,
            Lending::Always => true,
        };
        for &(link, parts) in &far.posts {
            let link = &mut channel.far_links[link];
            let data = if parts == 1 { result } else { settle(link.room(), link, setting)? };
            // SAFETY: there is room, and the data is in it or has the fold's bytes. What is lent is input that the call
            // does not write, and the lane reclaims it before it ends.
            settle(unsafe { link.send(label(parts), data, is_lent) }.map(Some), link, setting)?;
        }
        fold.posts.iter().for_each(|&link| channel.links[link].post(self.fingerprint));
        fold.consumes.iter().for_each(|&link| channel.links[link].consume());
        far.consumes.iter().for_each(|&link| channel.far_links[link].consume());
        Ok(())
    }
}
