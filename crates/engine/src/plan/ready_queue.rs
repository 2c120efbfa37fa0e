//! Who goes first, kept up to date grant by grant.
//!
//! A leaf is represented by its first ask that can be granted now, and a parent's share depends on
//! which resources such asks want. So each leaf and each resource keeps an *example*: an ask, and a
//! way to grant it. It looks again only when a grant may have taken that room.

use std::iter::once;

use foldhash::HashSet;

use super::gang::Gangs;
use super::parked::Parked;
use super::placer::Placer;
use super::reservations::Reserved;
use super::round::{Readiness, Round};
use super::watches::{Watcher, Watches};
use crate::call::Call;
use crate::error::Result;
use crate::ledger::{Grant, Grants, Ledger};
use crate::resources::ResourceId;
use crate::rules::Rules;
use crate::rules::leaf_order::{Ask, AskId, LeafOrder};
use crate::rules::queue_order::QueueOrder;
use crate::snapshot::{Candidate, CandidateId, QueueId};

/// A candidate with a preference has three asks instead of one.
const BYTES_FOR_MORE_ASKS: usize = 512;

#[derive(Clone)]
struct Example {
    ask: AskId,
    /// Empty if it would reserve room.
    grants: Grants,
}

#[derive(Clone, Default)]
struct Wanted {
    example: Option<Example>,
    /// The asks for the resource that are in line, and some that have left it.
    asks: Vec<u32>,
}

pub struct ReadyQueue<'a> {
    rules: &'a Rules<'a>,
    gangs: &'a Gangs,
    leaves: LeafOrder<'a>,
    /// By ask: the next one that no check can tell from it. That stays out of line until this one
    /// is met, so that replicas cost one search.
    next_replica: Vec<Option<u32>>,
    queues: QueueOrder<'a>,
    /// By leaf.
    firsts: Vec<Option<Example>>,
    /// By resource. Empty where no share depends on it.
    wanted: Vec<Wanted>,
    watches: Watches,
    /// Those that must look again before anything is granted.
    stale: Vec<Watcher>,
    /// The first containers of units that can never be granted.
    ruled_out: Vec<bool>,
    parked: Parked,
}

pub fn order_in_leaves<'a>(
    rules: &'a Rules<'a>,
    ledger: &Ledger,
    seniors: &HashSet<CandidateId>,
    call: &Call,
) -> Result<LeafOrder<'a>> {
    let candidates = &rules.snapshot.candidates;
    call.reserve(
        (candidates.iter().filter(|c| c.preference.is_some()).count() + 2 * seniors.len())
            * BYTES_FOR_MORE_ASKS,
    )?;
    LeafOrder::new(
        rules,
        ledger,
        0..candidates.len(),
        |id| rules.localities(id),
        |id| seniors.contains(&id),
        usize::MAX,
        call,
    )
}

impl<'a> ReadyQueue<'a> {
    pub fn new(round: &Round<'a>, leaves: LeafOrder<'a>) -> Result<Self> {
        let (rules, snapshot) = (round.cluster.rules, round.cluster.rules.snapshot);
        let Placer { ledger, shapes, budget, .. } = &round.cluster;
        let mut queues = QueueOrder::new(rules, budget)?;
        queues.update_all(ledger)?;
        let resources = if queues.shares.is_hierarchical { snapshot.names.count() } else { 0 };
        let mut ready = Self {
            rules,
            gangs: round.gangs,
            next_replica: vec![None; leaves.asks.len()],
            leaves,
            queues,
            firsts: vec![None; snapshot.queues.len()],
            wanted: vec![Wanted::default(); resources],
            watches: Watches::default(),
            stale: (0..snapshot.queues.len()).map(Watcher::Leaf).collect(),
            ruled_out: vec![false; snapshot.candidates.len()],
            parked: Parked::default(),
        };
        let mut last_of_shape = vec![None; shapes.count];
        for ask in 0..ready.leaves.asks.len() {
            let (id, candidate) = (ready.leaves.asks[ask].candidate, ready.candidate(ask));
            let kind = |of: &Candidate| (of.application, of.rank, of.master);
            let is_replica = candidate.is_plain() && !candidate.in_gang;
            let last =
                is_replica.then(|| last_of_shape[shapes.of(id)].replace(ask as u32)).flatten();
            match last.map(|last| last as AskId) {
                Some(last) if kind(ready.candidate(last)) == kind(candidate) => {
                    ready.next_replica[last] = Some(ask as u32);
                    ready.leaves.asks[ask].is_in_line = false;
                }
                _ => ready.note_wants(ask),
            }
        }
        ready.leaves.open();
        ready.stale.extend((0..resources as ResourceId).map(Watcher::Resource));
        Ok(ready)
    }

