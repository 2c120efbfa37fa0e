//! Promises: room that preemption has found for a unit, and that is still being vacated. A promised
//! unit counts as running, and is granted as soon as it fits.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};

use super::SentBack;
use super::moves::SentMove;
use crate::constraints::Demand;
use crate::error::Result;
use crate::placement::{Allocations, Among, Attempt, Site};
use crate::plan::round::{Move, Round};
use crate::snapshot::{ApplicationId, CandidateId};
use crate::state::{Allocation, EntryId, Status, View};

/// Keeps those that are for whole units, and that will fit once terminating containers are gone.
/// Returns the applications that then hold more.
pub fn keep_promises(round: &mut Round, sent_back: &SentBack) -> Result<Vec<ApplicationId>> {
    let first_entry = round.transaction.entry_count();
    // Each is looked at once, and one that is dropped may cost another eviction.
    round.budget.exempt(|| {
        keep_for_candidates(round, &sent_back.promised)?;
        for &SentMove { allocation, taker, kept_until } in &sent_back.moves {
            let id = allocation.request;
            let new_room = round.transaction.entry_count();
            if keep(round, Demand::of_one(round.rules.candidate(id)), &[allocation])? {
                round.moves.push(Move { new_room, taker, kept_until });
            }
        }
        Ok(())
    })?;
    let kept = first_entry..round.transaction.entry_count();
    let requests = kept.map(|entry| round.transaction.allocation(entry).request);
    Ok(requests.map(|id| round.rules.candidate(id).application).collect())
}

fn keep_for_candidates(
    round: &mut Round,
    promised: &BTreeMap<CandidateId, Vec<Allocation>>,
) -> Result<()> {
    let units = round.units;
    let mut left: BTreeMap<_, _> = promised.iter().map(|(&id, all)| (id, all.iter())).collect();
    while let Some(&id) = left.keys().next() {
        let unit = units.of(id);
        while round.transaction.remaining(id) > 0 {
            let next = |member| left.get_mut(member)?.next().copied();
            let Some(own) = unit.containers.iter().map(next).collect::<Option<Allocations>>()
            else {
                break;
            };
            keep(round, unit, &own)?;
        }
        for member in unit.containers {
            left.remove(member);
        }
    }
    Ok(())
}

fn keep(round: &mut Round, unit: Demand, own: &[Allocation]) -> Result<bool> {
    let site = Site::any(View::Later).among(Among::OwnNodes(own)).without_delay();
    let Attempt::Fits(allocations) = round.place(unit, site)? else { return Ok(false) };
    round.add_all(&allocations, Status::Promised);
    round.transaction.commit()?;
    Ok(true)
}

/// Grants the promises that fit now: on their own nodes, or else wherever they can. Returns whether
/// any did.
pub fn start_promises(round: &mut Round, may_start: impl Fn(EntryId) -> bool) -> Result<bool> {
    let promises = promised_units(round);
    let entries_before = round.transaction.entry_count();
    round.within_budget(|round| {
        for entries in promises.iter().filter(|entries| may_start(entries[0])) {
            start(round, entries)?;
        }
        Ok(())
    })?;
    Ok(round.transaction.entry_count() > entries_before)
}

/// The entries of each, in the order in which they were promised.
fn promised_units(round: &Round) -> Vec<Vec<EntryId>> {
    let mut units: Vec<Vec<EntryId>> = Vec::new();
    let mut positions_of_gangs = HashMap::new();
    for entry in round.transaction.entries_with(Status::Promised) {
        let id = round.transaction.allocation(entry).request;
        // The others are for moved containers, which cannot start before they are asked for.
        let Some(candidate) = round.rules.snapshot.candidates.get(id) else { continue };
        let position = match candidate.gang() {
            Some(gang) => *positions_of_gangs.entry(gang).or_insert(units.len()),
            None => units.len(),
        };
        if position == units.len() {
            units.push(Vec::new());
        }
        units[position].push(entry);
    }
    units
}

fn start(round: &mut Round, entries: &[EntryId]) -> Result<()> {
    let mut own: Allocations = entries.iter().map(|&it| round.transaction.allocation(it)).collect();
    let units = round.units;
    let unit = units.of(own[0].request);
    if !own.iter().map(|allocation| &allocation.request).eq(unit.containers) {
        let positions: HashMap<_, _> = unit.containers.iter().zip(0..).collect();
        own.sort_by_key(|allocation| positions.get(&allocation.request).copied().unwrap_or(0));
    }
    let as_promised = round.transaction.checkpoint();
    for &entry in entries {
        round.transaction.set_status(entry, Status::Withdrawn);
    }
    let in_place = Site::any(View::Now).among(Among::OwnNodes(&own)).without_delay();
    let mut attempt = round.place(unit, in_place)?;
    if !attempt.fits() {
        attempt = round.place(unit, Site::best(View::Now))?;
    }
    if matches!(attempt, Attempt::GaveUp) {
        attempt = round.place(unit, Site::any(View::Now))?;
    }
    match attempt.allocations() {
        Some(allocations) => round.add_all(&allocations, Status::Granted),
        None => round.transaction.roll_back(as_promised),
    }
    round.transaction.commit()
}
