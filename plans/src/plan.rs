//! A plan that has been proved right, as communicators take it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyccl_core::algorithms::Scaling;
use anyccl_core::algorithms::imported::{PlanId, Recipe, Terms, Variant};
use anyccl_core::{Collective, Protocol, schedule};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::{Flaw, Malformed, Note, Program, Proof, limits};

/// Why a file cannot be run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot read it: {0}")]
    Unreadable(io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Flawed(#[from] Box<Flaw>),
    #[error("{}: {cause}", .path.display())]
    InFile { path: PathBuf, cause: Box<Self> },
}

impl From<Error> for anyccl_core::Error {
    fn from(error: Error) -> Self {
        Self::InvalidArgument(error.to_string())
    }
}

/// A sound plan. Any communicator of its number of ranks can run it, and clones are cheap.
#[derive(Clone)]
pub struct Plan {
    checked: Arc<Checked>,
    id: PlanId,
}

struct Checked {
    program: Program,
    proof: Proof,
    terms: Terms,
    lowered: Mutex<HashMap<Variant, Arc<[schedule::Plan]>>>,
}

impl Plan {
    /// Reads a file of MSCCL XML or MSCCL++ JSON, and checks it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let read = File::open(path).and_then(|file| file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        let name = path.file_name().map(|name| name.display().to_string());
        let plan = read.map_err(Error::Unreadable).and_then(|_| Ok(Self::named(Program::import(&bytes)?, name)?));
        plan.map_err(|cause| Error::InFile { path: path.into(), cause: cause.into() })
    }

    /// As [`load`](Self::load), for a file's contents.
    pub fn from_bytes(bytes: impl AsRef<[u8]>) -> Result<Self, Error> {
        Ok(Self::new(Program::import(bytes.as_ref())?)?)
    }

    pub fn new(program: Program) -> Result<Self, Box<Flaw>> {
        Self::named(program, None)
    }

    fn named(program: Program, file: Option<String>) -> Result<Self, Box<Flaw>> {
        let proof = program.check()?;
        let (flow, collective) = (&proof.dataflow, program.purpose.collective());
        let footprints: Vec<_> = flow.footprints.iter().map(|it| (it.input, it.output, it.in_place)).collect();
        let purpose = (program.purpose.to_string(), proof.root, &program.bytes, proof.divisor);
        let meaning = postcard::to_stdvec(&(purpose, footprints, &flow.nodes, &flow.channels, &flow.outputs));
        let digest = Sha256::digest(meaning.expect("these types can be serialised"));
        let sums = || flow.nodes.iter().map(|node| node.source.values().len()).filter(|&sources| sources > 1);
        let terms = Terms {
            name: format!("`{}`", file.as_ref().unwrap_or(&program.name)),
            digest: u64::from_le_bytes(std::array::from_fn(|at| digest[at])),
            collective,
            root: proof.root,
            bytes: program.bytes.clone(),
            divisor: proof.divisor,
            reduces: collective.map_or_else(|| sums().next().is_some(), Collective::reduces),
            rounds_once: sums().all(|sources| sources == flow.footprints.len()),
            bits_agree: !proof.notes.contains(&Note::BitsDiffer),
            chunks: flow.chunks(),
            footprints: flow.footprints.clone(),
        };
        let checked = Arc::new(Checked { program, proof, terms, lowered: Mutex::default() });
        Ok(Self { id: PlanId::of(Arc::downgrade(&checked) as Weak<dyn Recipe>), checked })
    }

    pub fn program(&self) -> &Program {
        &self.checked.program
    }

    pub fn proof(&self) -> &Proof {
        &self.checked.proof
    }

    pub fn terms(&self) -> &Terms {
        &self.checked.terms
    }

    /// For a call on addresses. It is valid while the plan or a clone lives.
    pub fn id(&self) -> PlanId {
        self.id
    }

    /// The plainest of its lowerings, by rank. A communicator asks for the one that suits it.
    pub fn schedules(&self) -> anyccl_core::Result<Arc<[schedule::Plan]>> {
        self.checked.plans(Variant { protocol: Protocol::Simple, scaling: Scaling::None, direct: false, most_lanes: 1 })
    }

    pub fn recipe(&self) -> Arc<dyn Recipe> {
        self.checked.clone()
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Plan({}, {} of {} ranks)", self.terms().name, self.program().purpose, self.terms().ranks())
    }
}

impl Recipe for Checked {
    fn terms(&self) -> &Terms {
        &self.terms
    }

    fn plans(&self, variant: Variant) -> anyccl_core::Result<Arc<[schedule::Plan]>> {
        // Held throughout, so that the ranks of one process lower it once.
        let mut lowered = self.lowered.lock();
        if let Some(plans) = lowered.get(&variant) {
            return Ok(plans.clone());
        }
        let plans = crate::lower(self.program.purpose, &self.proof, variant).map_err(|flaw| {
            anyccl_core::Error::InvalidUsage(format!("anyccl has lowered the plan {} wrongly: {flaw}", self.terms.name))
        })?;
        Ok(lowered.entry(variant).or_insert(plans.into()).clone())
    }
}
