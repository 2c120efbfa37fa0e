//! Which nodes a search tries, and in which order: those that would have room if some kind of victims
//! left, by the rank of the first of those.
//!
//! Victims only leave or become safe, so an entry that is out of date promises too much, never too
//! little. It is corrected when a search comes to it.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::error::Result;
use crate::placement::node_index::{
    Direction, FreeCapacity, IndexedResources, NodeIndex, Position,
};
use crate::placement::{EVERY_NODE, FEW_NODES};
use crate::plan::preempt::grounds::Standing;
use crate::plan::preempt::obstacle::Obstacle;
use crate::plan::preempt::taker::Taker;
use crate::plan::preempt::victims::{Excess, Loss, Victim, VictimId, Victims, ranks};
use crate::plan::round::Round;
use crate::resources::Resources;
use crate::snapshot::{CandidateId, Locality, NodeId, POOL, QueueId, sorted_set};
use crate::state::View;

/// A node's entry here, and in a block of the index that may be nearly empty.
const BYTES_PER_NODE: usize = 700;
/// The first block of an index.
const BYTES_PER_INDEX: usize = 2048;

/// A kind of victims.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    /// Those that are not within their leaf's guarantee.
    Borrowers,
    /// A leaf's work below some priority, and perhaps the borrowers on the same nodes.
    LessUrgent { leaf: QueueId, priority: i32, and_borrowers: bool },
    /// All that nothing protects on every ground.
    Unprotected,
    /// All but the `non_preemptible`, in no order.
    Preemptible,
}

impl Scope {
    pub fn all_for(taker: &Taker, has_a_ground_outside: bool) -> SmallVec<[Self; 2]> {
        let leaf = taker.leaf;
        let priority = taker.urgency.priority;
        let and_borrowers = has_a_ground_outside || taker.within_at_standing.any();
        let own =
            taker.outranks_own_work.then_some(Self::LessUrgent { leaf, priority, and_borrowers });
        has_a_ground_outside.then_some(Self::Borrowers).into_iter().chain(own).collect()
    }

    pub fn includes(self, round: &Round, victim: &Victim) -> bool {
        let borrows =
            || !Standing::of(round.rules, &round.transaction, victim).is_within(victim.leaf);
        let is_of_the_kind = match self {
            Self::Preemptible => victim.protection != Some(Obstacle::NotPreemptible),
            _ if victim.protection.is_some() => false,
            Self::Unprotected => true,
            Self::LessUrgent { leaf, priority, .. } if victim.leaf == leaf => {
                victim.urgency.priority < priority
            }
            Self::LessUrgent { and_borrowers, .. } => and_borrowers && borrows(),
            Self::Borrowers => borrows(),
        };
        is_of_the_kind && victim.is_in_place(&round.transaction)
    }

    /// A leaf's takers come in the order of their priorities, so one index serves them all.
    fn without_priority(self) -> Self {
        match self {
            Self::LessUrgent { leaf, and_borrowers, .. } => {
                Self::LessUrgent { leaf, priority: 0, and_borrowers }
            }
            other => other,
        }
    }

