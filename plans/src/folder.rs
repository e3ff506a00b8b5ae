//! The plans that `ANYCCL_PLANS` names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use parking_lot::Mutex;

use crate::{Error, Plan};

/// A file's length and time of change.
type Version = (u64, Option<SystemTime>);

/// Every file seen so far, with its plan if that is sound.
static SEEN: Mutex<BTreeMap<PathBuf, (Version, Option<Plan>)>> = Mutex::new(BTreeMap::new());

/// The sound plans among a folder's `.xml` and `.json` files, by file name, or that of one file. Each other file gets
/// a warning. A process checks a file once, and again only if it has changed.
pub fn load_folder(path: &Path) -> Result<Vec<Plan>, Error> {
    let files =
        files(path).map_err(|cause| Error::InFile { path: path.into(), cause: Error::Unreadable(cause).into() })?;
    let (mut seen, mut plans) = (SEEN.lock(), Vec::new());
    if files.is_empty() {
        log::warn!("ANYCCL_PLANS: {} has no .xml or .json file", path.display());
    }
    for file in files {
        let version = fs::metadata(&file).map_or((0, None), |metadata| (metadata.len(), metadata.modified().ok()));
        if seen.get(&file).is_none_or(|(known, _)| *known != version) {
            let plan = Plan::load(&file).inspect_err(|error| log::warn!("ANYCCL_PLANS: a plan is not used: {error}"));
            plan.iter().for_each(|plan| log::info!("ANYCCL_PLANS: checked {plan:?}"));
            seen.insert(file.clone(), (version, plan.ok()));
        }
        plans.extend(seen[&file].1.clone());
    }
    Ok(plans)
}

fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let path = path.canonicalize()?;
    if path.is_file() {
        return Ok(vec![path]);
    }
    let is_plan = |file: &PathBuf| {
        let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let has_extension = |it: &str| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(it));
        !is_hidden && (has_extension("xml") || has_extension("json")) && file.is_file()
    };
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(is_plan);
    files.sort();
    Ok(files)
}
