//! Between `ncclGroupStart` and the outermost `ncclGroupEnd`, a thread's calls are only noted. A lone call that takes
//! more than one submission is a group of its own.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyccl::raw::{self, Call, Submission};
use anyccl::{Communicator, Error};

use crate::caller::Caller;
use crate::comm::{Comm, Live};
use crate::errands::{self, Errand, Newborn};
use crate::fork;
use crate::handles::Handle;
use crate::outcome::{Code, Failure, Result, catch, misuse};
use crate::values::required;
use crate::versioned::{Field, Head, Versioned};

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
    /// The first mistake. It cancels the group, or peers would be left with half of it.
    failure: Option<Failure>,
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
        self.communicator(party).validate(&call)?;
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

    fn finish(&mut self) -> Result<Code> {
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

    fn cancel(&mut self) {
        self.failure = None;
        self.calls.clear();
        self.biases.clear();
        self.plans.clear();
        self.parties.clear();
        self.errands = Vec::new();
        std::mem::take(&mut self.newborns).into_iter().for_each(Newborn::discard);
    }

    /// A rank's calls take turns, and ranks work side by side.
    fn estimate(&self) -> Duration {
        let of_party = |party| {
            let own = self.calls.iter().chain(&self.biases).filter(|noted| noted.party == party);
            own.map(|noted| self.communicator(party).estimate(&noted.call.shape).unwrap_or_default())
                .fold(Duration::ZERO, Duration::saturating_add)
        };
        (0..self.parties.len()).map(Party).map(of_party).max().unwrap_or_default()
    }
}

/// Lets `note` add to the open group, or to one that ends at once.
#[inline]
pub fn defer(note: impl FnOnce(&mut Deferred) -> Result<()>) -> Result<Code> {
    fork::check()?;
    let caller = Caller::current();
    let mut deferred = caller.deferred.borrow_mut();
    match (catch(|| note(&mut deferred)), caller.depth.get()) {
        (Ok(()), 0) => deferred.finish(),
        (Ok(()), _) => Ok(Code::Success),
        (Err(failure), 0) => {
            deferred.cancel();
            Err(failure)
        }
        (Err(failure), _) => {
            deferred.failure.get_or_insert_with(|| failure.clone());
            Err(failure)
        }
    }
}

/// Defers the errand that `plan` makes for a communicator, if it makes one.
pub fn defer_errand(handle: Handle, plan: impl FnOnce(Arc<Comm>) -> Result<Option<Errand>>) -> Result<Code> {
    defer(|group| plan(handle.comm()?).map(|errand| group.errands.extend(errand)))
}

pub fn start() -> Result<()> {
    fork::check()?;
    let depth = &Caller::current().depth;
    depth.set(depth.get().saturating_add(1));
    Ok(())
}

/// Closes one level, and gives `conclude` the calls if it was the outermost.
fn close(conclude: impl FnOnce(&mut Deferred) -> Result<Code>) -> Result<Code> {
    fork::check()?;
    let caller = Caller::current();
    caller.depth.set(caller.depth.get().checked_sub(1).ok_or_else(|| misuse("no group is open"))?);
    if caller.depth.get() > 0 { Ok(Code::Success) } else { conclude(&mut caller.deferred.borrow_mut()) }
}

pub fn end() -> Result<Code> {
    close(Deferred::finish)
}

/// Drops the calls, and writes how many microseconds they would have taken into an `ncclSimInfo_t`.
pub unsafe fn simulate_end(info: *mut Head) -> Result<Code> {
    close(|group| {
        let (failure, microseconds) = (group.failure.take(), group.estimate().as_secs_f32() * 1e6);
        group.cancel();
        failure.map_or(Ok(()), Err)?;
        // SAFETY: the caller's pointer.
        let info = required(unsafe { Versioned::new(info, 0x7468_5283, "NCCL_SIM_INFO_INITIALIZER") }?, "simInfo")?;
        // SAFETY: `estimatedTime` is a float.
        unsafe { info.set(Field(16, 0), microseconds) };
        Ok(Code::Success)
    })
}

/// Fails a call, and with it the open group.
pub fn refuse(failure: Failure) -> Result<Code> {
    defer(|_| Err(failure))
}
