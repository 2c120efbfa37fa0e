//! Each queue's share: a plain sum, or for a parent under Dominant that of hierarchical DRF
//! (Bhattacharya et al., SoCC 2013), which scales its servable children down to one level.
//!
//! Amounts carry 64 fractional bits. What is added as it is stays exact. What is scaled is rounded
//! down as a share of the cluster, never as an amount, so that no unit is special.

use std::cmp::Reverse;

use super::Rules;
use super::calculator::{CalculatorKind, Fraction, ShareKey, product};
use crate::call::SearchBudget;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::resources::ResourceId;
use crate::snapshot::{Queue, QueueId};
use crate::tournament::Tournament;

pub const FRACTION_BITS: u32 = 64;

/// One resource of one queue, in all the forms in which it is kept.
const BYTES_PER_QUEUE_RESOURCE: usize = 240;

/// One resource of a queue, or of all its children together.
#[derive(Clone, Copy, Default)]
struct Part {
    amount: u128,
    /// How much of `amount` guarantees cover. That is never scaled.
    covered: u128,
    /// The share that the rest would come to at a level of 1.
    per_level: u128,
}

#[derive(Default)]
struct Holding {
    share: ShareKey<u128>,
    /// By resource. Empty if it neither has a scaled sum nor counts in one.
    parts: Vec<Part>,
    /// Its weighted dominant share, while it is servable.
    level: Option<Fraction>,
    /// That is above the level of its parent's sum.
    is_scaled: bool,
    priority: i32,
}

/// The sum of a parent's children. A change to one costs time logarithmic in their number.
struct ScaledSum {
    first_child: QueueId,
    /// By resource. `amount` has only what is not scaled.
    parts: Vec<Part>,
    /// Servable children above this are scaled down to it.
    level: Fraction,
    /// The servable child whose level that should be.
    lowest: Tournament,
    /// The servable children that the level passes first when it rises, and when it falls.
    lowest_scaled: Tournament,
    highest_unscaled: Tournament,
}

pub struct QueueShares<'a> {
    rules: &'a Rules<'a>,
    budget: &'a SearchBudget<'a>,
    /// By queue.
    holdings: Vec<Holding>,
    /// By queue, for those whose share follows hierarchical DRF.
    sums: Vec<Option<Box<ScaledSum>>>,
    /// By leaf: one of its candidates can be granted now.
    pub servable: Vec<bool>,
    /// By resource: it counts among siblings of which one is a parent.
    counts: Vec<bool>,
    /// Whether any share depends on what is servable.
    pub is_hierarchical: bool,
}

impl<'a> QueueShares<'a> {
    /// Nothing is servable yet, and no share is known until it is refreshed.
    pub fn new(rules: &'a Rules<'a>, budget: &'a SearchBudget<'a>) -> Result<Self> {
        let (queues, resources) = (&rules.snapshot.queues, rules.snapshot.names.count());
        budget.call.reserve(queues.len() * resources * BYTES_PER_QUEUE_RESOURCE)?;
        let parts = vec![Part::default(); resources];
        let mut sums: Vec<Option<Box<ScaledSum>>> = vec![None];
        let scales =
            rules.calculator.kind == CalculatorKind::Dominant && !rules.calculator.empty_cluster;
        for queue in &queues[1..] {
            // An only child's share is compared with nothing, unless its parent's is.
            let matters = queues[queue.parent].children.len() > 1 || sums[queue.parent].is_some();
            sums.push((scales && matters && !queue.is_leaf()).then(|| {
                Box::new(ScaledSum {
                    first_child: queue.children.start,
                    parts: parts.clone(),
                    level: Fraction::ZERO,
                    lowest: Tournament::new(queue.children.len()),
                    lowest_scaled: Tournament::new(queue.children.len()),
                    highest_unscaled: Tournament::new(queue.children.len()),
                })
            }));
        }
        let holding = |(id, queue): (QueueId, &Queue)| {
            let has_parts = sums[id].is_some() || sums[queue.parent].is_some();
            Holding {
                parts: if has_parts { parts.clone() } else { Vec::new() },
                priority: queue.priority,
                ..Holding::default()
            }
        };
        Ok(Self {
            rules,
            budget,
            holdings: queues.iter().enumerate().map(holding).collect(),
            is_hierarchical: sums.iter().any(Option::is_some),
            sums,
            servable: vec![false; queues.len()],
            counts: vec![true; resources],
        })
    }

    /// In units of 2^-[`FRACTION_BITS`].
    pub fn of(&self, queue: QueueId) -> &ShareKey<u128> {
        &self.holdings[queue].share
    }

    /// Takes the resources that servable candidates ask for. Returns whether all shares are now stale.
    pub fn set_wanted(&mut self, is_wanted: impl Fn(ResourceId) -> bool) -> bool {
        let ids = 0..self.counts.len() as ResourceId;
        // On a cluster where nothing can be served, leaving everything out would order by name alone.
        let leaves_out = self.is_hierarchical
            && ids.clone().any(|id| is_wanted(id) && self.rules.calculator.divisor(id) != 0);
        ids.zip(&mut self.counts).fold(false, |is_stale, (id, counts)| {
            is_stale | (std::mem::replace(counts, !leaves_out || is_wanted(id)) != *counts)
        })
    }

