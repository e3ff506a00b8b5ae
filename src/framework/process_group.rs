use std::sync::Arc;
use std::time::Duration;

use super::devices::{Devices, sibling};
use super::letter::{self, Letter};
use super::mailbox::Mailbox;
use super::post_office::PostOffice;
use super::sequencer::Sequencer;
use super::{Array, ElementType, Failure, Owner, Patience, Prepared, Ticket, invalid};
use crate::communicator::Rank;
use crate::raw::{self, Collective, Submission};
use crate::{Communicator, Config, DataType, Device, Error, Result, Seat, UniqueId};

/// The tag under which two ranks pass the id of a communicator for their GPUs.
const PAIR_TAG: i64 = i64::MIN;

/// One rank of a group whose calls may be on the host's arrays or a GPU's, and need not block. Its collectives keep
/// their order. Its transfers wait neither for them nor, between CPUs, for each other.
///
/// Whenever a [`Patience`] is spent, the group is aborted, since its ranks would be out of step.
pub struct ProcessGroup {
    sequencer: Sequencer,
    post: PostOffice,
    devices: Arc<Devices>,
}

impl ProcessGroup {
    /// Returns when all ranks have joined. A rank that may bring arrays on a GPU gives the limit for each call there.
    pub fn join(seat: Seat, config: &Config, gpu_limit: Option<Duration>, patience: &Patience<'_>) -> Result<Self> {
        let host = patience.explain(Communicator::join(Device::HOST, seat, config, || patience.is_spent()))?;
        let Rank::Host(post) = sibling(&host, Device::HOST, config, patience)?.rank else {
            unreachable!("it is on the host")
        };
        let devices = Arc::new(Devices::new(host, Arc::downgrade(&post), gpu_limit, patience)?);
        Ok(Self { sequencer: Sequencer::new(), post: PostOffice::new(Mailbox::new(post)), devices })
    }

    #[inline]
    pub fn prepare(&self, is_on_gpu: bool) -> Prepared {
        Prepared::new(self.devices.host.rank(), self.devices.host.ranks(), is_on_gpu)
    }

    /// Makes collectives on the host's arrays on this thread, after those that have been started.
    ///
    /// # Safety
    /// As for [`Prepared::run`].
    pub unsafe fn run(&self, prepared: &mut Prepared, patience: &Patience<'_>) -> Result<()> {
        let _turn = self.guarded(self.sequencer.take_turn(patience), patience)?;
        // SAFETY: passed on from the caller.
        unsafe { run(&self.devices, prepared, patience) }
    }

    /// Likewise, but returns at once. The `limit` counts from their turn.
    ///
    /// # Safety
    /// The arrays must be valid for as long as `owner` lives, and otherwise untouched until the ticket is over.
    pub unsafe fn start(&self, mut prepared: Prepared, owner: Owner, limit: Duration) -> Result<Ticket> {
        prepared.validate(&self.devices.host)?;
        let devices = self.devices.clone();
        self.sequencer.push(Box::new(move |is_interrupted| {
            let _owner = owner;
            // SAFETY: passed on from the caller.
            unsafe { run(&devices, &mut prepared, &Patience::new(limit, is_interrupted)) }
        }))
    }

    /// Puts collectives on a GPU's arrays into `stream`. The first waits for all ranks, and may not be captured.
    ///
    /// # Safety
    /// As for [`Communicator::submit`].
    pub unsafe fn launch(
        &self,
        prepared: &Prepared,
        device: Device,
        stream: usize,
        patience: &Patience<'_>,
    ) -> Result<()> {
        if let Some(communicator) = self.devices.gpus_alone(device) {
            // SAFETY: passed on from the caller.
            return unsafe { prepared.launch(communicator?, stream) };
        }
        let _turn = self.guarded(self.sequencer.take_turn(patience), patience)?;
        let communicator = self.guarded(self.devices.choose(device, patience), patience)?;
        // SAFETY: likewise.
        unsafe { prepared.launch(communicator, stream) }
    }

