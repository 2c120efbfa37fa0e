//! What the searches of one pass have in common.

use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashSet};
use schedpolicy_api::Ground;

use super::prospects::{AllProspects, Scope};
use super::setbacks::Setbacks;
use crate::error::Result;
use crate::plan::preempt::settings::Settings;
use crate::plan::preempt::taker::Taker;
use crate::plan::preempt::taking::Taking;
use crate::plan::preempt::victims::{Excess, VictimId, Victims};
use crate::plan::round::Round;
use crate::snapshot::{ApplicationId, NodeId, QueueId};
use crate::state::{Account, EntryId, Status};

const NODES_IN_ALL: usize = 16_384;
const BYTES_PER_QUEUE: usize = 400;
const BYTES_PER_APPLICATION: usize = 64;

/// How far a search goes. It is less when many wait, which bounds the pass's work.
#[derive(Clone, Copy)]
pub struct Effort {
    /// A container takes the best of so many nodes.
    pub nodes: usize,
    /// A taker tries so many sets of victims after the first on each node.
    pub trials: usize,
}

impl Effort {
    pub fn for_each_of(containers: usize) -> Self {
        let each = |in_all: usize| in_all / containers.max(1);
        Self { nodes: each(NODES_IN_ALL).clamp(1, 64), trials: each(65_536).clamp(4, 4096) }
    }

    /// For a unit of so many containers. Each node then costs a search for its victims' new room.
    pub fn nodes_with_moves(self, containers: usize) -> usize {
        (NODES_IN_ALL / containers).isqrt().clamp(1, self.nodes)
    }

    /// Enough to be worth trying sets for a whole unit.
    pub fn is_ample(self) -> bool {
        self.trials >= 64
    }
}

pub struct Shared {
    pub(super) effort: Effort,
    pub(super) excess: Excess,
    pub(super) prospects: AllProspects,
    pub(super) setbacks: Setbacks,
    /// The victims under a limit, the last to go first. Those that have gone are dropped from the end.
    pub(super) under_limits: HashMap<Account, Vec<VictimId>>,
    pub(super) gone: FixedBitSet,
    /// Gangs and applications that have been promised more in this pass, and so must stay.
    pub(super) staying_gangs: HashSet<VictimId>,
    pub(super) staying_applications: HashSet<ApplicationId>,
    /// The entries that were reservations when the pass began.
    pub(super) reservations_on: HashMap<NodeId, Vec<EntryId>>,
    /// The applications whose excess the present trial has changed.
    pub(super) changed_applications: Vec<ApplicationId>,
    /// By leaf, once it is known.
    has_borrowers: Vec<Option<bool>>,
    /// By queue: the smallest priority among its children.
    least_priorities: Vec<i32>,
}

impl Shared {
    pub fn new(round: &Round, victims: &Victims, effort: Effort) -> Result<Self> {
        let snapshot = round.rules.snapshot;
        let queues = &snapshot.queues;
        let applications = snapshot.applications.len();
        round
            .budget
            .call
            .reserve(queues.len() * BYTES_PER_QUEUE + applications * BYTES_PER_APPLICATION)?;
        let least_priority =
            |id: QueueId| queues[id].children.clone().map(|it| queues[it].priority).min();
        let mut reservations_on: HashMap<_, Vec<_>> = HashMap::default();
        for entry in round.transaction.entries_with(Status::Reserved) {
            if let Some(node) = round.transaction.allocation(entry).node {
                reservations_on.entry(node).or_default().push(entry);
            }
        }
        Ok(Self {
            effort,
            reservations_on,
            excess: Excess::new(round.rules, round.transaction.ledger()),
            prospects: AllProspects::new(round),
            setbacks: Setbacks::default(),
            under_limits: HashMap::default(),
            gone: FixedBitSet::with_capacity(victims.all.len()),
            staying_gangs: HashSet::default(),
            staying_applications: HashSet::default(),
            changed_applications: Vec::new(),
            has_borrowers: vec![None; queues.len()],
            least_priorities: (0..queues.len()).map(|id| least_priority(id).unwrap_or(0)).collect(),
        })
    }

    pub(super) fn has_borrowers(
        &mut self,
        round: &Round,
        victims: &Victims,
        leaf: QueueId,
    ) -> bool {
        let borrows = |&id: &VictimId| Scope::Borrowers.includes(round, &victims.all[id]);
        *self.has_borrowers[leaf].get_or_insert_with(|| victims.in_leaves[leaf].iter().any(borrows))
    }

    /// The highest level at which the taker may have a ground against another queue.
    pub(super) fn first_level_with_a_ground(
        &self,
        round: &Round,
        settings: &Settings,
        taker: &Taker,
    ) -> Option<usize> {
        let queues = &round.rules.snapshot.queues;
        let may_use = |ground| taker.may_use(settings, ground);
        let has_a_ground = |&level: &usize| {
            let queue = &queues[taker.path[level]];
            queues[queue.parent].children.len() > 1
                && ((may_use(Ground::Guarantee) && taker.within.has(level))
                    || (may_use(Ground::Priority)
                        && queue.priority > self.least_priorities[queue.parent])
                    || may_use(Ground::Share))
        };
        (0..taker.path.len()).find(has_a_ground)
    }

    /// Brings all that a trial has changed up to date, whether it has been kept or rolled back.
    pub(super) fn settle(&mut self, round: &Round, victims: &Victims) {
        for application in self.changed_applications.drain(..) {
            self.excess.update(round.rules, round.transaction.ledger(), application);
        }
        self.prospects.settle(round, victims);
    }

    pub fn end_turn(
        &mut self,
        round: &Round,
        victims: &Victims,
        taker: &Taker,
        taking: Option<&Taking>,
    ) {
        if let Some(taking) = taking {
            self.changed_applications.push(taker.application);
            self.staying_applications.insert(taker.application);
            let gang = round.rules.candidate(taker.id).gang();
            self.staying_gangs.extend(gang.and_then(|gang| victims.by_gang.get(&gang)));
            self.gone.extend(taking.leaving().map(|taken| taken.id));
        }
        self.settle(round, victims);
    }
}
