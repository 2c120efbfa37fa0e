//! Hands out the emptied cluster in slices, each to the leaf that the queue order puts first.
//!
//! A slice is the leaf's fair part of what is left, so that it does not pass its entitlement,
//! and slices shrink as a limit comes near. Floats only size the slices: every amount is whole.

use super::demand::Demand;
use crate::call::{Call, SearchBudget};
use crate::error::Result;
use crate::resources::{ResourceId, Resources};
use crate::rules::Rules;
use crate::rules::queue_order::QueueOrder;
use crate::snapshot::{QueueId, ROOT};
use crate::state::{Account, Ledger, View};

/// A leaf's demands that are neither met nor at a limit.
#[derive(Default)]
struct OpenDemands {
    demands: Vec<Demand>,
    /// So many of the first are being served.
    serving: usize,
}

struct Division<'a> {
    rules: &'a Rules<'a>,
    ledger: Ledger<'a>,
    order: QueueOrder<'a>,
    /// By queue: those of itself and its ancestors that have a maximum or a guarantee, and then the root.
    bounded: Vec<Vec<QueueId>>,
    /// By leaf.
    open: Vec<OpenDemands>,
    /// By resource: the open demands that ask for it.
    askers: Vec<usize>,
    /// Some queue has a guarantee or a priority.
    has_tiers: bool,
    /// By queue: its part of the cluster by weights alone.
    parts: Vec<f64>,
    /// By queue: the sum of the guarantees below it.
    guaranteed_below: Vec<Resources>,
}

/// By queue.
pub fn divide(rules: &Rules, demands: Vec<Demand>, call: &Call) -> Result<Vec<Resources>> {
    let snapshot = rules.snapshot;
    let count = demands.len();
    let budget = &SearchBudget::unlimited(call);
    let mut division = Division::new(rules, demands, budget)?;
    division.review(ROOT)?;
    division.update(ROOT)?;

    // The smallest slice, as a fraction of a leaf's part. The more demands, the coarser it is.
    let precision = (count as f64 / 32_768.0).min(1.0 / 32.0);
    // After so many slices they grow, which bounds the work whatever the weights and priorities.
    // A slice costs as much as the tree is deep and the resources are many, so then there are fewer.
    let cost = snapshot.queues.last().map_or(0, |deepest| deepest.depth) * snapshot.names.count();
    let patience = (16 * (1024 + 16 * count) / cost.max(16)).max(count + 1);
    let mut slices = 0;
    let mut next_weighing = 0;
    while let Some(leaf) = division.order.first_leaf() {
        if slices >= next_weighing {
            division.weigh();
            next_weighing = slices + snapshot.queues.len() / 2;
        }
        let least = ((1_u64 << (slices / patience).min(62)) - 1) as f64 / patience as f64;
        slices += division.open[leaf].demands.len();
        let share = division.fair_slice(leaf).max(least).max(division.parts[leaf] * precision);
        division.serve(leaf, share)?;
    }
    Ok((0..snapshot.queues.len()).map(|id| division.ledger.held_by_queue(id).clone()).collect())
}

impl<'a> Division<'a> {
    fn new(
        rules: &'a Rules<'a>,
        demands: Vec<Demand>,
        budget: &'a SearchBudget<'a>,
    ) -> Result<Self> {
        let snapshot = rules.snapshot;
        let queues = &snapshot.queues;
        let has_bound = |&id: &QueueId| rules.has_guarantee(id) || !queues[id].maximum.is_empty();
        let bounded = |queue| snapshot.path(queue).filter(has_bound).chain([ROOT]).collect();
        let mut division = Self {
            bounded: (0..queues.len()).map(bounded).collect(),
            rules,
            ledger: Ledger::of_empty_queues(snapshot),
            order: QueueOrder::new(rules, budget)?,
            open: queues.iter().map(|_| OpenDemands::default()).collect(),
            askers: vec![0; snapshot.names.count()],
            has_tiers: queues
                .iter()
                .any(|queue| queue.priority != 0 || !queue.guaranteed.is_zero()),
            parts: vec![1.0; queues.len()],
            guaranteed_below: vec![Resources::default(); queues.len()],
        };
        for demand in demands {
            for id in demand.total.ids() {
                division.askers[id as usize] += 1;
            }
            division.open[demand.leaf].demands.push(demand);
        }
        for id in 0..queues.len() {
            for above in snapshot.path(id).map(|below| queues[below].parent) {
                division.guaranteed_below[above].combine(rules.guarantee(id), u64::saturating_add);
            }
        }
        Ok(division)
    }

