//! Calls that make, change or end a communicator. Ranks wait for each other in them, so each rank gets a thread.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, OnceLock};
use std::thread;

use anyccl::Error;

use crate::comm::Comm;
use crate::outcome::{Result, catch};

/// The caller's `ncclComm_t`, which another thread may read in order to abort. It is used only until the group ends.
pub type Place = &'static AtomicUsize;

/// It is given a way to learn that another errand of its group has failed.
type Work = Box<dyn FnOnce(&Comm, &dyn Fn() -> bool) -> Result<()> + Send>;

pub struct Errand {
    pub comm: Arc<Comm>,
    pub is_blocking: bool,
    work: Work,
}

impl Errand {
    pub fn new(comm: Arc<Comm>, work: impl FnOnce(&Comm, &dyn Fn() -> bool) -> Result<()> + Send + 'static) -> Self {
        Self { is_blocking: comm.is_blocking, comm, work: Box::new(work) }
    }

    pub fn blocking(self) -> Self {
        Self { is_blocking: true, ..self }
    }
}

/// A communicator that an errand is to make.
pub struct Newborn {
    pub comm: Arc<Comm>,
    /// `None` once the caller need no longer keep it valid.
    pub place: Option<Place>,
}

impl Newborn {
    pub fn announce(comm: Arc<Comm>, place: Place) -> Self {
        place.store(comm.handle.0, Release);
        Self { comm, place: Some(place) }
    }

    pub fn discard(self) {
        self.place.inspect(|place| place.store(0, Release));
        self.comm.end();
    }
}

/// Runs each communicator's errands in order, beside those of the others, and returns the first failure.
pub fn run(mut errands: Vec<Errand>) -> Result<()> {
    let failure = OnceLock::new();
    let run_own = |errands: Vec<Errand>| {
        for Errand { comm, work, .. } in errands {
            if let Err(own) = catch(|| work(&comm, &|| failure.get().is_some())) {
                let _ = failure.set(own);
                return;
            }
        }
    };
    thread::scope(|scope| {
        while let Some(handle) = errands.first().map(|errand| errand.comm.handle) {
            let own = errands.extract_if(.., |errand| errand.comm.handle == handle).collect();
            if errands.is_empty() {
                run_own(own);
            } else if let Err(error) = builder().spawn_scoped(scope, || run_own(own)) {
                let _ = failure.set(Error::system("start a thread")(error).into());
            }
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

pub fn builder() -> thread::Builder {
    thread::Builder::new().name("anyccl-call".into())
}
