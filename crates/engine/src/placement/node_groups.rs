//! Sets of nodes that searches are confined to: racks, and *filters*. A filter is the open nodes that
//! pass some label requirements and tolerations.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::node_sets::{NodeSet, NodeSets};
use crate::call::SearchBudget;
use crate::error::Result;
use crate::snapshot::{Candidate, LocationId, Selectors};

/// The bit that every node has in an index.
pub const EVERY_NODE: u64 = 1 << 63;
/// So many nodes are searched faster as a list than through an index.
pub const FEW_NODES: usize = 48;

pub type FilterId = u32;

pub struct NodeGroup {
    pub nodes: NodeSet,
    pub length: usize,
    /// The largest and most used groups each have a bit on their nodes, by which an index skips
    /// whole subtrees of other nodes.
    pub mask: Option<u64>,
    containers: usize,
}

impl NodeGroup {
    fn new(nodes: NodeSet, length: usize) -> Self {
        Self { nodes, length, mask: None, containers: 0 }
    }
}

/// Selectors that are written alike have one number. Those that leave the same nodes have one filter.
#[derive(Clone, Copy)]
pub struct Selection {
    pub as_written: u32,
    pub filter: FilterId,
}

pub struct NodeGroups<'a> {
    pub sets: NodeSets<'a>,
    filters: Vec<NodeGroup>,
    /// By location, up to the last that a candidate prefers. Their nodes are in `sets`.
    racks: Vec<NodeGroup>,
    /// By node: the bits of its groups.
    pub masks_of_node: Vec<u64>,
    selections: HashMap<Selectors<'a>, Selection>,
    of_no_selectors: Option<Selection>,
    filter_ids: HashMap<NodeSet, FilterId>,
}

impl<'a> NodeGroups<'a> {
    pub fn new(sets: NodeSets<'a>, node_count: usize) -> Self {
        Self {
            sets,
            filters: Vec::new(),
            racks: Vec::new(),
            masks_of_node: vec![EVERY_NODE; node_count],
            selections: HashMap::default(),
            of_no_selectors: None,
            filter_ids: HashMap::default(),
        }
    }

    pub fn select(
        &mut self,
        mut selectors: Selectors<'a>,
        budget: &SearchBudget,
    ) -> Result<Selection> {
        if !self.sets.has_taints() {
            selectors.tolerations = &[];
        }
        // Most candidates have no selectors.
        let are_none = selectors.requirements.is_empty() && selectors.tolerations.is_empty();
        let known =
            if are_none { self.of_no_selectors } else { self.selections.get(&selectors).copied() };
        if let Some(known) = known {
            return Ok(known);
        }
        let node_count = self.masks_of_node.len();
        let sieve = self.sets.sift_by_selectors(selectors, self.sets.open.clone(), budget)?;
        let length = sieve.left;
        budget.call.reserve(2 * (8 * length).min(node_count / 8) + 512)?;
        let nodes = NodeSet::of_sieve(sieve);
        let filter = *self.filter_ids.entry(nodes).or_insert_with_key(|nodes| {
            self.filters.push(NodeGroup::new(nodes.clone(), length));
            self.filters.len() as FilterId - 1
        });
        let selection = Selection { as_written: self.selections.len() as u32, filter };
        self.selections.insert(selectors, selection);
        if are_none {
            self.of_no_selectors = Some(selection);
        }
        Ok(selection)
    }

    /// Notes that a candidate will search its filter and its racks.
    pub fn count_use(&mut self, candidate: &Candidate, filter: FilterId) {
        self.filters[filter as usize].containers += candidate.count as usize;
        for &rack in candidate.preference.iter().flat_map(|preference| &preference.racks) {
            while self.racks.len() <= rack as usize {
                let length = self.sets.racks[self.racks.len()].len();
                self.racks.push(NodeGroup::new(NodeSet::Few(Vec::new()), length));
            }
            self.racks[rack as usize].containers += candidate.count as usize;
        }
    }

    pub fn assign_masks(&mut self) {
        let filters = self.filters.iter_mut().map(|group| (group, None));
        let racks = self.racks.iter_mut().zip(self.sets.racks.iter().map(Some));
        let mut groups: Vec<_> = filters.chain(racks).collect();
        groups.retain(|(group, _)| group.length > FEW_NODES && group.containers > 0);
        groups.sort_by_key(|(group, _)| Reverse(group.length * group.containers));
        for (bit, (group, rack)) in (0..EVERY_NODE.ilog2()).zip(groups) {
            group.mask = Some(1 << bit);
            for node in group.nodes.iter().chain(rack.into_iter().flatten().copied()) {
                self.masks_of_node[node] |= 1 << bit;
            }
        }
    }

    pub fn filter(&self, id: FilterId) -> &NodeGroup {
        &self.filters[id as usize]
    }

    /// The bits of some racks, if each has one.
    pub fn mask_of_racks(&self, racks: &[LocationId]) -> Option<u64> {
        racks.iter().try_fold(0, |all, &rack| Some(all | self.racks.get(rack as usize)?.mask?))
    }
}
