//! Nodes in some order, as a tree in which each subtree knows the most that any of its nodes has free.
//! A search skips the subtrees that cannot hold the container, and leaves the exact decision on the
//! remaining nodes to its caller.

use std::cmp::Reverse;

use crate::call::SearchBudget;
use crate::error::Result;
use crate::resources::{CPU, MEMORY, ResourceId};
use crate::rules::Rules;

/// Memory, cpu and the extended resources most asked for.
const INDEXED_RESOURCES: usize = 8;

/// Amounts as floats. Rounding keeps their order, so what fits exactly also fits rounded.
type RoundedAmounts = [f32; INDEXED_RESOURCES];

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

    fn round(&self, amount: impl Fn(ResourceId) -> u64) -> RoundedAmounts {
        let mut rounded = RoundedAmounts::default();
        for (slot, &id) in rounded.iter_mut().zip(&self.ids) {
            // A signed number converts in one instruction.
            *slot = amount(id).min(i64::MAX as u64) as i64 as f32;
        }
        rounded
    }

    pub fn query(&self, asked: impl Fn(ResourceId) -> u64, masks: [u64; 2]) -> Query {
        Query { amounts: self.round(asked), masks }
    }

    pub fn capacity(&self, free: impl Fn(ResourceId) -> u64, groups: u64) -> FreeCapacity {
        let times = |id, whole| u128::from(free(id)) * u128::from(whole);
        let is_short_of_cpu = times(CPU, self.memory) < times(MEMORY, self.cpu);
        FreeCapacity::new(self.round(free), is_short_of_cpu, groups)
    }
}

/// What a container needs.
pub struct Query {
    amounts: RoundedAmounts,
    /// A node must have a bit of each: see `NodeGroup`.
    masks: [u64; 2],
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
    fn new(free: RoundedAmounts, is_short_of_cpu: bool, groups: u64) -> Self {
        let mut by_shortage = [RoundedAmounts::default(); 2];
        by_shortage[usize::from(is_short_of_cpu)] = free;
        Self { by_shortage, groups }
    }

    fn include(&mut self, other: &Self) {
        let own = self.by_shortage.as_flattened_mut();
        for (own, &other) in own.iter_mut().zip(other.by_shortage.as_flattened()) {
            // Unlike `max`, which minds NaN, this is one vector instruction.
            *own = if *own > other { *own } else { other };
        }
        self.groups |= other.groups;
    }

    #[inline]
    pub fn may_hold(&self, query: &Query) -> bool {
        let covers = |free: &RoundedAmounts| {
            free.iter().zip(&query.amounts).fold(true, |all, (free, asked)| all & (free >= asked))
        };
        (covers(&self.by_shortage[0]) | covers(&self.by_shortage[1]))
            && query.masks.iter().all(|mask| self.groups & mask != 0)
    }
}

/// A node's place in the order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position<Key> {
    pub key: Key,
    pub node: usize,
}

