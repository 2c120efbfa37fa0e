//! Who goes first, kept up to date grant by grant.
//!
//! A leaf is represented by its first ask that can be granted now, and a parent's share depends on
//! which resources such asks want. So each leaf and each resource keeps a *witness*: an ask, with proof
//! that it fits. It looks again only when a grant may have taken that room.

use fixedbitset::FixedBitSet;

use super::parked::Parked;
use super::readiness::{Readiness, is_met, readiness};
use super::watches::{Watcher, Watches};
use crate::error::Result;
use crate::placement::Allocations;
use crate::plan::reserve::Reservations;
use crate::plan::round::Round;
use crate::prefetch::prefetch;
use crate::resources::ResourceId;
use crate::rules::Rules;
use crate::rules::leaf_order::{Ask, AskId, LeafOrder};
use crate::rules::queue_order::QueueOrder;
use crate::snapshot::{Candidate, CandidateId, NodeId, QueueId};
use crate::state::Allocation;

const ASKS_AHEAD: usize = 8;

#[derive(Clone)]
struct Witness {
    ask: AskId,
    /// One way to grant it. Empty if it would reserve room.
    proof: Allocations,
}

impl Witness {
    fn node(&self) -> Option<NodeId> {
        self.proof.first()?.node
    }
}

#[derive(Clone, Default)]
struct Wanted {
    witness: Option<Witness>,
    /// The asks for the resource that are in line, and some that have left it.
    asks: Vec<u32>,
}

pub struct Turn<'q> {
    pub ask: Ask,
    /// None if it is to reserve room.
    pub proof: Option<&'q [Allocation]>,
}

pub struct ReadyQueue<'a> {
    rules: &'a Rules<'a>,
    leaves: LeafOrder<'a>,
    /// By ask: the next one of its class. That stays out of line until this one is met, so that
    /// replicas cost one search.
    next_replica: Vec<Option<u32>>,
    queues: QueueOrder<'a>,
    /// By leaf.
    firsts: Vec<Option<Witness>>,
    /// By resource. Empty where no share depends on it.
    wanted: Vec<Wanted>,
    watches: Watches,
    /// Those that must look again before anything is granted.
    stale: Vec<Watcher>,
    /// By candidate: it leads a unit that can never be granted.
    ruled_out: FixedBitSet,
    parked: Parked,
}

impl<'a> ReadyQueue<'a> {
    pub fn new(round: &Round<'a>, leaves: LeafOrder<'a>) -> Result<Self> {
        let snapshot = round.rules.snapshot;
        let mut queues = QueueOrder::new(round.rules, round.budget)?;
        queues.update_all(round.transaction.ledger())?;
        let resources = if queues.shares.is_hierarchical { snapshot.names.count() } else { 0 };
        let mut ready = Self {
            rules: round.rules,
            next_replica: vec![None; leaves.asks.len()],
            leaves,
            queues,
            firsts: vec![None; snapshot.queues.len()],
            wanted: vec![Wanted::default(); resources],
            watches: Watches::default(),
            stale: (0..snapshot.queues.len()).map(Watcher::Leaf).collect(),
            ruled_out: FixedBitSet::with_capacity(snapshot.candidates.len()),
            parked: Parked::default(),
        };
        ready.line_up_replicas(round);
        ready.leaves.open();
        ready.stale.extend((0..resources as ResourceId).map(Watcher::Resource));
        Ok(ready)
    }

    fn line_up_replicas(&mut self, round: &Round) {
        let mut last_of_shape: Vec<Option<u32>> = vec![None; round.classes.shape_count];
        for ask in 0..self.leaves.asks.len() {
            self.prefetch(round, ask + ASKS_AHEAD);
            let class = round.classes.of(self.leaves.asks[ask].candidate);
            let mut last = None;
            if class.alone.is_none() && !self.candidate(ask).in_gang {
                last = last_of_shape[class.shape as usize].replace(ask as u32);
            }
            let is_alike =
                |&last: &AskId| round.classes.of(self.leaves.asks[last].candidate) == class;
            match last.map(|last| last as AskId).filter(is_alike) {
                Some(last) => {
                    self.next_replica[last] = Some(ask as u32);
                    self.leaves.asks[ask].is_in_line = false;
                }
                None => self.note_wants(ask),
            }
        }
    }

