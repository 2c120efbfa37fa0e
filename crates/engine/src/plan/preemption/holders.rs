//! The units that hold room and could lose it: running, promised or just granted.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Settings;
use crate::error::Result;
use crate::ledger::{Allocation, Ledger};
use crate::plan::node_index::Preference;
use crate::plan::round::Round;
use crate::resources::Resources;
use crate::snapshot::time::{NEVER, Nanos};
use crate::snapshot::{ApplicationId, NodeId, QueueId, Snapshot, Target};

/// A holder, with its entries in the replay and in the sets of its node and limits.
const BYTES_PER_MEMBER: usize = 400;

/// A smaller one makes way first: masters last, the lowest priority, the newest.
pub type HolderId = usize;

/// Each is a position: in the snapshot's containers, the round's promises or its grants.
#[derive(Clone, Copy)]
pub enum Origin {
    Container(usize),
    Promise(usize),
    Grant(usize),
}

pub struct Member<'a> {
    pub allocation: Allocation<'a>,
    pub origin: Origin,
}

/// One container, or all that a gang has.
pub struct Holder<'a> {
    first: Member<'a>,
    others: Vec<Member<'a>>,
    pub held: Resources,
    pub application: ApplicationId,
    pub leaf: QueueId,
    pub loss: Loss,
    pub is_young: bool,
    is_fixed: bool,
}

/// What evicting some holders costs. Less is better, in the order of the fields.
#[derive(Clone, Copy)]
pub struct Loss {
    pub has_master: bool,
    /// The largest.
    pub priority: i32,
    /// Containers that are running, and not only granted or promised.
    running: u32,
    /// The earliest.
    started: Nanos,
}

impl Default for Loss {
    fn default() -> Self {
        Self { has_master: false, priority: i32::MIN, running: 0, started: NEVER }
    }
}

impl Loss {
    pub fn and(self, other: Self) -> Self {
        Self {
            has_master: self.has_master | other.has_master,
            priority: self.priority.max(other.priority),
            running: self.running + other.running,
            started: self.started.min(other.started),
        }
    }

    pub fn preference(self) -> Preference {
        let microseconds = (self.started / 1000).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let rank = u64::from(self.has_master) << 32 | u64::from(self.priority.abs_diff(i32::MIN));
        [rank, self.running.into(), microseconds.abs_diff(i64::MAX)]
    }

    /// No set of holders that make way after this one loses less.
    pub fn lower_bound(self) -> Preference {
        Self { running: self.running.min(1), ..self }.preference()
    }
}

impl<'a> Holder<'a> {
    fn of(member: Member<'a>, snapshot: &Snapshot, settings: &Settings) -> Self {
        let request = member.allocation.request;
        let container = match member.origin {
            Origin::Container(position) => Some(&snapshot.containers[position]),
            Origin::Promise(_) | Origin::Grant(_) => None,
        };
        let started = container.map_or(NEVER, |container| container.started);
        let (has_master, priority, running) =
            (request.master, request.priority, container.is_some().into());
        Self {
            first: member,
            others: Vec::new(),
            held: request.resources.clone(),
            application: request.application,
            leaf: snapshot.leaf_of(request),
            loss: Loss { has_master, priority, running, started },
            is_young: container.is_some() && started > settings.latest_start,
            is_fixed: container.is_some_and(|container| !container.is_preemptible),
        }
    }

    fn join(&mut self, one: Self) {
        self.held.add(&one.held);
        self.loss = self.loss.and(one.loss);
        self.is_young |= one.is_young;
        self.is_fixed |= one.is_fixed;
        self.others.push(one.first);
    }

    #[inline]
    pub fn members(&self) -> impl Iterator<Item = &Member<'a>> + Clone {
        std::iter::once(&self.first).chain(&self.others)
    }

    /// What each member holds. A lone one's request is not read, as it is rarely in the processor's cache.
    #[inline]
    pub fn by_node(&self) -> impl Iterator<Item = (NodeId, &Resources)> {
        self.members().filter_map(|Member { allocation, .. }| {
            let held =
                if self.others.is_empty() { &self.held } else { &allocation.request.resources };
            Some((allocation.node?, held))
        })
    }

    pub fn can_move(&self) -> bool {
        self.members().all(|Member { allocation: Allocation { request, node, .. }, .. }| {
            node.is_some()
                && request.target == Target::Unset
                && !request.is_unmodelled
                && !request.master
        })
    }
}

pub struct Holders<'a> {
    /// Without those that have a `non_preemptible` member.
    pub all: Vec<Holder<'a>>,
    pub by_gang: HashMap<(ApplicationId, &'a str), HolderId>,
    /// For the applications that have a master among them.
    pub by_application: HashMap<ApplicationId, Vec<HolderId>>,
    /// The cluster without them and without terminating containers: what can never be evicted.
    pub fixed: Ledger<'a>,
    /// Those with a `non_preemptible` container.
    pub fixed_applications: Vec<ApplicationId>,
}

impl<'a> Holders<'a> {
    pub fn new(round: &Round<'a>, settings: &Settings) -> Result<Self> {
        let (snapshot, ledger) = (round.cluster.rules.snapshot, &round.cluster.ledger);
        let running = snapshot.containers.iter().enumerate().filter(|(_, c)| !c.is_terminating);
        let running = running.map(|(at, container)| (container.into(), Origin::Container(at)));
        let promised = round.promises.iter().enumerate().flat_map(|(at, unit)| {
            unit.iter().map(move |&grant| (ledger.allocation(grant), Origin::Promise(at)))
        });
        let granted = round.cluster.grants().iter().enumerate();
        let granted = granted.map(|(at, &grant)| (ledger.allocation(grant), Origin::Grant(at)));
        let members = running.chain(promised).chain(granted);
        let count = members.clone().count();
        round.cluster.budget.call.reserve(count * BYTES_PER_MEMBER)?;

        let (mut all, mut by_gang) = (Vec::<Holder>::with_capacity(count), HashMap::default());
        let mut fixed = ledger.settled();
        for (allocation, origin) in members {
            fixed.undo_in_limits(allocation.request);
            fixed.remove_from_node(allocation);
            let one = Holder::of(Member { allocation, origin }, snapshot, settings);
            match allocation.request.gang().map(|gang| *by_gang.entry(gang).or_insert(all.len())) {
                Some(id) if id < all.len() => all[id].join(one),
                _ => all.push(one),
            }
        }
        let mut fixed_applications = Vec::new();
        for holder in all.extract_if(.., |holder| holder.is_fixed) {
            fixed_applications.push(holder.application);
            for member in holder.members() {
                fixed.apply_to_limits(member.allocation.request);
                fixed.add_to_node(member.allocation);
            }
        }
        all.reverse();
        all.sort_by_cached_key(|Holder { loss, .. }| {
            (loss.has_master, loss.priority, Reverse(loss.started))
        });

        let masters = all.iter().rev().take_while(|holder| holder.loss.has_master);
        let mut by_application: HashMap<_, Vec<_>> =
            masters.map(|holder| (holder.application, Vec::new())).collect();
        by_gang.clear();
        for (id, holder) in all.iter().enumerate() {
            by_gang.extend(holder.first.allocation.request.gang().map(|gang| (gang, id)));
            by_application.get_mut(&holder.application).into_iter().for_each(|ids| ids.push(id));
        }
        Ok(Self { all, by_gang, by_application, fixed, fixed_applications })
    }
}
