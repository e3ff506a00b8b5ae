//! The operations of a pipe that writes to a [ring](crate::fabric::ring).

use super::Seat;
use crate::Result;
use crate::fabric::abi::*;
use crate::fabric::endpoint::Status;
use crate::fabric::protocol::Operation;

impl Seat {
    /// Writes up to three ranges to an address in the peer's memory that has that key. Several are the caller's in
    /// part, and one is the seat's own. `manner` has further flags. False if it must be tried again later.
    ///
    /// # Safety
    /// As for [`post`](Self::post), but the memory need not be registered.
    pub unsafe fn write(
        &mut self,
        operation: Operation,
        ranges: &[(*const u8, usize)],
        (addr, key): (u64, u64),
        manner: u64,
    ) -> Result<bool> {
        let mut vectors = [libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }; 3];
        for (vector, &(start, iov_len)) in vectors[..ranges.len()].iter_mut().zip(ranges) {
            *vector = libc::iovec { iov_base: start.cast_mut().cast(), iov_len };
        }
        let mut descriptors = [std::ptr::null_mut(); 3];
        let place = fi_rma_iov { addr, len: ranges.iter().map(|(_, bytes)| bytes).sum(), key };
        let message = fi_msg_rma {
            msg_iov: vectors.as_ptr(),
            desc: descriptors.as_mut_ptr(),
            iov_count: ranges.len(),
            addr: self.peer.0,
            rma_iov: &place,
            rma_iov_count: 1,
            context: self.endpoint.context(self.index, operation.index()),
            data: 0,
        };
        // Always with a completion: ofi_rxm 1.17 crashes on the error of a write without one.
        let flags = FI_COMPLETION | manner;
        let mut state = self.endpoint.state.lock();
        let handle = state.handle()?;
        // SAFETY: the endpoint is open and needs no registration, and the caller vouches for the memory and the context.
        let status = unsafe { ((*(*handle).rma).writemsg)(handle, &message, flags) };
        if status == 0 {
            state.occupant(self.index).statuses[operation.index()] = Status::Posted;
            self.borrows[operation.index()] = ranges.len() > 1;
        }
        drop(state);
        self.was_accepted(status)
    }
}
