//! What candidates have in common, worked out once from their [`Likeness`].

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::node_groups::{FilterId, NodeGroup, NodeGroups};
use super::node_sets::NodeSets;
use crate::call::SearchBudget;
use crate::constraints::Constraints;
use crate::error::Result;
use crate::resources::Resources;
use crate::rules::Rules;
use crate::snapshot::{CandidateId, Likeness, NodeId, Target, sorted_set};

const BYTES_PER_RUNNING_CLASS: usize = 160;

/// No check can tell two containers of one class apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class {
    pub sifting: Sifting,
    /// An amount of resources, with a filter and a blacklist. The same nodes have room for a shape.
    pub shape: u32,
    /// Set to its own number for a candidate that is not plain, and so is like no other.
    pub alone: Option<u32>,
    pub filter: FilterId,
    application: u32,
    rank: i32,
    master: bool,
}

/// Equal where [`NodeSets::sift`] refuses the same nodes for the same reasons.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sifting {
    selectors: u32,
    blacklist: Option<BlacklistId>,
}

/// Only a list that closes some node has one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BlacklistId {
    application: u32,
    counts_failures: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct Shape<'a> {
    resources: &'a Resources,
    filter: FilterId,
    blacklist: Option<BlacklistId>,
}

/// Each shape's first request stands for it, which keeps the table small enough for the cache.
struct Shapes {
    firsts: HashTable<u32>,
    hasher: RandomState,
}

impl Class {
    /// Equal for the candidates of an application that differ only in locality and rank.
    pub fn apart_from_locality(self) -> Self {
        Self { alone: None, rank: 0, ..self }
    }

    /// A `gang`, known by its leader, is like no other.
    pub fn as_nodes_see_it(self, gang: Option<CandidateId>) -> SeenByNodes {
        let alone = gang.map(|leader| leader as u32).or(self.alone);
        SeenByNodes { selectors: self.sifting.selectors, shape: self.shape, alone }
    }
}

/// Equal for the candidates, of any application, that nodes refuse for the same reasons.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SeenByNodes {
    selectors: u32,
    shape: u32,
    alone: Option<u32>,
}

pub struct Classes<'a> {
    pub rules: &'a Rules<'a>,
    pub constraints: &'a Constraints<'a>,
    pub budget: &'a SearchBudget<'a>,
    pub groups: NodeGroups<'a>,
    pub shape_count: usize,
    /// By request. Listed containers have one only where they may move.
    classes: Vec<Class>,
    /// By resource: the candidates that ask for it.
    pub askers: Vec<usize>,
    /// The requests of the listed containers that use devices, each with its filter.
    pub device_users: Vec<(CandidateId, FilterId)>,
}

impl<'a> Classes<'a> {
    pub fn new(
        constraints: &'a Constraints<'a>,
        containers_may_move: bool,
        budget: &'a SearchBudget<'a>,
    ) -> Result<Self> {
        let rules = constraints.rules;
        let snapshot = rules.snapshot;
        let listed = snapshot.candidates.len()..snapshot.request_count();
        let classified = if containers_may_move { listed.end } else { listed.start };
        budget.call.reserve((classified - listed.start) * BYTES_PER_RUNNING_CLASS)?;
        let uses_devices =
            |&id: &_| snapshot.names.device_amount(&rules.candidate(id).resources) > 0;
        let device_users: Vec<_> = listed.filter(uses_devices).collect();

        let keys = required_labels(rules, (0..classified).chain(device_users.iter().copied()));
        let sets = NodeSets::new(snapshot, &keys, budget)?;
        let mut classes = Self {
            rules,
            constraints,
            budget,
            groups: NodeGroups::new(sets, snapshot.nodes.all.len()),
            shape_count: 0,
            classes: Vec::with_capacity(classified),
            askers: vec![0; snapshot.names.count()],
            device_users: Vec::with_capacity(device_users.len()),
        };
        let mut shapes = Shapes {
            firsts: HashTable::with_capacity(snapshot.candidates.len()),
            hasher: RandomState::default(),
        };
        for id in 0..classified {
            budget.call.tick(id)?;
            let class = classes.classify(id, &mut shapes)?;
            classes.classes.push(class);
            if let Some(candidate) = snapshot.candidates.get(id) {
                classes.groups.count_use(candidate, class.filter);
                candidate.resources.ids().for_each(|id| classes.askers[id as usize] += 1);
            }
        }
        classes.shape_count = shapes.firsts.len();
        for id in device_users {
            let selectors = rules.candidate(id).likeness().needs.selectors;
            let filter = classes.groups.select(selectors, budget)?.filter;
            classes.device_users.push((id, filter));
        }
        classes.groups.assign_masks();
        Ok(classes)
    }

