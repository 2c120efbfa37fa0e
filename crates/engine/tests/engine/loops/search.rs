//! Walks every state that the rules can reach from the empty cluster, whichever unit goes next,
//! whichever lawful victims it takes and wherever it goes.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use schedpolicy_api::*;

use crate::judge::{EVICTIONS_THAT_RESTRICT, Judge, Member, Scene, Unit};

/// By unit, the node of each of its containers. Empty while it waits.
type Layout = Vec<Vec<usize>>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    layout: Layout,
    times_evicted: Vec<u32>,
    /// The units that are only granted or promised. To withdraw one is no eviction.
    not_started: BTreeSet<usize>,
}

/// One unit gets room.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    layout: Layout,
    victims: Vec<usize>,
}

#[derive(PartialEq, Eq, Hash)]
struct Turn {
    layout: Layout,
    taker: usize,
    is_restricted: bool,
    may_evict: bool,
}

pub struct Search {
    judge: Judge,
    units: Vec<Unit>,
    /// The same units, once they have been evicted too often.
    restricted: Vec<Unit>,
    counts_evictions: bool,
    steps: HashMap<Turn, Rc<BTreeSet<Step>>>,
    /// Whether each state is still on the path.
    seen: HashMap<State, bool>,
    pub moves: usize,
}

impl Search {
    /// Each candidate is one unit.
    pub fn new(request: &PlanRequest, counts_evictions: bool) -> Self {
        let judge = Judge::new(request);
        let units = |times_evicted| {
            let unit = |candidate: &Candidate| {
                let member = judge.member(&Candidate { times_evicted, ..candidate.clone() }, None);
                Unit { members: vec![member; candidate.count.unwrap_or(1) as usize] }
            };
            request.candidates.iter().map(unit).collect()
        };
        Self {
            units: units(0),
            restricted: units(EVICTIONS_THAT_RESTRICT),
            judge,
            counts_evictions,
            steps: HashMap::new(),
            seen: HashMap::new(),
            moves: 0,
        }
    }

    pub fn states(&self) -> usize {
        self.seen.len()
    }

    /// The states of a loop, if there is one.
    pub fn find_loop(&mut self) -> Option<Vec<State>> {
        let empty = State {
            layout: vec![Vec::new(); self.units.len()],
            times_evicted: vec![0; self.units.len()],
            not_started: BTreeSet::new(),
        };
        let mut path = self.path_into_a_loop(empty)?;
        let repeated = path.iter().rposition(|state| *state == path[0]).unwrap();
        path.truncate(repeated);
        path.reverse();
        Some(path)
    }

    /// From its end backwards.
    fn path_into_a_loop(&mut self, state: State) -> Option<Vec<State>> {
        if let Some(&is_on_the_path) = self.seen.get(&state) {
            return is_on_the_path.then(|| vec![state]);
        }
        self.seen.insert(state.clone(), true);
        // Grants come first.
        let mut next = self.successors(&state, false);
        if next.is_empty() {
            next = self.successors(&state, true);
        }
        if let Some(mut path) = next.into_iter().find_map(|next| self.path_into_a_loop(next)) {
            path.push(state);
            return Some(path);
        }
        self.seen.insert(state, false);
        None
    }

    fn successors(&mut self, state: &State, may_evict: bool) -> Vec<State> {
        let mut successors = Vec::new();
        for taker in (0..self.units.len()).filter(|&unit| state.layout[unit].is_empty()) {
            let is_restricted = state.times_evicted[taker] >= EVICTIONS_THAT_RESTRICT;
            let turn = Turn { layout: state.layout.clone(), taker, is_restricted, may_evict };
            let steps =
                self.steps.get(&turn).cloned().unwrap_or_else(|| Rc::new(self.steps_of(&turn)));
            self.steps.insert(turn, steps.clone());
            for step in steps.iter() {
                self.moves +=
                    step.victims.iter().filter(|&&unit| !step.layout[unit].is_empty()).count();
                successors.push(self.after(state, taker, step));
            }
        }
        successors
    }

    fn after(&self, state: &State, taker: usize, step: &Step) -> State {
        let mut next = State { layout: step.layout.clone(), ..state.clone() };
        if !self.counts_evictions {
            return next;
        }
        let evicted = step.victims.iter().filter(|victim| !state.not_started.contains(victim));
        for &victim in evicted.clone() {
            next.times_evicted[victim] =
                (state.times_evicted[victim] + 1).min(EVICTIONS_THAT_RESTRICT);
        }
        // A taker waits for its victims, and so can be withdrawn in the round in which they are
        // asked for again. One that only withdraws others starts at once.
        if !step.victims.is_empty() {
            next.not_started.clear();
        }
        if step.victims.is_empty() || evicted.count() > 0 {
            next.not_started.insert(taker);
        }
        next
    }

    fn steps_of(&self, turn: &Turn) -> BTreeSet<Step> {
        let place = |(unit, nodes): (&Unit, &Vec<usize>)| Unit {
            members: unit
                .members
                .iter()
                .zip(nodes)
                .map(|(member, &node)| member.at(Some(node), &[]))
                .collect(),
        };
        let units: Vec<_> = self.units.iter().zip(&turn.layout).map(place).collect();
        let position =
            |unit: &Unit| units.iter().position(|other| unit.is_among(&[other])).unwrap();
        let scene = Scene {
            held: units.iter().filter(|unit| !unit.members.is_empty()).collect(),
            ..Default::default()
        };
        let taker =
            if turn.is_restricted { &self.restricted[turn.taker] } else { &self.units[turn.taker] };
        let pool = if turn.may_evict { &scene.held[..] } else { &[] };

        let mut sets = self.judge.minimal_sets(&scene, taker, pool, false);
        if sets.is_empty() {
            sets = self.judge.minimal_sets(&scene, taker, pool, true);
        }
        let mut steps = BTreeSet::new();
        for victims in sets {
            self.judge.any_way(&scene, taker, &victims, true, &mut |placed: &[Member]| {
                let victims: Vec<_> = victims.iter().map(|victim| position(victim)).collect();
                let mut layout = turn.layout.clone();
                victims.iter().for_each(|&victim| layout[victim].clear());
                for member in placed {
                    let unit = self.units.iter().position(|unit| unit.has(member.id())).unwrap();
                    layout[unit].extend(member.node);
                }
                steps.insert(Step { layout, victims });
                false
            });
        }
        steps
    }
}
