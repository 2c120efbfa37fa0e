//! `Plan`: a round is a list of actions on one transaction. Each asks the placer where a unit would
//! go, and only `explain` comes after the last change.

mod allocate;
mod explain;
mod preempt;
mod report;
mod reserve;
mod resume;
mod round;

use schedpolicy_api as api;
use tracing::info_span;

use crate::call::{Call, SearchBudget};
use crate::constraints::Constraints;
use crate::error::{Result, known_enum};
use crate::placement::{Classes, Placer, Units};
use crate::rules::Rules;
use crate::rules::calculator::CalculatorKind;
use crate::rules::leaf_order::LeafOrder;
use crate::rules::warnings::warnings;
use crate::snapshot::{Numbering, Snapshot};
use crate::state::Transaction;
use crate::{Limit, entitlement};
use preempt::Preemption;
use reserve::Reservations;
use resume::SentBack;
use round::Round;

/// A gang's list of its containers, and their notes while it is tried.
const BYTES_PER_CONTAINER: usize = 128;
/// Preemption can leave room, or withdraw a grant, so the actions are repeated. It seldom takes a third.
const MOST_PASSES: usize = 6;

pub fn plan(request: &api::PlanRequest, call: &Call) -> Result<api::PlanResponse> {
    let kind = CalculatorKind::requested(request.calculator)?.unwrap_or(CalculatorKind::Dominant);
    let placement = known_enum("placement", request.placement)?;
    let counts = request.candidates.iter().map(|candidate| candidate.count.unwrap_or(1) as usize);
    let containers = counts.sum();
    call.limits.check(Limit::Containers, containers, "candidates")?;
    let moved = &resume::moved_requests(request, call)?;
    let snapshot = &info_span!("validate").in_scope(|| {
        let cluster = request.cluster.as_ref();
        Snapshot::new(
            cluster,
            &request.candidates,
            moved,
            request.policy.as_ref(),
            Numbering::ByName,
            call,
        )
    })?;
    let settings = preempt::Settings::read(request, snapshot)?;

    let _phase = info_span!("decide").entered();
    call.reserve(containers * BYTES_PER_CONTAINER)?;
    let budget = &SearchBudget::new(call);
    let rules = &Rules::new(snapshot, kind);
    let transaction = Transaction::new(snapshot, settings.is_some(), call)?;
    let ledger = transaction.ledger();
    let constraints = &Constraints::new(rules, ledger, budget)?;
    let sent_back = SentBack::read(request, constraints)?;
    let may_move = settings.as_ref().is_some_and(|it| it.may_move()) || !sent_back.moves.is_empty();
    let (classes, order) = call.join(
        snapshot.candidates.len(),
        || {
            Ok((
                Classes::new(constraints, may_move, budget)?,
                entitlement::entitlements(rules, call)?,
            ))
        },
        || {
            let all = (0..snapshot.candidates.len()).collect::<Vec<_>>();
            allocate::order(rules, ledger, &all, &sent_back, call)
        },
    );
    let (classes, entitled) = &classes?;
    let units = &Units::new(classes)?;
    let mut round = Round::new(classes, units, transaction, Placer::new(classes, placement)?);
    let mut preemption = settings.map(Preemption::new);
    let reservations = act(&mut round, order?, &sent_back, preemption.as_mut())?;

    let mut response = report::decisions(&round, &reservations, preemption.as_ref())?;
    response.blacklists = snapshot.blacklists(call)?;
    response.queues = entitlement::report(snapshot, round.transaction.ledger(), entitled, call)?;
    let mut of_the_queues = warnings(snapshot, call)?;
    entitled.add_warning(&mut of_the_queues, call)?;
    response.warnings.splice(..0, of_the_queues);
    // Last, because its details take whatever room the answer has left.
    response.pending = explain::pending(&mut round, &reservations, preemption.as_ref())?;
    Ok(response)
}

/// Returns the reservations of the last pass.
fn act<'a>(
    round: &mut Round<'a>,
    mut order: LeafOrder<'a>,
    sent_back: &SentBack,
    preemption: Option<&mut Preemption>,
) -> Result<Reservations> {
    // 1. Promises count as running, and start if their room has been vacated.
    for application in resume::keep_promises(round, sent_back)? {
        order.update_share(application, round.transaction.ledger());
    }
    resume::start_promises(round, |_| true)?;

    // 2. Grant the first that fits, or let it reserve what it lacks; reorder; repeat.
    let mut reservations = allocate::allocate(round, order, sent_back)?;

    // 3. Those that still lack room take it from others, and what that leaves is allocated again.
    let Some(preemption) = preemption else { return Ok(reservations) };
    for _ in 0..MOST_PASSES {
        if round.has_given_up || !preemption.run(round)? {
            break;
        }
        round.lift_reservations()?;
        if resume::start_promises(round, |entry| !preemption.has_victims_for(entry))? {
            preemption.reconsider(round)?;
        }
        let waiting = round.transaction.waiting();
        let ledger = round.transaction.ledger();
        let order = allocate::order(round.rules, ledger, &waiting, sent_back, round.budget.call)?;
        reservations = allocate::allocate(round, order, sent_back)?;
    }
    Ok(reservations)
}