    /// Sets `parts`, among the queues that still have an open demand.
    fn weigh(&mut self) {
        let queues = &self.rules.snapshot.queues;
        let weight = |id: QueueId| {
            f64::from(queues[id].weight.max(1)) * f64::from(self.order.has_candidate(id))
        };
        for (id, queue) in queues.iter().enumerate() {
            let per_weight = self.parts[id] / queue.children.clone().map(weight).sum::<f64>();
            for child in queue.children.clone() {
                self.parts[child] = per_weight * weight(child);
            }
        }
    }

    /// What a queue may still take of what is asked, up to its maximum. The root's is the cluster.
    fn headroom(
        &self,
        queue: QueueId,
        asked: &Resources,
    ) -> impl Iterator<Item = (ResourceId, u64)> {
        let capacity = &self.rules.snapshot.nodes.capacity;
        let held = self.ledger.held_by_queue(queue);
        let room = move |id| match queue {
            ROOT => capacity.get(id) - held.get(id),
            _ => self.ledger.headroom(View::Now, Account::Queue(queue), id),
        };
        asked.ids().map(move |id| (id, room(id))).filter(|&(_, room)| room < u64::MAX)
    }

    /// The same up to its own guarantee, if what is asked is within that.
    fn guaranteed_room(
        &self,
        queue: QueueId,
        asked: &Resources,
    ) -> Option<impl Iterator<Item = (ResourceId, u64)>> {
        self.rules.within_guarantee(&self.ledger, queue, asked, None)?;
        let held = self.ledger.held_by_queue(queue);
        let guarantee = self.rules.guarantee(queue).filter(|&(id, _)| asked.get(id) > 0);
        Some(guarantee.map(|(id, guaranteed)| (id, guaranteed - held.get(id))))
    }

    /// As a share of the cluster.
    fn fair_slice(&self, leaf: QueueId) -> f64 {
        let Some(asked) = &self.order.asked[leaf] else { return 0.0 };
        let rules = self.rules;
        let mut share = f64::INFINITY;
        if self.has_tiers || self.order.shares.is_hierarchical {
            // Who is first can then turn on a single grant, and a parent can take much before its
            // share moves. So the slices follow Plan's where they can.
            let containers = self.open[leaf].demands.iter().map(|demand| demand.piece_size);
            share = containers.fold(1.0 / 1024.0, f64::max);
        }
        // The last queue on the way up whose guarantee has room for what is asked.
        let mut guaranteed_by = None;
        for &queue in &self.bounded[leaf] {
            let mut part = self.parts[leaf] / self.parts[queue];
            // Within a guarantee, queues advance by the sizes of their guarantees and not by weight.
            if let Some(below) = guaranteed_by {
                for (id, own) in rules.guarantee(below) {
                    part = part.min(own as f64 / self.guaranteed_below[queue].get(id) as f64);
                }
            }
            let part_of =
                |id, room: u64| part * room as f64 / rules.snapshot.nodes.capacity.get(id) as f64;
            for (id, room) in self.headroom(queue, asked) {
                share = share.min(part_of(id, room));
            }
            if let Some(rooms) = self.guaranteed_room(queue, asked) {
                for (id, room) in rooms {
                    share = share.min(part_of(id, room));
                }
                guaranteed_by = Some(queue);
            }
        }
        share
    }

