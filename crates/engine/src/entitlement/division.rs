//! Hands out the emptied cluster in slices, each to the leaf that the queue order puts first.
//!
//! A slice is the leaf's fair part of what is left, so that it does not pass its entitlement,
//! and slices shrink as a limit comes near. Floats only size the slices: every amount is whole.

use super::demand::Demand;
use crate::call::{Call, SearchBudget};
use crate::error::Result;
use crate::ledger::{Account, Ledger};
use crate::resources::{ResourceId, Resources};
use crate::rules::Rules;
use crate::rules::queue_order::QueueOrder;
use crate::snapshot::{QueueId, ROOT};

struct Division<'a> {
    rules: &'a Rules<'a>,
    ledger: Ledger<'a>,
    order: QueueOrder<'a>,
    /// By leaf: its demands that are neither met nor at a limit. So many of the first are being served.
    open: Vec<(Vec<Demand>, usize)>,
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
    let (snapshot, count, budget) = (rules.snapshot, demands.len(), &SearchBudget::unlimited(call));
    let mut division = Division {
        rules,
        ledger: Ledger::of_empty_queues(snapshot),
        order: QueueOrder::new(rules, budget)?,
        open: snapshot.queues.iter().map(|_| (Vec::new(), 0)).collect(),
        askers: vec![0; snapshot.names.count()],
        has_tiers: snapshot
            .queues
            .iter()
            .any(|queue| queue.priority != 0 || !queue.guaranteed.is_zero()),
        parts: vec![1.0; snapshot.queues.len()],
        guaranteed_below: vec![Resources::default(); snapshot.queues.len()],
    };
    for demand in demands {
        demand.total.ids().for_each(|id| division.askers[id as usize] += 1);
        division.open[demand.leaf].0.push(demand);
    }
    for id in 0..snapshot.queues.len() {
        for above in snapshot.path(id).map(|below| snapshot.queues[below].parent) {
            division.guaranteed_below[above].combine(rules.guarantee(id), u64::saturating_add);
        }
    }
    division.review(ROOT)?;
    division.update(ROOT)?;

    // The smallest slice, as a fraction of a leaf's part. The more demands, the coarser it is.
    let precision = (count as f64 / 32_768.0).min(1.0 / 32.0);
    // After so many slices they grow, which bounds the work whatever the weights and priorities.
    // A slice costs as much as the tree is deep and the resources are many, so then there are fewer.
    let cost = snapshot.queues.last().map_or(0, |deepest| deepest.depth) * snapshot.names.count();
    let patience = (16 * (1024 + 16 * count) / cost.max(16)).max(count + 1);
    let (mut slices, mut next_weighing) = (0, 0);
    while let Some(leaf) = division.order.first_leaf() {
        if slices >= next_weighing {
            division.weigh();
            next_weighing = slices + snapshot.queues.len() / 2;
        }
        let least = ((1_u64 << (slices / patience).min(62)) - 1) as f64 / patience as f64;
        slices += division.open[leaf].0.len();
        let share = division.fair_slice(leaf).max(least).max(division.parts[leaf] * precision);
        division.serve(leaf, share)?;
    }
    Ok((0..snapshot.queues.len()).map(|id| division.ledger.held_by_queue(id).clone()).collect())
}

impl<'a> Division<'a> {
    /// Sets `parts`, among the queues that still have an open demand.
    fn weigh(&mut self) {
        let queues = &self.rules.snapshot.queues;
        let weight = |id: QueueId| {
            f64::from(queues[id].weight.max(1)) * f64::from(self.order.has_candidate(id))
        };
        for (id, queue) in queues.iter().enumerate() {
            let per_weight = self.parts[id] / queue.children.clone().map(weight).sum::<f64>();
            queue.children.clone().for_each(|child| self.parts[child] = per_weight * weight(child));
        }
    }