    /// The ask whose turn it is, and one way to grant it, which is empty if it is to reserve room.
    pub fn first(&mut self, round: &mut Round) -> Result<Option<(Ask, &[Grant])>> {
        let mut has_new_wants = false;
        while let Some(watcher) = self.stale.pop() {
            match watcher {
                Watcher::Parked(ask) if self.leaves.asks[ask].is_in_line => {}
                Watcher::Parked(ask) => self.unpark(ask),
                Watcher::Leaf(leaf) => self.review_leaf(leaf, round)?,
                Watcher::Resource(id) => has_new_wants |= self.review_resource(id, round)?,
            }
        }
        if has_new_wants
            && self.queues.shares.set_wanted(|id| self.wanted[id as usize].example.is_some())
        {
            self.queues.update_all(&round.cluster.ledger)?;
        }
        self.watches.reserve_memory(round.cluster.budget.call)?;
        let first = self.queues.first_leaf().and_then(|leaf| self.firsts[leaf].as_ref());
        Ok(first.map(|first| (self.leaves.asks[first.ask], first.grants.as_slice())))
    }

    /// Takes note of the grants from `start` on, which are one unit's.
    pub fn charge(&mut self, round: &Round, start: usize) -> Result<()> {
        let (cluster, grants) = (&round.cluster, &round.cluster.grants()[start..]);
        let application = self.rules.candidate(grants[0].candidate).application;
        self.leaves.update_share(application, &cluster.ledger);
        for &grant in grants {
            self.watches.notify(cluster.ledger.allocation(grant), cluster, &mut self.stale);
            self.parked.release((grant.candidate, Some(grant.node)), cluster, &mut self.stale)?;
        }
        self.end_turn(grants[0].candidate, |_, ask| round.is_met(ask));
        Ok(())
    }

    /// Takes note that a candidate has had its leaf's turn to reserve.
    pub fn reserve(&mut self, round: &Round, id: CandidateId, room: &[Reserved]) -> Result<()> {
        for reserved in room {
            self.watches.notify(reserved.allocation, &round.cluster, &mut self.stale);
            let place = (reserved.candidate, reserved.allocation.node);
            self.parked.release(place, &round.cluster, &mut self.stale)?;
        }
        self.end_turn(id, |example, _| example.grants.is_empty());
        Ok(())
    }

    #[inline]
    fn end_turn(&mut self, id: CandidateId, is_outdated: impl Fn(&Example, Ask) -> bool) {
        let leaf = self.rules.snapshot.leaf_of(self.rules.candidate(id));
        self.stale.push(Watcher::Leaf(leaf));
        // Its share may have changed, whoever represents it next.
        self.queues.asked[leaf] = None;
        for (id, wanted) in (0..).zip(&self.wanted) {
            let example = wanted.example.as_ref();
            if example.is_some_and(|example| is_outdated(example, self.leaves.asks[example.ask])) {
                self.stale.push(Watcher::Resource(id));
            }
        }
        self.stale.sort_unstable();
        self.stale.dedup();
    }

    #[inline]
    fn candidate(&self, ask: AskId) -> &'a Candidate<'a> {
        self.rules.candidate(self.leaves.asks[ask].candidate)
    }

    /// Puts an ask in line.
    #[inline]
    fn enter(&mut self, ask: AskId) {
        self.leaves.set_in_line(ask, true);
        self.note_wants(ask);
    }

    #[inline]
    fn note_wants(&mut self, ask: AskId) {
        for id in self.candidate(ask).resources.ids().take(self.wanted.len()) {
            self.wanted[id as usize].asks.push(ask as u32);
        }
    }

