//! An application's failures close nodes to it, but never all that a candidate could use.

use foldhash::{HashMap, HashMapExt};
use schedpolicy_api::Reason;

use super::{Constraints, Verdict, refuse_if};
use crate::call::SearchBudget;
use crate::error::Result;
use crate::snapshot::{CandidateId, NodeId};
use crate::state::{Ledger, View};

impl<'a> Constraints<'a> {
    pub(super) fn check_failures(&self, id: CandidateId, node: NodeId) -> Verdict<'a> {
        let is_failing = self.closed_by_failures(id).binary_search(&node).is_ok();
        refuse_if(Reason::NodeFailing, is_failing.then(|| self.rules.snapshot.nodes.name(node)))
    }

    /// Sorted.
    pub fn closed_by_failures(&self, id: CandidateId) -> &'a [NodeId] {
        let failing = self.failing_nodes(id);
        if failing.is_empty() || self.ignoring_failures.binary_search(&id).is_ok() {
            return &[];
        }
        failing
    }

    fn failing_nodes(&self, id: CandidateId) -> &'a [NodeId] {
        let application = self.rules.snapshot.application_of(self.rules.candidate(id));
        application.blacklist.as_ref().map_or(&[], |blacklist| &blacklist.failing)
    }

    /// The candidates that some empty nodes would take, but only failing ones.
    pub(super) fn with_only_failing_nodes(
        &self,
        ledger: &Ledger,
        budget: &SearchBudget,
    ) -> Result<Vec<CandidateId>> {
        let snapshot = self.rules.snapshot;
        let mut blacklists = snapshot.applications.iter().flat_map(|a| &a.blacklist);
        if snapshot.nodes.partial || blacklists.all(|blacklist| blacklist.failing.is_empty()) {
            return Ok(Vec::new());
        }
        let mut found = Vec::new();
        let mut answers = HashMap::new();
        // The node that took the candidate before mostly takes this one too.
        let mut last_healthy = 0;
        for (id, candidate) in snapshot.candidates.iter().enumerate() {
            let failing = self.failing_nodes(id);
            if failing.is_empty() {
                continue;
            }
            let question = (candidate.application, candidate.likeness().needs);
            if let Some(&has_only_failing) = answers.get(&question) {
                found.extend(bool::then_some(has_only_failing, id));
                continue;
            }
            if self.first_usable(ledger, id, failing.iter().copied(), budget)?.is_none() {
                continue;
            }
            let all = [last_healthy].into_iter().chain(0..snapshot.nodes.all.len());
            let others = all.filter(|node| failing.binary_search(node).is_err());
            let healthy = self.first_usable(ledger, id, others, budget)?;
            match healthy {
                Some(node) => last_healthy = node,
                None => found.push(id),
            }
            budget.call.reserve(2 * size_of_val(&question))?;
            answers.insert(question, healthy.is_none());
        }
        Ok(found)
    }

    /// The first node that would take the candidate if it were empty, failures aside.
    fn first_usable(
        &self,
        ledger: &Ledger,
        id: CandidateId,
        nodes: impl Iterator<Item = NodeId>,
        budget: &SearchBudget,
    ) -> Result<Option<NodeId>> {
        let candidate = self.rules.candidate(id);
        for node in nodes {
            budget.spend(16 + 8 * candidate.message.node_requirements.len())?;
            if self.check_lists(id, node).is_ok()
                && self.check_selectors(id, node).is_ok()
                && self.check_strict_locality(id, node).is_ok()
                && self.has_room(&ledger.node(View::Emptied, node), &candidate.resources)
            {
                return Ok(Some(node));
            }
        }
        Ok(None)
    }
}
