//! A unit that waits for room, as it stands at its turn.

use schedpolicy_api::Ground;
use smallvec::SmallVec;

use super::obstacle::OFTEN;
use super::settings::Settings;
use crate::constraints::Demand;
use crate::plan::round::Round;
use crate::resources::ResourceId;
use crate::rules::Rules;
use crate::snapshot::{ApplicationId, CandidateId, QueueId};
use crate::state::{Transaction, Urgency};

/// A gang counts as its most restricted member.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Restriction {
    None,
    OftenEvicted,
    NeverPreempts,
}

/// One bit for each queue on a path, the top one's first.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Levels(u64);

impl Levels {
    pub fn any(self) -> bool {
        self.0 != 0
    }

    pub fn has(self, level: usize) -> bool {
        self.0 >> level & 1 == 1
    }
}

pub struct Taker<'a> {
    /// Of a gang, the member whose turn it is.
    pub id: CandidateId,
    pub unit: Demand<'a>,
    pub application: ApplicationId,
    pub leaf: QueueId,
    /// From the top down to its leaf.
    pub path: SmallVec<[QueueId; 4]>,
    pub urgency: Urgency,
    pub restriction: Restriction,
    /// Its leaf holds less urgent work, and it may evict that.
    pub outranks_own_work: bool,
    /// Where it is within the guarantee: on all that the queue holds, and at its own standing.
    pub within: Levels,
    pub within_at_standing: Levels,
}

impl<'a> Taker<'a> {
    pub fn new(round: &Round<'a>, settings: &Settings, id: CandidateId) -> Self {
        let Round { rules, units, .. } = *round;
        let unit = units.of(id);
        let leaf = rules.leaf_of(id);
        let urgency = round.transaction.standings().urgency_of(id);
        let less_urgent = round.transaction.standings().less_urgent(leaf, urgency);
        let restrictions = unit.containers.chunk_by(|a, b| a == b).map(|same| {
            let member = rules.candidate(same[0]);
            match member.never_preempts {
                true => Restriction::NeverPreempts,
                false if member.times_evicted >= OFTEN => Restriction::OftenEvicted,
                false => Restriction::None,
            }
        });
        let mut path: SmallVec<_> = rules.snapshot.path(leaf).collect();
        path.reverse();
        let mut taker = Self {
            id,
            unit,
            application: rules.candidate(id).application,
            leaf,
            path,
            urgency,
            restriction: restrictions.max().unwrap_or(Restriction::None),
            outranks_own_work: false,
            within: Levels::default(),
            within_at_standing: Levels::default(),
        };
        taker.outranks_own_work =
            taker.may_use(settings, Ground::Priority) && !less_urgent.is_zero();
        taker.within = taker.within_now(rules, &round.transaction);
        taker.within_at_standing = taker.within_at_standing_now(rules, &round.transaction);
        taker
    }

    pub fn may_use(&self, settings: &Settings, ground: Ground) -> bool {
        settings.allows(ground)
            && match self.restriction {
                Restriction::None => true,
                Restriction::OftenEvicted => ground == Ground::Guarantee,
                Restriction::NeverPreempts => false,
            }
    }

    /// Within some guarantee, if need be once its own less urgent work has made way.
    pub fn is_owed(&self) -> bool {
        self.within.any() || (self.outranks_own_work && self.within_at_standing.any())
    }

    /// [`Self::within`], with the victims so far gone.
    pub fn within_now(&self, rules: &Rules, transaction: &Transaction) -> Levels {
        self.within_using(rules, |queue, id| transaction.ledger().held_by_queue(queue).get(id))
    }

    /// Likewise [`Self::within_at_standing`].
    pub fn within_at_standing_now(&self, rules: &Rules, transaction: &Transaction) -> Levels {
        let less_urgent = transaction.standings().less_urgent(self.leaf, self.urgency);
        self.within_using(rules, |queue, id| {
            transaction.ledger().held_by_queue(queue).get(id).saturating_sub(less_urgent.get(id))
        })
    }

    /// A queue that states no guarantee passes on its child's.
    pub fn within_using(&self, rules: &Rules, used: impl Fn(QueueId, ResourceId) -> u64) -> Levels {
        let mut levels = Levels::default();
        let mut is_within = false;
        for (level, &queue) in self.path.iter().enumerate().rev() {
            if rules.has_guarantee(queue) {
                let used = |id| used(queue, id);
                is_within = rules.within_stated_guarantee(queue, used, self.unit.asked).is_some();
            }
            levels.0 |= u64::from(is_within) << level;
        }
        levels
    }

    /// How many queues hold both it and a leaf, and the first on that leaf's path that does not.
    pub fn parting_from(&self, rules: &Rules, leaf: QueueId) -> Parting {
        let mut branch = None;
        for queue in rules.snapshot.path(leaf) {
            let depth = rules.snapshot.queues[queue].depth;
            if self.path.get(depth - 1) == Some(&queue) {
                return Parting { shared_levels: depth, branch };
            }
            branch = Some(queue);
        }
        Parting { shared_levels: 0, branch }
    }
}

#[derive(Clone, Copy)]
pub struct Parting {
    pub shared_levels: usize,
    /// None in the taker's own leaf.
    pub branch: Option<QueueId>,
}
