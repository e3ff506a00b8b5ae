//! Where no command waits for a job, the last of its processes to exit prints the summary.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use crate::{Profile, Summary, files_in};

pub fn summarize_if_last(own: &Path) -> Option<()> {
    let (folder, mut others) = (own.parent()?, Vec::new());
    let job = vec![Profile::read(own).ok()?];
    let communicators: HashSet<_> = job[0].communicators().collect();
    for profile in files_in(folder).ok()?.iter().filter(|&path| path != own).flat_map(|path| Profile::read(path)) {
        // Most processes stop here after a few files.
        if profile.is_live && profile.communicators().any(|name| communicators.contains(&name)) {
            return None;
        }
        others.push(profile);
    }
    let job = complete_job(job, &mut others);
    let name = job.iter().flat_map(Profile::communicators).min().filter(|_| !job.iter().any(|it| it.is_live))?;
    // Several may have ended at once.
    let mut file = File::create_new(folder.join(format!("summary-{:016x}.txt", name as u64))).ok()?;
    let text = format!("\n{}", Summary::of(&job));
    let _ = file.write_all(&text.as_bytes()[1..]);
    io::stderr().write_all(text.as_bytes()).ok()
}

/// Takes from `others` the processes that communicators link to these. The rest are of other jobs.
pub(crate) fn complete_job<P: std::borrow::Borrow<Profile>>(mut job: Vec<P>, others: &mut Vec<P>) -> Vec<P> {
    let (mut communicators, mut known) = (HashSet::new(), 0);
    while known < job.len() {
        communicators.extend(job[known..].iter().flat_map(|profile| profile.borrow().communicators()));
        known = job.len();
        job.extend(
            others.extract_if(.., |other| (*other).borrow().communicators().any(|it| communicators.contains(&it))),
        );
    }
    job
}
