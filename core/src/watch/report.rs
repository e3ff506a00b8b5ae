//! Puts a survey into words.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::time::Duration;

use anyccl_net::Departure;

use super::cause::Cause;
use super::desk::{Desk, Peer, State};
use crate::journal::Wait;

const CALLS_SHOWN: usize = 8;

/// As in "ranks 0-2, 5". They must be sorted.
fn name(ranks: &[usize]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.collect::<Vec<_>>().join(", "))
}

impl Peer {
    /// Whether it has nothing to add to that survey.
    pub fn has_answered(&self, survey: u64) -> bool {
        self.bulletin.survey >= survey || self.bulletin.is_final || self.departure > Some(Departure::Withdrew)
    }

    fn describe(&self, rank: usize, survey: u64, ranks: usize) -> String {
        let standing = &self.bulletin.standing;
        let last = standing.last.map_or("its first call".into(), |call| call.describe(ranks).to_string());
        let place = if standing.last.is_some() { "in or after" } else { "before" };
        match (self.departure, standing.waits.first()) {
            (Some(Departure::Died), _) => "dead".into(),
            (Some(Departure::Silent(_)), _) => "frozen or cut off".into(),
            (Some(Departure::Gone), _) => "gone".into(),
            _ if !self.has_answered(survey) => "no answer".into(),
            _ if self.bulletin.cause.as_ref().is_some_and(|cause| *cause != Cause::left(rank)) => {
                format!("stopped {place} {last}")
            }
            (Some(Departure::Left), _) => format!("left {place} {last}"),
            (_, Some(wait)) => format!("waiting in {}", wait.call.describe(ranks)),
            (_, None) => format!("{place} {last}"),
        }
    }
}

impl State {
    /// The ranks that have yet to begin their part in a call, or else the one that is waited for.
    fn awaited_by(&self, wait: Wait, survey: u64) -> Vec<usize> {
        let is_late = |&rank: &usize| {
            let Peer { departure, bulletin } = &self.peers[rank];
            let has_left_no_word = departure.is_some() && bulletin.survey < survey && !bulletin.is_final;
            !has_left_no_word && !bulletin.standing.has_begun_collective(wait.call.number)
        };
        let late: Vec<_> = (0..self.peers.len()).filter(|rank| !wait.call.is_transfer() && is_late(rank)).collect();
        if late.is_empty() { vec![wait.peer] } else { late }
    }
}

impl Desk {
    /// Which call each rank is in, and this rank's last calls.
    pub fn report(&self, state: &mut State, survey: u64) -> String {
        state.peers[self.rank].bulletin = self.bulletin(state);
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (rank, peer) in state.peers.iter().enumerate() {
            alike.entry(peer.describe(rank, survey, self.ranks)).or_default().push(rank);
        }
        let mut lines: Vec<_> = alike.into_iter().map(|(standing, ranks)| (ranks, standing)).collect();
        lines.sort();

        let (Self { rank, ranks, .. }, label) = (self, self.name as u32);
        let mut text = format!("communicator {label:08x} of {ranks} ranks, as rank {rank} sees it");
        if let Some(cause) = state.verdict.clone() {
            let _ = write!(text, "\n  error: {}", cause.into_error(*rank));
        }
        lines.iter().for_each(|(ranks, standing)| _ = write!(text, "\n  {}: {standing}", name(ranks)));
        let calls = self.last_calls();
        if !calls.is_empty() {
            let _ = write!(text, "\n  the last calls of rank {rank}:");
        }
        calls.iter().take(CALLS_SHOWN).rev().for_each(|call| _ = write!(text, "\n    {}", call.describe(*ranks)));
        text
    }

    pub fn log_report_if_due(&self) {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.report_is_due) && log::log_enabled!(log::Level::Warn) {
            let survey = state.survey.0;
            let report = self.report(&mut state, survey.max(1));
            drop(state);
            log::warn!("{report}");
        }
    }

    /// Who is waited for, in which call, and who holds that rank up in turn.
    pub fn describe_wait(&self, state: &mut State, wait: Wait, time: Duration, survey: u64) -> String {
        state.peers[self.rank].bulletin = self.bulletin(state);
        let awaited = state.awaited_by(wait, survey);
        let (mut last, mut seen) = (awaited[0], HashSet::from([self.rank]));
        while let Some(&wait) = state.peers[last].bulletin.standing.waits.first().filter(|_| seen.insert(last)) {
            last = state.awaited_by(wait, survey)[0];
        }
        let (call, standing) = (wait.call.describe(self.ranks), state.peers[last].describe(last, survey, self.ranks));
        let chain = if last == awaited[0] { String::new() } else { format!("rank {} is held up by ", awaited[0]) };
        let (rank, awaited) = (self.rank, name(&awaited));
        format!("rank {rank} has waited {time:?} for {awaited} in {call}; {chain}rank {last}: {standing}")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_of_ranks_are_joined() {
        assert_eq!([super::name(&[3]), super::name(&[0, 1, 2, 5, 7, 8])], ["rank 3", "ranks 0-2, 5, 7-8"]);
    }
}
