//! Nodes in the order of preference, as a tree in which each subtree knows the most that any of its
//! nodes has free. A search skips the subtrees that cannot hold the container, and leaves the exact
//! decision on the remaining nodes to its caller.

use std::cmp::Reverse;

use crate::call::SearchBudget;
use crate::error::Result;
use crate::resources::{CPU, MEMORY, ResourceId};
use crate::rules::Rules;
use crate::snapshot::NodeId;

/// Memory, cpu and the extended resources most asked for.
const INDEXED_RESOURCES: usize = 8;

/// Amounts as floats. Rounding keeps their order, so what fits exactly also fits rounded.
pub type RoundedAmounts = [f32; INDEXED_RESOURCES];

pub struct IndexedResources {
    /// The resource at each position of rounded amounts.
    ids: Vec<ResourceId>,
    /// The cluster's.
    memory: u64,
    cpu: u64,
}

impl IndexedResources {
    /// `askers` counts, by resource, the candidates that ask for it.
    pub fn new(rules: &Rules, askers: &[usize]) -> Self {
        let mut ids: Vec<_> = (0..askers.len() as ResourceId)
            .filter(|&id| askers[id as usize] > 0 && rules.calculator.checks(id))
            .collect();
        ids.sort_by_key(|&id| Reverse(askers[id as usize]));
        ids.truncate(INDEXED_RESOURCES);
        let capacity = &rules.snapshot.nodes.capacity;
        Self { ids, memory: capacity.get(MEMORY), cpu: capacity.get(CPU) }
    }

    #[inline]
    pub fn round(&self, amount: impl Fn(ResourceId) -> u64) -> RoundedAmounts {
        let mut rounded = RoundedAmounts::default();
        rounded.iter_mut().zip(&self.ids).for_each(|(slot, &id)| *slot = amount(id) as f32);
        rounded
    }

    #[inline]
    pub fn is_short_of_cpu(&self, free: impl Fn(ResourceId) -> u64) -> bool {
        let times = |id, whole| u128::from(free(id)) * u128::from(whole);
        times(CPU, self.memory) < times(MEMORY, self.cpu)
    }
}

/// Smaller is preferred. The node's id breaks ties.
pub type Preference = [u64; 3];

/// What a container needs.
pub struct Query {
    pub amounts: RoundedAmounts,
    /// A node must have a bit of each: see `NodeGroup`.
    pub masks: [u64; 2],
}

impl Query {
    #[inline]
    pub fn may_fit(&self, free: &RoundedAmounts) -> bool {
        free.iter().zip(&self.amounts).fold(true, |all, (free, asked)| all & (free >= asked))
    }
}

/// The most that any one of some nodes has.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct FreeCapacity {
    /// Nodes short of memory and nodes short of cpu are summed up apart. Together they would
    /// promise plenty of both, and a fragmented cluster would be searched node by node.
    by_shortage: [RoundedAmounts; 2],
    groups: u64,
}

impl FreeCapacity {
    pub fn new(free: RoundedAmounts, short_of_cpu: bool, groups: u64) -> Self {
        let mut by_shortage = [RoundedAmounts::default(); 2];
        by_shortage[usize::from(short_of_cpu)] = free;
        Self { by_shortage, groups }
    }

    #[inline]
    fn include(&mut self, other: &Self) {
        for (own, other) in
            self.by_shortage.as_flattened_mut().iter_mut().zip(other.by_shortage.as_flattened())
        {
            *own = if *own > *other { *own } else { *other };
        }
        self.groups |= other.groups;
    }

    #[inline]
    pub fn may_hold(&self, query: &Query) -> bool {
        let [memory, cpu] = self.by_shortage.each_ref().map(|free| query.may_fit(free));
        (memory | cpu) & query.masks.iter().all(|mask| self.groups & mask != 0)
    }
}

/// A block that grows past this is split.
const MOST_ENTRIES: usize = 16;

type Position = (Preference, NodeId);

/// A B-tree that never merges blocks, and only drops empty ones. Its height is then logarithmic in
/// the number of moves.
#[derive(Default)]
struct Block {
    /// Sorted. In a leaf, the nodes; above, the least that each child may hold.
    positions: Vec<Position>,
    capacities: Vec<FreeCapacity>,
    /// Empty in a leaf.
    children: Vec<Block>,
}

