//! Nodes in the order of preference, as a tree in which each subtree knows the most that any of its
//! nodes has free. A search skips the subtrees that cannot hold the container, and leaves the exact
//! decision on the remaining nodes to its caller.

use std::cmp::Reverse;

use wide::f32x4;

use crate::call::SearchBudget;
use crate::error::Result;
use crate::resources::{CPU, MEMORY, ResourceId};
use crate::rules::Rules;
use crate::snapshot::NodeId;

/// Memory, cpu and the extended resources most asked for.
const INDEXED_RESOURCES: usize = 8;

/// Amounts as floats. Rounding keeps their order, so what fits exactly also fits rounded.
pub type RoundedAmounts = [f32x4; INDEXED_RESOURCES / 4];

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
        for (four, ids) in rounded.iter_mut().zip(self.ids.chunks(4)) {
            // Signed numbers convert without a branch.
            let round = |&id| amount(id).min(i64::MAX as u64) as i64 as f32;
            let at = |position| ids.get(position).map_or(0.0, round);
            *four = f32x4::from_array([at(0), at(1), at(2), at(3)]);
        }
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
        (free[0].simd_lt(self.amounts[0]) | free[1].simd_lt(self.amounts[1])).none()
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
            *own = own.fast_max(*other);
        }
        self.groups |= other.groups;
    }

    #[inline]
    pub fn may_hold(&self, query: &Query) -> bool {
        (query.may_fit(&self.by_shortage[0]) | query.may_fit(&self.by_shortage[1]))
            && query.masks.iter().all(|mask| self.groups & mask != 0)
    }
}

/// A block that grows past this is split.
const MOST_ENTRIES: usize = 16;

type Position = (Preference, NodeId);
type BlockId = usize;

#[derive(Default)]
struct Block {
    parent: Option<BlockId>,
    is_leaf: bool,
    /// Nodes in a leaf, and blocks above.
    items: Vec<usize>,
    /// Sorted: each node's, or the least that each block may hold. The first block has no such bound.
    positions: Vec<Position>,
    capacities: Vec<FreeCapacity>,
}

/// A B-tree that never merges blocks, and only drops empty ones. Its height is then logarithmic in
/// the number of moves.
pub struct NodeIndex {
    blocks: Vec<Block>,
    dropped: Vec<BlockId>,
    root: BlockId,
    /// By node.
    leaves: Vec<Option<BlockId>>,
}

impl NodeIndex {
    pub fn new(nodes: usize) -> Self {
        let blocks = vec![Block { is_leaf: true, ..Block::default() }];
        Self { blocks, dropped: Vec::new(), root: 0, leaves: vec![None; nodes] }
    }

    /// Adds the node, or moves it.
    pub fn set(&mut self, node: NodeId, preference: Preference, free: FreeCapacity) {
        if let Some(leaf) = self.leaves[node] {
            self.remove(leaf, node);
        }
        let (mut id, position) = (self.root, (preference, node));
        while let block @ Block { is_leaf: false, .. } = &mut self.blocks[id] {
            let index = count_up_to(&block.positions[1..], position);
            block.capacities[index].include(&free);
            id = block.items[index];
        }
        self.insert(id, count_up_to(&self.blocks[id].positions, position), node, position, free);
    }

    fn insert(
        &mut self,
        id: BlockId,
        index: usize,
        item: usize,
        position: Position,
        capacity: FreeCapacity,
    ) {
        self.note_owner(id, item);
        let block = &mut self.blocks[id];
        block.items.insert(index, item);
        block.positions.insert(index, position);
        block.capacities.insert(index, capacity);
        if block.items.len() > MOST_ENTRIES {
            self.split(id);
        }
    }

    #[inline]
    fn note_owner(&mut self, id: BlockId, item: usize) {
        match self.blocks[id].is_leaf {
            true => self.leaves[item] = Some(id),
            false => self.blocks[item].parent = Some(id),
        }
    }

    fn split(&mut self, id: BlockId) {
        let parent = self.blocks[id].parent.unwrap_or_else(|| {
            self.root = self.add_block(None, false);
            self.insert(self.root, 0, id, Position::default(), FreeCapacity::default());
            self.root
        });
        let upper = self.add_block(Some(parent), self.blocks[id].is_leaf);
        let Ok([from, to]) = self.blocks.get_disjoint_mut([id, upper]) else { return };
        to.items.extend(from.items.drain(MOST_ENTRIES / 2..));
        to.positions.extend(from.positions.drain(MOST_ENTRIES / 2..));
        to.capacities.extend(from.capacities.drain(MOST_ENTRIES / 2..));
        let (below, least, above) = (from.capacity(), to.positions[0], to.capacity());
        for index in 0..to.items.len() {
            self.note_owner(upper, self.blocks[upper].items[index]);
        }
        let index = self.blocks[parent].index_of(id);
        self.blocks[parent].capacities[index] = below;
        self.insert(parent, index + 1, upper, least, above);
    }

