//! Times the searches on topology files, or on the usual server of each GPU model.

use std::path::Path;
use std::time::Instant;

use anyccl_topology::{FileError, GPU_MODELS, GpuModel, Machine};

fn main() -> Result<(), FileError> {
    let mut machines = Vec::new();
    for file in std::env::args().skip(1) {
        let machine = Machine::read(Path::new(&file))?;
        let model = machine.model_of_slots().or(GpuModel::named("A100")).filter(|_| machine.gpus().is_empty());
        machines.push((file, model.map_or_else(|| machine.clone(), |model| machine.completed(model))));
    }
    if machines.is_empty() {
        machines.extend(GPU_MODELS.iter().map(|model| (model.name.into(), Machine::typical(model))));
    }
    for (name, machine) in machines {
        let (gpus, start) = (machine.gpus(), Instant::now());
        let (rings, chains, trees) = (machine.rings(&gpus, 16), machine.chains(&gpus, 8), machine.trees(&gpus, 16));
        let trees = trees.map_or("any trees".into(), |it| format!("{} trees {:.0} GB/s", it.lanes.len(), it.bandwidth));
        println!(
            "{:5.1} ms  {name}: {} rings {:.0} GB/s, {} chains {:.0} GB/s, {trees}",
            start.elapsed().as_secs_f64() * 1e3,
            rings.lanes.len(),
            rings.bandwidth,
            chains.lanes.len(),
            chains.bandwidth,
        );
    }
    Ok(())
}
