//! What the tables lack, or mix.

use super::Summary;
use crate::{Profile, ending};

const MOST_PROCESSES_NAMED: usize = 4;

impl Summary<'_> {
    pub(super) fn notes(&self) -> Vec<String> {
        let sum = |count: &dyn Fn(&Profile) -> u64| self.profiles.iter().map(count).fold(0, u64::saturating_add);
        let dropped = |profile: &Profile| {
            let of_ranks = profile.ranks.iter().flat_map(|rank| &rank.words().dropped_events);
            of_ranks.map(|word| word.get()).fold(profile.words().dropped_events.get(), u64::saturating_add)
        };
        let lost =
            |it: &Profile| it.ranks.iter().map(|rank| rank.words().lost_records.get()).fold(0, u64::saturating_add);
        let absent = self.communicators.iter().map(|it| u64::from(it[0].1.info.ranks).saturating_sub(it.len() as u64));
        let jobs = self.jobs();
        let counts = [
            ("Events dropped from the trace, though the tables count them", sum(&dropped)),
            ("Records of GPU blocks overwritten, whose calls the tables lack", sum(&lost)),
            ("Ranks for which their file had no room", sum(&|profile| profile.words().unrecorded_ranks.get())),
            ("Ranks of these communicators that are in no file here", absent.sum()),
            ("Jobs that share no communicator, and are added up here", if jobs > 1 { jobs } else { 0 }),
        ];
        let processes = [
            ("Processes still running", self.name_those(|it| it.is_live)),
            ("Processes that ended abruptly", self.name_those(|it| !it.is_live && it.words().has_ended.get() == 0)),
            ("Processes whose file is cut short", self.name_those(|it| it.is_cut_short)),
        ];
        let counts = counts.map(|(what, count)| (what, (count > 0).then(|| count.to_string())));
        processes.into_iter().chain(counts).filter_map(|(what, which)| Some(format!("{what}: {}", which?))).collect()
    }

    fn name_those(&self, is_so: fn(&Profile) -> bool) -> Option<String> {
        let name = |profile: &Profile| {
            let rank = profile.ranks.first().map(|rank| format!(" (rank {})", rank.info.rank));
            format!("{}:{}{}", profile.info.host, profile.info.pid, rank.unwrap_or_default())
        };
        let mut names: Vec<_> = self.profiles.iter().filter(|profile| is_so(profile)).map(name).collect();
        if names.len() > MOST_PROCESSES_NAMED + 1 {
            let rest = names.split_off(MOST_PROCESSES_NAMED);
            names.push(format!("and {} more", rest.len()));
        }
        (!names.is_empty()).then(|| names.join(", "))
    }

    fn jobs(&self) -> u64 {
        let mut left: Vec<_> = self.profiles.iter().filter(|profile| !profile.ranks.is_empty()).collect();
        std::iter::from_fn(|| Some(ending::complete_job(vec![left.pop()?], &mut left))).count() as u64
    }
}