#[derive(Default)]
pub struct NodeIndex {
    root: Block,
}

impl NodeIndex {
    /// Adds the node, or moves it from where it `was`.
    pub fn set(
        &mut self,
        node: NodeId,
        was: Option<Preference>,
        now: Preference,
        free: FreeCapacity,
    ) {
        let root = &mut self.root;
        if let Some(was) = was {
            root.remove((was, node));
        }
        if let Some(upper) = root.insert((now, node), &free) {
            let children = vec![std::mem::take(root), upper];
            *root = Block {
                positions: children.iter().map(|child| child.positions[0]).collect(),
                capacities: children.iter().map(Block::capacity).collect(),
                children,
            };
        }
    }

    /// The first node, or with `reverse` the last, that `accept` takes.
    pub fn find(
        &self,
        query: &Query,
        reverse: bool,
        budget: &SearchBudget,
        accept: &mut impl FnMut(NodeId) -> Result<bool>,
    ) -> Result<Option<NodeId>> {
        self.root.find(query, reverse, budget, accept)
    }
}

impl Block {
    fn capacity(&self) -> FreeCapacity {
        let mut whole = FreeCapacity::default();
        self.capacities.iter().for_each(|capacity| whole.include(capacity));
        whole
    }

    /// How many entries lie at or before `position`.
    #[inline]
    fn count_up_to(&self, position: Position) -> usize {
        let wide = |([a, b, c], node): Position| {
            (u128::from(a) << 64 | u128::from(b), u128::from(c) << 64 | node as u128)
        };
        let (high, low) = wide(position);
        let is_up_to = |other: &&Position| {
            let other = wide(**other);
            (other.0 < high) | ((other.0 == high) & (other.1 <= low))
        };
        // Every entry is read at once and none is branched on, which beats a binary search.
        self.positions.iter().filter(is_up_to).count()
    }

    /// Returns the upper half, if the block had to split.
    fn insert(&mut self, position: Position, capacity: &FreeCapacity) -> Option<Self> {
        let before = self.count_up_to(position);
        if self.children.is_empty() {
            self.positions.insert(before, position);
            self.capacities.insert(before, *capacity);
        } else {
            let index = before.saturating_sub(1);
            if before == 0 {
                self.positions[0] = position;
            }
            self.capacities[index].include(capacity);
            let upper = self.children[index].insert(position, capacity)?;
            self.capacities[index] = self.children[index].capacity();
            self.positions.insert(index + 1, upper.positions[0]);
            self.capacities.insert(index + 1, upper.capacity());
            self.children.insert(index + 1, upper);
        }
        let half = MOST_ENTRIES / 2;
        (self.positions.len() > MOST_ENTRIES).then(|| Self {
            positions: self.positions.split_off(half),
            capacities: self.capacities.split_off(half),
            children: self.children.split_off(half.min(self.children.len())),
        })
    }

    /// Returns whether an entry here has changed. If none has, nothing above changes either.
    fn remove(&mut self, position: Position) -> bool {
        let index = self.count_up_to(position) - 1;
        if let Some(child) = self.children.get_mut(index) {
            if !child.remove(position) {
                return false;
            }
            if !child.positions.is_empty() {
                let capacity = child.capacity();
                return std::mem::replace(&mut self.capacities[index], capacity) != capacity;
            }
            self.children.remove(index);
        }
        self.positions.remove(index);
        self.capacities.remove(index);
        true
    }

    fn find(
        &self,
        query: &Query,
        reverse: bool,
        budget: &SearchBudget,
        accept: &mut impl FnMut(NodeId) -> Result<bool>,
    ) -> Result<Option<NodeId>> {
        let count = self.capacities.len();
        budget.spend(count / 2)?;
        for index in (0..count).map(|turn| if reverse { count - 1 - turn } else { turn }) {
            if self.capacities[index].may_hold(query) {
                let found = match (self.children.get(index), self.positions[index].1) {
                    (Some(child), _) => child.find(query, reverse, budget, accept)?,
                    (None, node) => accept(node)?.then_some(node),
                };
                if found.is_some() {
                    return Ok(found);
                }
            }
        }
        Ok(None)
    }
}
