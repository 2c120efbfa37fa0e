//! Costly searches, remembered so that like takers do not repeat them.
//!
//! Grounds nearly always weaken as a pass goes on. Where one has not, the next pass finds out.

use std::collections::hash_map::Entry;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use schedpolicy_api::Ground;

use crate::error::Result;
use crate::plan::preempt::obstacle::Obstacle;
use crate::plan::preempt::settings::Settings;
use crate::plan::preempt::taker::{Levels, Restriction, Taker};
use crate::plan::preempt::victims::Tier;
use crate::plan::round::Round;
use crate::resources::Resources;
use crate::snapshot::{CandidateId, NodeId, QueueId};
use crate::state::Account;

/// Cheaper searches than these are simply repeated.
const FEWEST_LOOKS: usize = 256;
const FEWEST_NODES: usize = 8;
const MOST_PER_REACH: usize = 64;

/// Takers of one reach may evict the same victims, and have the same limits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reach {
    /// Its leaf, or that leaf's parent where it makes no difference which sibling it is in.
    queue: QueueId,
    queue_priority: i32,
    /// Its own, where its leaf has less urgent work.
    priority: Option<i32>,
    within: Levels,
    within_at_standing: Levels,
    restriction: Restriction,
    may_use_reserved_room: bool,
    has_master: bool,
    last_limit: Option<Account>,
}

impl Reach {
    pub fn of(
        round: &Round,
        settings: &Settings,
        taker: &Taker,
        leaf_has_borrowers: bool,
        may_use_reserved_room: bool,
    ) -> Self {
        let Taker {
            id: _,
            application: _,
            path: _,
            unit,
            leaf,
            urgency,
            restriction,
            outranks_own_work,
            within,
            within_at_standing,
        } = *taker;
        let queue = &round.rules.snapshot.queues[leaf];
        let last_limit = round.constraints.limits_of(round.transaction.ledger(), unit).last();
        let leaf_matters = leaf_has_borrowers
            || outranks_own_work
            || last_limit.is_some()
            || settings.allows(Ground::Share);
        Self {
            queue: if leaf_matters { leaf } else { queue.parent },
            queue_priority: queue.priority,
            priority: outranks_own_work.then_some(urgency.priority),
            within,
            within_at_standing,
            restriction,
            may_use_reserved_room,
            has_master: unit.has_master,
            last_limit,
        }
    }
}

/// So many containers of one candidate's class.
#[derive(Clone, Copy)]
struct Size {
    id: CandidateId,
    containers: usize,
}

impl Size {
    /// None for a unit that others cannot be compared with.
    fn of(round: &Round, taker: &Taker) -> Option<Self> {
        let is_uniform = round.classes.roles(taker.unit.containers).nth(1).is_none();
        is_uniform.then_some(Self { id: taker.id, containers: taker.unit.containers.len() })
    }

    fn is_no_easier(self, round: &Round, other: Self) -> bool {
        self.containers >= other.containers && round.classes.needs_no_less(self.id, other.id)
    }
}

/// Of each reach, what was found for the easiest few.
struct Findings<T>(HashMap<Reach, Vec<(Size, T)>>);

impl<T> Default for Findings<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Copy + Ord> Findings<T> {
    fn holding_for(&self, round: &Round, reach: Reach, size: Size) -> impl Iterator<Item = T> {
        let all = self.0.get(&reach).into_iter().flatten();
        all.filter(move |&&(other, _)| size.is_no_easier(round, other)).map(|&(_, finding)| finding)
    }

    fn insert(&mut self, round: &Round, reach: Reach, size: Size, finding: T) {
        // Only one that could use all its nodes says anything about others.
        let candidate = round.rules.candidate(size.id);
        if round.classes.of(size.id).alone.is_some() || candidate.completes_gang {
            return;
        }
        let all = self.0.entry(reach).or_default();
        all.retain(|&(other, found)| found != finding || !other.is_no_easier(round, size));
        all.truncate(MOST_PER_REACH - 1);
        all.insert(0, (size, finding));
    }
}

/// The search for a node for a unit's first container.
#[derive(PartialEq, Eq, Hash)]
pub struct NodeSearchKey {
    pub reach: Reach,
    pub shape: usize,
    /// By the whole unit, on which its grounds depend.
    pub asked: Resources,
}

/// Nodes that cannot be cleared, and the closest that a set of victims on them has come.
pub struct FailedNodes {
    pub nodes: FixedBitSet,
    pub obstacle: Option<Obstacle>,
}

#[derive(Default)]
pub struct Setbacks {
    failures: Findings<Obstacle>,
    best_tiers: Findings<Tier>,
    failed_nodes: HashMap<NodeSearchKey, FailedNodes>,
}

impl Setbacks {
    /// The obstacle of a taker that asked for no more.
    pub fn failure(&self, round: &Round, reach: Reach, taker: &Taker) -> Option<Obstacle> {
        self.failures.holding_for(round, reach, Size::of(round, taker)?).next()
    }

    pub fn note_failure(
        &mut self,
        round: &Round,
        reach: Reach,
        taker: &Taker,
        obstacle: Obstacle,
        looks: usize,
    ) {
        if let Some(size) = Size::of(round, taker).filter(|_| looks >= FEWEST_LOOKS) {
            self.failures.insert(round, reach, size, obstacle);
        }
    }

    /// No node has a better one for the container.
    pub fn best_tier(&self, round: &Round, reach: Reach, id: CandidateId) -> Option<Tier> {
        self.best_tiers.holding_for(round, reach, Size { id, containers: 1 }).max()
    }

    pub fn note_best_tier(
        &mut self,
        round: &Round,
        reach: Reach,
        id: CandidateId,
        tier: Tier,
        looks: usize,
    ) {
        if looks >= FEWEST_LOOKS {
            self.best_tiers.insert(round, reach, Size { id, containers: 1 }, tier);
        }
    }

    pub fn failed_nodes(&self, key: &NodeSearchKey) -> Option<&FailedNodes> {
        self.failed_nodes.get(key)
    }

    pub fn note_failed_nodes(
        &mut self,
        round: &Round,
        key: NodeSearchKey,
        nodes: &[NodeId],
        obstacle: Option<Obstacle>,
    ) -> Result<()> {
        let count = round.rules.snapshot.nodes.resources.len();
        let known = match self.failed_nodes.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if nodes.len() < FEWEST_NODES => return Ok(()),
            Entry::Vacant(slot) => {
                round.budget.call.reserve(count / 8 + 512)?;
                slot.insert(FailedNodes { nodes: FixedBitSet::with_capacity(count), obstacle })
            }
        };
        known.nodes.extend(nodes.iter().copied());
        Ok(())
    }
}
