//! `Plan`: grant the first container that can be granted, charge it, reorder, and repeat.
//!
//! `round` is that loop. `ready_queue` says who is first, and `placer` where it goes.

mod device_mix;
mod device_packing;
mod gang;
mod gang_search;
mod node_counts;
mod node_index;
mod node_search;
mod node_sets;
mod parked;
mod pending;
mod placer;
mod ready_queue;
mod round;
mod shapes;
mod summary;
mod watches;

use schedpolicy_api as api;
use tracing::info_span;

use crate::call::{Call, SearchBudget};
use crate::error::{Result, known_enum};
use crate::ledger::{Grant, Ledger};
use crate::rules::Rules;
use crate::rules::calculator::CalculatorKind;
use crate::rules::warnings::warnings;
use crate::snapshot::{Numbering, Snapshot};
use crate::{Limit, devices, entitlement};
use gang::Gangs;
use placer::Placer;
use round::Round;
use shapes::Shapes;

/// A grant in a growing list, and a gang's notes while it is tried.
const BYTES_PER_CONTAINER: usize = 168;

pub fn plan(request: &api::PlanRequest, call: &Call) -> Result<api::PlanResponse> {
    let kind = CalculatorKind::requested(request.calculator)?.unwrap_or(CalculatorKind::Dominant);
    let placement = known_enum("placement", request.placement)?;
    let containers =
        request.candidates.iter().map(|candidate| candidate.count.unwrap_or(1) as usize).sum();
    call.limits.check(Limit::Containers, containers, "candidates")?;
    let (cluster, policy) = (request.cluster.as_ref(), request.policy.as_ref());
    let snapshot = &info_span!("validate").in_scope(|| {
        Snapshot::new(cluster, &request.candidates, policy, Numbering::ByName, call)
    })?;

    let _phase = info_span!("decide").entered();
    call.reserve(containers * BYTES_PER_CONTAINER)?;
    let budget = &SearchBudget::new(call);
    let rules = &Rules::new(snapshot, kind, budget)?;
    let ledger = Ledger::new(snapshot);
    let (shapes, order_and_entitlements) = call.join(
        snapshot.candidates.len(),
        || Shapes::new(rules, budget),
        || {
            Ok((
                ready_queue::order_in_leaves(rules, &ledger, call)?,
                entitlement::entitlements(rules, call)?,
            ))
        },
    );
    let (shapes, (leaves, entitled)) = (&shapes?, order_and_entitlements?);
    let placer = |ledger| Placer::new(rules, shapes, placement, ledger, budget);
    let mut round = Round {
        cluster: placer(ledger).for_granting()?,
        emptied: placer(Ledger::emptied(snapshot)),
        gangs: &Gangs::new(rules, shapes)?,
        hold_the_line: request.hold_the_line,
    };
    let held_for = round.run(leaves)?;

    let names = |&Grant { candidate, node, .. }: &Grant| {
        let node = snapshot.nodes.all.get(node).map_or("", |node| &node.message.name);
        [snapshot.candidates[candidate].id, node]
    };
    let (grants, held_name) =
        (round.cluster.grants(), held_for.map_or("", |id| snapshot.candidates[id].id));
    call.reserve_strings(grants.iter().flat_map(names).chain([held_name]))?;
    let devices: usize = grants.iter().map(|grant| grant.devices.count_ones() as usize).sum();
    call.reserve_answer(3 * devices, 16 * devices)?;
    let write = |grant: &Grant| {
        let [candidate_id, node] = names(grant).map(str::to_owned);
        api::Grant { candidate_id, node, devices: devices::numbers(grant.devices).collect() }
    };
    Ok(api::PlanResponse {
        grants: grants.iter().map(write).collect(),
        blacklists: snapshot.blacklists(call)?,
        queues: entitlement::report(snapshot, &round.cluster.ledger, &entitled, call)?,
        warnings: warnings(snapshot, call)?,
        held_for: held_name.to_owned(),
        // Last, because its details take whatever room the answer has left.
        pending: pending::report(&mut round, held_for)?,
    })
}
