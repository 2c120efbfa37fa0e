use std::rc::Rc;

use schedpolicy_api::*;

use super::devices::{Mix, mix};
use super::{Contender, World, amounts, sum};

/// Without summaries, entitlements, blacklists and warnings.
pub fn plan(request: &PlanRequest) -> PlanResponse {
    let mut round = Round::new(request);
    let held_for = loop {
        let contenders: Vec<_> =
            round.asking().into_iter().filter_map(|c| round.contender(c)).collect();
        let servable: Vec<_> = contenders.iter().map(|contender| contender.candidate).collect();
        let Some(first) = round.world.first("", &contenders, &servable) else {
            break String::new();
        };
        match round.place(&round.unit(first.candidate)) {
            Some(world) => round.world = world,
            None => break first.candidate.id.clone(),
        }
    };
    let pending = round.pending(&held_for);
    let grant = |((candidate, node), devices): ((Candidate, String), _)| Grant {
        candidate_id: candidate.id,
        node,
        devices,
    };
    let grants =
        round.world.granted.into_iter().zip(round.world.granted_devices).map(grant).collect();
    PlanResponse { grants, held_for, pending, ..Default::default() }
}

#[derive(Clone)]
pub struct Round<'a> {
    pub world: World,
    pub request: &'a PlanRequest,
    pub mix: Rc<Option<Mix>>,
}

impl<'a> Round<'a> {
    pub fn new(request: &'a PlanRequest) -> Self {
        let dominant = request.calculator() != Calculator::Default;
        let world = World::new(&request.cluster, &request.policy, dominant);
        Self { mix: Rc::new(mix(request, &world)), world, request }
    }

    pub fn remaining(&self, candidate: &Candidate) -> u32 {
        let granted = self.world.granted.iter().filter(|(other, _)| other.id == candidate.id);
        candidate.count.unwrap_or(1) - granted.count() as u32
    }

    pub fn asking(&self) -> Vec<&'a Candidate> {
        self.request.candidates.iter().filter(|c| self.remaining(c) > 0).collect()
    }

    /// If it can be granted now, or would hold the line.
    fn contender(&self, candidate: &'a Candidate) -> Option<Contender<'a>> {
        let unit = self.unit(candidate);
        let locality = if self.place(&unit).is_some() {
            self.world.locality(candidate, &self.nodes_for(candidate)[0])
        } else if self.request.hold_the_line && self.lacks_only_room(&unit) {
            self.worst_locality(candidate)
        } else {
            return None;
        };
        let asked = sum(unit.iter().map(|member| amounts(&member.resources)));
        Some(Contender { candidate, locality, asked })
    }

    fn worst_locality(&self, candidate: &Candidate) -> u8 {
        let prefers = candidate
            .locality
            .as_ref()
            .is_some_and(|l| l.strict || l.nodes.len() + l.racks.len() > 0);
        match self.world.node(&candidate.node) {
            Some(node) if prefers => {
                [0, 3, 2, 3][self.world.locality(candidate, &node.name) as usize]
            }
            _ if prefers && !self.world.cluster.nodes.is_empty() => 3,
            _ => 1,
        }
    }

    fn without_delays(&self) -> Self {
        let mut round = self.clone();
        (round.world.policy.node_locality_delay, round.world.policy.rack_locality_delay) = (0, 0);
        round
    }

    pub fn fits_emptied(&self, unit: &[&Candidate]) -> bool {
        let mut emptied = self.without_delays();
        emptied.world = emptied.world.emptied();
        emptied.place(unit).is_some()
    }

    pub fn is_within_limits(&self, unit: &[&Candidate]) -> bool {
        let mut world = self.world.clone();
        unit.iter().all(|&member| {
            let is_within = world.refusal_alone(member, "").is_none();
            world.granted.push((member.clone(), String::new()));
            is_within
        })
    }

    fn lacks_only_room(&self, unit: &[&Candidate]) -> bool {
        self.is_within_limits(unit)
            && self.without_delays().place(unit).is_none()
            && self.fits_emptied(unit)
    }
}
