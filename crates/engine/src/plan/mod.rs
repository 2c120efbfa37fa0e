//! `Plan`: grant the first container that can be granted, charge it, reorder, and repeat.
//!
//! `round` is that loop. `ready_queue` says who is first, and `placer` where it goes. `promises` come
//! before it, `reservations` are made in it, and `preemption` follows it.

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
mod preemption;
mod promises;
mod ready_queue;
mod report;
mod reservations;
mod round;
mod sent_back;
mod shapes;
mod summary;
mod watches;

use std::cell::LazyCell;

use schedpolicy_api as api;
use tracing::info_span;

use crate::call::{Call, SearchBudget};
use crate::error::{Result, known_enum};
use crate::ledger::Ledger;
use crate::rules::Rules;
use crate::rules::calculator::CalculatorKind;
use crate::rules::warnings::warnings;
use crate::snapshot::{Numbering, Snapshot};
use crate::{Limit, entitlement};
use gang::Gangs;
use placer::Placer;
use reservations::Reservations;
use round::Round;
use sent_back::SentBack;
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
    let preemption = preemption::Settings::read(request, snapshot)?;

    let _phase = info_span!("decide").entered();
    call.reserve(containers * BYTES_PER_CONTAINER)?;
    let budget = &SearchBudget::new(call);
    let rules = &Rules::new(snapshot, kind, budget)?;
    let ledger = Ledger::new(snapshot, call)?;
    let SentBack { promised, reserved, seniors } = SentBack::read(request, snapshot);
    let (shapes_and_entitlements, leaves) = call.join(
        snapshot.candidates.len(),
        || Ok((Shapes::new(rules, budget)?, entitlement::entitlements(rules, call)?)),
        || ready_queue::order_in_leaves(rules, &ledger, &seniors, call),
    );
    let ((shapes, entitled), mut leaves) = (&shapes_and_entitlements?, leaves?);
    let placer = |ledger| Placer::new(rules, shapes, placement, ledger, budget);
    let emptied = || placer(Ledger::emptied(snapshot));
    let mut round = Round {
        cluster: placer(ledger).for_granting()?,
        emptied: LazyCell::new(&emptied),
        gangs: &Gangs::new(rules, shapes)?,
        reservations: Reservations::default(),
        promises: Vec::new(),
    };

    // 1. Promises count as running, and start if their room has been vacated.
    round.resume_promises(promised)?;
    for unit in &round.promises {
        leaves.update_share(rules.candidate(unit[0].candidate).application, &round.cluster.ledger);
    }
    round.grant_promises()?;
    // 2. Grants and reservations.
    if request.hold_the_line {
        round.reservations =
            Reservations::new((seniors, reserved), &round.promises, &round.cluster)?;
    }
    round.run(leaves)?;
    // 3. Those that still lack room may take it from others.
    let outcome = preemption.map(|settings| preemption::preempt(&mut round, &settings));
    let outcome = outcome.transpose()?.unwrap_or_default();
    round.reservations.lift(&mut round.cluster)?;

    let held_for = round.reservations.first_holder.map_or("", |id| rules.candidate(id).id);
    call.reserve_strings([held_for])?;
    let mut warnings = warnings(snapshot, call)?;
    entitled.add_warning(&mut warnings, call)?;
    Ok(api::PlanResponse {
        grants: report::grants(&round)?,
        reservations: report::reservations(&round)?,
        evictions: report::evictions(snapshot, &outcome.evictions, call)?,
        blacklists: snapshot.blacklists(call)?,
        queues: entitlement::report(snapshot, &round.cluster.ledger, entitled, call)?,
        warnings,
        held_for: held_for.to_owned(),
        // Last, because its details take whatever room the answer has left.
        pending: pending::report(&mut round, &outcome)?,
    })
}
