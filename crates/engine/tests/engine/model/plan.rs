use std::rc::Rc;

use schedpolicy_api::*;

use super::devices::{Mix, mix};
use super::{Contender, Placed, World, amounts, sum};

/// Without preemption, moves, pauses, summaries, entitlements, blacklists and warnings.
///
/// The rules leave a choice of where to reserve, so this follows the reservations that it is
/// `offered`, and says what is wrong with one that the rules do not allow.
pub fn plan(request: &PlanRequest, offered: &[Reservation]) -> Result<PlanResponse, String> {
    let mut round = Round::new(request);
    let mut offered: Vec<_> = offered.iter().filter(|offer| !offer.promised).collect();
    round.keep_promises();
    let mut held_for = String::new();
    loop {
        let contenders: Vec<_> =
            round.asking().into_iter().filter_map(|c| round.contender(c)).collect();
        let servable: Vec<_> = contenders.iter().map(|contender| contender.candidate).collect();
        let Some(first) = round.world.first("", &contenders, &servable) else { break };
        match round.place(&round.unit(first.candidate)) {
            Some(world) => round.world = world,
            None => round.reserve(first.candidate, &mut offered)?,
        }
        if held_for.is_empty() && !round.world.reserved.is_empty() {
            held_for.clone_from(&first.candidate.id);
        }
        round.turns.push(first.candidate.id.clone());
    }
    let reservation = |(placed, promised): (&Placed, bool)| Reservation {
        candidate_id: placed.request.id.clone(),
        node: placed.node.clone().unwrap_or_default(),
        devices: placed.devices.clone(),
        promised,
        ..Default::default()
    };
    let (promised, reserved) =
        (round.world.promised.iter(), std::mem::take(&mut round.world.reserved));
    let all =
        promised.map(|placed| (placed, true)).chain(reserved.iter().map(|placed| (placed, false)));
    let reservations: Vec<_> = all.map(reservation).collect();
    let pending = round.pending(&reservations);
    let grant = |((candidate, node), devices): ((Candidate, String), _)| Grant {
        candidate_id: candidate.id,
        node,
        devices,
    };
    let grants =
        round.world.granted.into_iter().zip(round.world.granted_devices).map(grant).collect();
    Ok(PlanResponse { grants, held_for, pending, reservations, ..Default::default() })
}

#[derive(Clone)]
pub struct Round<'a> {
    pub world: World,
    pub request: &'a PlanRequest,
    pub mix: Rc<Option<Mix>>,
    /// The candidate of each turn so far.
    pub turns: Vec<String>,
    /// The candidates whose turn to reserve came to nothing.
    pub could_not_reserve: Vec<String>,
    /// The containers that were within their guarantee when they were reserved for.
    pub reserved_within: Vec<&'a Candidate>,
}

impl<'a> Round<'a> {
    pub fn new(request: &'a PlanRequest) -> Self {
        let dominant = request.calculator() != Calculator::Default;
        let world = World::new(&request.cluster, &request.policy, dominant);
        Self {
            mix: Rc::new(mix(request, &world)),
            world,
            request,
            turns: Vec::new(),
            could_not_reserve: Vec::new(),
            reserved_within: Vec::new(),
        }
    }

    pub fn remaining(&self, candidate: &Candidate) -> u32 {
        let granted = self.world.granted.iter().filter(|(other, _)| other.id == candidate.id);
        let promised =
            self.world.promised.iter().filter(|placed| placed.request.id == candidate.id);
        candidate.count.unwrap_or(1) - (granted.count() + promised.count()) as u32
    }

    pub fn asking(&self) -> Vec<&'a Candidate> {
        self.request.candidates.iter().filter(|c| self.remaining(c) > 0).collect()
    }

    /// If it can be granted now, or would reserve.
    fn contender(&self, candidate: &'a Candidate) -> Option<Contender<'a>> {
        let unit = self.unit(candidate);
        let locality = if self.place(&unit).is_some() {
            self.world.locality(candidate, &self.nodes_for(candidate)[0])
        } else if self.takes_a_turn_to_reserve(candidate) {
            self.worst_locality(candidate)
        } else {
            return None;
        };
        let asked = sum(unit.iter().map(|member| amounts(&member.resources)));
        Some(Contender { candidate, locality, asked, has_reservation: self.is_senior(candidate) })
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

    pub fn without_delays(&self) -> Self {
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
}
