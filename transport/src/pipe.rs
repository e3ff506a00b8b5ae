use std::os::fd::AsFd;

use rustix::event::PollFd;

use crate::Result;

/// Sends that may be unfinished at once.
pub const DEPTH: usize = 2;

/// An authenticated TCP connection to the peer.
pub type Socket = Box<dyn AsFd + Send + Sync>;

/// What travels with a message's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub fingerprint: u32,
    /// Less than 2 GiB.
    pub bytes: u32,
}

impl Label {
    pub(crate) const BYTES: usize = 8;

    pub(crate) fn to_bytes(self) -> [u8; Self::BYTES] {
        (u64::from(self.fingerprint) << 32 | u64::from(self.bytes)).to_le_bytes()
    }

    pub(crate) fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let word = u64::from_le_bytes(bytes);
        Self { fingerprint: (word >> 32) as u32, bytes: word as u32 }
    }
}

/// One end of an ordered stream of messages in both directions. No method blocks, except once to
/// [dial](crate::Dial), and nothing moves but in calls of them.
///
/// A finished send arrives even if its pipe is then dropped, provided that this end has received all that the
/// peer sends: TCP resets a connection that is closed with data unread. Dropping a pipe ends all its use of memory.
pub trait Pipe: Send {
    /// Starts a send, of which fewer than [`DEPTH`] may be unfinished.
    ///
    /// # Safety
    /// The label's bytes at `data` must stay valid and unchanged until the send has finished. The memory around them
    /// must stay mapped while the pipe lives, since it may be registered with a network card.
    unsafe fn send(&mut self, label: Label, data: *const u8) -> Result<()>;

    /// As [`send`](Self::send), but is done with `data` when it returns. It may keep a copy in `spare`.
    ///
    /// # Safety
    /// `data` must be valid for the label's bytes. `spare` must be writable, and otherwise as `data` is for `send`.
    unsafe fn send_now(&mut self, label: Label, data: *const u8, spare: *mut u8) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            data.copy_to_nonoverlapping(spare, label.bytes as usize);
            self.send(label, spare)
        }
    }

    /// As [`send`](Self::send), for memory that may be unmapped once the send has finished. A pipe that would register
    /// it makes a copy in `spare` instead.
    ///
    /// # Safety
    /// As for [`send_now`](Self::send_now), and the data must stay valid and unchanged until the send has finished.
    unsafe fn send_lent(&mut self, label: Label, data: *const u8, spare: *mut u8) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.send_now(label, data, spare) }
    }

    /// Carries on with the sends, and returns how many are unfinished. They finish in order.
    fn push(&mut self) -> Result<usize>;

    /// Carries on receiving the next message into `into`. Until it has returned a label, it must be called with the
    /// same arguments. It never writes more than the message's bytes.
    ///
    /// # Safety
    /// `into` must be writable for `capacity` bytes until then, or until the pipe is dropped. If it `lasts`, the
    /// memory must stay mapped while the pipe lives.
    unsafe fn receive(&mut self, into: *mut u8, capacity: usize, lasts: bool) -> Result<Option<Label>>;

    /// Adds what to poll for, to sleep until `push` or, if `receiving`, `receive` can do more. False if the pipe cannot
    /// be slept on now. Call `push` between a send and this, since a send may finish at once.
    fn prepare_to_sleep<'a>(&'a mut self, receiving: bool, files: &mut Vec<PollFd<'a>>) -> bool;
}
