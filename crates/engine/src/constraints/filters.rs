//! The checks of a node that no grant can change.

use schedpolicy_api::{self as api, Reason};

use super::{Constraints, Verdict, refuse_if};
use crate::snapshot::{CandidateId, NodeId};

impl<'a> Constraints<'a> {
    /// The one pool of a snapshot with no nodes passes them all.
    pub fn check_filters(&self, id: CandidateId, node: NodeId) -> Verdict<'a> {
        if self.rules.snapshot.nodes.all.is_empty() {
            return Ok(());
        }
        self.check_lists(id, node)?;
        self.check_failures(id, node)?;
        self.check_selectors(id, node)?;
        self.check_strict_locality(id, node)
    }

    /// The same for a node that is known to pass the candidate's label requirements and tolerations.
    pub fn passes_other_filters(&self, id: CandidateId, node: NodeId) -> bool {
        self.check_lists(id, node).is_ok()
            && self.check_failures(id, node).is_ok()
            && self.check_strict_locality(id, node).is_ok()
    }

    pub(super) fn check_lists(&self, id: CandidateId, node: NodeId) -> Verdict<'a> {
        let snapshot = self.rules.snapshot;
        let node = &snapshot.nodes.all[node];
        let entry = |location| snapshot.nodes.location_name(location);
        let name = || node.message.name.as_str();
        refuse_if(Reason::NodeUnavailable, (!node.schedulable).then(name))?;
        refuse_if(Reason::NodeExcluded, node.excluded_by.map(entry))?;
        let blacklist = snapshot.application_of(self.rules.candidate(id)).blacklist.as_ref();
        let listed_as = blacklist.and_then(|blacklist| node.entry_in(&blacklist.listed));
        refuse_if(Reason::Blacklisted, listed_as.map(entry))
    }

    pub(super) fn check_selectors(&self, id: CandidateId, node: NodeId) -> Verdict<'a> {
        let candidate = self.rules.candidate(id);
        let node = &self.rules.snapshot.nodes.all[node];
        if candidate.has_requirements {
            let failed = candidate.message.node_requirements.iter().find(|requirement| {
                let label = node.message.labels.get(&requirement.key).map(String::as_str);
                !requirement.operator().holds(label, &requirement.values)
            });
            refuse_if(Reason::LabelMismatch, failed.map(|requirement| requirement.key.as_str()))?;
        }
        if node.is_tainted {
            check_taints(&node.message.taints, &candidate.message.tolerations)?;
        }
        Ok(())
    }

    pub(super) fn check_strict_locality(&self, id: CandidateId, node: NodeId) -> Verdict<'a> {
        let nodes = &self.rules.snapshot.nodes;
        let refuses = self.rules.candidate(id).strictly_refuses(node, nodes);
        refuse_if(Reason::LocalityRequired, refuses.then(|| nodes.name(node)))
    }
}

pub fn check_taints<'a>(taints: &'a [api::Taint], tolerations: &[api::Toleration]) -> Verdict<'a> {
    let is_tolerated = |taint: &api::Taint| {
        tolerations.iter().any(|toleration| {
            (toleration.key.is_empty() || toleration.key == taint.key)
                && toleration.value.as_ref().is_none_or(|value| *value == taint.value)
                && (toleration.effect.is_empty() || toleration.effect == taint.effect)
        })
    };
    let untolerated = taints.iter().find(|taint| !is_tolerated(taint));
    refuse_if(Reason::UntoleratedTaint, untolerated.map(|taint| taint.key.as_str()))
}
