//! Gangs: containers that are granted all together or not at all.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt, HashSet};

use super::gang_search;
use super::placer::{Blocker, Goal, LocalityDelay, Placer};
use super::shapes::Shapes;
use crate::error::Result;
use crate::ledger::{Grant, Grants, Ledger};
use crate::resources::Resources;
use crate::rules::Rules;
use crate::snapshot::{CandidateId, Locality, NodeId, Target, sorted_set};

pub enum Attempt {
    Fits(Grants),
    DoesNotFit,
    GaveUp,
}

#[derive(Default)]
pub struct Gang {
    /// In the order of placing: the member that fewest nodes allow, then the larger, then by id.
    pub containers: Vec<CandidateId>,
    /// Runs of `containers` that no check can tell apart.
    pub roles: Vec<Range<usize>>,
    pub asked: Resources,
}

pub struct Gangs {
    all: Vec<Gang>,
    /// By candidate, up to the last that is in a gang.
    indexes: Vec<Option<u32>>,
}

impl Gangs {
    pub fn new(rules: &Rules, shapes: &Shapes) -> Result<Self> {
        let candidates = &rules.snapshot.candidates;
        let (mut members, mut known) = (Vec::<Vec<_>>::new(), HashMap::new());
        let mut indexes = Vec::new();
        for (id, candidate) in candidates.iter().enumerate().filter(|(_, c)| c.in_gang) {
            let index = *known.entry(candidate.gang()).or_insert(members.len());
            members.resize_with(members.len().max(index + 1), Vec::new);
            members[index].push(id);
            indexes.resize(id, None);
            indexes.push(Some(index as u32));
        }
        let all = members.iter().map(|members| Gang::new(rules, shapes, members));
        Ok(Self { all: all.collect::<Result<_>>()?, indexes })
    }

    #[inline]
    pub fn of(&self, id: CandidateId) -> Option<&Gang> {
        self.indexes.get(id)?.map(|index| &self.all[index as usize])
    }

    /// The containers that are granted together with one of this candidate's.
    #[inline]
    pub fn unit<'s>(&'s self, id: &'s CandidateId) -> &'s [CandidateId] {
        self.of(*id).map_or(std::slice::from_ref(id), |gang| &gang.containers)
    }

    /// What that unit asks for in all.
    #[inline]
    pub fn asked<'s>(&'s self, rules: &Rules<'s>, id: CandidateId) -> &'s Resources {
        self.of(id).map_or(&rules.candidate(id).resources, |gang| &gang.asked)
    }

    /// Looks for any way to place the candidate's unit. Nothing stays applied.
    pub fn attempt(
        &self,
        placer: &mut Placer,
        id: CandidateId,
        delay: LocalityDelay,
        hint: Option<NodeId>,
    ) -> Result<Attempt> {
        if let Some(gang) = self.of(id) {
            return gang.attempt(placer, delay, &mut Vec::new());
        }
        for &locality in placer.rules.localities(id) {
            if let Some(node) =
                placer.find(id, locality, Goal::Any(hint), delay, &mut Vec::new())?
            {
                return Ok(Attempt::Fits([placer.ledger.grant(id, node)].into()));
            }
        }
        Ok(Attempt::DoesNotFit)
    }

    /// Applies the candidate's unit on its best nodes. `fallback` is known to fit, which the bounded
    /// search for a gang's best nodes can miss.
    #[inline]
    pub fn place(
        &self,
        placer: &mut Placer,
        id: CandidateId,
        locality: Locality,
        fallback: &[Grant],
    ) -> Result<()> {
        let is_placed = match self.of(id) {
            Some(gang) => gang.place(placer)?,
            None => placer.place(id, locality)?,
        };
        if !is_placed {
            fallback.iter().for_each(|&grant| placer.apply(grant));
        }
        Ok(())
    }
}

/// Which nodes take a gang's containers. Who is held back where is judged before any is placed.
pub struct NodeCheck<'a> {
    shapes: &'a Shapes<'a>,
    pub delay: LocalityDelay,
    /// Roles, and nodes on which they are held back.
    held_back: HashSet<(usize, NodeId)>,
}

impl NodeCheck<'_> {
    #[inline]
    pub fn takes(
        &self,
        ledger: &Ledger,
        role: usize,
        id: CandidateId,
        node: NodeId,
    ) -> Result<bool> {
        let refusal = self.shapes.refusal(ledger, id, node)?;
        Ok(self.delay.accepts(refusal) && !self.held_back.contains(&(role, node)))
    }

    /// The best `most` nodes that take one container of a role.
    pub fn options(
        &self,
        placer: &mut Placer,
        role: usize,
        candidate: CandidateId,
        most: usize,
    ) -> Result<Vec<NodeId>> {
        let mut nodes = Vec::new();
        placer.visit(candidate, Goal::Best, self.delay, |node, ledger, _| {
            nodes.extend(self.takes(ledger, role, candidate, node)?.then_some(node));
            Ok(nodes.len() == most)
        })?;
        Ok(nodes)
    }
}

