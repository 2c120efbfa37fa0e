//! Finds nodes for containers, and owns the ledger that their grants change.

use std::collections::VecDeque;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use schedpolicy_api::{Placement, Reason};

use super::node_search::NodeSearch;
use super::shapes::Shapes;
use crate::call::SearchBudget;
use crate::error::Result;
use crate::ledger::{Allocation, Claim, Grant, Grants, Ledger};
use crate::rules::Rules;
use crate::rules::locality_waiters::LocalityWaiters;
use crate::snapshot::{CandidateId, Locality, NodeId, Target};

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// The node to grant.
    Best,
    /// Proof that there is a node: the one given, or else the least preferred, which lasts longest.
    Any(Option<NodeId>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum LocalityDelay {
    Obey,
    /// As if nobody waited for locality, and so nobody were held back either.
    Ignore,
}

impl LocalityDelay {
    #[inline]
    pub fn accepts(self, refusal: Option<Reason>) -> bool {
        refusal.is_none() || (self, refusal) == (Self::Ignore, Some(Reason::WaitingForLocality))
    }
}

/// A candidate that waits for locality and so holds another back, on one node or on many.
pub struct Blocker {
    pub waiter: CandidateId,
    pub node: Option<NodeId>,
}

pub struct Placer<'a> {
    pub rules: &'a Rules<'a>,
    pub shapes: &'a Shapes<'a>,
    pub budget: &'a SearchBudget<'a>,
    pub ledger: Ledger<'a>,
    /// By candidate: containers neither granted nor promised.
    pub remaining: Vec<u32>,
    /// Those before `committed` are final.
    grants: Vec<Grant>,
    committed: usize,
    nodes: NodeSearch<'a>,
    waiters: LocalityWaiters<'a>,
    /// By shape: no node has room for it.
    is_out_of_room: FixedBitSet,
    /// The last few candidates found so. Nothing larger than one of them needs a search.
    last_out_of_room: VecDeque<CandidateId>,
    /// By shape: the nodes that had room for it after so many grants.
    with_room: HashMap<usize, (FixedBitSet, usize)>,
}

impl<'a> Placer<'a> {
    pub fn new(
        rules: &'a Rules<'a>,
        shapes: &'a Shapes<'a>,
        placement: Placement,
        ledger: Ledger<'a>,
        budget: &'a SearchBudget<'a>,
    ) -> Self {
        Self {
            rules,
            shapes,
            budget,
            ledger,
            remaining: rules.snapshot.candidates.iter().map(|candidate| candidate.count).collect(),
            grants: Vec::new(),
            committed: 0,
            nodes: NodeSearch::new(rules, shapes, placement, budget),
            waiters: LocalityWaiters::default(),
            is_out_of_room: FixedBitSet::with_capacity(shapes.count),
            last_out_of_room: VecDeque::new(),
            with_room: HashMap::default(),
        }
    }

    /// Adds what only real grants need: who waits for locality, and how devices are best used.
    pub fn for_granting(mut self) -> Result<Self> {
        let Self { rules, shapes, .. } = self;
        self.nodes.pack_devices()?;
        let may_wait = |&id: &CandidateId| {
            !rules.candidate(id).is_unmodelled && rules.candidate(id).target != Target::NotSent
        };
        let candidates = (0..self.remaining.len()).filter(may_wait);
        let waiters =
            LocalityWaiters::new(rules, candidates, |id| shapes.of(id), self.budget.call)?;
        Ok(Self { waiters, ..self })
    }

    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    /// Charges a container, until it is undone or committed.
    #[inline]
    pub fn apply(&mut self, grant: Grant) {
        self.ledger.apply(grant);
        self.grants.push(grant);
    }

    /// Takes back the last container applied.
    pub fn undo(&mut self) {
        if let Some(grant) = self.grants.pop() {
            self.ledger.undo(grant);
            self.nodes.forget(grant.node, self.grants.len());
        }
    }

    /// Takes back, and returns, all that is not committed.
    pub fn roll_back(&mut self) -> Grants {
        let undone = Grants::from_slice(&self.grants[self.committed..]);
        undone.iter().for_each(|_| self.undo());
        undone
    }

    pub fn commit(&mut self) -> Result<()> {
        for index in self.committed..self.grants.len() {
            self.count_as_met(self.grants[index].candidate);
        }
        self.committed = self.grants.len();
        self.budget.call.check_cancelled()
    }

    #[inline]
    fn count_as_met(&mut self, id: CandidateId) {
        self.remaining[id] -= 1;
        if self.remaining[id] == 0 {
            self.waiters.remove(self.rules, id);
        }
    }

    fn ask_again(&mut self, grant: Grant) {
        self.ledger.undo(grant);
        self.remaining[grant.candidate] += 1;
        self.waiters.restore(self.rules, grant.candidate);
    }

