//! NCCL's and RCCL's topology files.

mod element;
mod read;
mod write;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::Machine;

const MOST_MEBIBYTES: usize = 4;

/// NCCL's name for an NVSwitch whose address is hidden.
const ANY_SWITCH: &str = "fffffff:ffff:ff";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map_or(String::new(), |line| format!(":{line}")))]
pub struct FileError {
    pub path: PathBuf,
    pub line: Option<usize>,
    pub cause: String,
}

impl Machine {
    /// Where NVIDIA's topology service describes a virtual machine.
    pub const USUAL_FILE: &str = "/var/run/nvidia-topologyd/virtualTopology.xml";

    pub fn read(path: &Path) -> Result<Self, FileError> {
        let (most, mut bytes) = (MOST_MEBIBYTES << 20, Vec::new());
        let refusal = |line, cause| FileError { path: path.into(), line, cause };
        let outcome = File::open(path).and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
        let is_too_large = outcome.map_err(|error| refusal(None, error.to_string()))? > most;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if is_too_large {
            let cause = format!("the file goes on past {MOST_MEBIBYTES} MiB, the most for a topology");
            return Err(refusal(Some(line_at(&text, text.len())), cause));
        }
        Self::from_xml(&text, path)
    }

    /// The path is for errors.
    pub fn from_xml(text: &str, path: &Path) -> Result<Self, FileError> {
        let refusal = |(offset, cause)| FileError { path: path.into(), line: Some(line_at(text, offset)), cause };
        read::nodes(text).map(Self::from).map_err(refusal)
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    let before = &text.as_bytes()[..offset.min(text.len())];
    let count = |ending| before.iter().filter(|&&byte| byte == ending).count();
    1 + count(b'\n').max(count(b'\r'))
}
