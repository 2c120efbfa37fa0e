//! Goes through nodes in the order of Pack or Spread: by the index where a candidate may use many,
//! and by a list where it may use few.

use fixedbitset::FixedBitSet;
use schedpolicy_api::Placement;
use smallvec::SmallVec;

use super::device_packing::DevicePacking;
use super::node_index::{
    FreeCapacity, IndexedResources, NodeIndex, Preference, Query, RoundedAmounts,
};
use super::node_sets;
use super::shapes::{EVERY_NODE, FEW_NODES, Shapes};
use crate::call::SearchBudget;
use crate::error::Result;
use crate::ledger::{Grant, Ledger};
use crate::resources::{CPU, MEMORY, ResourceId};
use crate::rules::Rules;
use crate::snapshot::{CandidateId, Locality, NodeId, NodeResources, POOL};

/// Fractions in a preference are rounded down to multiples of 2^-40, which no choice of unit changes.
const FRACTION_BITS: u32 = 40;
/// A node's entries here, and in a block of the index that may be nearly empty.
const BYTES_PER_NODE: usize = 480;

pub struct NodeSearch<'a> {
    rules: &'a Rules<'a>,
    shapes: &'a Shapes<'a>,
    budget: &'a SearchBudget<'a>,
    placement: Placement,
    index: NodeIndex,
    /// Where it applies, it takes the index's place in the search for the best node.
    pub packing: Option<DevicePacking<'a>>,
    /// By node, for the open ones. Empty until the first search.
    entries: Vec<Option<(Preference, RoundedAmounts)>>,
    indexed: IndexedResources,
    /// By resource: it is shared and extended, and some schedulable nodes lack it.
    is_scarce: Vec<bool>,
    /// How many grants the index has taken in, and the nodes that have changed otherwise.
    seen: usize,
    changed: Vec<NodeId>,
}

impl<'a> NodeSearch<'a> {
    pub fn new(
        rules: &'a Rules<'a>,
        shapes: &'a Shapes<'a>,
        placement: Placement,
        budget: &'a SearchBudget<'a>,
    ) -> Self {
        let indexed = IndexedResources::new(rules, &shapes.askers);
        let (entries, is_scarce, changed) = Default::default();
        Self {
            rules,
            shapes,
            budget,
            placement,
            index: NodeIndex::new(rules.snapshot.nodes.all.len()),
            packing: None,
            entries,
            indexed,
            is_scarce,
            seen: 0,
            changed,
        }
    }

    pub fn pack_devices(&mut self) -> Result<()> {
        let has_devices =
            self.rules.snapshot.nodes.resources.iter().any(|node| node.devices.is_some());
        if has_devices && self.placement != Placement::Spread {
            self.packing = DevicePacking::new(self.rules, self.shapes)?;
        }
        Ok(())
    }

    /// A grant on this node has been undone, which leaves so many.
    pub fn forget(&mut self, node: NodeId, grants_left: usize) {
        if grants_left < self.seen {
            self.seen = grants_left;
            self.changed.push(node);
        }
    }

    /// Something other than a grant has changed this node's room.
    pub fn note_change(&mut self, node: NodeId) {
        self.changed.push(node);
    }

    /// Takes in what has changed since the last search. `grants` are all so far.
    #[inline]
    pub fn catch_up(&mut self, ledger: &Ledger, grants: &[Grant]) -> Result<()> {
        if self.entries.len() < self.rules.snapshot.nodes.all.len() {
            self.build(ledger)?;
        }
        while let Some(node) = self.changed.pop() {
            self.reindex(node, ledger)?;
        }
        while let Some(grant) = grants.get(self.seen) {
            self.seen += 1;
            if grants.get(self.seen).is_none_or(|next| next.node != grant.node) {
                self.reindex(grant.node, ledger)?;
            }
        }
        Ok(())
    }

