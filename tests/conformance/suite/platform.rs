//! Runs a test in a process of its own, on one platform and under a time limit.

use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyccl::{Backend, Device};
use anyccl_cli::harness::Process;
use anyccl_vgpu::{Dispatch, Vendor, VirtualGpu};
use anyhow::{Result, bail, ensure};

const TIME_LIMIT: Duration = Duration::from_secs(180);
/// Set in a process that runs the body of a test.
const ISOLATED: &str = "ANYCCL_TEST_ISOLATED";

#[derive(Clone, Copy)]
pub struct Platform {
    pub backend: Backend,
    architecture: &'static str,
    dispatch: Dispatch,
}

impl Platform {
    pub const CPU: Self = Self { backend: Backend::Host, architecture: "", dispatch: Dispatch::Switch };
    pub const CUDA: Self = Self { backend: Backend::Cuda, architecture: "sm_90", dispatch: Dispatch::Switch };
    pub const CUDA_INDIRECT: Self = Self { dispatch: Dispatch::Indirect, ..Self::CUDA };
    pub const HIP64: Self = Self { backend: Backend::Hip, architecture: "gfx942", dispatch: Dispatch::Switch };
    pub const HIP64_INDIRECT: Self = Self { dispatch: Dispatch::Indirect, ..Self::HIP64 };
    pub const HIP32: Self = Self { architecture: "gfx1100", ..Self::HIP64 };

    pub fn is_cpu(self) -> bool {
        self.backend == Backend::Host
    }

    /// Four devices, with so few multiprocessors that small calls already span several tiles.
    pub fn virtual_gpu(self) -> VirtualGpu {
        let vendor = if self.backend == Backend::Cuda { Vendor::Cuda } else { Vendor::Hip };
        VirtualGpu::new(vendor).architecture(self.architecture).dispatch(self.dispatch).devices(4).multiprocessors(4)
    }

    pub fn device(self, rank: usize) -> Device {
        let devices = self.backend.devices().unwrap();
        devices[rank % devices.len()]
    }

    /// A driver is found through the environment that a process starts with, and a hang must end with the process.
    pub fn isolate(self, test: fn(Self) -> Result<()>) -> Result<()> {
        isolate((!self.is_cpu()).then(|| self.virtual_gpu()), || test(self))
    }
}

pub fn isolate(gpu: Option<VirtualGpu>, test: impl FnOnce() -> Result<()>) -> Result<()> {
    if env::var_os(ISOLATED).is_some() {
        return test();
    }
    let mut command = this_test();
    if let Some(gpu) = gpu {
        command.envs(gpu.environment()?);
    }
    Child::start(command)?.passes()
}

/// A command that runs the body of the calling test, whose name the test runner gives to its thread.
pub fn this_test() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(ISOLATED, "1");
    command
}

pub struct Child {
    pub process: Process,
    lines: mpsc::Receiver<Option<String>>,
    deadline: Instant,
}

impl Child {
    pub fn start(command: Command) -> Result<Self> {
        let (sender, lines) = mpsc::channel();
        let process = Process::spawn(command, move |line| drop(sender.send(line)))?;
        Ok(Self { process, lines, deadline: Instant::now() + TIME_LIMIT })
    }

    /// Reads up to a line that contains `words`. The test's output gets what comes before.
    pub fn prints(&self, words: &str) -> Result<()> {
        loop {
            match self.lines.recv_timeout(self.deadline.saturating_duration_since(Instant::now())) {
                Ok(Some(line)) if line.contains(words) => return Ok(()),
                Ok(Some(line)) => println!("{line}"),
                Ok(None) => bail!("the process ended without printing `{words}`"),
                Err(error) => bail!("no `{words}`: {error}"),
            }
        }
    }

    /// For a child made by [`this_test`].
    pub fn passes(mut self) -> Result<()> {
        self.prints("test result: ok. 1 passed")?;
        let status = self.process.wait()?;
        ensure!(status.success(), "the process ended with {status}");
        Ok(())
    }
}

/// Makes tests, named `function::platform`, of functions that take a [`Platform`].
///
/// `gpu` is one device of either vendor, and `gpus` one of each; `kernels` adds the other warp sizes and dispatch styles.
macro_rules! run_on {
    ($platforms:tt: $($test:ident),+ $(,)?) => {$(
        mod $test {
            run_on!(@each $test $platforms);
        }
    )+};
    (@each $test:ident [$($platforms:ident),+]) => {
        $(run_on!(@$platforms $test);)+
    };
    (@cpu $test:ident) => {
        run_on!(@test $test cpu CPU);
    };
    (@gpu $test:ident) => {
        #[cfg(feature = "cuda")]
        run_on!(@test $test cuda CUDA);
        #[cfg(all(feature = "hip", not(feature = "cuda")))]
        run_on!(@test $test hip64 HIP64);
    };
    (@gpus $test:ident) => {
        #[cfg(feature = "cuda")]
        run_on!(@test $test cuda CUDA);
        #[cfg(feature = "hip")]
        run_on!(@test $test hip64 HIP64);
    };
    (@kernels $test:ident) => {
        #[cfg(feature = "cuda")]
        run_on!(@test $test cuda_indirect CUDA_INDIRECT);
        #[cfg(feature = "hip")]
        run_on!(@test $test hip64_indirect HIP64_INDIRECT);
        #[cfg(feature = "hip")]
        run_on!(@test $test hip32 HIP32);
    };
    (@test $test:ident $name:ident $platform:ident) => {
        #[test]
        fn $name() -> anyhow::Result<()> {
            crate::platform::Platform::$platform.isolate(super::$test)
        }
    };
}
