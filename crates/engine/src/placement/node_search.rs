//! Goes through the nodes that have room in one view, in the order of Pack or Spread: by an index
//! where a candidate may use many, and by a list where it may use few.

use fixedbitset::FixedBitSet;
use schedpolicy_api::Placement;
use smallvec::SmallVec;

use super::classes::Classes;
use super::devices::DevicePacking;
use super::node_groups::{EVERY_NODE, FEW_NODES};
use super::node_index::{Direction, FreeCapacity, IndexedResources, NodeIndex, Position, Query};
use super::node_sets;
use super::preference::{NodeScore, Scorer};
use crate::error::Result;
use crate::resources::Resources;
use crate::snapshot::{CandidateId, Locality, NodeId, POOL};
use crate::state::{Ledger, Transaction, View};

/// A node's entry here, and in a block of the index that may be nearly empty.
const BYTES_PER_NODE: usize = 560;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// With devices, by what they lose first.
    BestFirst,
    /// By Pack's or Spread's own criteria alone.
    ByScore,
    /// It may leave out the nodes up to one that an earlier search has found.
    WorstFirst { after: Option<NodeId> },
}

/// Which nodes a search must offer. It may offer more.
pub struct Search<'s> {
    pub id: CandidateId,
    /// Those that have this much free,
    pub amounts: &'s Resources,
    /// at this locality or a better one,
    pub locality: Locality,
    /// and among these.
    pub among: Option<&'s FixedBitSet>,
    pub order: Order,
}

#[derive(Clone, Copy, PartialEq)]
struct Entry {
    score: NodeScore,
    capacity: FreeCapacity,
}

pub struct NodeSearch<'a> {
    classes: &'a Classes<'a>,
    view: View,
    scorer: Scorer<'a>,
    indexed: IndexedResources,
    index: NodeIndex<NodeScore>,
    /// By node, for the open ones.
    entries: Vec<Option<Entry>>,
    /// Where it applies, it takes the index's place in the search for a grant's best node.
    pub packing: Option<DevicePacking<'a>>,
}

impl<'a> NodeSearch<'a> {
    pub fn new(
        classes: &'a Classes<'a>,
        placement: Placement,
        view: View,
        transaction: &mut Transaction,
    ) -> Result<Self> {
        let nodes = &classes.rules.snapshot.nodes;
        classes.budget.call.reserve(nodes.all.len() * BYTES_PER_NODE)?;
        let packs_devices = view == View::Now
            && placement != Placement::Spread
            && nodes.resources.iter().any(|node| node.devices.is_some());
        let packing = packs_devices.then(|| DevicePacking::new(classes, transaction.ledger()));
        let mut search = Self {
            classes,
            view,
            scorer: Scorer::new(classes, placement),
            indexed: IndexedResources::new(classes.rules, &classes.askers),
            index: NodeIndex::new(nodes.all.len()),
            entries: vec![None; nodes.all.len()],
            packing: packing.transpose()?.flatten(),
        };
        for node in 0..nodes.all.len() {
            search.reindex(node, transaction.ledger());
        }
        transaction.follow(view);
        Ok(search)
    }

    /// Takes in what has changed since the last search.
    pub fn catch_up(&mut self, transaction: &mut Transaction) {
        while let Some(node) = transaction.next_changed_node(self.view) {
            self.reindex(node, transaction.ledger());
        }
    }

    fn reindex(&mut self, id: NodeId, ledger: &Ledger) {
        let snapshot = self.classes.rules.snapshot;
        if !snapshot.nodes.all.get(id).is_some_and(|node| node.is_open()) {
            return;
        }
        let node = ledger.node(self.view, id);
        let headroom = |resource| node.headroom(resource, &snapshot.names);
        let entry = Entry {
            score: self.scorer.score(&node),
            capacity: self.indexed.capacity(headroom, self.classes.groups.masks_of_node[id]),
        };
        if self.entries[id] != Some(entry) {
            self.entries[id] = Some(entry);
            self.index.set(Position { key: entry.score, node: id }, entry.capacity);
        }
        if let Some(packing) = &mut self.packing {
            packing.note_change(id, entry.score);
        }
    }

