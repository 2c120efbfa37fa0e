//! A *unit* is what starts at once: one container, or a whole gang.

use foldhash::{HashMap, HashMapExt};

use super::classes::Classes;
use crate::constraints::Demand;
use crate::error::Result;
use crate::resources::Resources;
use crate::rules::Rules;
use crate::rules::calculator::ShareKey;
use crate::snapshot::{CandidateId, NodeId, Target, sorted_set};

#[derive(Default)]
struct Gang {
    /// In the order of placing: the member that fewest nodes allow, then the larger, then by id.
    containers: Vec<CandidateId>,
    asked: Resources,
    has_master: bool,
}

pub struct Units<'a> {
    rules: &'a Rules<'a>,
    gangs: Vec<Gang>,
    /// By candidate, up to the last that is in a gang.
    gang_of: Vec<Option<u32>>,
}

impl<'a> Units<'a> {
    pub fn new(classes: &Classes<'a>) -> Result<Self> {
        let rules = classes.rules;
        let candidates = &rules.snapshot.candidates;
        let mut members = Vec::<Vec<_>>::new();
        let mut known = HashMap::new();
        let mut gang_of = Vec::new();
        for (id, candidate) in candidates.iter().enumerate() {
            let Some(gang) = candidate.gang() else { continue };
            let index = *known.entry(gang).or_insert(members.len());
            if index == members.len() {
                members.push(Vec::new());
            }
            members[index].push(id);
            gang_of.resize(id, None);
            gang_of.push(Some(index as u32));
        }
        let gangs = members.iter().map(|members| Gang::new(classes, members));
        Ok(Self { rules, gangs: gangs.collect::<Result<_>>()?, gang_of })
    }

    /// The containers that start together with one of this candidate's.
    pub fn of(&self, id: CandidateId) -> Demand<'_> {
        let Some(&Some(index)) = self.gang_of.get(id) else { return self.one_container(id) };
        let Gang { containers, asked, has_master } = &self.gangs[index as usize];
        Demand { containers, asked, has_master: *has_master }
    }

    /// Without the rest of its gang.
    pub fn one_container(&self, id: CandidateId) -> Demand<'_> {
        Demand::of_one(self.rules.candidate(id))
    }

    /// The candidate of the unit's first container, by which the unit is known.
    pub fn leader(&self, id: CandidateId) -> CandidateId {
        match self.gang_of.get(id) {
            Some(&Some(index)) => self.gangs[index as usize].containers[0],
            _ => id,
        }
    }
}

struct Member {
    id: CandidateId,
    allowed_nodes: usize,
    size: ShareKey,
}

impl Gang {
    fn new(classes: &Classes, ids: &[CandidateId]) -> Result<Self> {
        let rules = classes.rules;
        let mut members = Vec::with_capacity(ids.len());
        for &id in ids {
            let size = rules.size_of(rules.candidate(id));
            members.push(Member { id, allowed_nodes: allowed_nodes(classes, id)?, size });
        }
        members.sort_by(|a, b| {
            let larger_first = || rules.calculator.compare(&b.size, &a.size);
            a.allowed_nodes.cmp(&b.allowed_nodes).then_with(larger_first)
        });
        let mut gang = Self::default();
        for Member { id, .. } in members {
            let candidate = rules.candidate(id);
            gang.containers.extend(std::iter::repeat_n(id, candidate.count as usize));
            gang.asked.add_times(&candidate.resources, candidate.count);
            gang.has_master |= candidate.master;
        }
        Ok(gang)
    }
}

/// How many open nodes its labels, taints, strict locality and proposed node leave to a candidate.
fn allowed_nodes(classes: &Classes, id: CandidateId) -> Result<usize> {
    let candidate = classes.rules.candidate(id);
    let filter = classes.filter(id);
    let allows = |&node: &NodeId| {
        filter.nodes.contains(node)
            && !candidate.strictly_refuses(node, &classes.rules.snapshot.nodes)
    };
    Ok(match (candidate.target, candidate.preference.as_deref()) {
        (Target::NotSent, _) => 0,
        (Target::Node(node), _) => allows(&node).into(),
        (_, Some(preference)) if preference.strict => {
            let sets = &classes.groups.sets;
            classes.budget.spend(sets.named(preference).count())?;
            sorted_set(sets.named(preference).filter(allows)).len()
        }
        _ => filter.length,
    })
}
