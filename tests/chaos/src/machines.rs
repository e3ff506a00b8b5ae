//! Network namespaces on a bridge, which is in the supervisor's own namespace.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

pub const MACHINES: usize = 3;
pub const INTERFACE: &str = "eth0";

pub struct Machines(Vec<OwnedFd>);

/// In the calling thread's namespace.
fn ip(arguments: &str) -> Result<()> {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH")?);
    let status = Command::new("ip").args(arguments.split(' ')).env("PATH", path).status();
    ensure!(status.context("cannot run ip, of iproute2")?.success(), "ip {arguments} has failed");
    Ok(())
}

fn build_machine(machine: usize) -> Result<OwnedFd> {
    // SAFETY: the descriptors stay shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
    ip(&format!("link add {INTERFACE} up type veth peer name port{machine} netns {}", std::process::id()))?;
    ip(&format!("address add 10.1.0.{}/24 dev {INTERFACE}", machine + 1))?;
    ip("link set lo up")?;
    Ok(File::open("/proc/thread-self/ns/net")?.into())
}

impl Machines {
    pub fn new() -> Result<Self> {
        ip("link add switch up type bridge")?;
        let build = |machine| {
            let namespace = thread::spawn(move || build_machine(machine)).join().expect("it does not panic")?;
            ip(&format!("link set port{machine} up master switch")).map(|()| namespace)
        };
        (0..MACHINES).map(build).collect::<Result<_>>().map(Self)
    }

    pub fn place(&self, command: &mut Command, machine: usize) -> Result<()> {
        let namespace = self.0[machine].try_clone()?;
        // SAFETY: it is one system call.
        unsafe { command.pre_exec(move || Ok(move_into_link_name_space(namespace.as_fd(), None)?)) };
        Ok(())
    }

    /// Its packets vanish, and nobody is told.
    pub fn cut_off(&self, machine: usize) -> Result<()> {
        ip(&format!("link set port{machine} nomaster"))
    }

    pub fn reconnect(&self, machine: usize) -> Result<()> {
        ip(&format!("link set port{machine} master switch"))
    }
}
