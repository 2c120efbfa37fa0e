//! The units that hold room and could lose it: running, promised or just granted.

mod loss;
mod ranking;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::obstacle::Obstacle;
use super::settings::Settings;
use crate::error::Result;
use crate::plan::round::Round;
use crate::resources::Resources;
use crate::rules::Rules;
use crate::snapshot::time::{NEVER, Nanos};
use crate::snapshot::{ApplicationId, GangId, NodeId, QueueId, Target};
use crate::state::{Allocation, EntryId, Status, Transaction, Urgency};
pub use loss::{Excess, Loss, Tally, Tier, size_in_shares};
pub use ranking::ranks;

/// A victim with its rank, in the lists of its node, leaf and limits.
const BYTES_PER_MEMBER: usize = 560;

pub type VictimId = usize;

/// One container of a victim.
#[derive(Clone, Copy)]
pub struct Member {
    pub entry: EntryId,
    pub node: Option<NodeId>,
    /// While it is in its place.
    pub status: Status,
}

/// One container, or all that a gang has.
#[derive(Default)]
pub struct Victim {
    pub members: SmallVec<[Member; 1]>,
    pub held: Resources,
    pub application: ApplicationId,
    pub leaf: QueueId,
    pub urgency: Urgency,
    /// How many smaller priorities there are among its leaf's running victims.
    smaller_priorities: u32,
    /// Its largest share of the cluster.
    size: u64,
    pub has_master: bool,
    /// Some of it is running, and not only granted or promised.
    pub has_started: bool,
    pub budgets: SmallVec<[BudgetUse; 1]>,
    pub can_move: bool,
    /// It names nodes or labels, and so may have nowhere else to run.
    is_tied: bool,
    times_evicted: u32,
    /// The earliest.
    started: Nanos,
    /// What keeps it in its place on every ground.
    pub protection: Option<Obstacle>,
}

/// How many of a victim's containers are under one disruption budget.
pub struct BudgetUse {
    pub budget: usize,
    pub containers: i64,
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
        let budgets = container.into_iter().flat_map(|container| &container.budgets);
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
            urgency: round.transaction.standings().urgency_of(allocation.request),
            smaller_priorities: 0,
            size: 0,
            has_master: request.master,
            has_started: container.is_some(),
            budgets: budgets.map(|&budget| BudgetUse { budget, containers: 1 }).collect(),
            can_move: allocation.node.is_some() && !request.is_unmodelled && !request.master,
            is_tied: request.target != Target::Unset
                || request.has_requirements
                || request.is_strict(),
            times_evicted: request.times_evicted,
            started: container.map_or(NEVER, |container| container.started),
            protection,
        }
    }

    /// One that has not started loses nothing.
    fn weigh(&mut self, rules: &Rules) {
        if self.has_started {
            self.size = size_in_shares(rules, &self.held);
        }
    }

    fn join(&mut self, other: Self) {
        self.members.extend(other.members);
        self.held.add(&other.held);
        self.has_master |= other.has_master;
        self.has_started |= other.has_started;
        for used in other.budgets {
            match self.budgets.binary_search_by_key(&used.budget, |own| own.budget) {
                Ok(position) => self.budgets[position].containers += used.containers,
                Err(position) => self.budgets.insert(position, used),
            }
        }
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
    /// Those that hold a victim which is only granted or promised.
    pub leaves_with_unstarted: HashSet<QueueId>,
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
            leaves_with_unstarted: HashSet::default(),
            parts_of_gangs: HashMap::default(),
            by_gang,
            by_application: HashMap::default(),
        };
        for id in 0..victims.all.len() {
            victims.list(round, id);
        }
        let unstarted = victims.all.iter().filter(|victim| !victim.has_started);
        victims.leaves_with_unstarted = unstarted.map(|victim| victim.leaf).collect();
        victims.count_smaller_priorities(snapshot.queues.len());
        victims.group_by_application(round);
        Ok(victims)
    }

    fn list(&mut self, round: &Round<'a>, id: VictimId) {
        self.all[id].weigh(round.rules);
        let victim = &self.all[id];
        if victim.has_master {
            self.by_application.entry(victim.application).or_default();
        }
        self.in_leaves[victim.leaf].push(id);
        for member in &victim.members {
            let Some(node) = member.node else { continue };
            if self.on_nodes[node].last() != Some(&id) {
                self.on_nodes[node].push(id);
            }
            if victim.members.len() > 1 {
                let request = round.transaction.allocation(member.entry).request;
                let held = &round.rules.candidate(request).resources;
                self.parts_of_gangs.entry((id, node)).or_default().add(held);
            }
        }
    }

    fn count_smaller_priorities(&mut self, queues: usize) {
        let mut priorities = vec![BTreeSet::new(); queues];
        for victim in self.all.iter().filter(|it| it.has_started && it.protection.is_none()) {
            priorities[victim.leaf].insert(victim.urgency.priority);
        }
        let priorities: Vec<_> = priorities.into_iter().map(Vec::from_iter).collect();
        for victim in self.all.iter_mut().filter(|victim| victim.has_started) {
            let is_smaller = |&other: &i32| other < victim.urgency.priority;
            victim.smaller_priorities = priorities[victim.leaf].partition_point(is_smaller) as u32;
        }
    }

    fn group_by_application(&mut self, round: &Round) {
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
    let entries: Vec<_> = (0..transaction.entry_count()).filter(holds_room).collect();
    round.budget.call.reserve(entries.len() * BYTES_PER_MEMBER)?;
    let ids = number_by_node(round, &entries, by_gang);

    let mut all = Vec::new();
    all.resize_with(ids.iter().max().map_or(0, |last| last + 1), Victim::default);
    for (entry, id) in entries.into_iter().zip(ids) {
        round.budget.call.tick(entry)?;
        let Allocation { request, node, .. } = transaction.allocation(entry);
        let member = Member { entry, node, status: transaction.status(entry) };
        let is_for_a_move = request >= candidates;
        let is_firm = member.status == Status::Promised && (is_for_a_move || firm.contains(&entry));
        let one = Victim::of(round, settings, member, is_firm);
        if round.rules.candidate(request).in_gang && !all[id].members.is_empty() {
            all[id].join(one);
        } else {
            all[id] = one;
        }
    }
    Ok(all)
}

/// The victim of each entry. A gang is numbered with the node of its first.
fn number_by_node<'a>(
    round: &Round<'a>,
    entries: &[EntryId],
    by_gang: &mut HashMap<GangId<'a>, VictimId>,
) -> Vec<VictimId> {
    let allocation = |position: usize| round.transaction.allocation(entries[position]);
    let gang_of = |position| round.rules.candidate(allocation(position).request).gang();
    let is_in_gang: Vec<_> = (0..entries.len()).map(|it| gang_of(it).is_some()).collect();
    let mut by_node: Vec<_> = (0..entries.len()).collect();
    by_node.sort_by_cached_key(|&position| allocation(position).node.map(|node| node as u32));
    let mut ids = vec![0; entries.len()];
    let mut count = 0;
    for position in by_node {
        ids[position] = match is_in_gang[position].then(|| gang_of(position)).flatten() {
            Some(gang) => *by_gang.entry(gang).or_insert(count),
            None => count,
        };
        count = count.max(ids[position] + 1);
    }
    ids
}
