//! What preemption did in one answer: how it differs from the answer without preemption.

use std::collections::{BTreeMap, BTreeSet};

use schedpolicy_api::*;

use super::{Judge, Member, Scene, Unit};
use crate::engine;

pub struct Victim {
    /// Its position in `Outcome::held`.
    pub at: usize,
    /// None if it was only granted or promised, and has been withdrawn.
    pub eviction: Option<Eviction>,
    pub new_room: Option<Unit>,
}

pub struct Outcome<'a> {
    pub judge: Judge,
    pub request: &'a PlanRequest,
    pub answer: &'a PlanResponse,
    pub terminating: Vec<Unit>,
    /// Running, granted or promised when the takers have their turns.
    pub held: Vec<Unit>,
    /// The room that is still kept for the moved victims of earlier rounds.
    pub earlier_moves: Vec<Unit>,
    pub victims: Vec<Victim>,
    /// The units that gained room, in the order of their promises.
    pub takers: Vec<Unit>,
    pub grants: Vec<Member>,
    /// Not promised: before the takers' turns, and in the answer.
    pub reserved_before: Vec<Member>,
    pub reserved: Vec<Member>,
    /// One unit of each candidate that is left with neither a grant nor a promise for it.
    pub waiting: Vec<Unit>,
}

/// Turns the ids and names of an answer into containers.
struct Reader<'a> {
    judge: &'a Judge,
    candidates: BTreeMap<&'a str, Member>,
    listed: Vec<Member>,
}

impl Reader<'_> {
    fn candidate(&self, id: &str, node: &str, devices: &[u32]) -> Member {
        self.candidates[id].at(self.judge.node_named(node), devices)
    }

    fn grants(&self, answer: &PlanResponse) -> Vec<Member> {
        answer.grants.iter().map(|g| self.candidate(&g.candidate_id, &g.node, &g.devices)).collect()
    }

    fn reservations(&self, answer: &PlanResponse, promised: bool) -> Vec<Member> {
        let all = answer
            .reservations
            .iter()
            .filter(|r| r.promised == promised && !r.candidate_id.is_empty());
        let active =
            all.filter(|r| r.progress.is_none_or(|progress| progress.paused_until.is_none()));
        active.map(|r| self.candidate(&r.candidate_id, &r.node, &r.devices)).collect()
    }

    fn placed(&self, answer: &PlanResponse) -> Vec<Member> {
        [self.reservations(answer, true), self.grants(answer)].concat()
    }

    fn moves(&self, answer: &PlanResponse) -> Vec<Member> {
        let in_new_room = |room: &Move| {
            let listed = self.listed.iter().find(|member| member.id() == room.container_id);
            let moved = listed.or(self.candidates.get(&*room.container_id)).unwrap();
            assert_eq!(room.application, moved.work.request.application);
            assert_eq!(super::Amounts::of(&room.resources), moved.work.asks);
            moved.at(self.judge.node_named(&room.node), &room.devices)
        };
        answer.reservations.iter().flat_map(|r| &r.moves).map(in_new_room).collect()
    }
}

/// Removes the unit's containers from the list, if they are all in it.
fn remove(list: &mut Vec<Member>, unit: &Unit) -> bool {
    let mut rest = list.clone();
    for member in &unit.members {
        let Some(at) = rest.iter().position(|other| other == member) else { return false };
        rest.remove(at);
    }
    *list = rest;
    true
}

/// One that evicts and has no more room than before was withdrawn, and has had a turn since.
fn has_regained_its_room(
    answer: &PlanResponse,
    before: &[Member],
    after: &[Member],
    unit: &Unit,
) -> bool {
    let own = |all: &[Member]| all.iter().filter(|member| unit.has(member.id())).count();
    answer.evictions.iter().any(|eviction| unit.has(&eviction.candidate_id))
        && own(after) == own(before)
}