    fn unpark(&mut self, ask: AskId) {
        self.enter(ask);
        self.parked.remove(ask);
        let candidate = self.candidate(ask);
        self.stale.extend(candidate.resources.ids().take(self.wanted.len()).map(Watcher::Resource));
        self.stale.push(Watcher::Leaf(self.rules.snapshot.leaf_of(candidate)));
    }

    fn review_leaf(&mut self, leaf: QueueId, round: &mut Round) -> Result<()> {
        let (before, mut first) = (self.firsts[leaf].take(), None);
        while first.is_none()
            && let Some(ask) = self.leaves.first(leaf)
        {
            first = self.examine(ask, before.as_ref(), Watcher::Leaf(leaf), round)?;
        }
        let asked = first
            .as_ref()
            .map(|first| self.gangs.asked(self.rules, self.leaves.asks[first.ask].candidate));
        let has_reservation = first
            .as_ref()
            .is_some_and(|first| self.leaves.asks[first.ask].precedence.has_reservation);
        let is_unchanged = asked.is_some()
            && asked == self.queues.asked[leaf].as_ref()
            && has_reservation == self.queues.has_reservation[leaf];
        self.queues.has_reservation[leaf] = has_reservation;
        self.queues.shares.servable[leaf] = first.is_some();
        self.firsts[leaf] = first;
        if is_unchanged {
            return Ok(());
        }
        self.queues.asked[leaf] = asked.cloned();
        self.queues.update(leaf, &round.cluster.ledger)
    }

    /// Returns whether the resource has come to be wanted, or ceased to be.
    fn review_resource(&mut self, id: ResourceId, round: &mut Round) -> Result<bool> {
        let (before, mut example) = (self.wanted[id as usize].example.take(), None);
        while example.is_none()
            && let Some(ask) = self.wanted[id as usize].asks.pop()
        {
            if self.leaves.asks[ask as AskId].is_in_line {
                example =
                    self.examine(ask as AskId, before.as_ref(), Watcher::Resource(id), round)?;
            }
        }
        let wanted = &mut self.wanted[id as usize];
        wanted.asks.extend(example.as_ref().map(|example| example.ask as u32));
        wanted.example = example;
        Ok(before.is_some() != wanted.example.is_some())
    }

    /// Makes an ask the watcher's example, or else takes it out of line.
    fn examine(
        &mut self,
        id: AskId,
        before: Option<&Example>,
        watcher: Watcher,
        round: &mut Round,
    ) -> Result<Option<Example>> {
        let (ask, hint) = (self.leaves.asks[id], before.and_then(|before| before.grants.first()));
        let unit = self.gangs.unit(&ask.candidate);
        let is_met = round.is_met(ask);
        let readiness = match is_met || self.ruled_out[unit[0]] {
            true => Readiness::Never,
            false => round.readiness(ask, hint.map(|grant| grant.node))?,
        };
        let (cluster, on_node) =
            (&round.cluster, |grant: &Grant| (grant.candidate, Some(grant.node)));
        match readiness {
            Readiness::Grantable(grants) => {
                self.watches.add(watcher, grants.iter().map(on_node), cluster);
                return Ok(Some(Example { ask: id, grants }));
            }
            Readiness::Reserves => {
                self.watches.add(watcher, unit.iter().map(|&member| (member, None)), cluster);
                return Ok(Some(Example { ask: id, grants: Grants::new() }));
            }
            Readiness::NotNow { blockers, room_it_waits_out: room } => {
                self.watches.add(Watcher::Parked(id), room.iter().map(on_node), cluster);
                for blocker in blockers {
                    self.watches.add(
                        Watcher::Parked(id),
                        once((blocker.waiter, blocker.node)),
                        cluster,
                    );
                    self.parked.add(id, ask.candidate, blocker, cluster)?;
                }
            }
            Readiness::Never => self.ruled_out[unit[0]] |= !is_met,
        }
        if let Some(next) = self.next_replica[id].filter(|_| is_met) {
            self.enter(next as AskId);
        }
        self.leaves.set_in_line(id, false);
        Ok(None)
    }
}