    fn classify(&mut self, id: CandidateId, shapes: &mut Shapes) -> Result<Class> {
        let Likeness { needs, is_plain, application, rank, master } =
            self.rules.candidate(id).likeness();
        let selection = self.groups.select(needs.selectors, self.budget)?;
        let blacklist = self.blacklist_of(id);
        let shape = Shape { resources: needs.resources, filter: selection.filter, blacklist };
        Ok(Class {
            sifting: Sifting { selectors: selection.as_written, blacklist },
            shape: self.number(shape, id, shapes),
            alone: (!is_plain).then_some(id as u32),
            filter: selection.filter,
            application: application as u32,
            rank,
            master,
        })
    }

    fn number(&self, shape: Shape, id: CandidateId, Shapes { firsts, hasher }: &mut Shapes) -> u32 {
        let shape_of = |&first: &u32| {
            let Class { filter, sifting, .. } = self.classes[first as usize];
            let resources = &self.rules.candidate(first as usize).resources;
            Shape { resources, filter, blacklist: sifting.blacklist }
        };
        let hash = hasher.hash_one(&shape);
        if let Some(&first) = firsts.find(hash, |first| shape_of(first) == shape) {
            return self.classes[first as usize].shape;
        }
        firsts.insert_unique(hash, id as u32, |first| hasher.hash_one(shape_of(first)));
        firsts.len() as u32 - 1
    }

    fn blacklist_of(&self, id: CandidateId) -> Option<BlacklistId> {
        let candidate = self.rules.candidate(id);
        let blacklist = self.rules.snapshot.application_of(candidate).blacklist.as_ref()?;
        let counts_failures = !self.constraints.closed_by_failures(id).is_empty();
        let application = candidate.application as u32;
        (counts_failures || !blacklist.listed.is_empty())
            .then_some(BlacklistId { application, counts_failures })
    }

    pub fn of(&self, id: CandidateId) -> &Class {
        &self.classes[id]
    }

    pub fn shape(&self, id: CandidateId) -> usize {
        self.classes[id].shape as usize
    }

    pub fn filter(&self, id: CandidateId) -> &NodeGroup {
        self.groups.filter(self.classes[id].filter)
    }

    /// The runs of containers that are of one class.
    pub fn roles<'c>(
        &self,
        containers: &'c [CandidateId],
    ) -> impl Iterator<Item = &'c [CandidateId]> {
        containers.chunk_by(|&a, &b| a == b || self.of(a) == self.of(b))
    }

    /// Whether the node passes all the checks that no grant can change. The candidate's filter stands
    /// in for labels and taints.
    pub fn allows(&self, id: CandidateId, node: NodeId) -> bool {
        if self.rules.snapshot.nodes.all.is_empty() {
            return true;
        }
        if !self.filter(id).nodes.contains(node) {
            return false;
        }
        let class = self.of(id);
        if class.alone.is_none() && class.sifting.blacklist.is_none() {
            return true;
        }
        let target = self.rules.candidate(id).target;
        (target == Target::Unset || target == Target::Node(node))
            && self.constraints.passes_other_filters(id, node)
    }

    /// Whether every node with room for `id` has room for `other` too, locality aside.
    pub fn needs_no_less(&self, id: CandidateId, other: CandidateId) -> bool {
        let names = &self.rules.snapshot.names;
        let own = &self.rules.candidate(id).resources;
        let others = &self.rules.candidate(other).resources;
        // An amount that no devices divide is refused though a larger one may fit.
        let devices_are_no_easier =
            [0, names.device_amount(own)].contains(&names.device_amount(others));
        devices_are_no_easier
            && self.rules.first_over(others, |resource| own.get(resource)).is_none()
            && self.of(id).filter == self.of(other).filter
            && self.of(id).sifting.blacklist == self.of(other).sifting.blacklist
    }
}

/// Sorted.
fn required_labels<'a>(
    rules: &Rules<'a>,
    requests: impl Iterator<Item = CandidateId>,
) -> Vec<&'a str> {
    let requests =
        requests.map(|id| rules.candidate(id)).filter(|request| request.has_requirements);
    let requirements = requests.flat_map(|request| &request.message.node_requirements);
    let keys: HashSet<_> = requirements.map(|requirement| requirement.key.as_str()).collect();
    sorted_set(keys.into_iter())
}
