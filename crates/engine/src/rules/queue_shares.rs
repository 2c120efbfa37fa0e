//! Each queue's share: a plain sum, or for a parent under Dominant that of hierarchical DRF
//! (Bhattacharya et al., SoCC 2013), which scales its servable children down to one level.
//!
//! Amounts carry 64 fractional bits. What is added as it is stays exact. What is scaled is rounded
//! down as a share of the cluster, never as an amount, so that no unit is special.

use std::cmp::Ordering;

use super::Rules;
use super::calculator::{CalculatorKind, Fraction, ShareKey, Term, product};
use crate::call::SearchBudget;
use crate::error::Result;
use crate::resources::{ResourceId, Resources};
use crate::snapshot::{Queue, QueueId};
use crate::state::Ledger;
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
        let queues = &rules.snapshot.queues;
        let resources = rules.snapshot.names.count();
        budget.call.reserve(queues.len() * resources * BYTES_PER_QUEUE_RESOURCE)?;
        let scales =
            rules.calculator.kind == CalculatorKind::Dominant && !rules.calculator.empty_cluster;
        // The root has neither.
        let mut sums = vec![None];
        let mut holdings = vec![Holding::default()];
        for queue in &queues[1..] {
            let counts_in_sum = sums[queue.parent].is_some();
            // An only child's share is compared with nothing, unless its parent's is.
            let is_compared = queues[queue.parent].children.len() > 1 || counts_in_sum;
            let has_sum = scales && is_compared && !queue.is_leaf();
            sums.push(has_sum.then(|| Box::new(ScaledSum::new(queue, resources))));
            let part_count = if has_sum || counts_in_sum { resources } else { 0 };
            holdings.push(Holding {
                parts: vec![Part::default(); part_count],
                priority: queue.priority,
                ..Holding::default()
            });
        }
        Ok(Self {
            rules,
            budget,
            holdings,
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
        let mut is_stale = false;
        for id in ids {
            let counts = !leaves_out || is_wanted(id);
            is_stale |= self.counts[id as usize] != counts;
            self.counts[id as usize] = counts;
        }
        is_stale
    }

    /// Works out a queue's share. Its children must be up to date.
    pub fn refresh(&mut self, id: QueueId, ledger: &Ledger) -> Result<()> {
        let calculator = &self.rules.calculator;
        let queues = &self.rules.snapshot.queues;
        let queue = &queues[id];
        let held = ledger.held_by_queue(id);
        let all_count = !queues[queue.parent].has_grandchildren;
        let counts =
            |&(resource, _): &(ResourceId, u128)| all_count || self.counts[resource as usize];
        let mut steps = 4 + self.counts.len();
        if self.holdings[id].parts.is_empty() {
            let amounts = held.iter().map(|(resource, amount)| (resource, fixed_point(amount)));
            calculator.set_key(&mut self.holdings[id].share, amounts.filter(counts), queue.weight);
            return self.budget.spend(steps);
        }

        // 1. Take it out of its parent's sum.
        if let Some(siblings) = &mut self.sums[queue.parent] {
            siblings.count(&self.holdings[id], u128::wrapping_sub);
        }
        // 2. Work out what it holds.
        if let Some(sum) = &mut self.sums[id] {
            let passed = sum.move_level(&mut self.holdings);
            steps *= 1 + passed;
        }
        let sum = self.sums[id].as_deref();
        let holding = &mut self.holdings[id];
        holding.set_amounts(self.rules, id, held, sum);
        let amounts = (0..).zip(holding.parts.iter().map(|part| part.amount));
        calculator.set_key(&mut holding.share, amounts.filter(counts), queue.weight);
        // 3. Put it back.
        let is_servable = sum.map_or(self.servable[id], |sum| sum.lowest.winner().is_some());
        if let Some(siblings) = &mut self.sums[queue.parent] {
            holding.level = None;
            if is_servable {
                holding.set_level(self.rules);
            }
            holding.is_scaled = holding.level.is_some_and(|own| own > siblings.level);
            siblings.add(id, &self.holdings);
            let compare =
                |a: QueueId, b: QueueId| self.holdings[a].compare_as_lowest(&self.holdings[b]);
            siblings.lowest.set(id - siblings.first_child, is_servable.then_some(id), compare);
        }
        self.budget.spend(steps)
    }
}

fn fixed_point(amount: u64) -> u128 {
    u128::from(amount) << FRACTION_BITS
}