#[derive(Clone, Copy)]
pub enum Direction<'p, Key> {
    Forwards,
    Backwards,
    ForwardsAfter(&'p Position<Key>),
    BackwardsBefore(&'p Position<Key>),
}

/// A block that grows past this is split.
const MOST_ENTRIES: usize = 16;

type BlockId = usize;

#[derive(Default)]
struct Block<Key> {
    parent: Option<BlockId>,
    is_leaf: bool,
    /// Nodes in a leaf, and blocks above.
    items: Vec<usize>,
    /// Sorted: each node's, or the least that each block may hold. The first block has no such bound.
    positions: Vec<Position<Key>>,
    capacities: Vec<FreeCapacity>,
}

/// A B-tree that never merges blocks, and only drops empty ones. Its height is then logarithmic in
/// the number of moves.
pub struct NodeIndex<Key> {
    blocks: Vec<Block<Key>>,
    dropped: Vec<BlockId>,
    root: BlockId,
    /// By node.
    leaves: Vec<Option<BlockId>>,
}

impl<Key: Ord + Copy + Default> NodeIndex<Key> {
    pub fn new(nodes: usize) -> Self {
        let blocks = vec![Block { is_leaf: true, ..Block::default() }];
        Self { blocks, dropped: Vec::new(), root: 0, leaves: vec![None; nodes] }
    }

    /// Adds the node, or moves it.
    pub fn set(&mut self, position: Position<Key>, free: FreeCapacity) {
        if let Some(leaf) = self.leaves[position.node] {
            self.remove(leaf, position.node);
        }
        let mut id = self.root;
        while let block @ Block { is_leaf: false, .. } = &mut self.blocks[id] {
            let index = block.child_for(&position);
            block.capacities[index].include(&free);
            id = block.items[index];
        }
        let index = self.blocks[id].positions.partition_point(|other| *other <= position);
        self.insert(id, index, position.node, position, free);
    }

    fn insert(
        &mut self,
        id: BlockId,
        index: usize,
        item: usize,
        position: Position<Key>,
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

    fn note_owner(&mut self, id: BlockId, item: usize) {
        if self.blocks[id].is_leaf {
            self.leaves[item] = Some(id);
        } else {
            self.blocks[item].parent = Some(id);
        }
    }

    fn split(&mut self, id: BlockId) {
        if id == self.root {
            self.root = self.add_block(None, false);
            self.insert(self.root, 0, id, Position::default(), FreeCapacity::default());
        }
        let parent = self.blocks[id].parent.unwrap_or(self.root);
        let upper = self.add_block(Some(parent), self.blocks[id].is_leaf);
        let Ok([from, to]) = self.blocks.get_disjoint_mut([id, upper]) else { return };
        to.items.extend(from.items.drain(MOST_ENTRIES / 2..));
        to.positions.extend(from.positions.drain(MOST_ENTRIES / 2..));
        to.capacities.extend(from.capacities.drain(MOST_ENTRIES / 2..));
        for index in 0..to.items.len() {
            self.note_owner(upper, self.blocks[upper].items[index]);
        }
        let index = self.blocks[parent].index_of(id);
        self.blocks[parent].capacities[index] = self.blocks[id].capacity();
        let least = self.blocks[upper].positions[0];
        self.insert(parent, index + 1, upper, least, self.blocks[upper].capacity());
    }

    fn add_block(&mut self, parent: Option<BlockId>, is_leaf: bool) -> BlockId {
        let id = self.dropped.pop().unwrap_or(self.blocks.len());
        if id == self.blocks.len() {
            self.blocks.push(Block {
                items: Vec::with_capacity(MOST_ENTRIES + 1),
                positions: Vec::with_capacity(MOST_ENTRIES + 1),
                capacities: Vec::with_capacity(MOST_ENTRIES + 1),
                ..Block::default()
            });
        }
        self.blocks[id].parent = parent;
        self.blocks[id].is_leaf = is_leaf;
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
            let capacity = self.blocks[id].capacity();
            let above = &mut self.blocks[parent];
            let index = above.index_of(id);
            if above.capacities[index] == capacity {
                break;
            }
            above.capacities[index] = capacity;
            id = parent;
        }
    }

    /// The first node that `accept` takes, of those that may hold what is asked.
    pub fn find(
        &self,
        query: &Query,
        direction: Direction<Key>,
        budget: &SearchBudget,
        accept: &mut impl FnMut(usize) -> Result<bool>,
    ) -> Result<Option<usize>> {
        self.find_below(self.root, query, direction, budget, accept)
    }

    fn find_below(
        &self,
        id: BlockId,
        query: &Query,
        direction: Direction<Key>,
        budget: &SearchBudget,
        accept: &mut impl FnMut(usize) -> Result<bool>,
    ) -> Result<Option<usize>> {
        let block = &self.blocks[id];
        let count = block.items.len();
        budget.spend(count / 2)?;
        let mut indexes = match direction {
            Direction::Forwards | Direction::Backwards => 0..count,
            Direction::ForwardsAfter(last) if block.is_leaf => {
                block.positions.partition_point(|other| other <= last)..count
            }
            Direction::ForwardsAfter(last) => block.child_for(last)..count,
            Direction::BackwardsBefore(last) if block.is_leaf => {
                0..block.positions.partition_point(|other| other < last)
            }
            Direction::BackwardsBefore(last) => 0..block.child_for(last) + 1,
        };
        let is_forwards = matches!(direction, Direction::Forwards | Direction::ForwardsAfter(_));
        while let Some(index) = if is_forwards { indexes.next() } else { indexes.next_back() } {
            if !block.capacities[index].may_hold(query) {
                continue;
            }
            let item = block.items[index];
            let found = if block.is_leaf {
                accept(item)?.then_some(item)
            } else {
                self.find_below(item, query, direction, budget, accept)?
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}

impl<Key: Ord> Block<Key> {
    fn capacity(&self) -> FreeCapacity {
        let mut whole = FreeCapacity::default();
        for capacity in &self.capacities {
            whole.include(capacity);
        }
        whole
    }

    fn index_of(&self, item: usize) -> usize {
        self.items.iter().position(|&other| other == item).unwrap_or_default()
    }

    fn child_for(&self, position: &Position<Key>) -> usize {
        self.positions[1..].partition_point(|least| least <= position)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::Limits;
    use crate::call::{Call, Unsupervised};

    fn random_amounts(random: &mut StdRng) -> RoundedAmounts {
        let mut amounts = RoundedAmounts::default();
        amounts[0] = random.random_range(0..9) as f32;
        amounts[7] = random.random_range(0..9) as f32;
        amounts
    }

    #[test]
    fn a_search_offers_exactly_the_nodes_with_room_in_their_order() {
        let limits = Limits::default();
        let call = Call::new(&limits, &Unsupervised);
        for (seed, count) in [1, 17, 40, 600].into_iter().enumerate() {
            let mut random = StdRng::seed_from_u64(seed as u64);
            let mut index = NodeIndex::new(count);
            let mut nodes = vec![None; count];
            for turn in 0..4000_usize {
                // The nodes drift up and then down, which empties blocks at both ends.
                let drift = [turn / 50, 80 - turn / 50, usize::MAX][turn / 1500];
                let key = [drift, random.random_range(0..3)];
                let position = Position { key, node: random.random_range(0..count) };
                let free = random_amounts(&mut random);
                index.set(position, FreeCapacity::new(free, random.random(), 1));
                nodes[position.node] = Some((position, free));
                if turn % 20 != 0 {
                    continue;
                }

                let asked = random_amounts(&mut random);
                let has_room = |free: &RoundedAmounts| free[0] >= asked[0] && free[7] >= asked[7];
                let with_room = nodes.iter().flatten().filter(|(_, free)| has_room(free));
                let mut expected: Vec<_> = with_room.map(|&(position, _)| position).collect();
                expected.sort();
                let direction = match random.random_range(0..4) {
                    0 => Direction::Forwards,
                    1 => {
                        expected.reverse();
                        Direction::Backwards
                    }
                    2 => {
                        expected.retain(|other| *other < position);
                        expected.reverse();
                        Direction::BackwardsBefore(&position)
                    }
                    _ => {
                        expected.retain(|other| *other > position);
                        Direction::ForwardsAfter(&position)
                    }
                };
                let mut offered = Vec::new();
                let query = Query { amounts: asked, masks: [1; 2] };
                let found = index.find(&query, direction, &SearchBudget::new(&call), &mut |node| {
                    offered.push(node);
                    Ok(false)
                });
                assert_eq!(found, Ok(None));
                let expected: Vec<_> = expected.iter().map(|position| position.node).collect();
                assert_eq!(offered, expected, "{count} nodes, turn {turn}");
            }
        }
    }
}
