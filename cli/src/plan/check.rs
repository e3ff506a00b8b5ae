//! `anyccl plan check`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyccl::Plan;
use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::names::counted;

#[derive(clap::Args)]
pub struct Options {
    /// MSCCL XML or MSCCL++ JSON
    #[arg(required = true)]
    files: Vec<PathBuf>,
}

pub fn run(Options { files }: &Options, out: &mut impl Write) -> Result<()> {
    if let [file] = &files[..] {
        return describe(file, &load(file)?, out);
    }
    let mut failed = 0;
    for file in files {
        match load(file) {
            Ok(plan) => describe(file, &plan, out)?,
            Err(error) => {
                eprintln!("error: {error}");
                failed += 1;
            }
        }
    }
    ensure!(failed == 0, "{failed} of {} plans are not sound", files.len());
    Ok(())
}

pub fn load(file: &Path) -> Result<Plan> {
    let plan = Plan::load(file)?;
    plan.schedules()?;
    Ok(plan)
}

/// Like `broadcast of 4 ranks with root 0`.
pub fn purpose(plan: &Plan) -> String {
    let (terms, senders) = (plan.terms(), &plan.proof().senders);
    let roles = match terms.collective {
        Some(collective) if collective.has_root() => format!(" with root {}", terms.root),
        None if !senders.is_empty() => format!(", which receive from {}", senders.iter().format(" ")),
        _ => String::new(),
    };
    format!("{} of {}{roles}", plan.program().purpose, counted(terms.ranks(), "rank"))
}

fn describe(file: &Path, plan: &Plan, out: &mut impl Write) -> Result<()> {
    let terms = plan.terms();
    writeln!(out, "{}: sound: {}, in {}", file.display(), purpose(plan), plan.program().format)?;
    let sizes = match (*terms.bytes.start(), *terms.bytes.end()) {
        _ if terms.collective.is_none() => "runs only when it is named".into(),
        (0, u64::MAX) => "serves every size".into(),
        (least, u64::MAX) => format!("serves {least} bytes and more"),
        (least, most) => format!("serves {least} to {most} bytes"),
    };
    match terms.divisor {
        1 => writeln!(out, "  it {sizes}")?,
        divisor => writeln!(out, "  it {sizes}, with a count that is a multiple of {divisor}")?,
    }
    Ok(plan.proof().notes.iter().try_for_each(|note| writeln!(out, "  {note}"))?)
}
