//! `anyccl topo`

mod labels;
pub mod source;
mod svg;
mod text;

use std::io::Write;
use std::path::PathBuf;

use anyccl::topology::GpuModel;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Options {
    /// An NCCL or RCCL topology file [default: this machine, as ranks see it]
    file: Option<PathBuf>,
    /// Put GPUs of this model into a skeleton file or, without a file, show their usual server
    #[arg(long, value_name = "MODEL", value_parser = source::gpu_model)]
    gpu: Option<&'static GpuModel>,
    /// Print a drawing in SVG
    #[arg(long)]
    svg: bool,
    /// Print a topology file
    #[arg(long, conflicts_with = "svg")]
    xml: bool,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let machine = source::load(options.file.as_deref(), options.gpu)?;
    match options {
        Options { svg: true, .. } => svg::draw(&machine, out)?,
        Options { xml: true, .. } => out.write_all(machine.to_xml().as_bytes())?,
        _ => text::print(&machine, out)?,
    }
    if !machine.gpu_slots().is_empty() {
        eprintln!("note: the file does not say which GPUs the machine has; name them with --gpu, as in --gpu H100");
    }
    Ok(())
}