impl<'a> Outcome<'a> {
    pub fn new(request: &'a PlanRequest, answer: &'a PlanResponse) -> Self {
        let judge = Judge::new(request);
        let before = engine().plan(&PlanRequest { preemption: None, ..request.clone() }).unwrap();
        let listed = |c: &Container| {
            let member = judge.member(c.request.as_ref().unwrap(), Some(c));
            member.at(judge.node_named(&c.node), &c.devices)
        };
        let reader = Reader {
            judge: &judge,
            candidates: request
                .candidates
                .iter()
                .map(|c| (&*c.id, judge.member(c, None)))
                .collect(),
            listed: judge.world.cluster.containers.iter().map(listed).collect(),
        };
        let is_terminating = |member: &Member| member.work.listed.as_ref().unwrap().terminating;
        let (terminating, running): (Vec<_>, Vec<_>) =
            reader.listed.iter().cloned().partition(is_terminating);
        let eviction_of = |unit: &Unit| answer.evictions.iter().find(|e| unit.has(&e.container_id));
        let (new_moves, earlier_moves): (Vec<_>, Vec<_>) =
            reader.moves(answer).into_iter().partition(|moved| {
                answer.evictions.iter().any(|eviction| eviction.container_id == moved.id())
            });

        let mut held = Unit::group(running);
        let mut victims = Vec::new();
        for (at, unit) in held.iter().enumerate() {
            let Some(eviction) = eviction_of(unit).cloned() else { continue };
            let moved = new_moves.iter().filter(|moved| unit.has(moved.id())).cloned();
            victims.push(Victim {
                at,
                eviction: Some(eviction),
                new_room: Unit::group(moved).pop(),
            });
        }
        let mut gained = reader.placed(answer);
        let mut regained = BTreeSet::new();
        for unit in Unit::group(reader.placed(&before)) {
            let has_regained = has_regained_its_room(
                answer,
                &reader.placed(&before),
                &reader.placed(answer),
                &unit,
            ) && regained.insert(unit.first().id.clone());
            let stays = !has_regained && remove(&mut gained, &unit);
            let started_gang = held.iter().position(|other| other.is_gang_of(unit.first()));
            match started_gang.filter(|&at| stays || eviction_of(&held[at]).is_some()) {
                Some(at) => held[at].members.extend(unit.members),
                None => {
                    victims.extend((!stays).then_some(Victim {
                        at: held.len(),
                        eviction: None,
                        new_room: None,
                    }));
                    held.push(unit);
                }
            }
        }

        let placed = reader.placed(answer);
        let left = request.candidates.iter().flat_map(|candidate| {
            let served = placed.iter().filter(|member| member.id() == candidate.id).count();
            let left = candidate.count.unwrap_or(1) as usize - served;
            let in_one_unit = if candidate.gang.is_empty() { left.min(1) } else { left };
            vec![reader.candidates[&*candidate.id].clone(); in_one_unit]
        });
        Self {
            waiting: Unit::group(left),
            terminating: Unit::group(terminating),
            earlier_moves: Unit::group(earlier_moves),
            takers: Unit::group(gained),
            grants: reader.grants(answer),
            reserved_before: reader.reservations(&before, false),
            reserved: reader.reservations(answer, false),
            held,
            victims,
            judge,
            request,
            answer,
        }
    }

    pub fn victim_units(&self) -> Vec<&Unit> {
        self.victims.iter().map(|victim| &self.held[victim.at]).collect()
    }

    /// What was held before the takers' turns, and still is.
    pub fn survivors(&self) -> Vec<&Unit> {
        let victims = self.victim_units();
        self.held.iter().filter(|unit| !unit.is_among(&victims)).collect()
    }

    /// What this unit met before any taker had its turn.
    pub fn scene_before(&self, taker: &Unit) -> Scene<'_> {
        Scene {
            held: self.held.iter().chain(&self.earlier_moves).collect(),
            reserved: self.reserved_before.iter().filter(|other| !taker.has(other.id())).collect(),
            earlier_victims: Vec::new(),
        }
    }

    /// What it would meet at the end of the round.
    pub fn scene_after(&self, taker: &Unit) -> Scene<'_> {
        let mut held = self.survivors();
        held.extend(self.earlier_moves.iter().chain(&self.takers));
        held.extend(self.victims.iter().flat_map(|victim| &victim.new_room));
        Scene {
            held,
            reserved: self.reserved.iter().filter(|other| !taker.has(other.id())).collect(),
            earlier_victims: self.victim_units(),
        }
    }

    /// Its own gang or master is on the way out, so it is not to start.
    pub fn is_doomed(&self, unit: &Unit) -> bool {
        let mut leaving = self.terminating.iter().chain(self.victim_units());
        leaving.any(|other| other.listed().count() > 0 && unit.depends_on(other))
    }

    /// The judge knows nothing of locality delays, so with them it cannot say what would have fitted.
    pub fn has_delays(&self) -> bool {
        let policy = &self.judge.world.policy;
        policy.node_locality_delay + policy.rack_locality_delay > 0
            && self.request.candidates.iter().any(|candidate| candidate.locality.is_some())
    }

    pub fn describe(&self) -> String {
        let answer = PlanResponse { queues: vec![], warnings: vec![], ..self.answer.clone() };
        format!(
            "\nrequest: {}\nanswer: {}",
            serde_json::json!(self.request),
            serde_json::json!(answer)
        )
    }
}
