//! Each queue's share: a plain sum, or for a parent under Dominant that of hierarchical DRF
//! (Bhattacharya et al., SoCC 2013), which scales its servable children down to one level.
//!
//! Amounts carry 64 fractional bits. What is added as it is stays exact. What is scaled is rounded
//! down as a share of the cluster, never as an amount, so that no unit is special.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included};

use super::Rules;
use super::calculator::{CalculatorKind, Fraction, ShareKey, product};
use crate::call::SearchBudget;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::resources::ResourceId;
use crate::snapshot::QueueId;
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

#[derive(Clone)]
struct Holding {
    share: ShareKey<u128>,
    /// By resource.
    parts: Vec<Part>,
    /// Its weighted dominant share, while it is servable.
    level: Option<Fraction>,
}

/// The sum of a parent's children. A change to one costs time logarithmic in their number.
struct ScaledSum {
    /// By resource. `amount` has only what is not scaled.
    parts: Vec<Part>,
    /// Servable children above this are scaled down to it.
    level: Fraction,
    servable: BTreeSet<(Fraction, QueueId)>,
    /// The servable child whose level that should be.
    lowest: Tournament,
}

fn count_in(
    sum: &mut [Part],
    child: &Holding,
    level: Fraction,
    change: impl Fn(u128, u128) -> u128,
) {
    let is_scaled = child.level.is_some_and(|own| own > level);
    for (sum, part) in sum.iter_mut().zip(&child.parts) {
        sum.amount = change(sum.amount, if is_scaled { part.covered } else { part.amount });
        sum.covered = change(sum.covered, part.covered);
        sum.per_level = change(sum.per_level, if is_scaled { part.per_level } else { 0 });
    }
}