    fn priority(self) -> i32 {
        if let Self::LessUrgent { priority, .. } = self { priority } else { 0 }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Entry {
    first: Option<VictimId>,
    /// That victim's.
    rank: Loss,
    capacity: FreeCapacity,
}

struct Prospects {
    scope: Scope,
    /// Sorted. The index knows a node by its position here.
    nodes: Vec<NodeId>,
    entries: Vec<Entry>,
    index: NodeIndex<Loss>,
}

/// Where a search has got to.
pub struct Cursor {
    scope: Scope,
    id: CandidateId,
    /// For a container that may use only a few nodes: those left, the last first.
    listed: Option<Vec<NodeId>>,
    last: Option<Position<Loss>>,
}

pub struct AllProspects {
    indexed: IndexedResources,
    /// By victim. Empty until a search needs them.
    ranks: Vec<Loss>,
    by_scope: HashMap<Scope, Prospects>,
    /// Entries that were corrected during a trial, which may be rolled back.
    unsettled: Vec<(Scope, NodeId)>,
}

impl AllProspects {
    pub fn new(round: &Round) -> Self {
        Self {
            indexed: IndexedResources::new(round.rules, &round.classes.askers),
            ranks: Vec::new(),
            by_scope: HashMap::default(),
            unsettled: Vec::new(),
        }
    }

    pub fn ranks(&mut self, round: &Round, victims: &Victims, excess: &Excess) -> &[Loss] {
        if self.ranks.len() < victims.all.len() {
            self.ranks = ranks(round.rules, victims, excess);
        }
        &self.ranks
    }

    /// Makes the scope's index, or narrows it to a smaller priority. Only `Preemptible` may be made during a trial.
    pub fn prepare(
        &mut self,
        round: &Round,
        victims: &Victims,
        excess: &Excess,
        scope: Scope,
    ) -> Result<()> {
        if let Some(known) = self.by_scope.get_mut(&scope.without_priority())
            && known.scope.priority() >= scope.priority()
        {
            known.scope = scope;
            return Ok(());
        }
        if scope != Scope::Preemptible {
            self.ranks(round, victims, excess);
        }
        let nodes = nodes_of(round, victims, scope);
        round.budget.spend(nodes.iter().map(|&node| 8 + 4 * victims.on_nodes[node].len()).sum())?;
        if !self.by_scope.contains_key(&scope.without_priority()) {
            round.budget.call.reserve(BYTES_PER_INDEX + nodes.len() * BYTES_PER_NODE)?;
        }
        let entries: Vec<_> =
            nodes.iter().map(|&node| self.entry(round, victims, scope, node)).collect();
        let mut index = NodeIndex::new(nodes.len());
        for (slot, entry) in entries.iter().enumerate() {
            index.set(Position { key: entry.rank, node: slot }, entry.capacity);
        }
        self.by_scope.insert(scope.without_priority(), Prospects { scope, nodes, entries, index });
        Ok(())
    }

    fn entry(&self, round: &Round, victims: &Victims, scope: Scope, node: NodeId) -> Entry {
        let groups = round.classes.groups.masks_of_node.get(node).copied().unwrap_or(EVERY_NODE);
        if scope == Scope::Preemptible {
            let room = room_beside_the_fixed(round, victims, node);
            let capacity = self.indexed.capacity(|id| room.get(id), groups);
            return Entry { capacity, ..Entry::default() };
        }
        let later = round.transaction.ledger().node(View::Later, node);
        let mut staying = later.held.clone();
        let mut first = None;
        for &id in &victims.on_nodes[node] {
            if scope.includes(round, &victims.all[id]) {
                staying.subtract(victims.held_on(id, node));
                first = first.into_iter().chain([id]).min_by_key(|&id| &self.ranks[id]);
            }
        }
        // A node in no group is never offered.
        let room = later.capacity.minus(&staying);
        let capacity =
            self.indexed.capacity(|id| room.get(id), if first.is_some() { groups } else { 0 });
        Entry { first, rank: first.map(|id| self.ranks[id]).unwrap_or_default(), capacity }
    }

    /// Whether the victim that gives a node its place is still one of the scope.
    pub fn is_in_its_place(
        &self,
        round: &Round,
        victims: &Victims,
        scope: Scope,
        node: NodeId,
    ) -> bool {
        let Some(prospects) = self.by_scope.get(&scope.without_priority()) else { return false };
        let first =
            prospects.nodes.binary_search(&node).ok().and_then(|it| prospects.entries[it].first);
        first.is_some_and(|id| prospects.scope.includes(round, &victims.all[id]))
    }

    /// Brings a node's entry up to date. Returns whether it now comes later in the order.
    pub fn correct(
        &mut self,
        round: &Round,
        victims: &Victims,
        scope: Scope,
        node: NodeId,
    ) -> bool {
        let key = scope.without_priority();
        let Some(scope) = self.by_scope.get(&key).map(|prospects| prospects.scope) else {
            return false;
        };
        let entry = self.entry(round, victims, scope, node);
        let Some(prospects) = self.by_scope.get_mut(&key) else { return false };
        let Ok(slot) = prospects.nodes.binary_search(&node) else { return false };
        let before = prospects.entries[slot];
        if entry != before {
            prospects.entries[slot] = entry;
            prospects.index.set(Position { key: entry.rank, node: slot }, entry.capacity);
        }
        entry.rank > before.rank
    }

    /// The node's entry must be corrected once the present trial is over.
    pub fn unsettle(&mut self, scope: Scope, node: NodeId) {
        self.unsettled.push((scope, node));
    }

    pub fn settle(&mut self, round: &Round, victims: &Victims) {
        while let Some((scope, node)) = self.unsettled.pop() {
            self.correct(round, victims, scope, node);
        }
    }

    /// A search for nodes at one locality, or at any.
    pub fn cursor(
        &self,
        round: &Round,
        scope: Scope,
        id: CandidateId,
        locality: Option<Locality>,
    ) -> Cursor {
        let mut listed = listed_nodes(round, id, locality);
        if let Some((nodes, prospects)) =
            listed.as_mut().zip(self.by_scope.get(&scope.without_priority()))
        {
            let rank = |node: NodeId| {
                prospects.nodes.binary_search(&node).map(|it| &prospects.entries[it].rank)
            };
            nodes.sort_unstable_by(|&a, &b| (rank(b), b).cmp(&(rank(a), a)));
        }
        Cursor { scope, id, listed, last: None }
    }

    /// The next node that may have room for so much, and that is `wanted`.
    pub fn next(
        &self,
        round: &Round,
        cursor: &mut Cursor,
        asked: &Resources,
        wanted: impl Fn(NodeId) -> bool,
    ) -> Result<Option<NodeId>> {
        let Some(prospects) = self.by_scope.get(&cursor.scope.without_priority()) else {
            return Ok(None);
        };
        let mask = round.classes.filter(cursor.id).mask.unwrap_or(EVERY_NODE);
        let query = self.indexed.query(|id| asked.get(id), [mask, EVERY_NODE]);
        let is_wanted = |node| {
            round.budget.spend(2).map(|()| round.classes.allows(cursor.id, node) && wanted(node))
        };
        if let Some(listed) = &mut cursor.listed {
            while let Some(node) = listed.pop() {
                let slot = prospects.nodes.binary_search(&node);
                if slot.is_ok_and(|slot| prospects.entries[slot].capacity.may_hold(&query))
                    && is_wanted(node)?
                {
                    return Ok(Some(node));
                }
            }
            return Ok(None);
        }
        let direction = cursor.last.as_ref().map_or(Direction::Forwards, Direction::ForwardsAfter);
        let mut accept = |slot: usize| is_wanted(prospects.nodes[slot]);
        let Some(slot) = prospects.index.find(&query, direction, round.budget, &mut accept)? else {
            return Ok(None);
        };
        cursor.last = Some(Position { key: prospects.entries[slot].rank, node: slot });
        Ok(Some(prospects.nodes[slot]))
    }
}

impl Cursor {
    /// Whether a node that has moved back in the order will be offered again.
    pub fn follows_the_index(&self) -> bool {
        self.listed.is_none()
    }
}

/// A node's capacity less its sums and its `non_preemptible` containers. No trial changes that.
fn room_beside_the_fixed(round: &Round, victims: &Victims, node: NodeId) -> Resources {
    let snapshot = round.rules.snapshot;
    let mut room = snapshot.nodes.resources[node].capacity.clone();
    if let Some(node) = snapshot.nodes.all.get(node) {
        room.subtract(&snapshot.names.read("", &node.message.allocated).unwrap_or_default());
    }
    for &id in &victims.on_nodes[node] {
        if victims.all[id].protection == Some(Obstacle::NotPreemptible) {
            room.subtract(victims.held_on(id, node));
        }
    }
    room
}

/// The open nodes that may have a victim of the scope.
fn nodes_of(round: &Round, victims: &Victims, scope: Scope) -> Vec<NodeId> {
    let nodes = &round.rules.snapshot.nodes.all;
    let is_open = |&node: &NodeId| nodes.get(node).is_none_or(|node| node.is_open());
    let Scope::LessUrgent { leaf, priority, .. } = scope else {
        let has_victims = |&node: &NodeId| !victims.on_nodes[node].is_empty();
        return (0..victims.on_nodes.len()).filter(has_victims).filter(is_open).collect();
    };
    let own = victims.in_leaves[leaf].iter().map(|&id| &victims.all[id]);
    let members =
        own.filter(|victim| victim.urgency.priority < priority).flat_map(|victim| &victim.members);
    let used = members.filter_map(|member| member.node);
    sorted_set(used.filter(is_open))
}

/// The nodes that a container may use at a locality, where they are few enough to list.
fn listed_nodes(round: &Round, id: CandidateId, locality: Option<Locality>) -> Option<Vec<NodeId>> {
    let request = round.rules.candidate(id);
    let node_count = round.rules.snapshot.nodes.all.len();
    if let Some(only) = request.proposed_node().or((node_count == 0).then_some(POOL)) {
        return Some(vec![only]);
    }
    let filter = round.classes.filter(id);
    let sets = &round.classes.groups.sets;
    match (request.preference.as_deref(), locality) {
        (Some(preference), Some(Locality::NamedNode)) => Some(preference.nodes.clone()),
        (Some(preference), Some(Locality::Rack)) => {
            Some(sorted_set(sets.in_racks(&preference.racks)))
        }
        (Some(preference), None) if preference.strict => Some(sorted_set(sets.named(preference))),
        _ if request.is_strict() => Some(Vec::new()),
        _ if filter.length <= FEW_NODES && 4 * filter.length < node_count => {
            Some(filter.nodes.iter().collect())
        }
        _ => None,
    }
}