    pub fn first(
        &mut self,
        round: &mut Round,
        reservations: &mut Reservations,
    ) -> Result<Option<Turn<'_>>> {
        let mut has_new_wants = false;
        while let Some(watcher) = self.stale.pop() {
            match watcher {
                Watcher::Parked(ask) if self.leaves.asks[ask].is_in_line => {}
                Watcher::Parked(ask) => self.unpark(ask),
                Watcher::Leaf(leaf) => self.review_leaf(leaf, round, reservations)?,
                Watcher::Resource(id) => {
                    has_new_wants |= self.review_resource(id, round, reservations)?;
                }
            }
        }
        if has_new_wants
            && self.queues.shares.set_wanted(|id| self.wanted[id as usize].witness.is_some())
        {
            self.queues.update_all(round.transaction.ledger())?;
        }
        self.watches.reserve_memory(round.budget.call)?;
        let first = self.queues.first_leaf().and_then(|leaf| self.firsts[leaf].as_ref());
        Ok(first.map(|Witness { ask, proof }| Turn {
            ask: self.leaves.asks[*ask],
            proof: (!proof.is_empty()).then_some(proof),
        }))
    }

    /// Takes note of the room that one unit of a candidate has been granted, or has reserved.
    pub fn end_turn(
        &mut self,
        round: &mut Round,
        reservations: &Reservations,
        id: CandidateId,
        taken: &[Allocation],
    ) -> Result<()> {
        let candidate = self.rules.candidate(id);
        self.leaves.update_share(candidate.application, round.transaction.ledger());
        for &allocation in taken {
            self.watches.notify(round, allocation, &mut self.stale);
            self.parked.release(round, allocation, &mut self.stale)?;
        }
        let leaf = self.rules.snapshot.leaf_of(candidate);
        self.stale.push(Watcher::Leaf(leaf));
        // Its share may have changed, whoever represents it next.
        self.queues.asked[leaf] = None;
        for (resource, wanted) in (0..).zip(&self.wanted) {
            let Some(witness) = &wanted.witness else { continue };
            // Whether a unit would reserve depends on what its leaf has been given.
            if witness.proof.is_empty()
                || is_met(round, reservations, self.leaves.asks[witness.ask])
            {
                self.stale.push(Watcher::Resource(resource));
            }
        }
        self.stale.sort_unstable();
        self.stale.dedup();
        Ok(())
    }

    fn candidate(&self, ask: AskId) -> &'a Candidate<'a> {
        self.rules.candidate(self.leaves.asks[ask].candidate)
    }

    fn prefetch(&self, round: &Round, ask: AskId) {
        if let Some(&Ask { candidate: id, .. }) = self.leaves.asks.get(ask) {
            prefetch(self.rules.candidate(id));
            prefetch(round.classes.of(id));
            prefetch(&round.transaction.all_remaining()[id]);
        }
    }

    /// Puts an ask in line.
    fn enter(&mut self, ask: AskId) {
        self.leaves.set_in_line(ask, true);
        self.note_wants(ask);
    }

    fn note_wants(&mut self, ask: AskId) {
        if self.wanted.is_empty() {
            return;
        }
        for id in self.candidate(ask).resources.ids() {
            self.wanted[id as usize].asks.push(ask as u32);
        }
    }

    fn unpark(&mut self, ask: AskId) {
        self.enter(ask);
        self.parked.remove(ask);
        let candidate = self.candidate(ask);
        if !self.wanted.is_empty() {
            self.stale.extend(candidate.resources.ids().map(Watcher::Resource));
        }
        self.stale.push(Watcher::Leaf(self.rules.snapshot.leaf_of(candidate)));
    }

    fn review_leaf(
        &mut self,
        leaf: QueueId,
        round: &mut Round,
        reservations: &mut Reservations,
    ) -> Result<()> {
        let hint = self.firsts[leaf].take().and_then(|before| before.node());
        while self.firsts[leaf].is_none()
            && let Some(ask) = self.leaves.first(leaf)
        {
            self.firsts[leaf] =
                self.examine(ask, hint, Watcher::Leaf(leaf), round, reservations)?;
        }
        let first = self.firsts[leaf].as_ref().map(|first| self.leaves.asks[first.ask]);
        let asked = first.map(|ask| round.units.of(ask.candidate).asked);
        let has_reservation = first.is_some_and(|ask| ask.precedence.has_reservation);
        self.queues.shares.servable[leaf] = first.is_some();
        if asked.is_some()
            && asked == self.queues.asked[leaf].as_ref()
            && has_reservation == self.queues.has_reservation[leaf]
        {
            return Ok(());
        }
        self.queues.has_reservation[leaf] = has_reservation;
        self.queues.asked[leaf] = asked.cloned();
        self.queues.update(leaf, round.transaction.ledger())
    }

    /// Returns whether the resource has come to be wanted, or ceased to be.
    fn review_resource(
        &mut self,
        id: ResourceId,
        round: &mut Round,
        reservations: &mut Reservations,
    ) -> Result<bool> {
        let before = self.wanted[id as usize].witness.take();
        let hint = before.as_ref().and_then(Witness::node);
        let mut witness = None;
        while witness.is_none()
            && let Some(ask) = self.wanted[id as usize].asks.pop().map(|ask| ask as AskId)
        {
            if self.leaves.asks[ask].is_in_line {
                witness = self.examine(ask, hint, Watcher::Resource(id), round, reservations)?;
            }
        }
        let wanted = &mut self.wanted[id as usize];
        wanted.asks.extend(witness.as_ref().map(|witness| witness.ask as u32));
        wanted.witness = witness;
        Ok(before.is_some() != wanted.witness.is_some())
    }

    /// Makes an ask the watcher's witness, or else takes it out of line.
    fn examine(
        &mut self,
        id: AskId,
        hint: Option<NodeId>,
        watcher: Watcher,
        round: &mut Round,
        reservations: &mut Reservations,
    ) -> Result<Option<Witness>> {
        let ask = self.leaves.asks[id];
        self.prefetch(round, id + 1);
        let leader = round.units.leader(ask.candidate);
        if is_met(round, reservations, ask) {
            if let Some(next) = self.next_replica[id] {
                self.enter(next as AskId);
            }
        } else if !self.ruled_out[leader] {
            match readiness(round, reservations, ask, hint)? {
                Readiness::Grantable(proof) => {
                    self.watches.add(round, watcher, &proof);
                    return Ok(Some(Witness { ask: id, proof }));
                }
                Readiness::Reserves => {
                    let containers = round.units.of(ask.candidate).containers.iter();
                    let under_limits = |&request| Allocation { request, node: None, devices: 0 };
                    let room: Allocations = containers.map(under_limits).collect();
                    self.watches.add(round, watcher, &room);
                    return Ok(Some(Witness { ask: id, proof: Allocations::new() }));
                }
                Readiness::NotNow { blockers, room_it_waits_out } => {
                    self.watches.add(round, Watcher::Parked(id), &room_it_waits_out);
                    for blocker in blockers {
                        let room =
                            Allocation { request: blocker.waiter, node: blocker.node, devices: 0 };
                        self.watches.add(round, Watcher::Parked(id), &[room]);
                        self.parked.add(round, id, ask.candidate, blocker)?;
                    }
                }
                Readiness::Never => self.ruled_out.insert(leader),
            }
        }
        self.leaves.set_in_line(id, false);
        Ok(None)
    }
}
