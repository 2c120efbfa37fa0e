//! Nodes by label, taints and rack, so that a candidate's constraints can be applied to the whole
//! cluster at once. The model tests hold this to the results of `Constraints::check`.

use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashMapExt};
use schedpolicy_api::{self as api, Reason, label_requirement::Operator};

use crate::call::SearchBudget;
use crate::constraints::{Constraints, Refusal, check_taints};
use crate::error::Result;
use crate::snapshot::{CandidateId, Locality, LocationId, NodeId, Preference, Selectors, Snapshot};

/// A label's entry in a growing hash table, with its list.
const BYTES_PER_LABEL: usize = 240;

/// Whichever of the two is the smaller.
#[derive(PartialEq, Eq, Hash, Clone)]
pub enum NodeSet {
    Few(Vec<NodeId>),
    Many(FixedBitSet),
}

impl NodeSet {
    /// `nodes` are sorted, and the cluster has `count`.
    pub fn new(nodes: Vec<NodeId>, count: usize) -> Self {
        if nodes.len() * 64 <= count { Self::Few(nodes) } else { Self::Many(bits(nodes, count)) }
    }

    pub fn of_sieve(Sieve { nodes, left, .. }: Sieve) -> Self {
        if left * 64 <= nodes.len() { Self::Few(nodes.ones().collect()) } else { Self::Many(nodes) }
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        let (few, many) = match self {
            Self::Few(nodes) => (nodes.as_slice(), None),
            Self::Many(nodes) => ([].as_slice(), Some(nodes)),
        };
        few.iter().copied().chain(many.into_iter().flat_map(FixedBitSet::ones))
    }

    pub fn contains(&self, node: NodeId) -> bool {
        match self {
            Self::Few(nodes) => nodes.binary_search(&node).is_ok(),
            Self::Many(nodes) => nodes.contains(node),
        }
    }

    pub fn add_to(&self, set: &mut FixedBitSet) {
        match self {
            Self::Few(nodes) => set.extend(nodes.iter().copied()),
            Self::Many(nodes) => set.union_with(nodes),
        }
    }
}

pub fn bits(nodes: impl IntoIterator<Item = NodeId>, count: usize) -> FixedBitSet {
    let mut set = FixedBitSet::with_capacity(count);
    set.extend(nodes);
    set
}

/// Unlike `count_ones`, this compiles to vector instructions.
pub fn count(set: &FixedBitSet) -> usize {
    set.as_slice().iter().fold(0, |sum, word| sum.wrapping_add(word.count_ones() as usize))
}

/// The nodes that have passed the checks so far, and how many failed each.
#[derive(Clone)]
pub struct Sieve<'a> {
    pub nodes: FixedBitSet,
    pub left: usize,
    pub refused: Vec<(Refusal<'a>, u32)>,
}

