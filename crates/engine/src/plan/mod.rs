//! `Plan`: grant the first container that can be granted, charge it, reorder, and repeat.
//!
//! `round` is that loop. `ready_queue` says who is first, and `placer` where it goes.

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
use crate::{Limit, entitlement};
use gang::Gangs;
use placer::Placer;
use round::Round;
use shapes::Shapes;

/// A grant in a growing list, and a gang's notes while it is tried.
const BYTES_PER_CONTAINER: usize = 112;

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
    let shapes = &Shapes::new(rules, budget)?;
    let placer = |ledger| Placer::new(rules, shapes, placement, ledger, budget);
    let mut round = Round {
        cluster: placer(Ledger::new(snapshot)).with_locality_waiters()?,
        emptied: placer(Ledger::emptied(snapshot)),
        gangs: &Gangs::new(rules, shapes),
        hold_the_line: request.hold_the_line,
    };
    let held_for = round.run()?;

    let names = |&Grant { candidate, node }: &Grant| {
        let node = snapshot.nodes.all.get(node).map_or("", |node| &node.message.name);
        [snapshot.candidates[candidate].id, node]
    };
    let grants = round.cluster.grants().iter().map(names);
    let held_name = held_for.map_or("", |id| snapshot.candidates[id].id);
    call.reserve_strings(grants.clone().flatten().chain([held_name]))?;
    Ok(api::PlanResponse {
        grants: grants
            .map(|[id, node]| api::Grant { candidate_id: id.to_owned(), node: node.to_owned() })
            .collect(),
        blacklists: snapshot.blacklists(call)?,
        queues: entitlement::report(rules, &round.cluster.ledger, call)?,
        warnings: warnings(snapshot, call)?,
        held_for: held_name.to_owned(),
        // Last, because its details take whatever room the answer has left.
        pending: pending::report(&mut round, held_for)?,
    })
}
