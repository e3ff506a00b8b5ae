use std::path::{Path, PathBuf};

use anyccl_topology::{GpuModel, Machine};

pub fn typical(model: &str) -> Machine {
    Machine::typical(GpuModel::named(model).unwrap())
}

pub fn parsed(text: &str) -> Machine {
    Machine::from_xml(text, Path::new("test.xml")).unwrap()
}

/// Other people's files, where the checkout has them.
pub fn samples() -> Option<PathBuf> {
    Some(PathBuf::from(std::env::var_os("ANYCCL_SHARED")?).join("topologies")).filter(|folder| folder.is_dir())
}

/// Completed with a model, if it is a skeleton.
pub fn sample(name: &str, model: &str) -> Option<Machine> {
    let machine = Machine::read(&samples()?.join(name).with_extension("xml")).unwrap();
    Some(GpuModel::named(model).map_or_else(|| machine.clone(), |model| machine.completed(model)))
}
