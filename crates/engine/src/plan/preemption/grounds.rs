//! What justifies an eviction. It is judged on real usage, with the victims gone and the taker not
//! yet charged, between the two queues at which their paths part.

use schedpolicy_api::Ground;

use super::Settings;
use super::holders::Holder;
use super::takers::Taker;
use crate::ledger::Ledger;
use crate::resources::Resources;
use crate::rules::Rules;
use crate::snapshot::QueueId;

#[derive(Clone, Copy)]
pub struct Grounds<'a> {
    pub rules: &'a Rules<'a>,
    pub settings: &'a Settings,
    pub taker: &'a Taker<'a>,
}

impl Grounds<'_> {
    /// The first that applies of GUARANTEE, PRIORITY and SHARE.
    pub fn for_evicting(&self, ledger: &Ledger, victim: &Holder) -> Option<Ground> {
        let Self { rules, settings, taker } = *self;
        if victim.leaf == taker.leaf {
            let is_outranked = taker.priority > victim.loss.priority;
            return (settings.allows(Ground::Priority) && is_outranked).then_some(Ground::Priority);
        }
        let (queues, (own, other)) = (&rules.snapshot.queues, self.where_they_part(victim));
        let levels = 1 + queues[victim.leaf].depth - queues[other].depth;
        let mut below = rules.within_guarantees(ledger, victim.leaf, &victim.held).take(levels);
        if below.any(|(_, within)| within.is_some()) {
            return None;
        }
        let share = |queue: QueueId, more: &Resources| {
            let mut held = ledger.held_by_queue(queue).clone();
            held.add(more);
            rules.calculator.key(held.iter(), queues[queue].weight)
        };
        let applies = |ground: &Ground| match ground {
            Ground::Guarantee => self.is_within(ledger, own),
            Ground::Priority => queues[own].priority > queues[other].priority,
            _ => {
                let (own, other) = (share(own, taker.asked), share(other, &Resources::default()));
                rules.calculator.compare(&own, &other).is_le()
            }
        };
        let all = [Ground::Guarantee, Ground::Priority, Ground::Share];
        all.into_iter().filter(|&ground| settings.allows(ground)).find(applies)
    }

    pub fn for_moving(&self, ledger: &Ledger, victim: &Holder) -> bool {
        self.is_within(ledger, self.where_they_part(victim).0) && victim.can_move()
    }

    /// Whether the ground is enabled, and the taker is within the guarantee of any of its queues.
    pub fn is_owed_on(&self, ground: Ground, ledger: &Ledger) -> bool {
        let mut levels = self.rules.within_guarantees(ledger, self.taker.leaf, self.taker.asked);
        self.settings.allows(ground) && levels.any(|(_, within)| within.is_some())
    }

    fn is_within(&self, ledger: &Ledger, queue: QueueId) -> bool {
        let mut levels = self.rules.within_guarantees(ledger, self.taker.leaf, self.taker.asked);
        levels.any(|(level, within)| level == queue && within.is_some())
    }

    /// The taker's and the victim's queues below their common ancestor, or their common leaf.
    fn where_they_part(&self, victim: &Holder) -> (QueueId, QueueId) {
        let (queues, mut own, mut other) =
            (&self.rules.snapshot.queues, self.taker.leaf, victim.leaf);
        // Queues are numbered level by level, so the larger number is never the ancestor.
        while queues[own].parent != queues[other].parent {
            let deeper = if own > other { &mut own } else { &mut other };
            *deeper = queues[*deeper].parent;
        }
        (own, other)
    }
}
