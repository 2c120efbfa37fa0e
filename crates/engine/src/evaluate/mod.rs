//! `Evaluate`: each candidate is judged alone against the snapshot, and the eligible are sorted.

mod explain;
mod sort;

use schedpolicy_api::{self as api, Reason};
use tracing::info_span;

use crate::call::{Call, SearchBudget};
use crate::entitlement;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::rules::Rules;
use crate::rules::calculator::CalculatorKind;
use crate::rules::eligibility::Refusal;
use crate::rules::leaf_order::keep_first;
use crate::rules::locality_waiters::LocalityWaiters;
use crate::rules::warnings::warnings;
use crate::snapshot::{CandidateId, Numbering, Snapshot};

pub fn evaluate(request: &api::EvaluateRequest, call: &Call) -> Result<api::EvaluateResponse> {
    let with_ids = |ids: &[&str], rest| api::Ordering {
        candidate_ids: ids.iter().map(|&id| id.to_owned()).collect(),
        ..rest
    };
    let ([default_ordering, dominant_ordering], rest) = in_parts(request, call, with_ids)?;
    Ok(api::EvaluateResponse { default_ordering, dominant_ordering, ..rest })
}

/// The Default and the Dominant ordering, and the rest of the response. `write` makes an ordering of its
/// candidates' ids and its other fields.
pub fn in_parts<Ordering: Send>(
    request: &api::EvaluateRequest,
    call: &Call,
    write: impl Fn(&[&str], api::Ordering) -> Ordering + Sync,
) -> Result<([Option<Ordering>; 2], api::EvaluateResponse)> {
    let requested = CalculatorKind::requested(request.calculator)?;
    let (cluster, policy) = (request.cluster.as_ref(), request.policy.as_ref());
    let snapshot = &info_span!("validate").in_scope(|| {
        Snapshot::new(cluster, &request.candidates, policy, Numbering::AsSent, call)
    })?;
    let _phase = info_span!("decide").entered();
    let ledger = &Ledger::new(snapshot, call)?;
    let ordering = |kind| {
        let wanted = requested.is_none_or(|requested| requested == kind);
        wanted.then(|| ordering(snapshot, ledger, kind, request, call, &write)).transpose()
    };
    let the_rest = || {
        let default = ordering(CalculatorKind::Default)?;
        let (blacklists, warnings) = (snapshot.blacklists(call)?, warnings(snapshot, call)?);
        Ok((default, api::EvaluateResponse { blacklists, warnings, ..Default::default() }))
    };
    let (dominant, rest) =
        call.join(request.candidates.len(), || ordering(CalculatorKind::Dominant), the_rest);
    let (dominant, (default, rest)) = (dominant?, rest?);
    Ok(([default, dominant], rest))
}

fn ordering<Ordering>(
    snapshot: &Snapshot,
    ledger: &Ledger,
    kind: CalculatorKind,
    request: &api::EvaluateRequest,
    call: &Call,
    write: impl Fn(&[&str], api::Ordering) -> Ordering,
) -> Result<Ordering> {
    let budget = &SearchBudget::new(call);
    let rules = &Rules::new(snapshot, kind, budget)?;
    let limit = if request.limit == 0 { usize::MAX } else { request.limit as usize };
    let (eligible, mut rejected) = judge_all(rules, ledger, budget)?;
    let (eligible_count, rejected_count) = (eligible.len() as u32, rejected.len() as u32);

    keep_first(&mut rejected, limit, |a, b| a.0.cmp(b.0));
    call.reserve_strings(rejected.iter().flat_map(|(id, refusal)| [*id, refusal.subject]))?;
    let rejections = rejected.into_iter().map(|(id, Refusal { reason, subject })| api::Rejection {
        candidate_id: id.to_owned(),
        reason: reason.into(),
        subject: subject.to_owned(),
    });

    let sorted = sort::sort((rules, ledger), &eligible, limit, budget)?;
    let ids: Vec<_> = sorted.asks().map(|ask| rules.candidate(ask.candidate).id).collect();
    call.reserve_strings(ids.iter().copied())?;
    let rest = api::Ordering {
        candidate_ids: Vec::new(),
        rejections: rejections.collect(),
        eligible_count,
        rejected_count,
        explanation: request
            .explain
            .then(|| explain::explain(rules, ledger, &sorted, call))
            .transpose()?,
        queues: entitlement::report(
            snapshot,
            ledger,
            &entitlement::entitlements(rules, call)?,
            call,
        )?,
    };
    Ok(write(&ids, rest))
}

/// The eligible, and the ids of the others with their reasons.
type Judged<'a> = (Vec<CandidateId>, Vec<(&'a str, Refusal<'a>)>);

fn judge_all<'a>(rules: &Rules<'a>, ledger: &Ledger, budget: &SearchBudget) -> Result<Judged<'a>> {
    let candidates = &rules.snapshot.candidates;
    let (mut passed, mut rejected, mut waiting) =
        (Vec::with_capacity(candidates.len()), Vec::new(), Vec::new());
    for (id, candidate) in candidates.iter().enumerate() {
        budget.call.tick(id)?;
        match rules.check(ledger, id, candidate.proposed_node()) {
            Ok(()) => passed.push(id),
            Err(refusal) => {
                waiting.extend((refusal.reason == Reason::WaitingForLocality).then_some(id));
                rejected.push((candidate.id, refusal));
            }
        }
    }
    if waiting.is_empty() {
        return Ok((passed, rejected));
    }
    // All of these are known to wait, so they need no second check, and their shapes do not matter.
    let waiters = LocalityWaiters::new(rules, waiting.into_iter(), |_| 0, budget.call)?;
    let mut eligible = Vec::with_capacity(passed.len());
    for (id, candidate) in passed.into_iter().map(|id| (id, &candidates[id])) {
        let node = candidate.proposed_node().filter(|_| waiters.has_any_ahead(candidate));
        let on =
            |node| waiters.holding_back(candidate, node, |_| Ok(Some(Reason::WaitingForLocality)));
        match node.map(on).transpose()?.flatten().map(|waiter| candidates[waiter].id) {
            None => eligible.push(id),
            Some(subject) => {
                rejected.push((candidate.id, Refusal { reason: Reason::BehindPriority, subject }))
            }
        }
    }
    Ok((eligible, rejected))
}
