//! Where candidates that wait for locality keep others from being granted.

use std::collections::hash_map::Entry;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::classes::{Class, Classes};
use crate::constraints::Demand;
use crate::constraints::locality_waiters::{LocalityWaiters, Stance};
use crate::error::Result;
use crate::snapshot::{CandidateId, NodeId};
use crate::state::{Ledger, Transaction, View};

const STEPS_PER_CHECK: usize = 4;
const BYTES_PER_VERDICT: usize = 160;

/// A candidate that waits for locality and so holds another back, on one node or on many.
pub struct Blocker {
    pub waiter: CandidateId,
    pub node: Option<NodeId>,
}

/// The nodes that had room for a shape when the transaction had so many entries.
struct WithRoom {
    nodes: FixedBitSet,
    entries_seen: usize,
}

pub struct HeldBack<'a> {
    classes: &'a Classes<'a>,
    waiters: LocalityWaiters<'a>,
    /// Those that the present placement has met.
    pub blockers: Vec<Blocker>,
    /// A gang is judged before any member is placed. These are the verdicts on the nodes that its
    /// members have changed since.
    before_trial: HashMap<(Class, NodeId), bool>,
    most_verdicts: usize,
    /// By shape, for one epoch of the transaction.
    with_room: HashMap<usize, WithRoom>,
    epoch: usize,
}

impl<'a> HeldBack<'a> {
    pub fn new(classes: &'a Classes<'a>) -> Result<Self> {
        let rules = classes.rules;
        let candidates = 0..rules.snapshot.candidates.len();
        let may_run = |&id: &CandidateId| classes.constraints.check_request(id).is_ok();
        let kind = |id| (classes.of(id).apart_from_locality(), rules.candidate(id).is_strict());
        Ok(Self {
            classes,
            waiters: LocalityWaiters::new(
                rules,
                candidates.filter(may_run),
                kind,
                classes.budget.call,
            )?,
            blockers: Vec::new(),
            before_trial: HashMap::default(),
            most_verdicts: 0,
            with_room: HashMap::default(),
            epoch: 0,
        })
    }

    /// Starts on another placement.
    pub fn begin(&mut self, transaction: &mut Transaction) {
        self.blockers.clear();
        if !self.before_trial.is_empty() {
            self.before_trial = HashMap::default();
        }
        while let Some(id) = transaction.next_changed_demand() {
            self.waiters.set_asking(self.classes.rules, id, transaction.remaining(id) > 0);
        }
    }

    pub fn may_be_held_back(&self, id: CandidateId) -> bool {
        self.waiters.has_any_ahead(self.classes.rules.candidate(id))
    }

    /// Notes the waiter among the blockers, if there is one.
    pub fn is_held_back(&mut self, ledger: &Ledger, id: CandidateId, node: NodeId) -> Result<bool> {
        if let Some(&verdict) = self.before_trial.get(&(*self.classes.of(id), node)) {
            return Ok(verdict);
        }
        let waiter = self.holding_back(ledger, id, node)?;
        self.blockers.extend(waiter.map(|waiter| Blocker { waiter, node: Some(node) }));
        Ok(waiter.is_some())
    }

    /// Keeps the verdicts on a node that a member of the gang is about to change.
    pub fn freeze(&mut self, ledger: &Ledger, roles: &[CandidateId], node: NodeId) -> Result<()> {
        for &id in roles {
            let verdict = self.is_held_back(ledger, id, node)?;
            self.before_trial.insert((*self.classes.of(id), node), verdict);
        }
        let more = self.before_trial.len().saturating_sub(self.most_verdicts);
        self.most_verdicts += more;
        self.classes.budget.call.reserve(more * BYTES_PER_VERDICT)
    }