pub struct QueueShares<'a> {
    rules: &'a Rules<'a>,
    budget: &'a SearchBudget<'a>,
    /// By queue.
    holdings: Vec<Holding>,
    /// By queue, for those whose share follows hierarchical DRF.
    sums: Vec<Option<ScaledSum>>,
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
        let mut sums: Vec<Option<ScaledSum>> = vec![None];
        let scales =
            rules.calculator.kind == CalculatorKind::Dominant && !rules.calculator.empty_cluster;
        for queue in &queues[1..] {
            // An only child's share is compared with nothing, unless its parent's is.
            let matters = queues[queue.parent].children.len() > 1 || sums[queue.parent].is_some();
            sums.push((scales && matters && !queue.is_leaf()).then(|| ScaledSum {
                parts: parts.clone(),
                level: Fraction::ZERO,
                servable: BTreeSet::new(),
                lowest: Tournament::new(queue.children.len()),
            }));
        }
        Ok(Self {
            rules,
            budget,
            holdings: vec![
                Holding { share: ShareKey::default(), parts, level: None };
                queues.len()
            ],
            is_hierarchical: sums.iter().any(Option::is_some),
            sums,
            servable: vec![false; queues.len()],
            counts: vec![true; resources],
        })
    }

    /// In units of 2^-[`FRACTION_BITS`].
    #[inline]
    pub fn of(&self, queue: QueueId) -> &ShareKey<u128> {
        &self.holdings[queue].share
    }

    /// Takes the resources that servable candidates ask for. Returns whether all shares are now stale.
    pub fn set_wanted(&mut self, is_wanted: impl Fn(ResourceId) -> bool) -> bool {
        let ids = 0..self.counts.len() as ResourceId;
        // On a cluster where nothing can be served, leaving everything out would order by name alone.
        let leaves_out = self.is_hierarchical
            && ids.clone().any(|id| is_wanted(id) && self.rules.calculator.divisor(id) != 0);
        let counts = ids.map(|id| !leaves_out || is_wanted(id)).collect();
        std::mem::replace(&mut self.counts, counts) != self.counts
    }

    /// Its children must be up to date.
    pub fn refresh(&mut self, id: QueueId, ledger: &Ledger) -> Result<()> {
        let (Rules { snapshot, calculator, .. }, holdings) = (self.rules, &mut self.holdings);
        let (queue, parent) = (&snapshot.queues[id], &snapshot.queues[snapshot.queues[id].parent]);
        let mut steps = 4 + self.counts.len();
        if let Some(siblings) = &mut self.sums[queue.parent] {
            count_in(&mut siblings.parts, &holdings[id], siblings.level, u128::wrapping_sub);
            holdings[id].level.map(|level| siblings.servable.remove(&(level, id)));
        }
        if let Some(sum) = &mut self.sums[id] {
            steps *= 1 + sum.move_level(holdings);
        }

        let (holding, sum, has_guarantee) =
            (&mut holdings[id], &self.sums[id], self.rules.has_guarantee(id));
        for (resource, part) in (0..).zip(&mut holding.parts) {
            let used = u128::from(ledger.held_by_queue(id).get(resource)) << FRACTION_BITS;
            part.covered = match sum {
                Some(sum) if !has_guarantee => sum.parts[resource as usize].covered,
                _ => used.min(u128::from(queue.guaranteed.get(resource)) << FRACTION_BITS),
            };
            let scaled = |sum: &ScaledSum| sum.amount(resource, calculator.divisor(resource));
            part.amount = sum.as_ref().map_or(used, scaled).max(part.covered);
        }
        let amounts = (0..).zip(&holding.parts).map(|(id, part)| (id, part.amount));
        let counts =
            |&(id, _): &(ResourceId, u128)| !parent.has_grandchildren || self.counts[id as usize];
        holding.share = calculator.key(amounts.filter(counts), queue.weight);

        let is_servable = sum.as_ref().map_or(self.servable[id], |sum| !sum.servable.is_empty());
        if let Some(siblings) = &mut self.sums[queue.parent] {
            holding.level = is_servable.then(|| holding.measure(self.rules));
            count_in(&mut siblings.parts, holding, siblings.level, u128::wrapping_add);
            siblings.servable.extend(holding.level.map(|level| (level, id)));
            let key = |id: QueueId| {
                (
                    Reverse(snapshot.queues[id].priority),
                    holdings[id].share.weight == 0,
                    holdings[id].level,
                )
            };
            let slot = id - parent.children.start;
            siblings.lowest.set(slot, is_servable.then_some(id), |a, b| key(a).cmp(&key(b)));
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
                rest => ((product(rest, divisor(dominant_id)) << FRACTION_BITS)
                    / product(dominant, divisor(id)))
                .as_u128(),
            };
            part.per_level = of_dominant * u128::from(self.share.weight.max(1));
        }
        Fraction(dominant, rules.calculator.denominator(dominant_id, self.share.weight))
    }
}

impl ScaledSum {
    /// Returns how many children pass from scaled to unscaled, or back.
    fn move_level(&mut self, holdings: &[Holding]) -> usize {
        let old = self.level;
        self.level = self.lowest.winner().and_then(|child| holdings[child].level).unwrap_or(old);
        if self.level == old {
            return 0;
        }
        let [low, high] =
            [old.min(self.level), old.max(self.level)].map(|level| (level, QueueId::MAX));
        let passed = self.servable.range((Excluded(low), Included(high))).map(|&(_, child)| {
            count_in(&mut self.parts, &holdings[child], old, u128::wrapping_sub);
            count_in(&mut self.parts, &holdings[child], self.level, u128::wrapping_add);
        });
        passed.count()
    }

    fn amount(&self, resource: ResourceId, capacity: u64) -> u128 {
        let (Part { amount, per_level, .. }, Fraction(level, denominator)) =
            (self.parts[resource as usize], self.level);
        if per_level == 0 {
            return amount;
        }
        let share = (product(per_level, level) >> FRACTION_BITS) / denominator;
        amount.saturating_add(share.as_u128() * u128::from(capacity))
    }
}