impl<'a> Sieve<'a> {
    /// `check` removes the nodes that fail.
    pub fn apply(
        &mut self,
        reason: Reason,
        subject: &'a str,
        check: impl FnOnce(&mut FixedBitSet),
    ) {
        if self.left > 0 {
            check(&mut self.nodes);
            let removed = self.left - count(&self.nodes);
            self.left -= removed;
            if removed > 0 {
                self.refused.push((Refusal { reason, subject }, removed as u32));
            }
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Label<'a> {
    key: &'a str,
    /// None stands for any.
    value: Option<&'a str>,
}

pub struct NodeSets<'a> {
    count: usize,
    /// After the checks that are the same for every candidate.
    pub open: Sieve<'a>,
    /// For the keys that candidates require.
    labels: HashMap<Label<'a>, NodeSet>,
    taints: Vec<(&'a [api::Taint], NodeSet)>,
    /// By location: the open nodes in the rack of that name.
    pub racks: Vec<Vec<NodeId>>,
}

impl<'a> NodeSets<'a> {
    pub fn new(snapshot: &Snapshot<'a>, keys: &[&'a str], budget: &SearchBudget) -> Result<Self> {
        let nodes = &snapshot.nodes.all;
        let count = nodes.len();
        let mut labels = HashMap::<_, Vec<_>>::new();
        let mut taints = HashMap::<_, Vec<_>>::new();
        let mut racks = vec![Vec::new(); snapshot.nodes.locations.len()];
        for (id, node) in nodes.iter().enumerate().filter(|(_, node)| node.is_open()) {
            let known = labels.len();
            let mut add = |(key, value): (&'a String, &'a String)| {
                for value in [None, Some(value.as_str())] {
                    labels.entry(Label { key, value }).or_default().push(id);
                }
            };
            // Whichever list is shorter is the one to go through.
            let own = &node.message.labels;
            if keys.len() < own.len() {
                keys.iter().filter_map(|&key| own.get_key_value(key)).for_each(&mut add);
            } else {
                let is_required = |key: &str| keys.binary_search(&key).is_ok();
                own.iter().filter(|(key, _)| is_required(key)).for_each(&mut add);
            }
            budget.call.reserve((labels.len() - known) * BYTES_PER_LABEL)?;
            if node.is_tainted {
                taints.entry(node.message.taints.as_slice()).or_default().push(id);
            }
            if let Some(rack) = node.rack {
                racks[rack as usize].push(id);
            }
        }
        let mut open = Sieve { nodes: bits(0..count, count), left: count, refused: Vec::new() };
        let those = |test: &dyn Fn(NodeId) -> bool| bits((0..count).filter(|&id| test(id)), count);
        open.apply(Reason::NodeUnavailable, "", |set| *set &= those(&|id| nodes[id].schedulable));
        open.apply(Reason::NodeExcluded, "", |set| *set &= those(&|id| nodes[id].is_open()));
        let labels =
            labels.into_iter().map(|(label, ids)| (label, NodeSet::new(ids, count))).collect();
        let taints =
            taints.into_iter().map(|(taints, ids)| (taints, NodeSet::new(ids, count))).collect();
        Ok(Self { count, open, labels, taints, racks })
    }

    pub fn has_taints(&self) -> bool {
        !self.taints.is_empty()
    }

    pub fn in_racks(&self, racks: &[LocationId]) -> impl Iterator<Item = NodeId> {
        racks.iter().flat_map(|&rack| &self.racks[rack as usize]).copied()
    }

    /// Where a candidate that still waits for locality would go at once. A node may come twice.
    pub fn accepted_now(&self, preference: &Preference) -> impl Iterator<Item = NodeId> {
        let racks =
            if preference.worst_accepted >= Locality::Rack { &preference.racks[..] } else { &[] };
        preference.nodes.iter().copied().chain(self.in_racks(racks))
    }

    /// Where strict locality lets a candidate go. A node may come twice.
    pub fn named(&self, preference: &Preference) -> impl Iterator<Item = NodeId> {
        preference.nodes.iter().copied().chain(self.in_racks(&preference.named_racks))
    }

    /// Applies the checks up to taints, which are the same for all candidates of one shape.
    pub fn sift(
        &self,
        constraints: &Constraints<'a>,
        id: CandidateId,
        budget: &SearchBudget,
    ) -> Result<Sieve<'a>> {
        let snapshot = constraints.rules.snapshot;
        let candidate = snapshot.request(id);
        let mut sieve = self.open.clone();
        if let Some(blacklist) = &snapshot.application_of(candidate).blacklist {
            budget.spend(blacklist.listed.len() + self.count / 16)?;
            let named = blacklist
                .listed
                .iter()
                .filter_map(|&at| snapshot.nodes.locations[at as usize].node);
            let listed = named.chain(self.in_racks(&blacklist.listed));
            sieve.apply(Reason::Blacklisted, "", |set| listed.for_each(|node| set.remove(node)));
            let failing = constraints.closed_by_failures(id).iter();
            sieve.apply(Reason::NodeFailing, "", |set| failing.for_each(|&node| set.remove(node)));
        }
        self.sift_by_selectors(candidate.likeness().needs.selectors, sieve, budget)
    }

    pub fn sift_by_selectors(
        &self,
        Selectors { requirements, tolerations }: Selectors<'a>,
        mut sieve: Sieve<'a>,
        budget: &SearchBudget,
    ) -> Result<Sieve<'a>> {
        let mut matching = FixedBitSet::with_capacity(self.count);
        let steps_per_set = 4 + self.count / 128;
        for requirement in requirements {
            budget.spend((1 + requirement.values.len()) * steps_per_set)?;
            let key = requirement.key.as_str();
            let operator = requirement.operator();
            let any = matches!(operator, Operator::Exists | Operator::DoesNotExist).then_some(None);
            let values = requirement.values.iter().map(|value| Some(value.as_str())).chain(any);
            matching.clear();
            values
                .filter_map(|value| self.labels.get(&Label { key, value }))
                .for_each(|set| set.add_to(&mut matching));
            sieve.apply(Reason::LabelMismatch, key, |set| match operator.holds(None, &[]) {
                true => set.difference_with(&matching),
                false => set.intersect_with(&matching),
            });
        }
        for (taints, nodes) in &self.taints {
            budget.spend(steps_per_set + taints.len() * tolerations.len())?;
            if let Err(Refusal { reason, subject }) = check_taints(taints, tolerations) {
                matching.clear();
                nodes.add_to(&mut matching);
                sieve.apply(reason, subject, |set| set.difference_with(&matching));
            }
        }
        Ok(sieve)
    }
}