impl Holding {
    /// Sets each part's `amount` and `covered`, from the sum of the queue's children if it has one.
    fn set_amounts(
        &mut self,
        rules: &Rules,
        queue: QueueId,
        held: &Resources,
        sum: Option<&ScaledSum>,
    ) {
        let guaranteed = &rules.snapshot.queues[queue].guaranteed;
        let has_guarantee = rules.has_guarantee(queue);
        for (resource, part) in (0..).zip(&mut self.parts) {
            let used = held.get(resource);
            part.covered = match sum {
                Some(sum) if !has_guarantee => sum.parts[resource as usize].covered,
                _ => fixed_point(used.min(guaranteed.get(resource))),
            };
            part.amount = match sum {
                Some(sum) => {
                    sum.amount(resource, rules.calculator.divisor(resource)).max(part.covered)
                }
                None => fixed_point(used),
            };
        }
    }

    /// Sets `level` and each part's `per_level`, from `share`.
    fn set_level(&mut self, rules: &Rules) {
        for part in &mut self.parts {
            part.per_level = 0;
        }
        let Some(&dominant) = self.share.terms.first() else {
            self.level = Some(Fraction::ZERO);
            return;
        };
        let divisor = |resource| u128::from(rules.calculator.divisor(resource));
        for &Term { resource, amount } in &self.share.terms {
            let part = &mut self.parts[resource as usize];
            let uncovered = amount - part.covered;
            let of_dominant = if resource == dominant.resource && uncovered == dominant.amount {
                fixed_point(1)
            } else {
                let numerator = product(uncovered, divisor(dominant.resource)) << FRACTION_BITS;
                (numerator / product(dominant.amount, divisor(resource))).as_u128()
            };
            part.per_level = of_dominant * u128::from(self.share.weight.max(1));
        }
        self.level = Some(rules.calculator.share(dominant, self.share.weight));
    }

    /// Which of two servable siblings sets the level:
    /// 1. larger priority;
    /// 2. a positive weight;
    /// 3. the lower level.
    fn compare_as_lowest(&self, other: &Self) -> Ordering {
        (other.priority.cmp(&self.priority))
            .then_with(|| (self.share.weight == 0).cmp(&(other.share.weight == 0)))
            .then_with(|| self.compare_levels(other))
    }

    /// Both must be servable.
    #[inline(always)]
    fn compare_levels(&self, other: &Self) -> Ordering {
        self.share
            .compare_if_far_apart(&other.share)
            .unwrap_or_else(|| self.level.cmp(&other.level))
    }
}

impl ScaledSum {
    fn new(parent: &Queue, resources: usize) -> Self {
        Self {
            first_child: parent.children.start,
            parts: vec![Part::default(); resources],
            level: Fraction::ZERO,
            lowest: Tournament::new(parent.children.len()),
            lowest_scaled: Tournament::new(parent.children.len()),
            highest_unscaled: Tournament::new(parent.children.len()),
        }
    }

    /// Adds a child's parts to the sum, or subtracts them.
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
        let child = &holdings[id];
        let slot = id - self.first_child;
        self.count(child, u128::wrapping_add);
        let by_level = |a: QueueId, b: QueueId| holdings[a].compare_levels(&holdings[b]);
        let is_unscaled = child.level.is_some() && !child.is_scaled;
        self.lowest_scaled.set(slot, child.is_scaled.then_some(id), by_level);
        self.highest_unscaled.set(slot, is_unscaled.then_some(id), |a, b| by_level(b, a));
    }

    /// Moves the level to that of the lowest child. Returns how many children pass from scaled to unscaled, or back.
    fn move_level(&mut self, holdings: &mut [Holding]) -> usize {
        let Some(level) = self.lowest.winner().and_then(|child| holdings[child].level) else {
            return 0;
        };
        let has_risen = level > self.level;
        self.level = level;
        let mut passed = 0;
        while let Some(id) =
            if has_risen { self.lowest_scaled.winner() } else { self.highest_unscaled.winner() }
            && holdings[id].is_scaled != (holdings[id].level > Some(level))
        {
            self.count(&holdings[id], u128::wrapping_sub);
            holdings[id].is_scaled = !holdings[id].is_scaled;
            self.add(id, holdings);
            passed += 1;
        }
        passed
    }

    fn amount(&self, resource: ResourceId, capacity: u64) -> u128 {
        let Part { amount, per_level, .. } = self.parts[resource as usize];
        if per_level == 0 {
            return amount;
        }
        let Fraction { numerator, denominator } = self.level;
        let share = ((product(per_level, numerator) >> FRACTION_BITS) / denominator).as_u128();
        amount.saturating_add(share * u128::from(capacity))
    }
}
