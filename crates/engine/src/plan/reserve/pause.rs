//! A reservation that gains nothing for long gives its room back for as long. What is in its way may
//! be a service that nobody has marked `open_ended`.

use crate::plan::resume::Progress;
use crate::snapshot::time::{Nanos, SECOND};

const HOUR: Nanos = 3600 * SECOND;
const PATIENCE: Nanos = 4 * HOUR;
/// Room that idles within a guarantee is the queue's own.
const PATIENCE_WITHIN_GUARANTEE: Nanos = 24 * HOUR;
/// After so many the wait is decades.
const MOST_DOUBLINGS: u32 = 16;

/// How a reservation stands `now`, when it would have `gathered` so much.
pub fn advance(before: Option<Progress>, now: Nanos, gathered: u64, is_within: bool) -> Progress {
    let fresh = |pauses| Progress { since: now, gathered, pauses, paused_until: None };
    let Some(before) = before else { return fresh(0) };
    let patience = if is_within { PATIENCE_WITHIN_GUARANTEE } else { PATIENCE };
    // Doubling lets it outlast any work that does end.
    let patience = patience << before.pauses.min(MOST_DOUBLINGS);
    let longest = PATIENCE_WITHIN_GUARANTEE << before.pauses.min(MOST_DOUBLINGS);
    match before.paused_until {
        Some(end) if now < end => Progress { paused_until: Some(end.min(now + longest)), ..before },
        Some(_) => fresh(before.pauses.saturating_add(1)),
        None if gathered > before.gathered => fresh(before.pauses),
        None if now - before.since < patience => before,
        None => Progress { paused_until: Some(now + patience), ..before },
    }
}