    /// Those of a queue and its ancestors that have a maximum or a guarantee, and then the root.
    fn bounded(&self, queue: QueueId) -> impl Iterator<Item = QueueId> + use<'a> {
        let rules = self.rules;
        let has_bound = |&id: &QueueId| {
            rules.has_guarantee(id) || !rules.snapshot.queues[id].maximum.is_empty()
        };
        rules.snapshot.path(queue).filter(has_bound).chain([ROOT])
    }

    /// What a queue may still take of what is asked, up to its maximum. The root's is the cluster.
    fn headroom(
        &self,
        queue: QueueId,
        asked: &Resources,
    ) -> impl Iterator<Item = (ResourceId, u64)> {
        let (snapshot, held) = (self.rules.snapshot, self.ledger.held_by_queue(queue));
        asked.ids().filter_map(move |id| match queue {
            ROOT => Some((id, snapshot.nodes.capacity.get(id) - held.get(id))),
            _ => Some((id, self.ledger.headroom(Account::Queue(queue), id)))
                .filter(|room| room.1 < u64::MAX),
        })
    }

    /// The same up to its own guarantee, if what is asked is within that.
    fn guaranteed_room(
        &self,
        queue: QueueId,
        asked: &Resources,
    ) -> Option<impl Iterator<Item = (ResourceId, u64)>> {
        self.rules.within_guarantee(&self.ledger, queue, asked, None)?;
        let (guarantee, held) = (self.rules.guarantee(queue), self.ledger.held_by_queue(queue));
        Some(
            guarantee
                .filter(|&(id, _)| asked.get(id) > 0)
                .map(|(id, all)| (id, all - held.get(id))),
        )
    }

    /// As a share of the cluster.
    fn fair_slice(&self, leaf: QueueId) -> f64 {
        let (rules, mut share, mut guaranteed_by) = (self.rules, f64::INFINITY, None);
        let Some(asked) = &self.order.asked[leaf] else { return 0.0 };
        if self.has_tiers || self.order.shares.is_hierarchical {
            // Who is first can then turn on a single grant, and a parent can take much before its
            // share moves. So the slices follow Plan's where they can.
            let containers =
                self.open[leaf].0.iter().map(|demand| demand.size / demand.pieces as f64);
            share = containers.fold(1.0 / 1024.0, f64::max);
        }
        for queue in self.bounded(leaf) {
            let mut part = self.parts[leaf] / self.parts[queue];
            // Within a guarantee, queues advance by the sizes of their guarantees and not by weight.
            if let Some(below) = guaranteed_by {
                let of_all = |(id, own)| own as f64 / self.guaranteed_below[queue].get(id) as f64;
                part = rules.guarantee(below).map(of_all).fold(part, f64::min);
            }
            let least = |share: f64, (id, room)| {
                share.min(part * room as f64 / rules.snapshot.nodes.capacity.get(id) as f64)
            };
            share = self.headroom(queue, asked).fold(share, least);
            if let Some(room) = self.guaranteed_room(queue, asked) {
                (share, guaranteed_by) = (room.fold(share, least), Some(queue));
            }
        }
        share
    }

    /// Splits a share of the cluster among the demands that the leaf is serving.
    fn serve(&mut self, leaf: QueueId, share: f64) -> Result<()> {
        let (mut demands, serving) = std::mem::take(&mut self.open[leaf]);
        let size: f64 = demands[..serving].iter().map(|demand| demand.size).sum();
        let mut highest_limit = None;
        for demand in &mut demands[..serving] {
            let mut progress = demand.progress_after(share / size, self.parts[leaf] / size);
            for queue in self.bounded(leaf) {
                let least = |most: u64, (id, room)| most.min(demand.progress_within(id, room));
                let mut most = self.headroom(queue, &demand.total).fold(u64::MAX, least);
                if let Some(room) = self.guaranteed_room(queue, &demand.one_of_each) {
                    most = most.min(room.fold(u64::MAX, least).max(demand.progress + 1));
                }
                if most < u64::MAX && most <= progress {
                    // A parent's id is smaller than its children's.
                    (progress, highest_limit) =
                        (most, highest_limit.into_iter().chain([queue]).min());
                }
            }
            self.ledger.apply_to_queues(leaf, &demand.advance_to(progress));
        }
        let is_any_met = demands.iter().any(Demand::is_met);
        self.open[leaf] = (demands, serving);
        // Where this leaf has come to a limit or a guarantee, others below that queue may have too.
        match highest_limit.or(is_any_met.then_some(leaf)) {
            Some(queue) => self.review(queue).and_then(|()| self.update(queue)),
            None => self.order.update(leaf, &self.ledger),
        }
    }

    /// Closes the demands below a queue that are met or at a limit. Of a leaf's others, those within
    /// a guarantee are served first.
    fn review(&mut self, queue: QueueId) -> Result<()> {
        let (rules, mut demands) = (self.rules, std::mem::take(&mut self.open[queue].0));
        for child in rules.snapshot.queues[queue].children.clone() {
            self.review(child)?;
            self.order.update_one(child, &self.ledger)?;
        }
        let is_closed = |demand: &mut Demand| {
            let stops = |(id, room)| demand.is_stopped_by(id, room);
            demand.is_met()
                || self.bounded(queue).any(|queue| self.headroom(queue, &demand.total).any(stops))
        };
        for closed in demands.extract_if(.., is_closed).collect::<Vec<_>>() {
            closed.total.ids().for_each(|id| self.askers[id as usize] -= 1);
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
        self.open[queue] = (demands, serving);
        Ok(())
    }

    fn update(&mut self, queue: QueueId) -> Result<()> {
        match self.order.shares.set_wanted(|id| self.askers[id as usize] > 0) {
            true => self.order.update_all(&self.ledger),
            false => self.order.update(queue, &self.ledger),
        }
    }
}
