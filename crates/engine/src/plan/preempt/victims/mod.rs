//! The units that hold room and could lose it: running, promised or just granted.

mod loss;
mod ranking;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::obstacle::Obstacle;
use super::settings::Settings;
use crate::error::Result;
use crate::plan::round::Round;
use crate::resources::Resources;
use crate::snapshot::time::{NEVER, Nanos};
use crate::snapshot::{ApplicationId, GangId, NodeId, QueueId, Target};
use crate::state::{EntryId, Status, Transaction};
pub use loss::{Excess, Loss, Tally, Tier};
pub use ranking::ranks;

/// A victim with its rank, in the lists of its node, leaf and limits.
const BYTES_PER_MEMBER: usize = 560;

pub type VictimId = usize;

/// One container of a victim.
#[derive(Clone, Copy)]
pub struct Member {
    pub entry: EntryId,
    /// While it is in its place.
    pub status: Status,
}

/// One container, or all that a gang has.
pub struct Victim {
    pub members: SmallVec<[Member; 1]>,
    pub held: Resources,
    pub application: ApplicationId,
    pub leaf: QueueId,
    pub priority: i32,
    /// How many smaller priorities there are among its leaf's running victims.
    urgency: u32,
    /// The sum of its shares of the cluster, and the largest.
    size: u64,
    dominant_share: u64,
    pub has_master: bool,
    /// Some of it is running, and not only granted or promised.
    pub has_started: bool,
    pub has_budgets: bool,
    pub can_move: bool,
    /// It names nodes or labels, and so may have nowhere else to run.
    is_tied: bool,
    times_evicted: u32,
    /// The earliest.
    started: Nanos,
    /// What keeps it in its place on every ground.
    pub protection: Option<Obstacle>,
}

impl Victim {
    pub fn is_in_place(&self, transaction: &Transaction) -> bool {
        transaction.status(self.members[0].entry) == self.members[0].status
    }

    pub fn is_smaller_than(&self, other: &Self) -> bool {
        self.size < other.size
    }

    fn of(round: &Round, settings: &Settings, member: Member, is_firm: bool) -> Self {
        let snapshot = round.rules.snapshot;
        let allocation = round.transaction.allocation(member.entry);
        let request = snapshot.request(allocation.request);
        let container = snapshot.containers.get(member.entry);
        let protection = match container {
            Some(container) if !container.is_preemptible => Some(Obstacle::NotPreemptible),
            Some(container) if container.started > settings.latest_start => {
                Some(Obstacle::MinRuntime)
            }
            _ => is_firm.then_some(Obstacle::Promised),
        };
        Self {
            members: SmallVec::from_buf([member]),
            held: request.resources.clone(),
            application: request.application,
            leaf: snapshot.leaf_of(request),
            priority: round.transaction.urgency_of(allocation.request),
            urgency: 0,
            size: 0,
            dominant_share: 0,
            has_master: request.master,
            has_started: container.is_some(),
            has_budgets: container.is_some_and(|container| !container.budgets.is_empty()),
            can_move: allocation.node.is_some() && !request.is_unmodelled && !request.master,
            is_tied: request.target != Target::Unset
                || request.has_requirements
                || request.is_strict(),
            times_evicted: request.times_evicted,
            started: container.map_or(NEVER, |container| container.started),
            protection,
        }
    }

    fn join(&mut self, other: Self) {
        self.members.extend(other.members);
        self.held.add(&other.held);
        self.has_master |= other.has_master;
        self.has_started |= other.has_started;
        self.has_budgets |= other.has_budgets;
        self.can_move &= other.can_move;
        self.is_tied |= other.is_tied;
        self.times_evicted = self.times_evicted.max(other.times_evicted);
        self.started = self.started.min(other.started);
        self.protection = self.protection.into_iter().chain(other.protection).min();
    }
}

pub struct Victims<'a> {
    /// By node, which keeps those that a search looks at together close in memory.
    pub all: Vec<Victim>,
    pub on_nodes: Vec<Vec<VictimId>>,
    pub in_leaves: Vec<Vec<VictimId>>,
    /// What a gang holds on each of its nodes.
    parts_of_gangs: HashMap<(VictimId, NodeId), Resources>,
    pub by_gang: HashMap<GangId<'a>, VictimId>,
    /// For the applications that have a master, and hold nothing but victims. The masters come last.
    pub by_application: HashMap<ApplicationId, Vec<VictimId>>,
}