    /// How far a demand can go before it comes to a queue's maximum, or to the end of its guarantee.
    fn furthest_progress(&self, queue: QueueId, demand: &Demand) -> Option<u64> {
        let mut furthest = u64::MAX;
        for (id, room) in self.headroom(queue, &demand.total) {
            furthest = furthest.min(demand.progress_within(id, room));
        }
        if let Some(rooms) = self.guaranteed_room(queue, &demand.one_of_each) {
            for (id, room) in rooms {
                furthest = furthest.min(demand.progress_within(id, room).max(demand.progress + 1));
            }
        }
        (furthest < u64::MAX).then_some(furthest)
    }

    /// Splits a share of the cluster among the demands that the leaf is serving.
    fn serve(&mut self, leaf: QueueId, share: f64) -> Result<()> {
        let serving = self.open[leaf].serving;
        let size: f64 = self.open[leaf].demands[..serving].iter().map(|demand| demand.size).sum();
        let mut highest_limit: Option<QueueId> = None;
        for index in 0..serving {
            let demand = &self.open[leaf].demands[index];
            let mut progress = demand.progress_after(share / size, self.parts[leaf] / size);
            for &queue in &self.bounded[leaf] {
                if let Some(furthest) = self.furthest_progress(queue, demand)
                    && furthest <= progress
                {
                    progress = furthest;
                    // A parent's id is smaller than its children's.
                    highest_limit = Some(highest_limit.map_or(queue, |other| other.min(queue)));
                }
            }
            let added = self.open[leaf].demands[index].advance_to(progress);
            self.ledger.apply_to_queues(leaf, &added);
        }
        let is_any_met = self.open[leaf].demands.iter().any(Demand::is_met);
        // Where this leaf has come to a limit or a guarantee, others below that queue may have too.
        match highest_limit.or(is_any_met.then_some(leaf)) {
            Some(queue) => {
                self.review(queue)?;
                self.update(queue)
            }
            None => self.order.update(leaf, &self.ledger),
        }
    }

    /// Closes the demands below a queue that are met or at a limit. Of a leaf's others, those within
    /// a guarantee are served first.
    fn review(&mut self, queue: QueueId) -> Result<()> {
        let rules = self.rules;
        for child in rules.snapshot.queues[queue].children.clone() {
            self.review(child)?;
            self.order.update_one(child, &self.ledger)?;
        }
        let mut demands = std::mem::take(&mut self.open[queue].demands);
        let closed: Vec<_> = demands.extract_if(.., |demand| self.is_closed(demand)).collect();
        for id in closed.iter().flat_map(|demand| demand.total.ids()) {
            self.askers[id as usize] -= 1;
        }
        let is_beyond = |demand: &Demand| {
            rules
                .within_guarantees(&self.ledger, queue, &demand.one_of_each)
                .all(|(_, within)| within.is_none())
        };
        let mut serving = demands.len();
        if serving > 1 && rules.snapshot.path(queue).any(|queue| rules.has_guarantee(queue)) {
            demands.sort_by_key(is_beyond);
            serving = demands.partition_point(|demand| is_beyond(demand) == is_beyond(&demands[0]));
        }
        let asked = demands[..serving].iter().flat_map(|demand| demand.one_of_each.iter());
        self.order.asked[queue] = (serving > 0).then(|| asked.collect());
        self.order.shares.servable[queue] = serving > 0;
        self.open[queue] = OpenDemands { demands, serving };
        Ok(())
    }

    /// Whether a demand is met, or at a limit.
    fn is_closed(&self, demand: &Demand) -> bool {
        let is_stopped_at = |queue| {
            self.headroom(queue, &demand.total).any(|(id, room)| demand.is_stopped_by(id, room))
        };
        demand.is_met() || self.bounded[demand.leaf].iter().copied().any(is_stopped_at)
    }

    fn update(&mut self, queue: QueueId) -> Result<()> {
        let are_all_stale = self.order.shares.set_wanted(|id| self.askers[id as usize] > 0);
        match are_all_stale {
            true => self.order.update_all(&self.ledger),
            false => self.order.update(queue, &self.ledger),
        }
    }
}
