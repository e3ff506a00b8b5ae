//! What a process knows of one GPU.

use std::sync::OnceLock;

use anyccl_core::{Error, Result};
use anyccl_kernels::abi::Probe;
use parking_lot::Mutex;

use crate::driver::{self, Address, Driver, Function, Launch, Previous, Properties, RELAXED_CAPTURE};

/// `kMaxBlockThreads` in the device source.
const MAX_BLOCK_THREADS: u32 = 512;

/// One GPU of either vendor.
#[derive(Clone, Copy)]
pub struct Gpu(&'static Known);

struct Known {
    driver: &'static dyn Driver,
    ordinal: u32,
    properties: Properties,
    loaded: OnceLock<Loaded>,
    loading: Mutex<()>,
}

/// What is made on the device when it is first used, and kept.
pub(crate) struct Loaded {
    pub run: Function,
    probe: Function,
    pub threads: u32,
    /// How many blocks of `run` the device holds at once.
    pub resident_blocks: usize,
    pub reaches_pageable_memory: bool,
    /// For the library's own copies.
    pub stream: driver::Stream,
}

impl Loaded {
    pub fn launch_of<'a>(&self, probe: &'a Probe) -> Launch<'a> {
        let parameters = bytemuck::bytes_of(probe);
        Launch { function: self.probe, grid: [1, 1], threads: self.threads, parameters, used: parameters.len() }
    }
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Gpu {
    pub fn new(driver: &'static dyn Driver, ordinal: u32) -> Result<Self> {
        static KNOWN: Mutex<Vec<Gpu>> = Mutex::new(Vec::new());

        let (name, count) = (driver.name(), driver.device_count());
        if ordinal >= count {
            return Err(Error::InvalidArgument(format!("there is no {name} device {ordinal}; there are {count}")));
        }
        let mut known = KNOWN.lock();
        if let Some(&gpu) = known.iter().find(|gpu| gpu.driver().name() == name && gpu.ordinal() == ordinal) {
            return Ok(gpu);
        }
        let properties = driver.properties(ordinal)?;
        let new = Known { driver, ordinal, properties, loaded: OnceLock::new(), loading: Mutex::new(()) };
        let gpu = Self(Box::leak(Box::new(new)));
        known.push(gpu);
        Ok(gpu)
    }

    pub fn driver(self) -> &'static dyn Driver {
        self.0.driver
    }

    pub fn ordinal(self) -> u32 {
        self.0.ordinal
    }

    pub fn properties(self) -> &'static Properties {
        &self.0.properties
    }

    /// Makes this the thread's device, until the result is dropped.
    pub(crate) fn enter(self) -> Result<Entered> {
        Ok(Entered { driver: self.driver(), previous: self.driver().enter(self.ordinal())?, capture_mode: None })
    }

    /// As [`enter`](Self::enter), for calls that would otherwise spoil a capture that is open elsewhere.
    pub(crate) fn enter_aside(self) -> Result<Entered> {
        let mut entered = self.enter()?;
        entered.capture_mode = Some(self.driver().exchange_capture_mode(RELAXED_CAPTURE)?);
        Ok(entered)
    }

    /// For `Drop`, which has nobody to return an error to.
    pub(crate) fn release(self, what: &str, release: impl FnOnce(&dyn Driver) -> driver::Result<()>) {
        if let Err(error) = self.enter_aside().and_then(|_entered| Ok(release(self.driver())?)) {
            log::warn!("could not release {what}: {error}");
        }
    }

    pub(crate) fn loaded(self) -> Result<&'static Loaded> {
        if let Some(loaded) = self.0.loaded.get() {
            return Ok(loaded);
        }
        let _loading = self.0.loading.lock();
        match self.0.loaded.get() {
            Some(loaded) => Ok(loaded),
            None => self.load().map(|loaded| self.0.loaded.get_or_init(|| loaded)),
        }
    }

    fn load(self) -> Result<Loaded> {
        let (driver, _entered) = (self.driver(), self.enter_aside()?);
        let kernels = driver.load_kernels(&[c"anyccl_run", c"anyccl_probe"])?;
        let threads = self.properties().max_block_threads.min(MAX_BLOCK_THREADS);
        Ok(Loaded {
            run: kernels[0],
            probe: kernels[1],
            threads,
            resident_blocks: (driver.resident_blocks(kernels[0], threads)? * self.properties().multiprocessors)
                as usize,
            reaches_pageable_memory: driver.reaches_pageable_memory()?,
            stream: driver.create_stream()?,
        })
    }

    /// Puts work into the library's own stream and waits for it.
    pub(crate) fn finish(self, work: impl FnOnce(&dyn Driver, driver::Stream) -> driver::Result<()>) -> Result<()> {
        let (stream, _entered) = (self.loaded()?.stream, self.enter_aside()?);
        work(self.driver(), stream)?;
        // SAFETY: the stream is never destroyed.
        Ok(unsafe { self.driver().synchronize(stream) }?)
    }

    /// Returns when it is done.
    ///
    /// # Safety
    /// Each of its nonzero addresses must be that of a word that kernels may write.
    pub(crate) unsafe fn probe(self, probe: &Probe) -> Result<()> {
        let launch = self.loaded()?.launch_of(probe);
        // SAFETY: passed on from the caller.
        self.finish(|driver, stream| unsafe { driver.launch(launch, stream, None) })
    }

    /// Copies in any direction, and returns when that is done.
    ///
    /// # Safety
    /// Both ranges must be valid, and not otherwise in use.
    pub unsafe fn copy(self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.finish(|driver, stream| unsafe { driver.copy(to, from, bytes, stream) })
    }
}

pub(crate) struct Entered {
    driver: &'static dyn Driver,
    previous: Previous,
    capture_mode: Option<u32>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(mode) = self.capture_mode {
            // It has just accepted the same call.
            let _ = self.driver.exchange_capture_mode(mode);
        }
        self.driver.leave(self.previous);
    }
}