    /// Takes back the committed grants at these positions.
    pub fn withdraw(&mut self, positions: &FixedBitSet) -> Result<()> {
        for (position, grant) in std::mem::take(&mut self.grants).into_iter().enumerate() {
            if positions.contains(position) {
                self.ask_again(grant);
                self.nodes.forget(grant.node, self.grants.len());
                self.note_more_room(Some(grant.node))?;
            } else {
                self.grants.push(grant);
            }
        }
        self.committed = self.grants.len();
        Ok(())
    }

    pub fn promise(&mut self, grant: Grant) -> Result<()> {
        self.ledger.apply(grant);
        self.count_as_met(grant.candidate);
        self.claim(Claim::Promised, self.ledger.allocation(grant))
    }

    pub fn withdraw_promise(&mut self, grant: Grant) -> Result<()> {
        self.ask_again(grant);
        self.release(Claim::Promised, self.ledger.allocation(grant))
    }

    /// Counts a running container as terminating.
    pub fn evict(&mut self, container: Allocation) -> Result<()> {
        self.ledger.undo_in_limits(container.request);
        self.ledger.remove_from_node(container);
        self.note_more_room(container.node)?;
        self.claim(Claim::Terminating, container)
    }

    pub fn claim(&mut self, claim: Claim, allocation: Allocation) -> Result<()> {
        allocation.node.into_iter().for_each(|node| self.nodes.note_change(node));
        self.with_room.clear();
        self.ledger.claim(claim, allocation, self.budget.call)
    }

    pub fn release(&mut self, claim: Claim, allocation: Allocation) -> Result<()> {
        self.ledger.release(claim, allocation);
        self.note_more_room(allocation.node)
    }

    /// Forgets all that rests on room only shrinking.
    fn note_more_room(&mut self, node: Option<NodeId>) -> Result<()> {
        node.into_iter().for_each(|node| self.nodes.note_change(node));
        self.with_room.clear();
        if !self.last_out_of_room.is_empty() {
            self.last_out_of_room.clear();
            self.is_out_of_room.clear();
            self.budget.spend(self.is_out_of_room.len() / 1024)?;
        }
        Ok(())
    }

    /// The waiter that keeps a candidate off a node, if any.
    pub fn holding_back(&self, id: CandidateId, node: NodeId) -> Result<Option<CandidateId>> {
        holding_back(&self.waiters, self.shapes, &self.ledger, id, node)
    }

    pub fn may_be_held_back(&self, id: CandidateId) -> bool {
        self.waiters.has_any_ahead(self.rules.candidate(id))
    }

    pub fn is_within_limits(&mut self, containers: &[CandidateId]) -> bool {
        self.rules.is_within_limits(&mut self.ledger, containers)
    }

    /// Applies one container on its best node at this locality, if it has one.
    pub fn place(&mut self, id: CandidateId, locality: Locality) -> Result<bool> {
        let best = self.find(id, locality, Goal::Best, LocalityDelay::Obey, &mut Vec::new())?;
        Ok(best.map(|node| self.apply_best(id, node)).is_some())
    }

    /// Applies one container on the best devices of a node that a search for the best has just found.
    #[inline]
    pub fn apply_best(&mut self, id: CandidateId, node: NodeId) {
        let grant = self.ledger.grant(id, node);
        let device = self
            .nodes
            .packing
            .as_ref()
            .and_then(|packing| packing.device_for(id, node, &self.ledger));
        self.apply(Grant { devices: device.unwrap_or(grant.devices), ..grant });
    }

    /// A node at exactly this locality for one container, when nothing is uncommitted. Those that
    /// keep it off a node are added to `blockers`.
    pub fn find(
        &mut self,
        id: CandidateId,
        locality: Locality,
        goal: Goal,
        delay: LocalityDelay,
        blockers: &mut Vec<Blocker>,
    ) -> Result<Option<NodeId>> {
        let (rules, candidate) = (self.rules, self.rules.candidate(id));
        let obeys = delay == LocalityDelay::Obey;
        if self.is_out_of_room[self.shapes.of(id)]
            || (obeys && candidate.waits_at(locality))
            || rules.check(&self.ledger, id, None).is_err()
        {
            return Ok(None);
        }
        let is_anywhere = candidate.target == Target::Unset
            && matches!(locality, Locality::NoPreference | Locality::Elsewhere)
            && !candidate.is_strict();
        let may_be_held_back = obeys && self.may_be_held_back(id);
        let among = (is_anywhere && may_be_held_back).then(|| self.not_held_back(id, blockers));
        let among = among.transpose()?;
        let mut has_seen_room = among.is_some();
        self.nodes.catch_up(&self.ledger, &self.grants)?;
        let mut accept = |node| {
            let refusal = self.shapes.refusal(&self.ledger, id, node)?;
            has_seen_room |= LocalityDelay::Ignore.accepts(refusal);
            if !delay.accepts(refusal)
                || candidate.locality(node, &rules.snapshot.nodes) != locality
            {
                return Ok(false);
            }
            let waiter = may_be_held_back
                .then(|| holding_back(&self.waiters, self.shapes, &self.ledger, id, node))
                .transpose()?
                .flatten();
            blockers.extend(waiter.map(|waiter| Blocker { waiter, node: Some(node) }));
            Ok(waiter.is_none())
        };
        if let (Goal::Any(Some(hint)), true) = (goal, is_anywhere)
            && accept(hint)?
        {
            return Ok(Some(hint));
        }
        if goal != Goal::Best
            && self.last_out_of_room.iter().any(|&other| self.shapes.needs_no_less(id, other))
        {
            return Ok(None);
        }
        let found =
            self.nodes.find(id, locality, among.as_ref(), goal != Goal::Best, &mut accept)?;
        if is_anywhere && !has_seen_room {
            self.is_out_of_room.insert(self.shapes.of(id));
            self.last_out_of_room.truncate(15);
            self.last_out_of_room.push_front(id);
        }
        Ok(found)
    }

