//! Runs a closure in a process of its own, by starting the calling test again on a virtual GPU.

use std::any::type_name;
use std::env;
use std::os::unix::process::ExitStatusExt;
use std::panic::Location;
use std::process::{self, Command, Output};
use std::sync::LazyLock;

use anyccl_vgpu::{Kernels, VIOLATION_STATUS, Vendor, VirtualGpu};

use crate::api::Api;

/// Tells a child that ran its closure from one that found no such test.
const PASSED: i32 = 77;

pub struct Scenario(Vec<(Vendor, VirtualGpu)>);

pub fn kernels() -> Kernels {
    static KERNELS: LazyLock<Kernels> = LazyLock::new(|| Kernels::custom(include_str!("kernels.cc")).unwrap());
    KERNELS.clone()
}

pub fn on(vendor: Vendor) -> Scenario {
    Scenario(vec![(vendor, VirtualGpu::new(vendor).kernels(kernels()))])
}

pub fn on_each_vendor() -> Scenario {
    Scenario([Vendor::Cuda, Vendor::Hip].into_iter().flat_map(|vendor| on(vendor).0).collect())
}

/// Within a scenario: another process that runs the same closure.
pub fn sibling() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(env::args_os().skip(1));
    command
}

pub fn has_passed(output: &Output) -> bool {
    output.status.code() == Some(PASSED)
}

impl Scenario {
    pub fn with(self, change: impl Fn(VirtualGpu) -> VirtualGpu) -> Self {
        Self(self.0.into_iter().map(|(vendor, gpu)| (vendor, change(gpu))).collect())
    }

    #[track_caller]
    pub fn passes(self, body: impl FnOnce(&Api)) {
        self.run(body, has_passed);
    }

    #[track_caller]
    pub fn violates(self, rule: &str, body: impl FnOnce(&Api)) {
        self.run(body, |output| {
            output.status.code() == Some(VIOLATION_STATUS) && String::from_utf8_lossy(&output.stderr).contains(rule)
        });
    }

    #[track_caller]
    pub fn segfaults(self, body: impl FnOnce(&Api)) {
        self.run(body, |output| output.status.signal() == Some(11));
    }

    #[track_caller]
    fn run<F: FnOnce(&Api)>(self, body: F, is_expected: impl Fn(&Output) -> bool) {
        let place = Location::caller();
        if let Ok(wanted) = env::var("SCENARIO") {
            if let Some((vendor, _)) = self.0.iter().find(|(vendor, _)| wanted == format!("{place} {vendor:?}")) {
                body(&Api::load(*vendor));
                process::exit(PASSED);
            }
            return;
        }
        let test = type_name::<F>().trim_start_matches("rules::").trim_end_matches("::{{closure}}");
        for (vendor, gpu) in &self.0 {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args([test, "--exact", "--nocapture"]).envs(gpu.environment().unwrap());
            let output = command.env("SCENARIO", format!("{place} {vendor:?}")).output().unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            assert!(is_expected(&output), "on {vendor:?}: {}\n{stderr}", output.status);
        }
    }
}
