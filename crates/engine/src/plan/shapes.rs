//! What candidates have in common, worked out once. A *filter* is the open nodes that pass some label
//! requirements and tolerations. A *shape* is an amount of resources with a filter and a blacklist.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use hashbrown::HashTable;
use schedpolicy_api::{LabelRequirement, Reason, Toleration};

use super::node_sets::{NodeSet, NodeSets};
use crate::call::SearchBudget;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::rules::Rules;
use crate::rules::eligibility::Skip;
use crate::snapshot::{Candidate, CandidateId, LocationId, NodeId, sorted_set};

/// The bit that every node has in the index.
pub const EVERY_NODE: u64 = 1 << 63;
/// So many nodes are searched faster as a list than through the index.
pub const FEW_NODES: usize = 48;
const STEPS_PER_CHECK: usize = 4;

/// A filter or a rack.
pub struct NodeGroup {
    /// An index into `filter_sets`, or a location.
    pub set: usize,
    pub length: usize,
    /// The largest and most used groups each have a bit on their nodes, by which the index skips
    /// whole subtrees of other nodes.
    pub mask: Option<u64>,
    containers: usize,
}

impl NodeGroup {
    fn new(set: usize, length: usize) -> Self {
        Self { set, length, mask: None, containers: 0 }
    }
}

#[derive(Default)]
struct KnownFilters<'a> {
    as_written: HashMap<(&'a [LabelRequirement], &'a [Toleration]), [u32; 2]>,
    by_nodes: HashMap<NodeSet, u32>,
}

pub struct Shapes<'a> {
    pub rules: &'a Rules<'a>,
    pub budget: &'a SearchBudget<'a>,
    pub sets: NodeSets<'a>,
    pub filter_sets: Vec<NodeSet>,
    filters: Vec<NodeGroup>,
    racks: Vec<NodeGroup>,
    /// By node: the bits of its groups.
    pub groups_of_node: Vec<u64>,
    pub count: usize,
    /// By candidate: its shape, its filter, and its constraints as they were written.
    of_candidate: Vec<[u32; 3]>,
    /// By resource: the candidates that ask for it.
    pub askers: Vec<usize>,
    /// The running containers that use devices, each with its filter.
    pub device_users: Vec<(usize, usize)>,
}

impl<'a> Shapes<'a> {
    pub fn new(rules: &'a Rules<'a>, budget: &'a SearchBudget<'a>) -> Result<Self> {
        let (snapshot, node_count) = (rules.snapshot, rules.snapshot.nodes.all.len());
        let running = snapshot.containers.iter().map(|container| &container.request).enumerate();
        let running =
            running.filter(|(_, request)| snapshot.names.device_amount(&request.resources) > 0);
        let all = snapshot.candidates.iter().chain(running.clone().map(|(_, request)| request));
        let requirements =
            all.filter(|c| c.has_requirements).flat_map(|c| &c.message.node_requirements);
        let keys: HashSet<_> = requirements.map(|requirement| requirement.key.as_str()).collect();
        let sets = NodeSets::new(snapshot, &sorted_set(keys.into_iter()), budget)?;
        let mut shapes = Self {
            rules,
            budget,
            racks: sets
                .racks
                .iter()
                .enumerate()
                .map(|(at, rack)| NodeGroup::new(at, rack.len()))
                .collect(),
            sets,
            filter_sets: Vec::new(),
            filters: Vec::new(),
            groups_of_node: vec![EVERY_NODE; node_count],
            count: 0,
            of_candidate: Vec::with_capacity(snapshot.candidates.len()),
            askers: vec![0; snapshot.names.count()],
            device_users: Vec::new(),
        };
        // Each shape's first candidate stands for it, which keeps the table small enough for the cache.
        let (mut known, mut firsts, hasher) = (
            KnownFilters::default(),
            HashTable::with_capacity(snapshot.candidates.len()),
            RandomState::default(),
        );
        for (id, candidate) in snapshot.candidates.iter().enumerate() {
            let [constraints, filter] = shapes.filter_of(candidate, &mut known)?;
            shapes.filters[filter as usize].containers += candidate.count as usize;
            for &rack in candidate.preference.iter().flat_map(|preference| &preference.racks) {
                shapes.racks[rack as usize].containers += candidate.count as usize;
            }
            candidate.resources.ids().for_each(|resource| shapes.askers[resource as usize] += 1);
            shapes.of_candidate.push([firsts.len() as u32, filter, constraints]);
            let shape = |&id: &u32| {
                let (id, [_, filter, _]) = (id as CandidateId, shapes.of_candidate[id as usize]);
                (&rules.candidate(id).resources, filter, blacklist_of(rules, id))
            };
            let own = shape(&(id as u32));
            let first = firsts.entry(
                hasher.hash_one(own),
                |other| shape(other) == own,
                |other| hasher.hash_one(shape(other)),
            );
            shapes.of_candidate[id][0] =
                shapes.of_candidate[*first.or_insert(id as u32).get() as usize][0];
        }
        shapes.count = firsts.len();
        for (id, request) in running {
            let [_, filter] = shapes.filter_of(request, &mut known)?;
            shapes.device_users.push((id, filter as usize));
        }
        shapes.assign_masks();
        Ok(shapes)
    }