    /// Offers `visit` the nodes that may take a container, best locality first, until it returns true.
    /// With [`Goal::Any`] they come in no useful order, which spares indexing uncommitted grants.
    pub fn visit(
        &mut self,
        id: CandidateId,
        goal: Goal,
        delay: LocalityDelay,
        mut visit: impl FnMut(NodeId, &mut Ledger<'a>, &mut Vec<Grant>) -> Result<bool>,
    ) -> Result<()> {
        if self.is_out_of_room[self.shapes.of(id)]
            || self.rules.check(&self.ledger, id, None).is_err()
        {
            return Ok(());
        }
        let indexed = if goal == Goal::Best { self.grants.len() } else { self.committed };
        self.nodes.catch_up(&self.ledger, &self.grants[..indexed])?;
        let waits = |at| delay == LocalityDelay::Obey && self.rules.candidate(id).waits_at(at);
        for &locality in self.rules.localities(id).iter().filter(|&&at| !waits(at)) {
            let mut accept = |node| {
                Ok(self.rules.candidate(id).locality(node, &self.rules.snapshot.nodes) == locality
                    && visit(node, &mut self.ledger, &mut self.grants)?)
            };
            if self.nodes.find(id, locality, None, goal != Goal::Best, &mut accept)?.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// A few nodes among which are all that the candidate is not held back on. A waiter holds it back
    /// wherever it has room but would rather not go, so most of a large cluster need not be looked at.
    fn not_held_back(
        &mut self,
        id: CandidateId,
        blockers: &mut Vec<Blocker>,
    ) -> Result<FixedBitSet> {
        let (rules, candidate) = (self.rules, self.rules.candidate(id));
        let mut nodes = self.nodes_with_room(id)?.clone();
        for waiter in self.waiters.firsts_ahead(candidate).collect::<Vec<_>>() {
            let other = rules.candidate(waiter);
            let is_waiting = rules.check(&self.ledger, waiter, None).is_ok()
                && !candidate.is_in_gang_with(other);
            let preference = other.preference.as_deref().filter(|preference| !preference.strict);
            if let Some(preference) = preference.filter(|_| is_waiting && !nodes.is_clear()) {
                let accepted = self.shapes.sets.accepted_now(preference);
                let accepted: Vec<_> = accepted.filter(|&node| nodes.contains(node)).collect();
                nodes.difference_with(self.nodes_with_room(waiter)?);
                nodes.extend(accepted);
                blockers.push(Blocker { waiter, node: None });
            }
        }
        Ok(nodes)
    }

    /// The nodes that take a container of the candidate's shape, limits and locality aside.
    fn nodes_with_room(&mut self, id: CandidateId) -> Result<&FixedBitSet> {
        let (rules, shape) = (self.rules, self.shapes.of(id));
        let asked = &rules.candidate(id).resources;
        let lacks_room = |node| rules.node_lacks(self.ledger.node(node), asked).is_some();
        if !self.with_room.contains_key(&shape) {
            let mut nodes = self.shapes.sets.sift(rules, id, self.budget)?.nodes;
            self.budget.call.reserve(nodes.len() / 8 + 256)?;
            self.budget.spend(nodes.len())?;
            (0..nodes.len()).filter(|&node| lacks_room(node)).for_each(|node| nodes.remove(node));
            self.with_room.insert(shape, (nodes, self.grants.len()));
        }
        let (nodes, seen) = self.with_room.entry(shape).or_default();
        let news = &self.grants[std::mem::replace(seen, self.grants.len())..];
        self.budget.spend(news.len() + nodes.len() / 256)?;
        news.iter()
            .filter(|grant| lacks_room(grant.node))
            .for_each(|grant| nodes.remove(grant.node));
        Ok(nodes)
    }
}

/// A gang's members are granted at once, so they do not hold each other back.
#[inline]
fn holding_back(
    waiters: &LocalityWaiters,
    shapes: &Shapes,
    ledger: &Ledger,
    id: CandidateId,
    node: NodeId,
) -> Result<Option<CandidateId>> {
    let candidate = shapes.rules.candidate(id);
    waiters.holding_back(candidate, node, |waiter| {
        let refusal = shapes.refusal(ledger, waiter, node)?;
        Ok(refusal.filter(|_| !candidate.is_in_gang_with(shapes.rules.candidate(waiter))))
    })
}