    /// The waiter that keeps a candidate off a node, if any.
    pub fn holding_back(
        &self,
        ledger: &Ledger,
        id: CandidateId,
        node: NodeId,
    ) -> Result<Option<CandidateId>> {
        let candidate = self.classes.rules.candidate(id);
        self.waiters.holding_back(candidate, node, |waiter| {
            self.classes.budget.spend(STEPS_PER_CHECK)?;
            // A gang's members are granted at once, so they do not hold each other back.
            if candidate.is_in_gang_with(self.classes.rules.candidate(waiter)) {
                return Ok(Stance::DoesNotWait);
            }
            Ok(self.stance(ledger, waiter, node))
        })
    }

    fn stance(&self, ledger: &Ledger, id: CandidateId, node: NodeId) -> Stance {
        let nodes = &self.classes.rules.snapshot.nodes;
        let waiter = self.classes.rules.candidate(id);
        if waiter.strictly_refuses(node, nodes) {
            return Stance::DoesNotWait;
        }
        let could_start = self.classes.allows(id, node)
            && self.classes.constraints.has_room(&ledger.node(View::Now, node), &waiter.resources)
            && self.is_within_limits(ledger, id);
        match could_start {
            true if waiter.waits_at(waiter.locality(node, nodes)) => Stance::Waits,
            true => Stance::DoesNotWait,
            false => Stance::Refused,
        }
    }

    fn is_within_limits(&self, ledger: &Ledger, id: CandidateId) -> bool {
        let demand = Demand::of_one(self.classes.rules.candidate(id));
        self.classes.constraints.check_limits(ledger, View::Now, demand).is_ok()
    }

    /// A few nodes among which are all that the candidate is not held back on. A waiter holds it back
    /// wherever it has room but would rather not go, so most of a large cluster need not be looked at.
    /// The transaction must be committed.
    pub fn nodes_left_to(
        &mut self,
        transaction: &Transaction,
        id: CandidateId,
    ) -> Result<FixedBitSet> {
        let rules = self.classes.rules;
        let candidate = rules.candidate(id);
        let mut nodes = self.nodes_with_room(transaction, id)?.clone();
        for waiter in self.waiters.firsts_ahead(candidate).collect::<Vec<_>>() {
            let other = rules.candidate(waiter);
            let Some(preference) = other.preference.as_deref() else { continue };
            if preference.strict
                || nodes.is_clear()
                || candidate.is_in_gang_with(other)
                || !self.is_within_limits(transaction.ledger(), waiter)
            {
                continue;
            }
            let accepted = self.classes.groups.sets.accepted_now(preference);
            let accepted: Vec<_> = accepted.filter(|&node| nodes.contains(node)).collect();
            nodes.difference_with(self.nodes_with_room(transaction, waiter)?);
            nodes.extend(accepted);
            self.blockers.push(Blocker { waiter, node: None });
        }
        Ok(nodes)
    }

    /// The nodes that take a container of the candidate's shape, limits and locality aside.
    fn nodes_with_room(
        &mut self,
        transaction: &Transaction,
        id: CandidateId,
    ) -> Result<&FixedBitSet> {
        let Classes { rules, constraints, budget, .. } = *self.classes;
        if self.epoch != transaction.epoch() {
            self.epoch = transaction.epoch();
            self.with_room.clear();
        }
        let asked = &rules.candidate(id).resources;
        let lacks_room = |&node: &NodeId| {
            !constraints.has_room(&transaction.ledger().node(View::Now, node), asked)
        };
        let entries = transaction.entry_count();
        let known = match self.with_room.entry(self.classes.shape(id)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let mut nodes = self.classes.groups.sets.sift(constraints, id, budget)?.nodes;
                budget.call.reserve(nodes.len() / 8 + 256)?;
                budget.spend(nodes.len())?;
                for node in (0..nodes.len()).filter(lacks_room) {
                    nodes.remove(node);
                }
                slot.insert(WithRoom { nodes, entries_seen: entries })
            }
        };
        budget.spend(entries - known.entries_seen + known.nodes.len() / 256)?;
        let changed =
            (known.entries_seen..entries).filter_map(|at| transaction.allocation(at).node);
        for node in changed.filter(lacks_room) {
            known.nodes.remove(node);
        }
        known.entries_seen = entries;
        Ok(&known.nodes)
    }
}