    fn build(&mut self, ledger: &Ledger) -> Result<()> {
        let (nodes, names) = (&self.rules.snapshot.nodes.all, &self.rules.snapshot.names);
        self.budget.call.reserve(nodes.len() * BYTES_PER_NODE)?;
        let mut havers = vec![0; names.count()];
        let schedulable = nodes
            .iter()
            .zip(&self.rules.snapshot.nodes.resources)
            .filter(|(node, _)| node.schedulable);
        schedulable
            .clone()
            .flat_map(|(_, node)| node.capacity.ids())
            .for_each(|id| havers[id as usize] += 1);
        let count = schedulable.count();
        let is_scarce = |id| self.is_shared_extended(id) && havers[id as usize] < count;
        self.is_scarce = (0..names.count() as ResourceId).map(is_scarce).collect();
        self.entries = vec![None; nodes.len()];
        (0..nodes.len()).try_for_each(|node| self.reindex(node, ledger))
    }

    fn is_shared_extended(&self, id: ResourceId) -> bool {
        id > CPU && self.rules.snapshot.names.shared[id as usize]
    }

    fn reindex(&mut self, id: NodeId, ledger: &Ledger) -> Result<()> {
        let nodes = &self.rules.snapshot.nodes;
        if !nodes.all.get(id).is_some_and(|node| node.is_open()) {
            return Ok(());
        }
        let node = ledger.node(id);
        let free = |resource| node.free(resource);
        let rounded =
            self.indexed.round(|resource| node.headroom(resource, &self.rules.snapshot.names));
        let is_short_of_cpu = self.indexed.is_short_of_cpu(free);
        let capacity = FreeCapacity::new(rounded, is_short_of_cpu, self.shapes.groups_of_node[id]);
        let preference = self.preference(node);
        self.entries[id] = Some((preference, rounded));
        self.index.set(id, preference, capacity);
        let has_scarce = preference[0] >> (FRACTION_BITS + 1) != 0;
        self.packing
            .as_mut()
            .map_or(Ok(()), |packing| packing.set(id, ledger, has_scarce, preference))
    }

    /// First, nodes that have nothing scarce. Then Spread takes the least utilised in its fullest
    /// resource, and Pack the one with the least free of:
    /// 1. the shared extended resources that some candidate asks for, by the largest share;
    /// 2. cpu, unless it is not checked;
    /// 3. memory.
    fn preference(&self, node: &NodeResources) -> Preference {
        let Rules { snapshot, calculator, .. } = self.rules;
        let (capacity, free) = (&node.capacity, |id| node.free(id));
        let has_scarce = capacity.ids().any(|id| self.is_scarce[id as usize]);
        let first = |fraction: Option<u64>| {
            u64::from(has_scarce) << (FRACTION_BITS + 1) | fraction.unwrap_or(0)
        };
        if self.placement == Placement::Spread {
            let checked = capacity.iter().filter(|&(id, _)| calculator.checks(id));
            return [
                first(checked.map(|(id, whole)| fraction(whole - free(id), whole)).max()),
                0,
                0,
            ];
        }
        let asked = capacity
            .ids()
            .filter(|&id| self.is_shared_extended(id) && self.shapes.askers[id as usize] > 0);
        let extended = asked.map(|id| fraction(free(id), snapshot.nodes.capacity.get(id))).max();
        [first(extended), if calculator.checks(CPU) { free(CPU) } else { 0 }, free(MEMORY)]
    }

