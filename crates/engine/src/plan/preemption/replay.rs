//! The order in which holders and takers would get a cluster that is handed out afresh.
//!
//! Given what has been charged, it is a total order that does not depend on what else waits. That
//! is why preemption ends, and why `Plan`'s own order, which depends on who is servable, cannot serve.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::holders::{Holder, HolderId, Loss};
use super::takers::Taker;
use crate::ledger::Ledger;
use crate::plan::node_search::fraction;
use crate::resources::Resources;
use crate::rules::Rules;
use crate::rules::calculator::ShareKey;
use crate::snapshot::{QueueId, ROOT};
use crate::tournament::Tournament;

/// One bit for each level of queues, the top level's first: set where a unit is beyond the guarantee.
pub type Beyond = u64;
pub const MOST_LEVELS: usize = Beyond::BITS as usize;

#[inline]
pub fn beyond(rules: &Rules, ledger: &Ledger, leaf: QueueId, asked: &Resources) -> Beyond {
    let levels = rules.within_guarantees(ledger, leaf, asked);
    levels.fold(0, |bits, (_, within)| {
        bits >> 1 | Beyond::from(within.is_none()) << (MOST_LEVELS - 1)
    })
}

/// In a leaf:
/// 1. within its guarantees, from the top down;
/// 2. larger priority;
/// 3. holders before takers;
/// 4. masters, then by node, the smallest first, so that those that are not safe share the large nodes;
/// 5. the last to make way; or among takers, the leaf's own order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    /// Charges only ever set more bits, so it is brought up to date when the entry comes first.
    beyond: Beyond,
    /// Criteria 2 to 5 as one number, which compares much faster. The unit's number is in the low bits.
    place: u128,
}

impl Entry {
    const IS_TAKER: u128 = 1 << 65;

    fn of_holder(id: HolderId, loss: Loss, node_rank: u32) -> u128 {
        let rest = u128::from(!loss.has_master) << 64 | u128::from(node_rank) << 32;
        u128::from(loss.priority.abs_diff(i32::MAX)) << 66 | rest | u128::from(!(id as u32))
    }

    fn of_taker(position: usize, taker: &Taker) -> u128 {
        u128::from(taker.priority.abs_diff(i32::MAX)) << 66 | Self::IS_TAKER | position as u128
    }

    fn turn(self) -> Turn {
        match self.place & Self::IS_TAKER {
            0 => Turn::Holder(!(self.place as u32) as HolderId),
            _ => Turn::Taker(self.place as u32 as usize),
        }
    }
}

pub enum Turn {
    Holder(HolderId),
    /// A position in the list of takers.
    Taker(usize),
}

pub struct Replay<'a> {
    rules: &'a Rules<'a>,
    holders: &'a [Holder<'a>],
    takers: &'a [Taker<'a>],
    /// Only its queues are kept up to date.
    charged: Ledger<'a>,
    /// All by queue.
    leaves: Vec<BTreeSet<Entry>>,
    firsts: Vec<Option<(QueueId, Beyond)>>,
    shares: Vec<ShareKey>,
    children: Vec<Tournament>,
    /// The leaf of the last turn, which may be out of its place.
    last_leaf: QueueId,
}