    fn add_block(&mut self, parent: Option<BlockId>, is_leaf: bool) -> BlockId {
        let id = self.dropped.pop().unwrap_or_else(|| {
            self.blocks.push(Block {
                items: Vec::with_capacity(MOST_ENTRIES + 1),
                positions: Vec::with_capacity(MOST_ENTRIES + 1),
                capacities: Vec::with_capacity(MOST_ENTRIES + 1),
                ..Block::default()
            });
            self.blocks.len() - 1
        });
        (self.blocks[id].parent, self.blocks[id].is_leaf) = (parent, is_leaf);
        id
    }

    /// The root above the leaves keeps an entry, because the index then has several nodes.
    fn remove(&mut self, mut id: BlockId, item: usize) {
        let block = &mut self.blocks[id];
        let index = block.index_of(item);
        block.items.remove(index);
        block.positions.remove(index);
        block.capacities.remove(index);
        if let Some(parent) = block.parent.filter(|_| block.items.is_empty()) {
            self.dropped.push(id);
            return self.remove(parent, id);
        }
        while let Some(parent) = self.blocks[id].parent {
            let (capacity, above) = (self.blocks[id].capacity(), &mut self.blocks[parent]);
            let index = above.index_of(id);
            if std::mem::replace(&mut above.capacities[index], capacity) == capacity {
                break;
            }
            id = parent;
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
        let untried = |id: BlockId| (&self.blocks[id], 0..self.blocks[id].items.len());
        let (mut id, (mut block, mut rest)) = (self.root, untried(self.root));
        budget.spend(rest.len() / 2)?;
        let may_hold = |capacity: &FreeCapacity| capacity.may_hold(query);
        loop {
            let mut capacities = block.capacities[rest.clone()].iter();
            let offset = if reverse {
                capacities.rposition(may_hold)
            } else {
                capacities.position(may_hold)
            };
            let index = match (offset.map(|offset| rest.start + offset), block.parent) {
                (Some(index), _) if !block.is_leaf => {
                    id = block.items[index];
                    (block, rest) = untried(id);
                    budget.spend(rest.len() / 2)?;
                    continue;
                }
                (Some(index), _) if accept(block.items[index])? => {
                    return Ok(Some(block.items[index]));
                }
                (Some(index), _) => index,
                (None, Some(parent)) => {
                    block = &self.blocks[parent];
                    block.index_of(std::mem::replace(&mut id, parent))
                }
                (None, None) => return Ok(None),
            };
            rest = if reverse { 0..index } else { index + 1..block.items.len() };
        }
    }
}

impl Block {
    #[inline]
    fn capacity(&self) -> FreeCapacity {
        let mut whole = FreeCapacity::default();
        self.capacities.iter().for_each(|capacity| whole.include(capacity));
        whole
    }

    #[inline]
    fn index_of(&self, item: usize) -> usize {
        self.items.iter().position(|&other| other == item).unwrap_or_default()
    }
}

/// How many lie at or before `position`.
#[inline]
fn count_up_to(positions: &[Position], position: Position) -> usize {
    let wide = |([a, b, c], node): Position| {
        (u128::from(a) << 64 | u128::from(b), u128::from(c) << 64 | node as u128)
    };
    let (high, low) = wide(position);
    // It takes no branch, which would be hard to predict.
    positions.partition_point(|&other| {
        let other = wide(other);
        (other.0 < high) | ((other.0 == high) & (other.1 <= low))
    })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::Limits;
    use crate::call::{Call, Unsupervised};

    #[test]
    fn a_search_offers_exactly_the_nodes_with_room_in_their_order() {
        let limits = Limits::default();
        let call = Call::new(&limits, &Unsupervised);
        let rounded = |amounts: [f32; 2]| amounts.map(f32x4::splat);
        for (seed, count) in [1, 17, 40, 600].into_iter().enumerate() {
            let mut random = StdRng::seed_from_u64(seed as u64);
            let (mut index, mut nodes) = (NodeIndex::new(count), vec![None; count]);
            for turn in 0..4000 {
                // The nodes drift up and then down, which empties blocks at both ends.
                let first = [turn / 50, 80 - turn / 50, u64::MAX][(turn / 1500) as usize];
                let preference = [first, u64::MAX - random.random_range(0..3), turn % 2];
                let [free, asked] =
                    [(); 2].map(|()| [(); 2].map(|()| random.random_range(0..9) as f32));
                let node = random.random_range(0..count);
                index.set(node, preference, FreeCapacity::new(rounded(free), random.random(), 1));
                nodes[node] = Some((preference, node, free));
                if turn % 20 != 0 {
                    continue;
                }
                let (reverse, mut offered) = (random.random(), Vec::new());
                let query = Query { amounts: rounded(asked), masks: [1; 2] };
                let found = index.find(&query, reverse, &SearchBudget::new(&call), &mut |node| {
                    offered.push(node);
                    Ok(false)
                });
                let mut expected: Vec<_> = (nodes.iter().flatten())
                    .filter(|(_, _, free)| free[0] >= asked[0] && free[1] >= asked[1])
                    .map(|&(preference, node, _)| (preference, node))
                    .collect();
                expected.sort_by(|a, b| if reverse { b.cmp(a) } else { a.cmp(b) });
                assert_eq!(found, Ok(None));
                assert!(
                    offered.iter().eq(expected.iter().map(|(_, node)| node)),
                    "{count}, {turn}"
                );
            }
        }
    }
}
