//! Puts a round's grants, reservations and evictions into the answer.

use schedpolicy_api as api;

use super::preemption::Eviction;
use super::round::Round;
use crate::call::Call;
use crate::devices::{self, DeviceSet};
use crate::error::Result;
use crate::ledger::Allocation;
use crate::snapshot::Snapshot;

/// In the order in which they were made.
pub fn grants(round: &Round) -> Result<Vec<api::Grant>> {
    let cluster = &round.cluster;
    let granted = cluster.grants().iter().map(|&grant| cluster.ledger.allocation(grant));
    Ok(written(round, granted)?.collect())
}

/// The promised ones first.
pub fn reservations(round: &Round) -> Result<Vec<api::Reservation>> {
    let promised = round.promises.iter().flatten();
    let promised = promised.map(|&grant| round.cluster.ledger.allocation(grant));
    let promises = promised.clone().count();
    let all = promised.chain(round.reservations.held.iter().map(|reserved| reserved.allocation));
    let reservation = |(position, api::Grant { candidate_id, node, devices })| api::Reservation {
        candidate_id,
        node,
        devices,
        promised: position < promises,
        ..Default::default()
    };
    Ok(written(round, all)?.enumerate().map(reservation).collect())
}

fn written<'a>(
    round: &Round<'a>,
    all: impl Iterator<Item = Allocation<'a>> + Clone,
) -> Result<impl Iterator<Item = api::Grant>> {
    let (nodes, call) = (&round.cluster.rules.snapshot.nodes, round.cluster.budget.call);
    let names =
        |Allocation { request, node, .. }| [request.id, node.map_or("", |id| nodes.name(id))];
    call.reserve_strings(all.clone().flat_map(names))?;
    let devices: usize = all.clone().map(|one| DeviceSet::count_ones(one.devices) as usize).sum();
    call.reserve_answer(3 * devices, 16 * devices)?;
    Ok(all.map(move |allocation| {
        let [candidate_id, node] = names(allocation).map(str::to_owned);
        api::Grant { candidate_id, node, devices: devices::numbers(allocation.devices).collect() }
    }))
}

pub fn evictions(
    snapshot: &Snapshot,
    evictions: &[Eviction],
    call: &Call,
) -> Result<Vec<api::Eviction>> {
    let names = |eviction: &Eviction| {
        [snapshot.containers[eviction.container].request.id, snapshot.candidates[eviction.taker].id]
    };
    call.reserve_strings(evictions.iter().flat_map(names))?;
    let write = |eviction: &Eviction| {
        let [container_id, candidate_id] = names(eviction).map(str::to_owned);
        api::Eviction { container_id, candidate_id, ground: eviction.ground.into() }
    };
    Ok(evictions.iter().map(write).collect())
}