impl Gang {
    fn new(rules: &Rules, shapes: &Shapes, members: &[CandidateId]) -> Result<Self> {
        let key =
            |&id| Ok((allowed_nodes(rules, shapes, id)?, rules.size_of(rules.candidate(id)), id));
        let mut members = members.iter().map(key).collect::<Result<Vec<_>>>()?;
        members.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| rules.calculator.compare(&b.1, &a.1)));
        let role_of = |id: CandidateId| {
            let candidate = rules.candidate(id);
            (shapes.of(id), candidate.rank, candidate.master, (!candidate.is_plain()).then_some(id))
        };
        let mut gang = Self::default();
        for role in members.chunk_by(|a, b| role_of(a.2) == role_of(b.2)) {
            let start = gang.containers.len();
            for (id, candidate) in role.iter().map(|&(_, _, id)| (id, rules.candidate(id))) {
                gang.containers.extend(std::iter::repeat_n(id, candidate.count as usize));
                gang.asked.add_times(&candidate.resources, candidate.count);
            }
            gang.roles.push(start..gang.containers.len());
        }
        Ok(gang)
    }

    pub fn node_check<'a>(
        &self,
        placer: &mut Placer<'a>,
        delay: LocalityDelay,
        blockers: &mut Vec<Blocker>,
    ) -> Result<NodeCheck<'a>> {
        let mut check = NodeCheck { shapes: placer.shapes, delay, held_back: HashSet::default() };
        for (role, id) in self.roles.iter().map(|role| self.containers[role.start]).enumerate() {
            if delay == LocalityDelay::Ignore || !placer.may_be_held_back(id) {
                continue;
            }
            for node in check.options(placer, role, id, usize::MAX)? {
                if let Some(waiter) = placer.holding_back(id, node)? {
                    placer.budget.call.reserve(64)?;
                    check.held_back.insert((role, node));
                    blockers.push(Blocker { waiter, node: Some(node) });
                }
            }
        }
        Ok(check)
    }

    /// Looks for any way to place the gang. Nothing stays applied.
    pub fn attempt(
        &self,
        placer: &mut Placer,
        delay: LocalityDelay,
        blockers: &mut Vec<Blocker>,
    ) -> Result<Attempt> {
        let check = self.node_check(placer, delay, blockers)?;
        let is_whole = self.fill(placer, &check, 0..self.roles.len())?;
        let grants = placer.roll_back();
        // Filling node after node finds all the room that there is for containers of one role.
        match (is_whole, self.roles.len()) {
            (true, _) => Ok(Attempt::Fits(grants)),
            (false, 1) => Ok(Attempt::DoesNotFit),
            (false, _) => gang_search::search(self, placer, &check),
        }
    }

    /// Applies the containers of some roles, filling one node after another, until one finds none.
    /// Returns whether all were applied.
    pub fn fill(
        &self,
        placer: &mut Placer,
        check: &NodeCheck,
        roles: Range<usize>,
    ) -> Result<bool> {
        let rules = placer.rules;
        for role in roles {
            let mut rest = &self.containers[self.roles[role].clone()];
            placer.visit(rest[0], Goal::Any(None), check.delay, |node, ledger, grants| {
                while let Some(&candidate) = rest.first()
                    && check.takes(ledger, role, candidate, node)?
                {
                    let grant = ledger.grant(candidate, node);
                    ledger.apply(grant);
                    grants.push(grant);
                    rest = &rest[1..];
                }
                Ok(rest.first().is_none_or(|&next| rules.check(ledger, next, None).is_err()))
            })?;
            if !rest.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Applies each container on its best node or, if that leaves one out, what the search finds.
    pub fn place(&self, placer: &mut Placer) -> Result<bool> {
        let check = self.node_check(placer, LocalityDelay::Obey, &mut Vec::new())?;
        for (role, positions) in self.roles.iter().enumerate() {
            for &candidate in &self.containers[positions.clone()] {
                let Some(&node) = check.options(placer, role, candidate, 1)?.first() else {
                    placer.roll_back();
                    let Attempt::Fits(grants) = gang_search::search(self, placer, &check)? else {
                        return Ok(false);
                    };
                    grants.into_iter().for_each(|grant| placer.apply(grant));
                    return Ok(true);
                };
                placer.apply_best(candidate, node);
            }
        }
        Ok(true)
    }
}

/// How many open nodes its labels, taints, strict locality and proposed node leave to a candidate.
fn allowed_nodes(rules: &Rules, shapes: &Shapes, id: CandidateId) -> Result<usize> {
    let (candidate, filter) = (rules.candidate(id), shapes.filter(id));
    let allows = |&node: &NodeId| {
        shapes.filter_sets[filter.set].contains(node)
            && !candidate.strictly_refuses(node, &rules.snapshot.nodes)
    };
    Ok(match (candidate.target, candidate.preference.as_deref()) {
        (Target::NotSent, _) => 0,
        (Target::Node(node), _) => allows(&node).into(),
        (_, Some(preference)) if preference.strict => {
            shapes.budget.spend(shapes.sets.named(preference).count())?;
            sorted_set(shapes.sets.named(preference).filter(allows)).len()
        }
        _ => filter.length,
    })
}
