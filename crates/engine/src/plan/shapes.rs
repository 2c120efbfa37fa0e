//! What candidates have in common, worked out once. A *filter* is the open nodes that pass some label
//! requirements and tolerations. A *shape* is an amount of resources with a filter and a blacklist.

use std::cmp::Reverse;

use foldhash::{HashMap, HashMapExt};
use schedpolicy_api::Reason;

use super::node_sets::{NodeSet, NodeSets};
use crate::call::SearchBudget;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::rules::Rules;
use crate::rules::eligibility::Skip;
use crate::snapshot::{CandidateId, LocationId, NodeId, sorted_set};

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

pub struct Shapes<'a> {
    rules: &'a Rules<'a>,
    budget: &'a SearchBudget<'a>,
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
}

impl<'a> Shapes<'a> {
    pub fn new(rules: &'a Rules<'a>, budget: &'a SearchBudget<'a>) -> Result<Self> {
        let (snapshot, node_count) = (rules.snapshot, rules.snapshot.nodes.all.len());
        let constrained = snapshot.candidates.iter().filter(|candidate| candidate.has_requirements);
        let keys = constrained.flat_map(|c| &c.message.node_requirements).map(|r| r.key.as_str());
        let keys = sorted_set(keys.collect::<foldhash::HashSet<_>>().into_iter());
        let sets = NodeSets::new(snapshot, &keys, budget)?;
        let group = |set, length| NodeGroup { set, length, mask: None, containers: 0 };
        let mut racks: Vec<_> =
            sets.racks.iter().enumerate().map(|(at, rack)| group(at, rack.len())).collect();
        let (mut filters, mut filter_sets, mut askers) =
            (Vec::new(), Vec::new(), vec![0; snapshot.names.count()]);
        let (mut written, mut filter_ids) = (HashMap::new(), HashMap::new());
        let mut shape_ids = HashMap::with_capacity(snapshot.candidates.len());
        let mut of_candidate = Vec::with_capacity(snapshot.candidates.len());
        for (id, candidate) in snapshot.candidates.iter().enumerate() {
            let message = candidate.message;
            let requirements =
                if candidate.has_requirements { &message.node_requirements[..] } else { &[] };
            let tolerations = if sets.has_taints() { &message.tolerations[..] } else { &[] };
            let [constraints, filter] = match written.get(&(requirements, tolerations)) {
                Some(&known) => known,
                None => {
                    let sieve =
                        sets.sift_by_labels_and_taints(message, sets.open.clone(), budget)?;
                    let set = match sieve.left * 64 <= node_count {
                        true => NodeSet::Few(sieve.nodes.ones().collect()),
                        false => NodeSet::Many(sieve.nodes),
                    };
                    budget.call.reserve(2 * (8 * sieve.left).min(node_count / 8) + 512)?;
                    let filter = *filter_ids.entry(set.clone()).or_insert_with(|| {
                        filters.push(group(filter_sets.len(), sieve.left));
                        filter_sets.push(set);
                        filters.len() as u32 - 1
                    });
                    let numbers = [written.len() as u32, filter];
                    *written.entry((requirements, tolerations)).or_insert(numbers)
                }
            };
            filters[filter as usize].containers += candidate.count as usize;
            for &rack in candidate.preference.iter().flat_map(|preference| &preference.racks) {
                racks[rack as usize].containers += candidate.count as usize;
            }
            candidate.resources.ids().for_each(|resource| askers[resource as usize] += 1);
            let shape = (&candidate.resources, filter, blacklist_of(rules, id));
            let next = shape_ids.len() as u32;
            of_candidate.push([*shape_ids.entry(shape).or_insert(next), filter, constraints]);
        }

        let (groups_of_node, count) = (vec![EVERY_NODE; node_count], shape_ids.len());
        let mut shapes = Self {
            rules,
            budget,
            sets,
            filter_sets,
            filters,
            racks,
            groups_of_node,
            count,
            of_candidate,
            askers,
        };
        shapes.assign_masks();
        Ok(shapes)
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
        self.rules.first_over(others, |resource| own.get(resource)).is_none()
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
