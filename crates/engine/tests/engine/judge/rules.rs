//! "Who may be evicted". Throughout, `held` is what stays with all of the taker's victims gone, and
//! the taker not yet started. A victim that is moved stays.

use schedpolicy_api::*;

use super::{Amounts, Judge, Unit};

/// From this many evictions on, a taker only takes back its guarantee from borrowers.
pub const EVICTIONS_THAT_RESTRICT: u32 = 3;

/// What forbids a set of victims on every ground.
#[derive(Clone, Debug, PartialEq)]
pub enum Protection {
    NonPreemptible,
    MinRuntime,
    Budget(String),
    Master,
    TakersOwnGang,
}

impl Judge {
    pub fn holds(&self, held: &[&Unit], queue: usize) -> Amounts {
        let below = held.iter().filter(|unit| unit.path().contains(&queue));
        self.unlisted[queue] + below.map(|unit| unit.asks()).sum()
    }

    /// Rule 1.
    fn standing(&self, held: &[&Unit], queue: usize, unit: &Unit) -> Amounts {
        let is_minor =
            |other: &&&Unit| other.path() == unit.path() && other.priority() < unit.priority();
        self.holds(held, queue) - held.iter().filter(is_minor).map(|other| other.asks()).sum()
    }

    fn is_within(&self, queue: usize, used: Amounts, unit: &Unit) -> bool {
        let guarantee = self.guarantees[queue];
        let asked = unit.asks();
        let guaranteed = guarantee.least(asked);
        !guaranteed.is_empty()
            && guaranteed.resources().all(|at| used[at] + asked[at] <= guarantee[at])
    }

    /// On all that its queue at this depth holds. One that states no guarantee passes on its child's.
    fn is_within_at(&self, held: &[&Unit], depth: usize, unit: &Unit) -> bool {
        let stating =
            unit.path()[depth..].iter().find(|&&queue| !self.guarantees[queue].is_empty());
        stating.is_some_and(|&queue| self.is_within(queue, self.holds(held, queue), unit))
    }

    pub fn is_within_a_guarantee(&self, held: &[&Unit], unit: &Unit) -> bool {
        (0..unit.path().len()).any(|depth| self.is_within_at(held, depth, unit))
    }

    /// Rule 2.
    pub fn is_safe(&self, held: &[&Unit], taker: &Unit, victim: &Unit) -> bool {
        victim.path().iter().any(|&queue| {
            let is_within = |unit| self.is_within(queue, self.standing(held, queue, unit), unit);
            is_within(victim) && !(taker.path().contains(&queue) && is_within(taker))
        })
    }

    /// Rule 4: the resources in which the victim takes a queue under its guarantee.
    pub fn taken_under(&self, held: &[&Unit], taker: &Unit, victim: &Unit) -> Vec<usize> {
        let under = |&queue: &usize| {
            let standing = self.standing(held, queue, victim);
            victim.asks().resources().filter(move |&at| standing[at] < self.guarantees[queue][at])
        };
        victim.path()[taker.shared_depth(victim)..].iter().flat_map(under).collect()
    }

    /// Rule 3, whether or not the ground is enabled. For MOVE, the victim must also get new room.
    fn applies(&self, ground: Ground, held: &[&Unit], taker: &Unit, victim: &Unit) -> bool {
        if ground == Ground::Move {
            return self.is_within_a_guarantee(held, taker) && !victim.has_master();
        }
        if taker.path() == victim.path() {
            return ground == Ground::Priority && taker.priority() > victim.priority();
        }
        let depth = taker.shared_depth(victim);
        let own = taker.path()[depth];
        let other = victim.path()[depth];
        let share = |queue, amounts| self.share(amounts, self.queue(queue).weight);
        match ground {
            Ground::Guarantee => self.is_within_at(held, depth, taker),
            Ground::Priority => self.queue(own).priority > self.queue(other).priority,
            _ => {
                self.queue(own).priority >= self.queue(other).priority
                    && share(own, self.holds(held, own) + taker.asks())
                        <= share(other, self.standing(held, other, victim))
            }
        }
    }

    /// Rules 2 to 4, and what the taker's own fields allow.
    pub fn allows(&self, ground: Ground, held: &[&Unit], taker: &Unit, victim: &Unit) -> bool {
        let is_restricted = taker.times_evicted() >= EVICTIONS_THAT_RESTRICT;
        if taker.never_preempts()
            || (is_restricted && ground != Ground::Guarantee)
            || !self.grounds.contains(&ground)
            || !self.applies(ground, held, taker, victim)
        {
            return false;
        }
        let may_go_under = ground == Ground::Guarantee && !is_restricted;
        ground == Ground::Move
            || (!self.is_safe(held, taker, victim)
                && (may_go_under || self.taken_under(held, taker, victim).is_empty()))
    }

    /// On any ground but MOVE.
    pub fn may_evict(&self, held: &[&Unit], taker: &Unit, victim: &Unit) -> bool {
        let grounds = [Ground::Guarantee, Ground::Priority, Ground::Share];
        grounds.into_iter().any(|ground| self.allows(ground, held, taker, victim))
    }

    pub fn is_young(&self, container: &Container) -> bool {
        let age = |started: Timestamp| self.sent.now.unwrap().seconds - started.seconds;
        self.min_runtime_seconds > 0
            && container.started_at.is_some_and(|at| age(at) < self.min_runtime_seconds)
    }

    /// `earlier` are the victims of the round's other takers, which have spent from the budgets.
    pub fn protections(
        &self,
        held: &[&Unit],
        taker: &Unit,
        victims: &[&Unit],
        earlier: &[&Unit],
    ) -> Vec<Protection> {
        let listed = || victims.iter().flat_map(|victim| victim.listed());
        let leaves_others = |master: &&Unit| {
            let id = &master.first().application;
            let mut applications = self.sent.applications.iter();
            // What has not started may have been withdrawn with its master, and promised the same room again.
            let surely_stays = |other: &&&Unit| master.listed().chain(other.listed()).count() > 0;
            held.iter()
                .filter(surely_stays)
                .chain([&taker])
                .any(|other| other.first().application == *id)
                || applications.any(|a| a.id == *id && !Amounts::of(&a.allocated).is_empty())
        };

        let mut protections = Vec::new();
        if listed().any(|container| container.non_preemptible) {
            protections.push(Protection::NonPreemptible);
        }
        if listed().any(|container| self.is_young(container)) {
            protections.push(Protection::MinRuntime);
        }
        for budget in &self.sent.budgets {
            let all = listed().chain(earlier.iter().flat_map(|victim| victim.listed()));
            let spent = all.filter(|container| container.budgets.contains(&budget.name)).count();
            if spent > budget.evictions_allowed as usize {
                protections.push(Protection::Budget(budget.name.clone()));
            }
        }
        if victims.iter().filter(|victim| victim.has_master()).any(leaves_others) {
            protections.push(Protection::Master);
        }
        if victims.iter().any(|victim| taker.is_gang_of(victim.first())) {
            protections.push(Protection::TakersOwnGang);
        }
        protections
    }
}
