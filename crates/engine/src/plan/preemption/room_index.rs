//! Nodes by some kind of room, brought up to date only when it is searched.

use fixedbitset::FixedBitSet;

use crate::call::SearchBudget;
use crate::error::Result;
use crate::plan::node_index::{FreeCapacity, IndexedResources, NodeIndex, Preference, Query};
use crate::plan::node_search::first_accepted;
use crate::resources::{ResourceId, Resources};
use crate::rules::Rules;
use crate::snapshot::NodeId;

/// A node's entry here, and in a block of the index that may be nearly empty.
const BYTES_PER_NODE: usize = 520;
/// As a node's groups or a query's mask, it rules nothing out.
pub const ANY_GROUP: u64 = u64::MAX;

pub struct RoomIndex<'a> {
    budget: &'a SearchBudget<'a>,
    indexed: IndexedResources,
    index: NodeIndex,
    entries: Vec<Option<(Preference, FreeCapacity)>>,
    stale: Vec<NodeId>,
    /// Closed nodes stay set here, and so never enter the index.
    is_stale: FixedBitSet,
}

impl<'a> RoomIndex<'a> {
    pub fn new(rules: &Rules, askers: &[usize], budget: &'a SearchBudget<'a>) -> Result<Self> {
        let (nodes, count) = (&rules.snapshot.nodes.all, rules.snapshot.nodes.resources.len());
        budget.call.reserve(count * BYTES_PER_NODE)?;
        let mut is_stale = FixedBitSet::with_capacity(count);
        is_stale.insert_range(..);
        Ok(Self {
            budget,
            indexed: IndexedResources::new(rules, askers),
            index: NodeIndex::new(count),
            entries: vec![None; count],
            stale: (0..count)
                .filter(|&id| nodes.get(id).is_none_or(|node| node.is_open()))
                .collect(),
            is_stale,
        })
    }

    #[inline]
    pub fn note_change(&mut self, node: Option<NodeId>) {
        self.stale.extend(node.filter(|&node| !self.is_stale.put(node)));
    }

    /// `place` gives a node's preference and groups.
    pub fn refresh(
        &mut self,
        room: impl Fn(NodeId, ResourceId) -> u64,
        place: impl Fn(NodeId) -> (Preference, u64),
    ) {
        for node in self.stale.drain(..) {
            self.is_stale.remove(node);
            let (room, (preference, groups)) = (|id| room(node, id), place(node));
            let capacity = FreeCapacity::new(
                self.indexed.round(room),
                self.indexed.is_short_of_cpu(room),
                groups,
            );
            let before = self.entries[node].replace((preference, capacity));
            if before != Some((preference, capacity)) {
                self.index.set(node, preference, capacity);
            }
        }
    }

    pub fn preference(&self, node: NodeId) -> Preference {
        self.entries[node].map_or_else(Preference::default, |(preference, _)| preference)
    }

    /// The first node that `accept` takes, of those that may have the room and are in one of the groups.
    pub fn find(
        &self,
        (asked, groups): (&Resources, u64),
        among: Option<&[NodeId]>,
        accept: &mut impl FnMut(NodeId) -> Result<bool>,
    ) -> Result<Option<NodeId>> {
        let query = Query { amounts: self.indexed.round(|id| asked.get(id)), masks: [groups; 2] };
        let Some(among) = among else { return self.index.find(&query, false, self.budget, accept) };
        self.budget.spend(among.len())?;
        let entry = |&node: &NodeId| {
            let (preference, capacity) = self.entries[node]?;
            capacity.may_hold(&query).then_some((preference, node))
        };
        let mut nodes: Vec<_> = among.iter().filter_map(entry).collect();
        nodes.sort_unstable();
        first_accepted(nodes.into_iter().map(|(_, node)| node), accept)
    }
}
