//! A constraint that is not modelled must not hide a cause that is certain without it.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use schedpolicy_api::{Candidate, Pending, PlanRequest};
use schedpolicy_client::Backend;

/// Each try answers most of those that are left.
const MOST_TRIES: usize = 8;

/// By id: why a candidate would wait even without its unmodelled constraint, and with nobody ahead of it.
pub fn certain_causes(
    backend: &Backend,
    request: &PlanRequest,
) -> Result<HashMap<String, Pending>> {
    let unmodelled =
        request.candidates.iter().filter(|candidate| !candidate.unmodelled_constraint.is_empty());
    let alone = |candidate: &Candidate| Candidate {
        unmodelled_constraint: String::new(),
        gang: String::new(),
        count: None,
        ..candidate.clone()
    };
    // Candidates that differ only in name and age get one answer.
    let mut alike: HashMap<Vec<u8>, Vec<&Candidate>> = HashMap::new();
    for candidate in unmodelled {
        let shape = Candidate {
            id: String::new(),
            submitted_at: None,
            remark: String::new(),
            ..alone(candidate)
        };
        alike.entry(prost::Message::encode_to_vec(&shape)).or_default().push(candidate);
    }
    if alike.is_empty() {
        return Ok(HashMap::new());
    }
    let alike: HashMap<_, _> = alike.into_values().map(|all| (all[0].id.clone(), all)).collect();
    let mut probe = PlanRequest {
        cluster: request.cluster.clone(),
        candidates: alike.values().map(|all| alone(all[0])).collect(),
        policy: request.policy.clone(),
        calculator: request.calculator,
        ..Default::default()
    };
    for _ in 0..MOST_TRIES {
        let answer = super::plan(backend, &probe)?;
        // Only where nothing was granted has no candidate taken another's room.
        if answer.grants.is_empty() {
            let of_all = |pending: &Pending| {
                alike[&pending.candidate_id]
                    .iter()
                    .map(|one| (one.id.clone(), pending.clone()))
                    .collect::<Vec<_>>()
            };
            return Ok(answer.pending.iter().flat_map(of_all).collect());
        }
        let granted: HashSet<_> = answer.grants.iter().map(|grant| &grant.candidate_id).collect();
        probe.candidates.retain(|candidate| !granted.contains(&candidate.id));
    }
    Ok(HashMap::new())
}

/// Why a candidate waits, in words.
pub fn describe(pending: &Pending, certain: &HashMap<String, Pending>) -> String {
    match certain.get(&pending.candidate_id) {
        Some(cause) => format!("{cause}; not checked: {}", pending.subject),
        None => pending.to_string(),
    }
}