impl<'a> Replay<'a> {
    /// `fixed` has what can never be evicted.
    pub fn new(
        rules: &'a Rules<'a>,
        fixed: Ledger<'a>,
        holders: &'a [Holder<'a>],
        takers: &'a [Taker<'a>],
    ) -> Self {
        let queues = &rules.snapshot.queues;
        let node_ranks = node_ranks(rules);
        let mut leaves = vec![Vec::new(); queues.len()];
        let mut add = |leaf: QueueId, asked, place| {
            let beyond = beyond(rules, &fixed, leaf, asked);
            leaves[leaf].push(Entry { beyond, place });
        };
        for (id, holder @ Holder { leaf, held, loss, .. }) in holders.iter().enumerate() {
            let nodes = holder.members().filter_map(|member| member.allocation.node);
            let node = nodes.map(|node| node_ranks[node]).min().unwrap_or(u32::MAX);
            add(*leaf, held, Entry::of_holder(id, *loss, node));
        }
        for (position, taker) in takers.iter().enumerate() {
            add(taker.leaf, taker.asked, Entry::of_taker(position, taker));
        }
        let mut replay = Self {
            rules,
            holders,
            takers,
            charged: fixed,
            leaves: leaves.into_iter().map(BTreeSet::from_iter).collect(),
            firsts: vec![None; queues.len()],
            shares: vec![ShareKey::default(); queues.len()],
            children: queues.iter().map(|queue| Tournament::new(queue.children.len())).collect(),
            last_leaf: ROOT,
        };
        (1..queues.len()).rev().for_each(|queue| replay.reorder(queue));
        replay
    }

    pub fn next(&mut self) -> Option<Turn> {
        self.update_first(self.last_leaf);
        loop {
            self.rules.snapshot.path(self.last_leaf).for_each(|queue| self.reorder(queue));
            (self.last_leaf, _) = self.first_below(ROOT)?;
            if !self.update_first(self.last_leaf) {
                return Some(self.leaves[self.last_leaf].pop_first()?.turn());
            }
        }
    }

    /// For the unit of the last turn.
    pub fn charge(&mut self, amounts: &Resources) {
        self.charged.apply_to_queues(self.last_leaf, amounts);
    }

    /// The taker of the last turn has another container.
    pub fn repeat(&mut self, position: usize) {
        let place = Entry::of_taker(position, &self.takers[position]);
        self.leaves[self.last_leaf].insert(Entry { beyond: 0, place });
    }

    /// Returns whether the leaf's first entry was out of date.
    fn update_first(&mut self, leaf: QueueId) -> bool {
        let mut has_changed = false;
        while let Some(&first) = self.leaves[leaf].first() {
            let asked = match first.turn() {
                Turn::Holder(id) => &self.holders[id].held,
                Turn::Taker(position) => self.takers[position].asked,
            };
            let beyond = beyond(self.rules, &self.charged, leaf, asked);
            if beyond == first.beyond {
                break;
            }
            self.leaves[leaf].pop_first();
            self.leaves[leaf].insert(Entry { beyond, ..first });
            has_changed = true;
        }
        has_changed
    }

    fn first_below(&self, queue: QueueId) -> Option<(QueueId, Beyond)> {
        match self.children[queue].winner() {
            Some(child) => self.firsts[child],
            None => self.leaves[queue].first().map(|first| (queue, first.beyond)),
        }
    }

    /// Between queues of one parent:
    /// 1. its first unit is within the guarantees, from the top down to this level;
    /// 2. larger priority;
    /// 3. smaller share, by plain sums;
    /// 4. name.
    fn reorder(&mut self, id: QueueId) {
        let Rules { snapshot, calculator, .. } = self.rules;
        let queue = &snapshot.queues[id];
        self.firsts[id] = self.first_below(id);
        self.shares[id] = calculator.key(self.charged.held_by_queue(id).iter(), queue.weight);
        let key = |id: QueueId| {
            let beyond = self.firsts[id].map(|(_, beyond)| beyond >> (MOST_LEVELS - queue.depth));
            (beyond, Reverse(snapshot.queues[id].priority))
        };
        let compare = |a: QueueId, b: QueueId| {
            let by_share = || calculator.compare(&self.shares[a], &self.shares[b]);
            key(a).cmp(&key(b)).then_with(by_share).then(a.cmp(&b))
        };
        let slot = id - snapshot.queues[queue.parent].children.start;
        let item = key(id).0.map(|_| id);
        self.children[queue.parent].set(slot, item, compare);
    }
}

/// By node: its place by the sum of its shares of the cluster, and then by name.
fn node_ranks(rules: &Rules) -> Vec<u32> {
    let nodes = &rules.snapshot.nodes;
    let mut order: Vec<_> = (0..nodes.resources.len()).collect();
    order.sort_by_cached_key(|&node| {
        let shares = nodes.resources[node].capacity.iter();
        shares.map(|(id, amount)| fraction(amount, nodes.capacity.get(id))).sum::<u64>()
    });
    let mut ranks = vec![0; order.len()];
    (0..).zip(order).for_each(|(rank, node)| ranks[node] = rank);
    ranks
}
