//! Grants and reservations, from the first to the last.

mod parked;
mod readiness;
mod ready_queue;
mod watches;

use super::reserve::Reservations;
use super::resume::SentBack;
use super::round::Round;
use crate::call::Call;
use crate::error::Result;
use crate::placement::{Allocations, Among, Site};
use crate::rules::Rules;
use crate::rules::leaf_order::{Ask, LeafOrder};
use crate::snapshot::CandidateId;
use crate::state::{Allocation, Ledger, Status, View};
use ready_queue::ReadyQueue;

/// A candidate with a preference has three asks instead of one.
const BYTES_FOR_MORE_ASKS: usize = 512;

/// The order within each leaf.
pub fn order<'a>(
    rules: &'a Rules<'a>,
    ledger: &Ledger,
    waiting: &[CandidateId],
    sent_back: &SentBack,
    call: &Call,
) -> Result<LeafOrder<'a>> {
    let reserved_before = &sent_back.units_reserved_before;
    let preferring = waiting.iter().filter(|&&id| rules.candidate(id).preference.is_some()).count();
    call.reserve((preferring + 2 * reserved_before.len()) * BYTES_FOR_MORE_ASKS)?;
    LeafOrder::new(
        rules,
        ledger,
        waiting.iter().copied(),
        |id| rules.localities(id),
        |id| reserved_before.contains_key(&id),
        usize::MAX,
        call,
    )
}

pub fn allocate<'a>(
    round: &mut Round<'a>,
    order: LeafOrder<'a>,
    sent_back: &SentBack,
) -> Result<Reservations> {
    let mut reservations = Reservations::new(round, sent_back)?;
    round.within_budget(|round| {
        let mut ready = ReadyQueue::new(round, order)?;
        // 1. Take the first of those that can be granted now, or would reserve.
        while let Some(turn) = ready.first(round, &mut reservations)? {
            let ask = turn.ask;
            // 2. Choose its nodes and charge them, or keep later candidates out of the room it waits for.
            let taken = match turn.proof {
                Some(proof) => grant(round, ask, proof)?,
                None => reservations.reserve(round, ask.candidate)?,
            };
            reservations.end_turn(ask.candidate);
            // 3. Reorder, and note whose room has just been taken.
            ready.end_turn(round, &reservations, ask.candidate, &taken)?;
        }
        Ok(())
    })?;
    Ok(reservations)
}

/// `proof` is known to fit, which the bounded search for a gang's best nodes can miss.
fn grant(round: &mut Round, ask: Ask, proof: &[Allocation]) -> Result<Allocations> {
    let units = round.units;
    let mut site = Site::best(View::Now);
    if !round.rules.candidate(ask.candidate).in_gang {
        site = site.among(Among::AtLocality(ask.locality));
    }
    let best = round.place_on_nodes(units.of(ask.candidate).containers, site)?.allocations();
    let granted = best.unwrap_or_else(|| Allocations::from_slice(proof));
    round.add_all(&granted, Status::Granted);
    round.transaction.commit()?;
    Ok(granted)
}
