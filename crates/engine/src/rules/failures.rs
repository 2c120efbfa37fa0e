//! Failures never close all of a candidate's nodes.

use foldhash::{HashMap, HashMapExt};

use super::Rules;
use super::eligibility::Skip;
use crate::call::SearchBudget;
use crate::error::Result;
use crate::ledger::{BYTES_PER_NODE, Ledger};
use crate::snapshot::{CandidateId, NodeId};

/// The candidates that some empty nodes would take, but only failing ones.
pub fn with_only_failing_nodes(rules: &Rules, budget: &SearchBudget) -> Result<Vec<CandidateId>> {
    let snapshot = rules.snapshot;
    let mut blacklists = snapshot.applications.iter().flat_map(|a| &a.blacklist);
    if snapshot.nodes.partial || blacklists.all(|blacklist| blacklist.failing.is_empty()) {
        return Ok(Vec::new());
    }
    let emptied = Ledger::emptied(snapshot);
    budget.call.reserve(snapshot.nodes.all.len() * BYTES_PER_NODE)?;
    let (mut found, mut answers, mut last_healthy) = (Vec::new(), HashMap::new(), 0);
    for (id, candidate) in snapshot.candidates.iter().enumerate() {
        let Some(blacklist) = &snapshot.application_of(candidate).blacklist else { continue };
        let first_usable = |nodes: &mut dyn Iterator<Item = NodeId>, skip| {
            for node in nodes {
                budget.spend(16 + 8 * candidate.message.node_requirements.len())?;
                if rules.node_lacks(emptied.node(node), &candidate.resources).is_none()
                    && rules.check_constraints(skip, id, node).is_ok()
                {
                    return Ok(Some(node));
                }
            }
            Ok(None)
        };
        let message = candidate.message;
        let strict = message.locality.as_ref().filter(|locality| locality.strict);
        let constraints = (&message.node_requirements, &message.tolerations, strict);
        let question = (candidate.application, &candidate.resources, constraints);
        let mut has_only_failing = answers.get(&question).copied().unwrap_or(false);
        if !answers.contains_key(&question)
            && first_usable(&mut blacklist.failing.iter().copied(), Skip::Failures)?.is_some()
        {
            // The node that took the candidate before mostly takes this one too.
            let mut nodes = [last_healthy].into_iter().chain(0..snapshot.nodes.all.len());
            let healthy = first_usable(&mut nodes, Skip::Nothing)?;
            (has_only_failing, last_healthy) = (healthy.is_none(), healthy.unwrap_or(last_healthy));
            budget.call.reserve(2 * size_of_val(&question))?;
            answers.insert(question, has_only_failing);
        }
        found.extend(has_only_failing.then_some(id));
    }
    Ok(found)
}