    /// The numbers of its constraints as they were written, and of its filter.
    #[inline]
    fn filter_of(
        &mut self,
        candidate: &Candidate<'a>,
        known: &mut KnownFilters<'a>,
    ) -> Result<[u32; 2]> {
        let (message, node_count) = (candidate.message, self.groups_of_node.len());
        let requirements =
            if candidate.has_requirements { &message.node_requirements[..] } else { &[] };
        let tolerations = if self.sets.has_taints() { &message.tolerations[..] } else { &[] };
        if let Some(&numbers) = known.as_written.get(&(requirements, tolerations)) {
            return Ok(numbers);
        }
        let sieve =
            self.sets.sift_by_labels_and_taints(message, self.sets.open.clone(), self.budget)?;
        let set = match sieve.left * 64 <= node_count {
            true => NodeSet::Few(sieve.nodes.ones().collect()),
            false => NodeSet::Many(sieve.nodes),
        };
        self.budget.call.reserve(2 * (8 * sieve.left).min(node_count / 8) + 512)?;
        let filter = *known.by_nodes.entry(set).or_insert_with_key(|set| {
            self.filters.push(NodeGroup::new(self.filter_sets.len(), sieve.left));
            self.filter_sets.push(set.clone());
            self.filters.len() as u32 - 1
        });
        let numbers = [known.as_written.len() as u32, filter];
        Ok(*known.as_written.entry((requirements, tolerations)).or_insert(numbers))
    }

    fn assign_masks(&mut self) {
        let (filters, racks) = (self.filters.iter_mut(), self.racks.iter_mut());
        let mut groups: Vec<_> =
            filters.map(|group| (true, group)).chain(racks.map(|group| (false, group))).collect();
        groups.retain(|(_, group)| group.length > FEW_NODES && group.containers > 0);
        groups.sort_by_key(|(_, group)| Reverse(group.length * group.containers));
        for (bit, (is_filter, group)) in (0..EVERY_NODE.ilog2()).zip(groups) {
            group.mask = Some(1 << bit);
            let mark = |node: usize| self.groups_of_node[node] |= 1 << bit;
            match is_filter {
                true => self.filter_sets[group.set].iter().for_each(mark),
                false => self.sets.racks[group.set].iter().copied().for_each(mark),
            }
        }
    }

    #[inline]
    pub fn of(&self, id: CandidateId) -> usize {
        self.of_candidate[id][0] as usize
    }

    #[inline]
    pub fn filter(&self, id: CandidateId) -> &NodeGroup {
        &self.filters[self.of_candidate[id][1] as usize]
    }

    /// Why a node refuses one container, if it does. Its filter stands in for labels and taints.
    #[inline]
    pub fn refusal(
        &self,
        ledger: &Ledger,
        id: CandidateId,
        node: NodeId,
    ) -> Result<Option<Reason>> {
        self.budget.spend(STEPS_PER_CHECK)?;
        if !self.groups_of_node.is_empty() && !self.filter_sets[self.filter(id).set].contains(node)
        {
            return Ok(Some(Reason::LabelMismatch));
        }
        Ok(self
            .rules
            .check_except(Skip::LabelsAndTaints, ledger, id, Some(node))
            .err()
            .map(|no| no.reason))
    }

    /// Whether every node that takes `id` takes `other` too.
    #[inline]
    pub fn needs_no_less(&self, id: CandidateId, other: CandidateId) -> bool {
        let [own, others] = [id, other].map(|id| &self.rules.candidate(id).resources);
        // An amount that no devices divide is refused though a larger one may fit.
        let [own_part, other_part] =
            [own, others].map(|all| self.rules.snapshot.names.device_amount(all));
        (other_part == 0 || other_part == own_part)
            && self.rules.first_over(others, |resource| own.get(resource)).is_none()
            && self.constraints_of(id) == self.constraints_of(other)
    }

    pub fn rack(&self, location: LocationId) -> &NodeGroup {
        &self.racks[location as usize]
    }

    /// Equal for candidates that `NodeSets::sift` refuses the same nodes for the same reasons.
    pub fn constraints_of(&self, id: CandidateId) -> (u32, Option<(u32, bool)>) {
        (self.of_candidate[id][2], blacklist_of(self.rules, id))
    }
}

/// Its application, if that has closed any node, and whether its failures are ignored.
fn blacklist_of(rules: &Rules, id: CandidateId) -> Option<(u32, bool)> {
    let candidate = rules.candidate(id);
    let blacklist = rules.snapshot.application_of(candidate).blacklist.as_ref()?;
    let closes_any = !blacklist.listed.is_empty() || !blacklist.failing.is_empty();
    closes_any.then(|| (candidate.application as u32, rules.ignores_failures(id)))
}