    /// The first node that `accept` takes.
    pub fn find(
        &mut self,
        ledger: &Ledger,
        search: Search,
        accept: &mut impl FnMut(NodeId) -> Result<bool>,
    ) -> Result<Option<NodeId>> {
        let Search { id, amounts, locality, among, order } = search;
        let groups = &self.classes.groups;
        let candidate = self.classes.rules.candidate(id);
        let node_count = self.entries.len();
        if let Some(only) = candidate.proposed_node().or((node_count == 0).then_some(POOL)) {
            return Ok(accept(only)?.then_some(only));
        }
        let filter = self.classes.filter(id);
        let filter_mask = filter.mask.unwrap_or(EVERY_NODE);
        let query_in = |mask| self.indexed.query(|id| amounts.get(id), [filter_mask, mask]);
        let mut query = query_in(EVERY_NODE);
        let is_short = |length, mask: Option<u64>| {
            length <= FEW_NODES || (mask.is_none() && length <= node_count / 4)
        };
        match (candidate.preference.as_deref(), locality) {
            (Some(preference), Locality::NamedNode) => {
                return self.find_in(preference.nodes.iter().copied(), &query, order, accept);
            }
            (Some(preference), Locality::Rack) => {
                let racks = &preference.racks;
                self.classes.budget.spend(racks.len())?;
                let mask = groups.mask_of_racks(racks);
                let length = racks.iter().map(|&rack| groups.sets.racks[rack as usize].len()).sum();
                if is_short(length, mask) {
                    return self.find_in(groups.sets.in_racks(racks), &query, order, accept);
                }
                query = query_in(mask.unwrap_or(EVERY_NODE));
            }
            _ if candidate.is_strict() => return Ok(None),
            _ => {}
        }
        let mut accept_among = |node| {
            let is_among =
                among.map_or_else(|| filter.nodes.contains(node), |it| it.contains(node));
            Ok(is_among && accept(node)?)
        };
        if order == Order::BestFirst
            && locality != Locality::Rack
            && let Some(packing) = self.packing.as_mut().filter(|packing| packing.knows(id))
        {
            return packing.find(ledger, id, &mut accept_among);
        }
        match among {
            Some(among) if is_short(node_sets::count(among), None) => {
                self.find_in(among.ones(), &query, order, accept)
            }
            None if is_short(filter.length, filter.mask) => {
                self.find_in(filter.nodes.iter(), &query, order, accept)
            }
            _ => {
                let last = match order {
                    Order::WorstFirst { after: Some(node) } => {
                        self.entries[node].map(|entry| Position { key: entry.score, node })
                    }
                    _ => None,
                };
                let direction = match order {
                    Order::WorstFirst { .. } => {
                        last.as_ref().map_or(Direction::Backwards, Direction::BackwardsBefore)
                    }
                    Order::BestFirst | Order::ByScore => Direction::Forwards,
                };
                self.index.find(&query, direction, self.classes.budget, &mut accept_among)
            }
        }
    }

    fn find_in(
        &self,
        nodes: impl Iterator<Item = NodeId>,
        query: &Query,
        order: Order,
        accept: &mut impl FnMut(NodeId) -> Result<bool>,
    ) -> Result<Option<NodeId>> {
        let mut fitting = SmallVec::<[Position<&NodeScore>; 32]>::new();
        let mut looks = 1;
        for node in nodes {
            looks += 1;
            if let Some(entry) =
                self.entries[node].as_ref().filter(|it| it.capacity.may_hold(query))
            {
                fitting.push(Position { key: &entry.score, node });
            }
        }
        self.classes.budget.spend(looks)?;
        let compare = |a: &Position<_>, b: &Position<_>| match order {
            Order::WorstFirst { .. } => b.cmp(a),
            Order::BestFirst | Order::ByScore => a.cmp(b),
        };
        // The first is nearly always taken, so the rest are sorted only if it is not.
        let Some(first) = fitting.iter().copied().min_by(compare) else { return Ok(None) };
        if accept(first.node)? {
            return Ok(Some(first.node));
        }
        fitting.sort_unstable_by(compare);
        for position in &fitting[1..] {
            if accept(position.node)? {
                return Ok(Some(position.node));
            }
        }
        Ok(None)
    }
}
