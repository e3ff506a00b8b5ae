//! `anyccl info`

use std::io::Write;

use anyccl::settings::{Setting, Sources, TABLE};
use anyccl::{Backend, Device, Error};
use anyhow::Result;
use serde::Serialize;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// List the settings instead, with their values and where those were set. Fails if one is bad
    #[arg(long)]
    settings: bool,
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    backends: Vec<BackendReport>,
}

/// The GPU bundle's script relies on the order of the first two fields.
#[derive(Serialize)]
struct BackendReport {
    name: String,
    available: bool,
    reason: Option<String>,
    targets: Vec<String>,
    driver: Option<String>,
    devices: Vec<DeviceReport>,
}

#[derive(Serialize)]
struct DeviceReport {
    ordinal: usize,
    name: String,
    #[serde(flatten)]
    gpu: Option<GpuReport>,
}

#[derive(Serialize)]
struct GpuReport {
    architecture: String,
    memory_bytes: u64,
    multiprocessors: u32,
    warp_size: u32,
}

#[derive(Serialize)]
struct SettingReport {
    name: &'static str,
    value: Option<String>,
    origin: Option<String>,
    kind: &'static str,
    default: &'static str,
    meaning: &'static str,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    if options.settings { list_settings(options, out) } else { list_backends(options, out) }
}

fn list_settings(options: &Options, out: &mut impl Write) -> Result<()> {
    let sources = Sources::from_env()?;
    let describe = |setting @ &Setting { name, kind, default, meaning, .. }| {
        let given = sources.given(setting).filter(|given| !given.text.is_empty());
        let (value, origin) =
            given.map(|given| (setting.shown(&given.text).to_owned(), given.origin.to_string())).unzip();
        SettingReport { name, value, origin, kind, default, meaning }
    };
    let reports: Vec<_> = TABLE.iter().map(describe).collect();
    if options.json {
        writeln!(out, "{}", serde_json::to_string(&reports)?)?;
    } else {
        for SettingReport { name, value, origin, kind, default, meaning } in reports {
            match value.zip(origin) {
                Some((value, origin)) => writeln!(out, "{name}={value} (set in {origin})")?,
                None => writeln!(out, "{name} is unset (default: {default})")?,
            }
            writeln!(out, "    {meaning} [{kind}]")?;
        }
    }
    Ok(sources.settings().map(drop)?)
}

fn list_backends(options: &Options, out: &mut impl Write) -> Result<()> {
    let backends = Backend::ALL.iter().copied().map(describe_backend).collect();
    let report = Report { version: env!("CARGO_PKG_VERSION"), backends };
    if options.json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&report)?)?);
    }
    writeln!(out, "anyccl {}", report.version)?;
    for backend in report.backends {
        match backend.reason {
            Some(reason) => writeln!(out, "{}: unavailable: {reason}", backend.name)?,
            None => writeln!(out, "{}: available", backend.name)?,
        }
        if !backend.targets.is_empty() {
            writeln!(out, "  targets: {}", backend.targets.join(", "))?;
        }
        if let Some(driver) = backend.driver {
            writeln!(out, "  driver: {driver}")?;
        }
        for DeviceReport { ordinal, name, gpu } in backend.devices {
            write!(out, "  device {ordinal}: {name}")?;
            if let Some(GpuReport { architecture, memory_bytes, multiprocessors, warp_size }) = gpu {
                let mib = memory_bytes >> 20;
                write!(out, ", {architecture}, {mib} MiB, {multiprocessors} multiprocessors, warps of {warp_size}")?;
            }
            writeln!(out)?;
        }
    }
    Ok(())
}

fn describe_backend(backend: Backend) -> BackendReport {
    let (devices, reason) = match backend.devices() {
        Ok(devices) => (devices, None),
        Err(Error::Unavailable { reason, .. }) => (Vec::new(), Some(reason)),
        Err(error) => (Vec::new(), Some(error.to_string())),
    };
    BackendReport {
        name: backend.to_string(),
        available: reason.is_none(),
        reason,
        targets: backend.targets(),
        driver: backend.driver_version(),
        devices: devices.into_iter().map(describe_device).collect(),
    }
}

fn describe_device(device: Device) -> DeviceReport {
    let gpu = device.description().map(|gpu| GpuReport {
        architecture: gpu.architecture,
        memory_bytes: gpu.memory_bytes,
        multiprocessors: gpu.multiprocessors,
        warp_size: gpu.warp_size,
    });
    DeviceReport { ordinal: device.ordinal(), name: device_name(device), gpu }
}

pub fn device_label(device: Device) -> String {
    format!("{device} ({})", device_name(device))
}

fn device_name(device: Device) -> String {
    let cpus = || std::thread::available_parallelism().map_or(1, usize::from);
    device.description().map_or_else(|| format!("CPU, {} usable", cpus()), |gpu| gpu.name)
}
