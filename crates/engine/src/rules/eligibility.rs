//! Whether one container may be granted, as one chain of checks in the order of the table in
//! `docs/rules.md`. Its last row, which depends on other candidates, is in `locality_waiters`.

use schedpolicy_api::{self as api, Reason};

use super::Rules;
use crate::devices::Misfit;
use crate::ledger::{Account, Ledger};
use crate::resources::{ResourceId, Resources};
use crate::snapshot::{Candidate, CandidateId, NodeId, NodeResources, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refusal<'a> {
    pub reason: Reason,
    pub subject: &'a str,
}

pub type Verdict<'a> = Result<(), Refusal<'a>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Skip {
    Nothing,
    Failures,
    /// The node is known to pass them.
    LabelsAndTaints,
}

#[inline]
fn refuse_if(reason: Reason, subject: Option<&str>) -> Verdict<'_> {
    subject.map_or(Ok(()), |subject| Err(Refusal { reason, subject }))
}

impl<'a> Rules<'a> {
    /// With no node, only the checks that need none.
    #[inline]
    pub fn check(&self, ledger: &Ledger, id: CandidateId, node: Option<NodeId>) -> Verdict<'a> {
        self.check_except(Skip::Nothing, ledger, id, node)
    }

    #[inline]
    pub fn check_except(
        &self,
        skip: Skip,
        ledger: &Ledger,
        id: CandidateId,
        node: Option<NodeId>,
    ) -> Verdict<'a> {
        let candidate = self.candidate(id);
        if candidate.is_unmodelled {
            return refuse_if(
                Reason::UnmodelledConstraint,
                Some(&candidate.message.unmodelled_constraint),
            );
        } else if candidate.target == Target::NotSent {
            return refuse_if(Reason::NodeUnavailable, Some(&candidate.message.node));
        }
        let Some(node) = node else { return self.check_limits(ledger, candidate) };

        let nodes = &self.snapshot.nodes;
        if !nodes.all.is_empty() {
            self.check_constraints(skip, id, node)?;
        }
        refuse_if(Reason::DoesNotFit, self.node_lacks(ledger.node(node), &candidate.resources))?;
        self.check_limits(ledger, candidate)?;
        let waits = candidate.waits_at(candidate.locality(node, nodes));
        refuse_if(Reason::WaitingForLocality, waits.then(|| nodes.all[node].message.name.as_str()))
    }

    /// The checks of a node that no grant can change.
    #[inline]
    pub fn check_constraints(&self, skip: Skip, id: CandidateId, node: NodeId) -> Verdict<'a> {
        self.check_node(skip, self.candidate(id), node, || self.ignores_failures(id))
    }

    /// The same for any request, such as a running container's.
    #[inline]
    pub fn check_node(
        &self,
        skip: Skip,
        candidate: &'a Candidate<'a>,
        id: NodeId,
        ignores_failures: impl Fn() -> bool,
    ) -> Verdict<'a> {
        let nodes = &self.snapshot.nodes;
        let node = &nodes.all[id];
        let name = || node.message.name.as_str();
        let entry = |location| nodes.location_name(location);
        refuse_if(Reason::NodeUnavailable, (!node.schedulable).then(name))?;
        refuse_if(Reason::NodeExcluded, node.excluded_by.map(entry))?;
        if let Some(blacklist) = &self.snapshot.application_of(candidate).blacklist {
            refuse_if(Reason::Blacklisted, node.entry_in(&blacklist.listed).map(entry))?;
            let is_failing = blacklist.failing.binary_search(&id).is_ok()
                && skip != Skip::Failures
                && !ignores_failures();
            refuse_if(Reason::NodeFailing, is_failing.then(name))?;
        }
        if candidate.has_requirements && skip != Skip::LabelsAndTaints {
            let failed = candidate.message.node_requirements.iter().find(|requirement| {
                let label = node.message.labels.get(&requirement.key).map(String::as_str);
                !requirement.operator().holds(label, &requirement.values)
            });
            refuse_if(Reason::LabelMismatch, failed.map(|requirement| requirement.key.as_str()))?;
        }
        if node.is_tainted && skip != Skip::LabelsAndTaints {
            check_taints(&node.message.taints, &candidate.message.tolerations)?;
        }
        refuse_if(Reason::LocalityRequired, candidate.strictly_refuses(id, nodes).then(name))
    }

    #[inline(always)]
    pub fn check_limits(&self, ledger: &Ledger, candidate: &Candidate) -> Verdict<'a> {
        if ledger.has_limits(candidate) { self.check_each_limit(ledger, candidate) } else { Ok(()) }
    }

    fn check_each_limit(&self, ledger: &Ledger, candidate: &Candidate) -> Verdict<'a> {
        let is_over =
            |&limit: &Account| self.lacking(ledger, limit, &candidate.resources).is_some();
        let (reason, queue) = match ledger.limits_of(candidate).find(is_over) {
            None | Some(Account::Node(_)) => return Ok(()),
            Some(Account::Queue(queue)) => (Reason::OverQueueMaximum, queue),
            Some(Account::Masters(leaf)) => (Reason::OverMasterLimit, leaf),
            Some(Account::User(_)) => (Reason::OverUserLimit, self.snapshot.leaf_of(candidate)),
        };
        Err(Refusal { reason, subject: self.snapshot.queues[queue].name })
    }

    pub fn is_within_limits(&self, ledger: &mut Ledger, containers: &[CandidateId]) -> bool {
        ledger.is_within_limits(containers, |ledger, next| self.check_limits(ledger, next).is_ok())
    }

    /// The first resource of which a node has too little free, or else what its devices lack.
    #[inline]
    pub fn node_lacks(&self, node: &NodeResources, asked: &Resources) -> Option<&'a str> {
        let names = &self.snapshot.names;
        if let Some(id) = self.first_over(asked, |id| node.free(id)) {
            return Some(names.name(id));
        }
        let (devices, amount) = (node.devices.as_ref()?, names.device_amount(asked));
        let misfit = Misfit::of(amount, devices.size);
        let is_misfit =
            misfit == Misfit::NotWholeDevices || (amount > 0 && amount > devices.largest_request());
        is_misfit.then(|| names.misfits[misfit as usize].as_str())
    }

    /// The first resource of which the account cannot take what is asked. Limits go resource by
    /// resource, never by share.
    #[inline]
    pub fn lacking(
        &self,
        ledger: &Ledger,
        account: Account,
        asked: &Resources,
    ) -> Option<ResourceId> {
        self.first_over(asked, |id| ledger.headroom(account, id))
    }

    #[inline]
    pub fn first_over(
        &self,
        asked: &Resources,
        room: impl Fn(ResourceId) -> u64,
    ) -> Option<ResourceId> {
        let over =
            asked.iter().find(|&(id, amount)| self.calculator.checks(id) && amount > room(id));
        over.map(|(id, _)| id)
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
