//! What a group has noted, and how that is run.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyccl::raw::{self, Call, Submission};
use anyccl::{Communicator, Device, Error};

use crate::caller::Caller;
use crate::comm::{Comm, Live};
use crate::errands::{self, Errand, Newborn};
use crate::handles::Handle;
use crate::outcome::{Code, Failure, Result, catch, misuse};

/// A group's entry for a communicator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Party(usize);

struct Noted {
    party: Party,
    call: Call,
    stream: usize,
}

/// The vectors for calls keep their room for the next group.
pub struct Deferred {
    parties: Vec<Arc<Live>>,
    calls: Vec<Noted>,
    /// Applied after all calls.
    biases: Vec<Noted>,
    /// Those that the calls name, which the caller may unload meanwhile.
    pub plans: Vec<anyccl::Plan>,
    pub errands: Vec<Errand>,
    pub newborns: Vec<Newborn>,
    /// What is left to do for the communicators that have been aborted.
    pub aborts: Vec<Box<dyn FnOnce() + Send>>,
    /// The first mistake. It cancels the group, or peers would be left with half of it.
    pub failure: Option<Failure>,
}

impl Deferred {
    pub const fn new() -> Self {
        Self {
            parties: vec![],
            calls: vec![],
            biases: vec![],
            plans: vec![],
            errands: vec![],
            newborns: vec![],
            aborts: vec![],
            failure: None,
        }
    }

    #[inline]
    pub fn party(&mut self, handle: Handle) -> Result<Party> {
        if let Some(known) = self.parties.iter().position(|live| live.handle == handle) {
            return Ok(Party(known));
        }
        self.parties.push(Caller::current().live(handle)?);
        Ok(Party(self.parties.len() - 1))
    }

    #[inline]
    pub fn live(&self, party: Party) -> &Live {
        &self.parties[party.0]
    }

    fn communicator(&self, party: Party) -> &Communicator {
        &self.live(party).communicator
    }

    /// # Safety
    /// As for [`Communicator::submit`], from now on.
    #[inline]
    pub unsafe fn add_call(&mut self, party: Party, call: Call, stream: usize) -> Result<()> {
        let communicator = self.communicator(party);
        if communicator.device() == Device::HOST {
            communicator.validate(&call)?;
        } else {
            // The launch asks the driver about the buffers, which is too slow to do twice.
            call.shape.footprint(communicator.rank(), communicator.ranks())?;
        }
        if !self.biases.is_empty() {
            self.keep_clear_of_biases(party, &call)?;
        }
        self.calls.push(Noted { party, call, stream });
        Ok(())
    }

    /// A later call would see an output without its bias, or change what the bias is applied to.
    #[cold]
    fn keep_clear_of_biases(&self, party: Party, call: &Call) -> Result<()> {
        let ranges = |party, call: &Call| {
            let communicator = self.communicator(party);
            call.shape.footprint(communicator.rank(), communicator.ranks()).map(|footprint| footprint.ranges(call))
        };
        let overlap = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start) < a.end.min(b.end);
        let [input, output] = ranges(party, call)?;
        for earlier in &self.biases {
            let [bias, result] = ranges(earlier.party, &earlier.call)?;
            if overlap(&result, &input) || overlap(&result, &output) || overlap(&bias, &output) {
                return Err(misuse(
                    "a later call of the group uses the output of an all-reduce with a bias, or writes the bias",
                ));
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Communicator::accumulate`], from now on.
    pub unsafe fn add_bias(&mut self, party: Party, call: Call, stream: usize) -> Result<()> {
        self.communicator(party).validate_accumulation(&call)?;
        self.biases.push(Noted { party, call, stream });
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        let submissions = self.calls.iter().map(|Noted { party, call, stream }| Submission {
            communicator: self.communicator(*party),
            call,
            stream: *stream,
        });
        if !self.calls.is_empty() {
            // SAFETY: promised to `add_call`.
            unsafe { raw::submit_group(submissions) }?;
        }
        for Noted { party, call, stream } in &self.biases {
            // SAFETY: promised to `add_bias`.
            unsafe { self.communicator(*party).accumulate(call, *stream) }?;
        }
        // An errand may free one of them.
        self.parties.clear();
        if self.errands.is_empty() { Ok(()) } else { errands::run(std::mem::take(&mut self.errands)) }
    }

    /// Launches on a GPU do not wait, and belong to the caller's thread.
    fn runs_in_background(&self) -> bool {
        self.parties.iter().all(|live| live.runs_in_background)
            && self.errands.iter().all(|errand| !errand.is_blocking)
            && !(self.parties.is_empty() && self.errands.is_empty())
    }

    #[cold]
    fn run_in_background(&mut self) -> Result<Code> {
        // The communicators that a split makes are ready before their parent is. Each is settled once, since its
        // next call may begin at once.
        let newborns = self.newborns.iter().map(|newborn| newborn.comm.clone());
        let parties = self.parties.iter().filter_map(|live| live.handle.comm().ok());
        let mut involved: Vec<Arc<Comm>> = Vec::new();
        for comm in newborns.chain(parties).chain(self.errands.iter().map(|errand| errand.comm.clone())) {
            if !involved.iter().any(|known| known.handle == comm.handle) {
                comm.become_busy();
                involved.push(comm);
            }
        }
        let settle = move |outcome: &Result<()>| involved.iter().for_each(|comm| comm.settle(outcome));

        let newborns = std::mem::take(&mut self.newborns);
        let (mut taken, settle_later) = (std::mem::replace(self, Self { newborns, ..Self::new() }), settle.clone());
        let started = errands::builder().spawn(move || settle_later(&catch(move || taken.run())));
        let started = started.map(drop).map_err(|error| Error::system("start a thread")(error).into());
        if started.is_err() {
            settle(&started);
        }
        started.map(|()| Code::InProgress)
    }

    pub fn finish(&mut self) -> Result<Code> {
        let outcome = catch(|| match self.failure.take() {
            Some(failure) => Err(failure.causing("the group was dropped because a call in it failed")),
            None if self.runs_in_background() => self.run_in_background(),
            None => self.run().map(Code::from),
        });
        if outcome.is_ok() {
            self.newborns.clear();
        }
        self.cancel();
        outcome
    }

    pub fn cancel(&mut self) {
        self.failure = None;
        self.calls.clear();
        self.biases.clear();
        self.plans.clear();
        self.parties.clear();
        if self.errands.capacity() + self.newborns.capacity() > 0 {
            self.errands = Vec::new();
            std::mem::take(&mut self.newborns).into_iter().for_each(Newborn::discard);
        }
    }

    /// A rank's calls take turns, and ranks work side by side.
    pub fn estimate(&self) -> Duration {
        let of_party = |party| {
            let own = self.calls.iter().chain(&self.biases).filter(|noted| noted.party == party);
            own.map(|noted| self.communicator(party).estimate(&noted.call.shape).unwrap_or_default())
                .fold(Duration::ZERO, Duration::saturating_add)
        };
        (0..self.parties.len()).map(Party).map(of_party).max().unwrap_or_default()
    }
}
