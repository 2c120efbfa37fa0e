//! Who may be evicted. The numbers are those of the rules in `docs/over-time.md`.

use schedpolicy_api::Ground;

use super::obstacle::Obstacle;
use super::settings::Settings;
use super::taker::{Parting, Restriction, Taker};
use super::victims::Victim;
use crate::resources::{ResourceId, Resources};
use crate::rules::Rules;
use crate::snapshot::QueueId;
use crate::state::{LessUrgent, Transaction};

/// The taker must not have been charged yet.
#[derive(Clone, Copy)]
pub struct Judge<'j> {
    pub rules: &'j Rules<'j>,
    pub settings: &'j Settings,
    pub taker: &'j Taker<'j>,
    pub transaction: &'j Transaction<'j>,
    /// Until then, a victim is not safe on account of what further victims could change.
    pub has_all_victims: bool,
}

#[derive(Clone, Copy)]
pub struct Judgement {
    pub ground: Ground,
    /// It takes a queue under its guarantee in a resource that the taker lacks.
    pub goes_under: bool,
}

/// 1. What a victim's queues hold without it, and without the less urgent work of its leaf.
pub struct Standing<'s> {
    rules: &'s Rules<'s>,
    transaction: &'s Transaction<'s>,
    victim: &'s Victim,
    less_urgent: LessUrgent<'s>,
    is_in_place: bool,
}

impl<'s> Standing<'s> {
    pub fn of(rules: &'s Rules<'s>, transaction: &'s Transaction<'s>, victim: &'s Victim) -> Self {
        let less_urgent = transaction.standings().less_urgent(victim.leaf, victim.urgency);
        Self {
            rules,
            transaction,
            victim,
            less_urgent,
            is_in_place: victim.is_in_place(transaction),
        }
    }

    fn amount(&self, queue: QueueId, resource: ResourceId) -> u64 {
        let held = self.transaction.ledger().held_by_queue(queue).get(resource);
        let own = if self.is_in_place { self.victim.held.get(resource) } else { 0 };
        held.saturating_sub(self.less_urgent.get(resource)).saturating_sub(own)
    }

    pub fn is_within(&self, queue: QueueId) -> bool {
        let used = |resource| self.amount(queue, resource);
        self.rules.has_guarantee(queue)
            && self.rules.within_stated_guarantee(queue, used, &self.victim.held).is_some()
    }

    /// The resources that the victim uses, and in which the queue is below its guarantee.
    fn under(&self, queue: QueueId) -> impl Iterator<Item = ResourceId> {
        let is_under = move |&(resource, guaranteed): &(ResourceId, u64)| {
            self.victim.held.get(resource) > 0 && self.amount(queue, resource) < guaranteed
        };
        self.rules.guarantee(queue).filter(is_under).map(|(resource, _)| resource)
    }
}

