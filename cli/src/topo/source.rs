//! The machine that a command's arguments name.

use std::path::Path;

use anyccl::Config;
use anyccl::topology::{GPU_MODELS, GpuModel, Machine};
use anyhow::{Result, ensure};
use itertools::Itertools;

pub fn gpu_model(name: &str) -> Result<&'static GpuModel, String> {
    GpuModel::named(name).ok_or_else(|| format!("the models are {}", GPU_MODELS.iter().map(|it| it.name).join(", ")))
}

/// A skeleton is completed with the model, or by this machine if it has those GPUs, or from its PCI ids. Failing all
/// that, it keeps its [`gpu_slots`](Machine::gpu_slots).
pub fn load(file: Option<&Path>, model: Option<&GpuModel>) -> Result<Machine> {
    let Some(file) = file else {
        return model.map_or_else(|| Ok(Config::from_env()?.network.machine()?), |model| Ok(Machine::typical(model)));
    };
    let machine = Machine::read(file)?;
    let slots = machine.gpu_slots();
    if slots.is_empty() {
        ensure!(model.is_none(), "--gpu is for skeleton files, and {} has no place for a GPU left", file.display());
        return Ok(machine);
    }
    let real = Machine::detected();
    let is_here = |&slot| machine.bus(slot).and_then(|bus| real.gpu(real.find(bus)?)).is_some();
    Ok(match model.or(machine.model_of_slots()) {
        _ if model.is_none() && slots.iter().all(is_here) => machine.completed_by(real),
        Some(model) => machine.completed(model),
        None => machine,
    })
}
