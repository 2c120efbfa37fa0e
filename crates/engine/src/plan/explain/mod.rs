//! What is left at the end of a round, and why.

mod causes;
mod node_counts;
mod reserved_room;
mod summary;

use foldhash::HashMap;
use schedpolicy_api::{self as api, Reason};

use super::preempt::{Obstacle, Preemption};
use super::reserve::Reservations;
use super::round::Round;
use crate::constraints::Refusal;
use crate::error::{Error, Result};
use crate::snapshot::CandidateId;
use crate::state::Status;
use causes::{Explainer, check_without_search};
use reserved_room::ReservedRoom;

/// By candidate id. It lifts the reservations that are not promised.
pub fn pending(
    round: &mut Round,
    reservations: &Reservations,
    preemption: Option<&Preemption>,
) -> Result<Vec<api::Pending>> {
    let reserved_room = ReservedRoom::new(round, reservations.first_holder);
    round.lift_reservations()?;
    let mut promised = HashMap::<CandidateId, u32>::default();
    for entry in round.transaction.entries_with(Status::Promised) {
        *promised.entry(round.transaction.allocation(entry).request).or_default() += 1;
    }
    let promised_to = |id| promised.get(&id).copied().unwrap_or(0);
    let candidates = 0..round.rules.snapshot.candidates.len();
    let left: Vec<_> =
        candidates.filter(|&id| round.transaction.remaining(id) + promised_to(id) > 0).collect();
    round.budget.call.reserve(left.len() * (size_of::<api::Pending>() + 128))?;
    let mut report = Vec::with_capacity(left.len());
    for &id in &left {
        report.push(with_reason(round, id, promised_to(id), reserved_room.has_reservation(id))?);
    }
    if round.has_given_up {
        return Ok(report);
    }

    // Explaining stops at its own search budget, or at the answer's size, rather than fail the round.
    let explained = round.budget.apart(&mut 0, || {
        let waiting = left.iter().copied().zip(&mut report).filter(|&(id, _)| promised_to(id) == 0);
        Explainer::new(round, reserved_room).explain_all(waiting)
    });
    let noted = explained.and_then(|_| {
        let mut entries = left.iter().zip(&mut report);
        entries
            .try_for_each(|(&id, pending)| add_notes(round, reservations, preemption, id, pending))
    });
    match noted {
        Ok(()) | Err(Error::OverLimit { .. }) => Ok(report),
        Err(other) => Err(other),
    }
}

/// What can be said without a search.
fn with_reason(
    round: &Round,
    id: CandidateId,
    promised: u32,
    has_reservation: bool,
) -> Result<api::Pending> {
    let candidate = round.rules.candidate(id);
    let only = |reason| Refusal { reason, subject: "" };
    let Refusal { reason, subject } = match check_without_search(round, id) {
        _ if promised > 0 || has_reservation => only(Reason::Reserved),
        Err(refusal) => refusal,
        Ok(()) if round.has_given_up => only(Reason::SearchGaveUp),
        Ok(()) if candidate.in_gang => {
            Refusal { reason: Reason::GangIncomplete, subject: &candidate.message.gang }
        }
        Ok(()) => only(Reason::NoEligibleNode),
    };
    let summary = if promised > 0 { summary::of_promise(promised) } else { String::new() };
    round.budget.call.reserve_strings([candidate.id, subject, &summary])?;
    Ok(api::Pending {
        candidate_id: candidate.id.to_owned(),
        count: round.transaction.remaining(id) + promised,
        reason: reason.into(),
        subject: subject.to_owned(),
        summary,
        ..Default::default()
    })
}

/// Ends a summary with why the candidate has neither reserved nor preempted.
fn add_notes(
    round: &Round,
    reservations: &Reservations,
    preemption: Option<&Preemption>,
    id: CandidateId,
    pending: &mut api::Pending,
) -> Result<()> {
    if pending.never_fits || round.transaction.remaining(id) == 0 {
        return Ok(());
    }
    let leader = round.units.leader(id);
    let pause = reservations.paused.contains(&leader).then(|| summary::PAUSED.to_owned());
    let obstacle = preemption.and_then(|preemption| preemption.obstacle(round, leader));
    let has_no_ground = obstacle == Some(Obstacle::NoGround);
    let excess = has_no_ground.then(|| passed_guarantee(round, id)).flatten();
    let obstacle = obstacle.map(|obstacle| obstacle.describe(round.rules.snapshot));
    for note in pause.into_iter().chain(excess).chain(obstacle) {
        round.budget.call.reserve_strings([note.as_str()])?;
        if !pending.summary.is_empty() {
            pending.summary += "; ";
        }
        pending.summary += &note;
    }
    Ok(())
}

/// The guarantee nearest to its leaf that the unit would pass, which is mostly why it has no ground.
fn passed_guarantee(round: &Round, id: CandidateId) -> Option<String> {
    let snapshot = round.rules.snapshot;
    let asked = round.units.of(id).asked;
    snapshot.path(round.rules.leaf_of(id)).find_map(|queue| {
        let resource =
            round.rules.first_past_guarantee(round.transaction.ledger(), queue, asked)?;
        Some(summary::of_passed_guarantee(
            snapshot.queues[queue].name,
            snapshot.names.name(resource),
        ))
    })
}