    /// The first node, or with `reverse` the last, that `accept` takes. It is offered at least those
    /// that take the candidate at this locality, and are `among` the given ones.
    pub fn find(
        &mut self,
        id: CandidateId,
        locality: Locality,
        among: Option<&FixedBitSet>,
        reverse: bool,
        accept: &mut impl FnMut(NodeId) -> Result<bool>,
    ) -> Result<Option<NodeId>> {
        let (candidate, node_count) = (self.rules.candidate(id), self.entries.len());
        if let Some(only) = candidate.proposed_node().or((node_count == 0).then_some(POOL)) {
            return Ok(accept(only)?.then_some(only));
        }
        let filter = self.shapes.filter(id);
        let amounts = self.indexed.round(|resource| candidate.resources.get(resource));
        let mut query = Query { amounts, masks: [filter.mask.unwrap_or(EVERY_NODE), EVERY_NODE] };
        let is_short = |length, mask: Option<u64>| {
            length <= FEW_NODES || (mask.is_none() && length <= node_count / 4)
        };
        match (candidate.preference.as_deref(), locality) {
            (Some(preference), Locality::NamedNode) => {
                return self.find_in(preference.nodes.iter().copied(), &query, reverse, accept);
            }
            (Some(preference), Locality::Rack) => {
                self.budget.spend(preference.racks.len())?;
                let racks = preference.racks.iter().map(|&rack| self.shapes.rack(rack));
                let mask = racks.clone().try_fold(0, |all, rack| Some(all | rack.mask?));
                if is_short(racks.map(|rack| rack.length).sum(), mask) {
                    return self.find_in(
                        self.shapes.sets.in_racks(&preference.racks),
                        &query,
                        reverse,
                        accept,
                    );
                }
                query.masks[1] = mask.unwrap_or(EVERY_NODE);
            }
            _ if candidate.is_strict() => return Ok(None),
            _ => {}
        }
        let is_best_anywhere = !reverse && locality != Locality::Rack;
        if let Some(packing) =
            self.packing.as_mut().filter(|packing| is_best_anywhere && packing.knows(id))
        {
            return packing.find(id, &mut |node| {
                Ok(among.is_none_or(|among| among.contains(node)) && accept(node)?)
            });
        }
        let filtered = &self.shapes.filter_sets[filter.set];
        match among {
            Some(among) if is_short(node_sets::count(among), None) => {
                self.find_in(among.ones(), &query, reverse, accept)
            }
            None if is_short(filter.length, filter.mask) => {
                self.find_in(filtered.iter(), &query, reverse, accept)
            }
            _ => self.index.find(&query, reverse, self.budget, &mut |node| {
                Ok(among.map_or_else(|| filtered.contains(node), |among| among.contains(node))
                    && accept(node)?)
            }),
        }
    }

    fn find_in(
        &self,
        nodes: impl Iterator<Item = NodeId>,
        query: &Query,
        reverse: bool,
        accept: &mut impl FnMut(NodeId) -> Result<bool>,
    ) -> Result<Option<NodeId>> {
        let (mut fitting, mut looks) = (SmallVec::<[(&Preference, NodeId); 32]>::new(), 1);
        nodes.for_each(|node| {
            looks += 1;
            if let Some((preference, _)) =
                self.entries[node].as_ref().filter(|(_, free)| query.may_fit(free))
            {
                fitting.push((preference, node));
            }
        });
        self.budget.spend(looks)?;
        // The first is nearly always taken, so the rest are sorted only if it is not.
        let first = if reverse { fitting.iter().max() } else { fitting.iter().min() };
        match first {
            Some(&(_, node)) if accept(node)? => return Ok(Some(node)),
            _ => fitting.sort_unstable_by(|a, b| if reverse { b.cmp(a) } else { a.cmp(b) }),
        }
        first_accepted(fitting.iter().skip(1).map(|&(_, node)| node), accept)
    }
}

pub fn first_accepted(
    nodes: impl Iterator<Item = NodeId>,
    accept: &mut impl FnMut(NodeId) -> Result<bool>,
) -> Result<Option<NodeId>> {
    for node in nodes {
        if accept(node)? {
            return Ok(Some(node));
        }
    }
    Ok(None)
}

/// At most 1, in units of 2^-[`FRACTION_BITS`].
pub fn fraction(part: u64, whole: u64) -> u64 {
    let whole = whole.max(part).max(1);
    ((u128::from(part) << FRACTION_BITS) / u128::from(whole)) as u64
}
