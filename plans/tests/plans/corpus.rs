//! Other people's plans, if `ANYCCL_SHARED` has them.

use std::path::PathBuf;
use std::{env, fs};

use anyccl_plans::Note;

use crate::support::*;

#[test]
fn the_verdicts_are_those_of_the_index() {
    let Some(folder) = env::var_os("ANYCCL_SHARED").map(|shared| PathBuf::from(shared).join("plans")) else { return };
    let Ok(index) = fs::read_to_string(folder.join("INDEX.tsv")) else { return };
    let mut disagreements = Vec::new();
    for row in index.lines().skip(1) {
        let (file, verdict) = (row.split('\t').next().unwrap(), row.rsplit('\t').next().unwrap());
        let plan = check(fs::read(folder.join(file)).unwrap());
        plan.iter().for_each(lower_in_every_way);
        let agrees = match &plan {
            Err(_) => verdict.starts_with("WRONG") || verdict.starts_with("RACE"),
            Ok((_, proof)) if proof.notes.contains(&Note::HasNoPurpose) => verdict.starts_with("NOT CHECKED"),
            Ok((_, proof)) => {
                let room =
                    proof.notes.iter().find_map(|note| if let Note::NeedsRoom(it) = note { Some(it) } else { None });
                let remarks = [
                    (Note::BitsDiffer, "summation order differs"),
                    (Note::OverwritesInput, "overwrites its input"),
                    (Note::UsesSpareOutput, "spare room"),
                    (Note::EntersEarly, "no entry handshake"),
                    (Note::LeavesEarly, "can finish while"),
                ];
                verdict.starts_with("OK")
                    && room.is_none_or(|room| verdict.contains(&format!("room for {room} chunk")))
                    && remarks.iter().all(|(note, words)| proof.notes.contains(note) == verdict.contains(words))
            }
        };
        disagreements
            .extend((!agrees).then(|| format!("{file}: {verdict}\n  {:?}", plan.map(|(_, proof)| proof.notes))));
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}
