//! Puts a round's grants, reservations and evictions into the answer.

use foldhash::{HashMap, HashMapExt, HashSet};
use schedpolicy_api as api;

use super::preempt::{Eviction, Preemption};
use super::reserve::Reservations;
use super::resume::Progress;
use super::round::{Move, Round};
use crate::devices;
use crate::error::Result;
use crate::snapshot::{sorted_set, time};
use crate::state::{Allocation, Status};

/// The fields of a reservation, a move or a progress that are not strings, encoded and as a message.
const WIRE_BYTES_PER_DETAIL: usize = 48;
const HEAP_BYTES_PER_RESERVATION: usize = 2 * size_of::<api::Reservation>();
const HEAP_BYTES_PER_MOVE: usize = 1024;

/// The rest of the answer is left empty.
pub fn decisions(
    round: &Round,
    reservations: &Reservations,
    preemption: Option<&Preemption>,
) -> Result<api::PlanResponse> {
    let held_for = reservations.first_holder.map_or("", |id| round.rules.candidate(id).id);
    round.budget.call.reserve_strings([held_for])?;
    let mut moves = round.moves.clone();
    moves.extend(preemption.into_iter().flat_map(Preemption::moves));
    let mut reserved = promises(round, &moves)?;
    reserved.append(&mut not_promised(round, reservations)?);
    Ok(api::PlanResponse {
        grants: grants(round)?,
        reservations: reserved,
        evictions: evictions(round, preemption.map(Preemption::evictions).unwrap_or_default())?,
        held_for: held_for.to_owned(),
        warnings: unfinished_searches(round, reservations),
        ..Default::default()
    })
}

fn allocations<'r>(
    round: &'r Round,
    status: Status,
) -> impl Iterator<Item = Allocation> + Clone + 'r {
    round.transaction.entries_with(status).map(|entry| round.transaction.allocation(entry))
}

/// In the order in which they were made.
fn grants(round: &Round) -> Result<Vec<api::Grant>> {
    let granted = allocations(round, Status::Granted);
    reserve_memory(round, granted.clone())?;
    let mut grants = Vec::with_capacity(granted.clone().count());
    grants.extend(granted.map(|allocation| write(round, allocation)));
    Ok(grants)
}

fn names<'a>(round: &Round<'a>, Allocation { request, node, .. }: Allocation) -> [&'a str; 2] {
    let node = node.map_or("", |node| round.rules.snapshot.nodes.name(node));
    [round.rules.candidate(request).id, node]
}

fn reserve_memory(round: &Round, all: impl Iterator<Item = Allocation> + Clone) -> Result<()> {
    round.budget.call.reserve_strings(all.clone().flat_map(|one| names(round, one)))?;
    let devices: usize = all.map(|one| one.devices.count_ones() as usize).sum();
    round.budget.call.reserve_answer(3 * devices, 16 * devices)
}

fn write(round: &Round, allocation: Allocation) -> api::Grant {
    let [candidate_id, node] = names(round, allocation).map(str::to_owned);
    api::Grant { candidate_id, node, devices: devices::numbers(allocation.devices).collect() }
}

fn reservation(round: &Round, allocation: Allocation) -> Result<api::Reservation> {
    reserve_memory(round, std::iter::once(allocation))?;
    round.budget.call.reserve(HEAP_BYTES_PER_RESERVATION)?;
    let api::Grant { candidate_id, node, devices } = write(round, allocation);
    Ok(api::Reservation { candidate_id, node, devices, ..Default::default() })
}

fn promises(round: &Round, moves: &[Move]) -> Result<Vec<api::Reservation>> {
    let snapshot = round.rules.snapshot;
    let mut promises = Vec::new();
    let mut positions_of_units = HashMap::new();
    for allocation in allocations(round, Status::Promised) {
        if allocation.request >= snapshot.candidates.len() {
            continue;
        }
        if !moves.is_empty() {
            positions_of_units
                .entry(round.units.leader(allocation.request))
                .or_insert(promises.len());
        }
        promises.push(api::Reservation { promised: true, ..reservation(round, allocation)? });
    }
    // A move outlasts its taker's promise, on a reservation that names no candidate.
    let of_candidates = promises.len();
    for &Move { new_room, taker, kept_until } in moves {
        let allocation = round.transaction.allocation(new_room);
        if allocation.request < snapshot.candidates.len() {
            continue;
        }
        let of_taker = taker.and_then(|taker| positions_of_units.get(&round.units.leader(taker)));
        let position = of_taker.copied().unwrap_or(of_candidates);
        if position == promises.len() {
            promises.push(api::Reservation { promised: true, ..Default::default() });
        }
        let request = round.rules.candidate(allocation.request);
        let application = snapshot.application_of(request).id;
        let resources = request.resources.ids().map(|id| snapshot.names.name(id));
        reserve_memory(round, std::iter::once(allocation))?;
        round.budget.call.reserve_strings(resources.chain([application]))?;
        round.budget.call.reserve_answer(WIRE_BYTES_PER_DETAIL, HEAP_BYTES_PER_MOVE)?;
        let api::Grant { candidate_id, node, devices } = write(round, allocation);
        promises[position].moves.push(api::Move {
            container_id: candidate_id,
            application: application.to_owned(),
            resources: Some(snapshot.names.write(&request.resources)),
            node,
            devices,
            kept_until: kept_until.map(time::write),
        });
    }
    Ok(promises)
}

/// Those that hold room, and then those that are paused.
fn not_promised(round: &Round, reservations: &Reservations) -> Result<Vec<api::Reservation>> {
    let paused = sorted_set(reservations.paused.iter().copied());
    let paused = paused.into_iter().map(|request| Allocation { request, node: None, devices: 0 });
    let mut with_progress = HashSet::default();
    let mut written = Vec::new();
    for allocation in allocations(round, Status::Reserved).chain(paused) {
        let mut reservation = reservation(round, allocation)?;
        if let Some(&progress) = reservations.progress.get(&allocation.request)
            && with_progress.insert(allocation.request)
        {
            round.budget.call.reserve_answer(WIRE_BYTES_PER_DETAIL, 0)?;
            let Progress { since, gathered, pauses, paused_until } = progress;
            reservation.progress = Some(api::Progress {
                since: Some(time::write(since)),
                gathered,
                pauses,
                paused_until: paused_until.map(time::write),
            });
        }
        written.push(reservation);
    }
    Ok(written)
}

/// By container id.
fn evictions(round: &Round, mut evictions: Vec<Eviction>) -> Result<Vec<api::Eviction>> {
    evictions.sort_unstable_by_key(|eviction| eviction.container);
    let snapshot = round.rules.snapshot;
    let names = |eviction: &Eviction| {
        [snapshot.containers[eviction.container].request.id, snapshot.candidates[eviction.taker].id]
    };
    round.budget.call.reserve_strings(evictions.iter().flat_map(names))?;
    let write = |eviction: &Eviction| {
        let [container_id, candidate_id] = names(eviction).map(str::to_owned);
        api::Eviction { container_id, candidate_id, ground: eviction.ground.into() }
    };
    Ok(evictions.iter().map(write).collect())
}

fn unfinished_searches(round: &Round, reservations: &Reservations) -> Vec<String> {
    let searches = [
        (round.has_given_up, "granting ended early"),
        (reservations.has_given_up, "some reservations were not made"),
    ];
    let unfinished = searches.into_iter().filter(|&(has_given_up, _)| has_given_up);
    let warning =
        |(_, outcome)| format!("request: the search spent max_search_steps, so {outcome}");
    unfinished.map(warning).collect()
}