impl Judge<'_> {
    /// Judges a victim as if it were gone, with the others that have gone. `lacked` names what the
    /// taker lacks.
    pub fn for_evicting(&self, victim: &Victim, lacked: &Resources) -> Result<Judgement, Obstacle> {
        let Self { rules, taker, .. } = *self;
        let parting = taker.parting_from(rules, victim.leaf);
        let standing = Standing::of(rules, self.transaction, victim);

        // 3. It needs a ground.
        let ground = self.ground(victim, parting, &standing).ok_or(Obstacle::NoGround)?;

        // 2. Within a guarantee it is safe, unless the taker is within the same one.
        let own_queues = rules.snapshot.queues[victim.leaf].depth - parting.shared_levels;
        let own_queues = rules.snapshot.path(victim.leaf).take(own_queues);
        if own_queues.clone().any(|queue| standing.is_within(queue)) {
            return Err(Obstacle::Guaranteed);
        }
        for (level, &queue) in taker.path[..parting.shared_levels].iter().enumerate() {
            if standing.is_within(queue)
                && !self.is_within_at_standing(level)
                && !self.may_come_within(level)
            {
                return Err(Obstacle::Guaranteed);
            }
        }

        // 4. Only GUARANTEE may take a queue under its guarantee.
        let may_go_under = ground == Ground::Guarantee && taker.restriction == Restriction::None;
        let mut goes_under = false;
        for resource in own_queues.flat_map(|queue| standing.under(queue)) {
            if !may_go_under {
                return Err(Obstacle::Guaranteed);
            }
            goes_under |= lacked.get(resource) > 0;
        }
        Ok(Judgement { ground, goes_under })
    }

    /// The first that applies of GUARANTEE, PRIORITY and SHARE.
    fn ground(&self, victim: &Victim, parting: Parting, standing: &Standing) -> Option<Ground> {
        let Self { rules, settings, taker, .. } = *self;
        let may_use = |ground| taker.may_use(settings, ground);
        let Some(branch) = parting.branch else {
            let outranks =
                may_use(Ground::Priority) && taker.urgency.priority > victim.urgency.priority;
            return outranks.then_some(Ground::Priority);
        };
        let own = taker.path[parting.shared_levels];
        let queues = &rules.snapshot.queues;
        if may_use(Ground::Guarantee) && self.is_within(parting.shared_levels) {
            Some(Ground::Guarantee)
        } else if may_use(Ground::Priority) && queues[own].priority > queues[branch].priority {
            Some(Ground::Priority)
        } else if may_use(Ground::Share)
            && queues[own].priority >= queues[branch].priority
            && self.has_no_larger_share(own, branch, standing)
        {
            Some(Ground::Share)
        } else {
            None
        }
    }

    fn has_no_larger_share(&self, own: QueueId, branch: QueueId, standing: &Standing) -> bool {
        let Rules { snapshot, calculator, .. } = self.rules;
        let ledger = self.transaction.ledger();
        let mut with_taker = ledger.held_by_queue(own).clone();
        with_taker.add(self.taker.unit.asked);
        let of_victim =
            ledger.held_by_queue(branch).ids().map(|id| (id, standing.amount(branch, id)));
        let own = calculator.key(with_taker.iter(), snapshot.queues[own].weight);
        let other = calculator.key(of_victim, snapshot.queues[branch].weight);
        calculator.compare(&own, &other).is_le()
    }

    /// For a victim against which the taker has no ground: whether it could gain one by evicting closer
    /// relatives, which may bring it within a guarantee or below a share.
    pub fn may_gain_a_ground(&self, victim: &Victim) -> bool {
        let Self { rules, settings, taker, .. } = *self;
        let parting = taker.parting_from(rules, victim.leaf);
        let has_closer_queues = parting.shared_levels + 1 < taker.path.len();
        let gains_by_own_work = taker.outranks_own_work
            && (taker.within_at_standing.any() || settings.allows(Ground::Share));
        parting.branch.is_some()
            && (has_closer_queues || gains_by_own_work)
            && !Standing::of(rules, self.transaction, victim).is_within(victim.leaf)
    }

    /// Whether the taker is within the guarantee of any of its queues, as MOVE requires.
    pub fn may_move(&self) -> bool {
        let Self { rules, taker, transaction, .. } = *self;
        taker.within.any() || taker.within_now(rules, transaction).any()
    }

    /// Whether more victims from the queues beside its own could bring the taker within an ancestor's
    /// guarantee.
    fn may_come_within(&self, level: usize) -> bool {
        let Taker { path, unit, .. } = self.taker;
        !self.has_all_victims
            && level + 1 < path.len()
            && self.rules.within_stated_guarantee(path[level], |_| 0, unit.asked).is_some()
    }

    /// Victims only ever bring a taker within, so what held at its turn needs no second look.
    fn is_within(&self, level: usize) -> bool {
        let Self { rules, taker, transaction, .. } = *self;
        taker.within.has(level) || taker.within_now(rules, transaction).has(level)
    }

    fn is_within_at_standing(&self, level: usize) -> bool {
        let Self { rules, taker, transaction, .. } = *self;
        taker.within_at_standing.has(level)
            || taker.within_at_standing_now(rules, transaction).has(level)
    }
}