    /// Begins to send an array of the host. Those with one tag arrive in order.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    pub unsafe fn send(&self, array: Array, peer: usize, tag: i64, owner: Owner) -> Result<Ticket> {
        let letter = Letter::new(array, tag, owner)?;
        let ticket = letter.ticket.clone();
        self.post.post(|mailbox| mailbox.send(peer, letter)).map(|()| ticket)
    }

    /// Begins to receive from `sender`, or else from any rank.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    pub unsafe fn receive(&self, array: Array, sender: Option<usize>, tag: i64, owner: Owner) -> Result<Ticket> {
        let letter = Letter::new(array, tag, owner)?;
        let ticket = letter.ticket.clone();
        self.post.post(|mailbox| mailbox.receive(sender, letter)).map(|()| ticket)
    }

    /// Whether a GPU's array goes to that rank by [`launch_transfers`](Self::launch_transfers), or through the host.
    pub fn is_on_gpu(&self, rank: usize) -> bool {
        self.devices.is_on_gpu(rank)
    }

    /// Puts sends and receives, with these peers, into `stream` together. The first with a peer waits for it.
    ///
    /// # Safety
    /// As for [`Communicator::submit`].
    pub unsafe fn launch_transfers(
        &self,
        transfers: &mut [(Collective, usize, Array)],
        device: Device,
        stream: usize,
        patience: &Patience<'_>,
    ) -> Result<()> {
        // Pairs are then made in one order everywhere, and so cannot wait for each other in a circle.
        transfers.sort_by_key(|&(_, peer, _)| peer);
        let mut calls = Vec::new();
        for (collective, peer, array) in transfers {
            if !collective.is_transfer() || !array.is_dense() {
                return Err(invalid("only sends and receives of contiguous arrays go between GPUs"));
            }
            let pair = self.guarded(self.pair(*peer, device, patience), patience)?;
            let call = letter::call(*collective, pair.ranks() - 1 - pair.rank(), array.address, array.bytes());
            calls.push((pair, call));
        }
        // SAFETY: passed on from the caller.
        unsafe { raw::submit_group(calls.iter().map(|(communicator, call)| Submission { communicator, call, stream })) }
    }

    fn pair(&self, peer: usize, device: Device, patience: &Patience<'_>) -> Result<Arc<Communicator>> {
        if let Some(pair) = self.devices.pairs.lock().get(&peer) {
            return Ok(pair.clone());
        }
        let (rank, config) = (self.devices.host.rank(), &self.devices.gpu_config);
        let mut id = Box::new(if rank <= peer {
            UniqueId::with_network(&config.network)?.to_bytes()
        } else {
            [0; UniqueId::BYTES]
        });
        if rank != peer {
            let array = Array::dense(id.as_mut_ptr() as usize, id.len(), ElementType::Number(DataType::U8));
            // A transfer that is given up may outlast this call.
            let shared = Arc::new(id);
            let owner = Box::new(shared.clone());
            // SAFETY: the owner holds the array, which is read only after the wait.
            let ticket = unsafe {
                if rank < peer {
                    self.send(array, peer, PAIR_TAG, owner)
                } else {
                    self.receive(array, Some(peer), PAIR_TAG, owner)
                }
            }?;
            self.wait(&ticket, patience).map_err(|failure| Error::Connection(format!("rank {peer}: {failure}")))?;
            id = Box::new(**shared);
        }
        let seat = Seat::new(UniqueId::from_bytes(&*id)?, usize::from(rank > peer), 1 + usize::from(rank != peer))?;
        let pair = Arc::new(patience.explain(Communicator::join(device, seat, config, || patience.is_spent()))?);
        self.devices.pairs.lock().insert(peer, pair.clone());
        Ok(pair)
    }

    /// Does the work that is left on this thread, and returns the ticket's outcome.
    pub fn wait(&self, ticket: &Ticket, patience: &Patience<'_>) -> std::result::Result<Option<usize>, Failure> {
        self.guarded(self.await_ticket(ticket, patience, true), patience)?;
        ticket.outcome().unwrap_or_else(|| Err(Error::Aborted.into()))
    }

    /// Returns when the ticket is over, or with an error when the patience is spent. The operation then goes on.
    pub fn watch(&self, ticket: &Ticket, patience: &Patience<'_>) -> Result<()> {
        self.hurry(ticket);
        self.await_ticket(ticket, patience, false)
    }

    /// For a caller that wants the operation to end, and will not do the work. It never waits.
    pub fn hurry(&self, ticket: &Ticket) {
        match ticket.is_transfer() {
            _ if ticket.is_over() => (),
            true => self.post.rouse(),
            false => self.sequencer.rouse(),
        }
    }

    fn await_ticket(&self, ticket: &Ticket, patience: &Patience<'_>, helps: bool) -> Result<()> {
        match ticket.is_transfer() {
            _ if ticket.is_over() => Ok(()),
            true => self.post.wait(|_| ticket.is_over(), patience),
            false => self.sequencer.wait(ticket, patience, helps),
        }
    }

    /// Waits for the collectives and sends that have been started, and for all that is in a GPU's streams.
    pub fn finish(&self, patience: &Patience<'_>) -> Result<()> {
        self.guarded(self.sequencer.take_turn(patience), patience)?;
        self.guarded(self.post.wait(|mailbox| !mailbox.is_sending(), patience), patience)?;
        self.guarded(self.devices.finish(patience), patience)
    }

    /// The error that has stopped the group's collectives, or its transfers between GPUs, if one has.
    pub fn status(&self) -> Result<()> {
        self.devices.status()
    }

    /// Ends all of this rank's operations with an error, from any thread.
    pub fn abort(&self) {
        self.devices.abort();
    }

    #[inline]
    fn guarded<T>(&self, outcome: Result<T>, patience: &Patience<'_>) -> Result<T> {
        guarded(&self.devices, outcome, patience)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if !self.sequencer.is_idle() {
            self.abort();
        }
    }
}

#[inline]
unsafe fn run(devices: &Devices, prepared: &mut Prepared, patience: &Patience<'_>) -> Result<()> {
    // SAFETY: passed on from the caller.
    let outcome = devices.choose(Device::HOST, patience).and_then(|chosen| unsafe { prepared.run(chosen, patience) });
    guarded(devices, outcome, patience)
}

#[inline]
fn guarded<T>(devices: &Devices, outcome: Result<T>, patience: &Patience<'_>) -> Result<T> {
    if patience.has_ended() {
        devices.abort();
    }
    outcome
}
