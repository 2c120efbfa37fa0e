//! What evicting some victims costs. `docs/over-time.md` has the criteria under the same numbers.

use std::cmp::{Ordering, Reverse};

use super::Victim;
use crate::fraction::fraction;
use crate::plan::preempt::taker::Parting;
use crate::resources::Resources;
use crate::rules::Rules;
use crate::snapshot::{ApplicationId, QueueId};
use crate::state::Ledger;

/// The smaller is better, in the order of the fields.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss {
    pub tier: Tier,
    /// 4.
    pub(super) urgency: u32,
    /// 5. The largest share of the cluster that is lost.
    pub(super) size: u64,
    pub(super) tie: TieBreak,
}

/// The criteria for which a search goes through the whole cluster.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    /// 1.
    has_master: bool,
    /// 2.
    pub goes_under: bool,
    /// 3. How many queues hold both the victim and the taker.
    kinship: u8,
}

impl Tier {
    pub fn of_kinship(shared_levels: usize) -> Self {
        Self { kinship: shared_levels as u8, ..Self::default() }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TieBreak {
    /// 6.
    pub branch_excess: Reverse<u64>,
    pub leaf_excess: Reverse<u64>,
    /// 7.
    pub application_share: Reverse<u64>,
    /// 8.
    is_tied: bool,
    /// 9.
    times_evicted: u32,
    /// 10. In nanoseconds, and then by id.
    started: Reverse<i64>,
    entry: Reverse<u32>,
}

impl Loss {
    /// Like `cmp`, but of those that lose no more than is `needed`, the larger comes first.
    pub fn compare_for(&self, needed: u64, other: &Self) -> Ordering {
        let by_size = || match (self.size, other.size) {
            (own, others) if own.min(others) > 0 && own.max(others) <= needed => others.cmp(&own),
            (own, others) => own.cmp(&others),
        };
        (self.tier.cmp(&other.tier))
            .then(self.urgency.cmp(&other.urgency))
            .then_with(by_size)
            .then_with(|| self.tie.cmp(&other.tie))
    }

    /// Of one victim, leaving aside how far over its queues and its application are.
    pub(super) fn of(victim: &Victim) -> Self {
        Self {
            tier: Tier { has_master: victim.has_master && victim.has_started, ..Tier::default() },
            urgency: victim.smaller_priorities,
            size: victim.size,
            tie: TieBreak {
                is_tied: victim.is_tied,
                times_evicted: victim.times_evicted,
                started: Reverse(victim.started.clamp(i64::MIN.into(), i64::MAX.into()) as i64),
                entry: Reverse(victim.members[0].entry as u32),
                ..TieBreak::default()
            },
        }
    }
}

/// The loss of a set of victims. It is as bad as its worst, except that resources are summed.
#[derive(Clone, Default)]
pub struct Tally {
    loss: Option<Loss>,
    /// Shares are rounded, so they are taken of the sum.
    lost: Resources,
}

impl Tally {
    pub fn add(&mut self, rules: &Rules, victim: &Victim, own: Loss) {
        if victim.has_started {
            self.lost.add(&victim.held);
        }
        let Some(loss) = &mut self.loss else {
            self.loss = Some(own);
            return;
        };
        loss.tier.has_master |= own.tier.has_master;
        loss.tier.kinship = loss.tier.kinship.max(own.tier.kinship);
        loss.urgency = loss.urgency.max(own.urgency);
        loss.size = size_in_shares(rules, &self.lost);
        loss.tie = loss.tie.max(own.tie);
    }

    pub fn note_going_under(&mut self) {
        self.loss.get_or_insert_default().tier.goes_under = true;
    }

    pub fn loss(&self) -> Loss {
        self.loss.unwrap_or_default()
    }
}

/// The largest share of the cluster, among the shared resources that it has.
pub fn size_in_shares(rules: &Rules, amounts: &Resources) -> u64 {
    let snapshot = rules.snapshot;
    let shares = amounts.iter().filter_map(|(id, amount)| {
        let capacity = snapshot.nodes.capacity.get(id);
        (capacity > 0 && snapshot.names.shared[id as usize]).then(|| fraction(amount, capacity))
    });
    shares.max().unwrap_or(0)
}

/// How far over each queue and each application is, for its weight.
pub struct Excess {
    /// By queue: its own, or else the sum of those that it passes on.
    guarantees: Vec<Resources>,
    pub(super) queues: Vec<u64>,
    pub(super) applications: Vec<u64>,
}

impl Excess {
    pub fn new(rules: &Rules, ledger: &Ledger) -> Self {
        let snapshot = rules.snapshot;
        let mut guarantees = vec![Resources::default(); snapshot.queues.len()];
        for (id, queue) in snapshot.queues.iter().enumerate().skip(1).rev() {
            if rules.has_guarantee(id) {
                guarantees[id] = rules.guarantee(id).collect();
            }
            let passed_on = guarantees[id].clone();
            guarantees[queue.parent].add(&passed_on);
        }
        let mut excess = Self { guarantees, queues: Vec::new(), applications: Vec::new() };
        excess.queues =
            (0..snapshot.queues.len()).map(|id| excess.of_queue(rules, ledger, id)).collect();
        let applications = 0..snapshot.applications.len();
        excess.applications = applications.map(|id| of_application(rules, ledger, id)).collect();
        excess
    }

    /// The application has come to hold more or less.
    pub fn update(&mut self, rules: &Rules, ledger: &Ledger, id: ApplicationId) {
        self.applications[id] = of_application(rules, ledger, id);
        for queue in rules.snapshot.path(rules.snapshot.applications[id].queue) {
            self.queues[queue] = self.of_queue(rules, ledger, queue);
        }
    }

    fn of_queue(&self, rules: &Rules, ledger: &Ledger, id: QueueId) -> u64 {
        let borrowed = ledger.held_by_queue(id).minus(&self.guarantees[id]);
        for_weight(dominant_share(rules, &borrowed), rules.snapshot.queues[id].weight)
    }

    pub fn loss_of(&self, victim: &Victim, parting: Parting) -> Loss {
        let mut loss = Loss::of(victim);
        if victim.has_started {
            loss.tier.kinship = parting.shared_levels as u8;
        }
        loss.tie.branch_excess = Reverse(self.queues[parting.branch.unwrap_or(victim.leaf)]);
        loss.tie.leaf_excess = Reverse(self.queues[victim.leaf]);
        loss.tie.application_share = Reverse(self.applications[victim.application]);
        loss
    }
}

fn of_application(rules: &Rules, ledger: &Ledger, id: ApplicationId) -> u64 {
    let share = dominant_share(rules, ledger.held_by_application(id));
    for_weight(share, rules.snapshot.applications[id].weight)
}

/// Among the resources that the calculator compares.
fn dominant_share(rules: &Rules, held: &Resources) -> u64 {
    let compared = held.iter().filter(|&(id, _)| rules.calculator.divisor(id) != 0);
    compared.map(|(id, amount)| fraction(amount, rules.calculator.divisor(id))).max().unwrap_or(0)
}

/// At weight 0, any share counts for more than every share at a positive weight.
fn for_weight(share: u64, weight: u32) -> u64 {
    match weight {
        0 if share > 0 => share + fraction(1, 1),
        _ => share / u64::from(weight.max(1)),
    }
}