impl<'a> Victims<'a> {
    /// `firm` are promises that cannot be withdrawn.
    pub fn new(round: &Round<'a>, settings: &Settings, firm: &HashSet<EntryId>) -> Result<Self> {
        let snapshot = round.rules.snapshot;
        let mut by_gang = HashMap::default();
        let mut victims = Self {
            all: gather(round, settings, firm, &mut by_gang)?,
            on_nodes: vec![Vec::new(); snapshot.nodes.resources.len()],
            in_leaves: vec![Vec::new(); snapshot.queues.len()],
            parts_of_gangs: HashMap::default(),
            by_gang,
            by_application: HashMap::default(),
        };
        for id in 0..victims.all.len() {
            victims.list(round, id);
        }
        victims.weigh(round);
        victims.group_by_application(round);
        Ok(victims)
    }

    fn list(&mut self, round: &Round<'a>, id: VictimId) {
        let victim = &self.all[id];
        self.in_leaves[victim.leaf].push(id);
        for member in &victim.members {
            let allocation = round.transaction.allocation(member.entry);
            let Some(node) = allocation.node else { continue };
            if self.on_nodes[node].last() != Some(&id) {
                self.on_nodes[node].push(id);
            }
            if victim.members.len() > 1 {
                let held = &round.rules.candidate(allocation.request).resources;
                self.parts_of_gangs.entry((id, node)).or_default().add(held);
            }
        }
    }

    /// Sets what each would cost. Those that have not started cost nothing.
    fn weigh(&mut self, round: &Round) {
        for ids in &self.in_leaves {
            let counts = |victim: &&Victim| victim.has_started && victim.protection.is_none();
            let evictable = ids.iter().map(|&id| &self.all[id]).filter(counts);
            let priorities: HashSet<_> = evictable.map(|victim| victim.priority).collect();
            let mut priorities = Vec::from_iter(priorities);
            priorities.sort_unstable();
            for &id in ids {
                let victim = &mut self.all[id];
                if victim.has_started {
                    victim.urgency = priorities.partition_point(|&it| it < victim.priority) as u32;
                    for share in loss::shares(round.rules, &victim.held) {
                        victim.size += share;
                        victim.dominant_share = victim.dominant_share.max(share);
                    }
                }
            }
        }
    }

    fn group_by_application(&mut self, round: &Round) {
        for victim in self.all.iter().filter(|victim| victim.has_master) {
            self.by_application.entry(victim.application).or_default();
        }
        if self.by_application.is_empty() {
            return;
        }
        for (id, victim) in self.all.iter().enumerate() {
            if let Some(ids) = self.by_application.get_mut(&victim.application) {
                ids.push(id);
            }
        }
        self.by_application.retain(|&application, ids| {
            ids.sort_by_key(|&id| self.all[id].has_master);
            let mut unlisted = round.transaction.ledger().held_by_application(application).clone();
            for &id in ids.iter() {
                unlisted.subtract(&self.all[id].held);
            }
            unlisted.is_zero()
        });
    }

    pub fn held_on(&self, id: VictimId, node: NodeId) -> &Resources {
        let victim = &self.all[id];
        let part = (victim.members.len() > 1).then(|| self.parts_of_gangs.get(&(id, node)));
        part.flatten().unwrap_or(&victim.held)
    }
}

fn gather<'a>(
    round: &Round<'a>,
    settings: &Settings,
    firm: &HashSet<EntryId>,
    by_gang: &mut HashMap<GangId<'a>, VictimId>,
) -> Result<Vec<Victim>> {
    let transaction = &round.transaction;
    let candidates = round.rules.snapshot.candidates.len();
    let holds_room = |&entry: &EntryId| {
        matches!(transaction.status(entry), Status::Running | Status::Granted | Status::Promised)
    };
    let mut entries: Vec<_> = (0..transaction.entry_count()).filter(holds_room).collect();
    round.budget.call.reserve(entries.len() * BYTES_PER_MEMBER)?;
    entries.sort_by_cached_key(|&entry| transaction.allocation(entry).node);

    let mut all = Vec::<Victim>::with_capacity(entries.len());
    for (index, entry) in entries.into_iter().enumerate() {
        round.budget.call.tick(index)?;
        let member = Member { entry, status: transaction.status(entry) };
        let request = transaction.allocation(entry).request;
        let is_for_a_move = request >= candidates;
        let is_firm = member.status == Status::Promised && (is_for_a_move || firm.contains(&entry));
        let one = Victim::of(round, settings, member, is_firm);
        let position = match round.rules.candidate(request).gang() {
            Some(gang) => *by_gang.entry(gang).or_insert(all.len()),
            None => all.len(),
        };
        match all.get_mut(position) {
            Some(gang) => gang.join(one),
            None => all.push(one),
        }
    }
    Ok(all)
}
