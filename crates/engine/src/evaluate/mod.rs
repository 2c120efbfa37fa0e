//! `Evaluate`: each candidate is judged alone against the snapshot, and the eligible are sorted.

mod explain;
mod sort;

use schedpolicy_api::{self as api, Reason};
use tracing::info_span;

use crate::call::{Call, SearchBudget};
use crate::constraints::locality_waiters::{LocalityWaiters, Stance};
use crate::constraints::{Constraints, Refusal};
use crate::entitlement::{self, Entitlements};
use crate::error::Result;
use crate::rules::Rules;
use crate::rules::calculator::CalculatorKind;
use crate::rules::leaf_order::keep_first;
use crate::rules::warnings::warnings;
use crate::snapshot::{CandidateId, Numbering, Snapshot};
use crate::state::Ledger;

pub fn evaluate(request: &api::EvaluateRequest, call: &Call) -> Result<api::EvaluateResponse> {
    let with_ids = |ids: &[&str], rest| api::Ordering {
        candidate_ids: ids.iter().map(|&id| id.to_owned()).collect(),
        ..rest
    };
    let Parts { default, dominant, rest } = in_parts(request, call, with_ids)?;
    Ok(api::EvaluateResponse { default_ordering: default, dominant_ordering: dominant, ..rest })
}

/// A response, with the orderings that were asked for apart from the rest.
pub struct Parts<Ordering> {
    pub default: Option<Ordering>,
    pub dominant: Option<Ordering>,
    pub rest: api::EvaluateResponse,
}

/// `write` makes an ordering of its candidates' ids and its other fields.
pub fn in_parts<Ordering: Send>(
    request: &api::EvaluateRequest,
    call: &Call,
    write: impl Fn(&[&str], api::Ordering) -> Ordering + Sync,
) -> Result<Parts<Ordering>> {
    let requested = CalculatorKind::requested(request.calculator)?;
    let cluster = request.cluster.as_ref();
    let policy = request.policy.as_ref();
    let snapshot = &info_span!("validate").in_scope(|| {
        Snapshot::new(cluster, &request.candidates, &[], policy, Numbering::AsSent, call)
    })?;
    let _phase = info_span!("decide").entered();
    let ledger = &Ledger::new(snapshot, call)?;
    let ordering = |kind| {
        let wanted = requested.is_none_or(|requested| requested == kind);
        wanted.then(|| ordering(snapshot, ledger, kind, request, call, &write)).transpose()
    };
    let all_but_dominant = || {
        let default = ordering(CalculatorKind::Default)?;
        let rest = api::EvaluateResponse {
            blacklists: snapshot.blacklists(call)?,
            warnings: warnings(snapshot, call)?,
            ..Default::default()
        };
        Ok((default, rest))
    };
    let (dominant, others) = call.join(
        request.candidates.len(),
        || ordering(CalculatorKind::Dominant),
        all_but_dominant,
    );
    let dominant = dominant?;
    let (default, mut rest) = others?;
    for outcome in default.iter().chain(&dominant) {
        outcome.entitlements.add_warning(&mut rest.warnings, call)?;
    }
    Ok(Parts {
        default: default.map(|outcome| outcome.ordering),
        dominant: dominant.map(|outcome| outcome.ordering),
        rest,
    })
}

/// Under one calculator.
struct Outcome<Ordering> {
    ordering: Ordering,
    entitlements: Entitlements,
}

fn ordering<Ordering>(
    snapshot: &Snapshot,
    ledger: &Ledger,
    kind: CalculatorKind,
    request: &api::EvaluateRequest,
    call: &Call,
    write: impl Fn(&[&str], api::Ordering) -> Ordering,
) -> Result<Outcome<Ordering>> {
    let budget = &SearchBudget::new(call);
    let rules = &Rules::new(snapshot, kind);
    let limit = if request.limit == 0 { usize::MAX } else { request.limit as usize };
    let Verdicts { eligible, mut rejected } = judge_all(rules, ledger, budget)?;
    let eligible_count = eligible.len() as u32;
    let rejected_count = rejected.len() as u32;

    keep_first(&mut rejected, limit, |a, b| a.id.cmp(b.id));
    call.reserve_strings(rejected.iter().flat_map(|one| [one.id, one.refusal.subject]))?;
    let rejections = rejected.into_iter().map(|Rejected { id, refusal }| api::Rejection {
        candidate_id: id.to_owned(),
        reason: refusal.reason.into(),
        subject: refusal.subject.to_owned(),
    });

    let sorted = sort::sort(rules, ledger, &eligible, limit, budget)?;
    let ids: Vec<_> = sorted.asks().map(|ask| rules.candidate(ask.candidate).id).collect();
    call.reserve_strings(ids.iter().copied())?;
    let explanation =
        request.explain.then(|| explain::explain(rules, ledger, &sorted, call)).transpose()?;
    let entitlements = entitlement::entitlements(rules, call)?;
    let rest = api::Ordering {
        candidate_ids: Vec::new(),
        rejections: rejections.collect(),
        eligible_count,
        rejected_count,
        explanation,
        queues: entitlement::report(snapshot, ledger, &entitlements, call)?,
    };
    Ok(Outcome { ordering: write(&ids, rest), entitlements })
}

struct Verdicts<'a> {
    eligible: Vec<CandidateId>,
    rejected: Vec<Rejected<'a>>,
}

struct Rejected<'a> {
    id: &'a str,
    refusal: Refusal<'a>,
}

fn judge_all<'a>(
    rules: &'a Rules<'a>,
    ledger: &Ledger,
    budget: &SearchBudget,
) -> Result<Verdicts<'a>> {
    let constraints = Constraints::new(rules, ledger, budget)?;
    let candidates = &rules.snapshot.candidates;
    let mut passed = Vec::with_capacity(candidates.len());
    let mut rejected = Vec::new();
    let mut waiting = Vec::new();
    for (id, candidate) in candidates.iter().enumerate() {
        budget.call.tick(id)?;
        match constraints.check(ledger, id, candidate.proposed_node()) {
            Ok(()) => passed.push(id),
            Err(refusal) => {
                if refusal.reason == Reason::WaitingForLocality {
                    waiting.push(id);
                }
                rejected.push(Rejected { id: candidate.id, refusal });
            }
        }
    }
    if waiting.is_empty() {
        return Ok(Verdicts { eligible: passed, rejected });
    }
    // All of these are known to wait, so they need no second check, and their shapes do not matter.
    let waiters = LocalityWaiters::new(rules, waiting.into_iter(), |_| 0, budget.call)?;
    let mut eligible = Vec::with_capacity(passed.len());
    for id in passed {
        let candidate = &candidates[id];
        let waiter = match candidate.proposed_node() {
            Some(node) if waiters.has_any_ahead(candidate) => {
                waiters.holding_back(candidate, node, |_| Ok(Stance::Waits))?
            }
            _ => None,
        };
        match waiter {
            None => eligible.push(id),
            Some(waiter) => {
                let refusal =
                    Refusal { reason: Reason::BehindPriority, subject: candidates[waiter].id };
                rejected.push(Rejected { id: candidate.id, refusal });
            }
        }
    }
    Ok(Verdicts { eligible, rejected })
}