    /// Its children must be up to date.
    pub fn refresh(&mut self, id: QueueId, ledger: &Ledger) -> Result<()> {
        let (Rules { snapshot, calculator, .. }, holdings) = (self.rules, &mut self.holdings);
        let (queue, parent) = (&snapshot.queues[id], &snapshot.queues[snapshot.queues[id].parent]);
        let mut steps = 4 + self.counts.len();
        let (held, fixed_point) =
            (ledger.held_by_queue(id), |amount: u64| u128::from(amount) << FRACTION_BITS);
        let counts =
            |&(id, _): &(ResourceId, u128)| !parent.has_grandchildren || self.counts[id as usize];
        if holdings[id].parts.is_empty() {
            let amounts = held.iter().map(|(id, amount)| (id, fixed_point(amount)));
            calculator.set_key(&mut holdings[id].share, amounts.filter(counts), queue.weight);
            return self.budget.spend(steps);
        }
        if let Some(siblings) = &mut self.sums[queue.parent] {
            siblings.count(&holdings[id], u128::wrapping_sub);
        }
        if let Some(sum) = &mut self.sums[id] {
            steps *= 1 + sum.move_level(holdings);
        }

        let (holding, sum, has_guarantee) =
            (&mut holdings[id], &self.sums[id], self.rules.has_guarantee(id));
        for (resource, part) in (0..).zip(&mut holding.parts) {
            let used = held.get(resource);
            part.covered = match sum {
                Some(sum) if !has_guarantee => sum.parts[resource as usize].covered,
                _ => fixed_point(used.min(queue.guaranteed.get(resource))),
            };
            part.amount = match sum {
                Some(sum) => sum.amount(resource, calculator.divisor(resource)).max(part.covered),
                None => fixed_point(used),
            };
        }
        let amounts = (0..).zip(&holding.parts).map(|(id, part)| (id, part.amount));
        calculator.set_key(&mut holding.share, amounts.filter(counts), queue.weight);

        let is_servable =
            sum.as_ref().map_or(self.servable[id], |sum| sum.lowest.winner().is_some());
        if let Some(siblings) = &mut self.sums[queue.parent] {
            holding.level = is_servable.then(|| holding.measure(self.rules));
            holding.is_scaled = holding.level.is_some_and(|own| own > siblings.level);
            let item = is_servable.then_some(id);
            siblings.add(id, holdings);
            let key = |id: QueueId| {
                let Holding { share, level, priority, .. } = &holdings[id];
                (Reverse(priority), share.weight == 0, level)
            };
            siblings.lowest.set(id - siblings.first_child, item, |a, b| key(a).cmp(&key(b)));
        }
        self.budget.spend(steps)
    }
}

impl Holding {
    /// Sets each `per_level`, and returns the level.
    fn measure(&mut self, rules: &Rules) -> Fraction {
        self.parts.iter_mut().for_each(|part| part.per_level = 0);
        let Some(&(dominant_id, dominant)) = self.share.terms.first() else {
            return Fraction::ZERO;
        };
        let divisor = |id| u128::from(rules.calculator.divisor(id));
        for &(id, amount) in &self.share.terms {
            let part = &mut self.parts[id as usize];
            let of_dominant = match amount - part.covered {
                rest if (id, rest) == (dominant_id, dominant) => 1 << FRACTION_BITS,
                rest => {
                    let numerator = product(rest, divisor(dominant_id)) << FRACTION_BITS;
                    (numerator / product(dominant, divisor(id))).as_u128()
                }
            };
            part.per_level = of_dominant * u128::from(self.share.weight.max(1));
        }
        Fraction(dominant, rules.calculator.denominator(dominant_id, self.share.weight))
    }
}

impl ScaledSum {
    fn count(&mut self, child: &Holding, change: impl Fn(u128, u128) -> u128) {
        for (sum, part) in self.parts.iter_mut().zip(&child.parts) {
            sum.covered = change(sum.covered, part.covered);
            if child.is_scaled {
                sum.amount = change(sum.amount, part.covered);
                sum.per_level = change(sum.per_level, part.per_level);
            } else {
                sum.amount = change(sum.amount, part.amount);
            }
        }
    }

    /// Counts a child in, and puts it on its side of the level.
    fn add(&mut self, id: QueueId, holdings: &[Holding]) {
        let (child, slot) = (&holdings[id], id - self.first_child);
        self.count(child, u128::wrapping_add);
        let by_level = |a: QueueId, b: QueueId| holdings[a].level.cmp(&holdings[b].level);
        let is_unscaled = child.level.is_some() && !child.is_scaled;
        self.lowest_scaled.set(slot, child.is_scaled.then_some(id), by_level);
        self.highest_unscaled.set(slot, is_unscaled.then_some(id), |a, b| by_level(b, a));
    }

    /// Returns how many children pass from scaled to unscaled, or back.
    fn move_level(&mut self, holdings: &mut [Holding]) -> usize {
        let Some(level) = self.lowest.winner().and_then(|child| holdings[child].level) else {
            return 0;
        };
        let (has_risen, mut passed) = (level > std::mem::replace(&mut self.level, level), 0);
        while let Some(id) =
            if has_risen { self.lowest_scaled.winner() } else { self.highest_unscaled.winner() }
            && holdings[id].is_scaled != (holdings[id].level > Some(level))
        {
            self.count(&holdings[id], u128::wrapping_sub);
            holdings[id].is_scaled ^= true;
            self.add(id, holdings);
            passed += 1;
        }
        passed
    }

    fn amount(&self, resource: ResourceId, capacity: u64) -> u128 {
        let (Part { amount, per_level, .. }, Fraction(level, denominator)) =
            (self.parts[resource as usize], self.level);
        if per_level == 0 {
            return amount;
        }
        let share = ((product(per_level, level) >> FRACTION_BITS) / denominator).as_u128();
        amount.saturating_add(share * u128::from(capacity))
    }
}
