//! When a reservation may begin or end a pause. A replay that skips quiet rounds must wake for both.

use std::collections::HashSet;

use schedpolicy_api as api;

/// An answer does not say when a pause will begin, but the engine's waits are whole hours.
const HOUR: u64 = 3600;

/// Times are seconds from the start of the replay.
pub struct Pauses {
    /// The start, in seconds since 1970.
    start: i64,
    /// The candidates that have paused since a job last started.
    paused: HashSet<String>,
}

impl Pauses {
    pub fn new(start: api::Timestamp) -> Self {
        Self { start: start.seconds, paused: HashSet::new() }
    }

    pub fn note(&mut self, answer: &api::PlanResponse) {
        if !answer.grants.is_empty() {
            self.paused.clear();
        }
        let paused = with_progress(&answer.reservations)
            .filter(|(_, progress)| progress.paused_until.is_some());
        self.paused.extend(paused.map(|(candidate, _)| candidate.to_owned()));
    }

    /// Whether each has already given its room back, and no job started for it.
    pub fn have_all_been_in_vain(&self, reservations: &[api::Reservation]) -> bool {
        with_progress(reservations).all(|(candidate, _)| self.paused.contains(candidate))
    }

    pub fn next_change(&self, reservations: &[api::Reservation], now: u64) -> Option<u64> {
        let from_start = |time: api::Timestamp| (time.seconds - self.start).max(0) as u64;
        let change = |progress: &api::Progress| match progress.paused_until {
            Some(until) => Some(from_start(until)),
            None => {
                let since = from_start(progress.since?);
                Some(since + (now.saturating_sub(since) + 1).next_multiple_of(HOUR))
            }
        };
        with_progress(reservations).filter_map(|(_, progress)| change(progress)).min()
    }
}

fn with_progress(
    reservations: &[api::Reservation],
) -> impl Iterator<Item = (&str, &api::Progress)> {
    reservations.iter().filter_map(|reservation| {
        Some((reservation.candidate_id.as_str(), reservation.progress.as_ref()?))
    })
}
