//! The cheapest set of victims that meets one need: a branch and bound over a list of choices. Its
//! first descent takes the cheapest until they are enough, so even with no trials left it has an answer.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::Search;
use super::trial::{Mark, Pick};
use crate::error::Result;
use crate::plan::preempt::obstacle::Obstacle;
use crate::plan::preempt::victims::{Loss, Tally, VictimId, size_in_shares};
use crate::resources::{ResourceId, Resources};
use crate::snapshot::{CandidateId, NodeId};
use crate::state::{Account, View};

const STEPS_PER_JUDGEMENT: usize = 8;

#[derive(Clone, Copy)]
pub enum Need {
    /// Room for one container on a node.
    Node { id: CandidateId, node: NodeId },
    /// Room for the taker under a limit.
    Limit(Account),
    /// All that the taker needs, wherever the placer finds it.
    WholeUnit,
}

#[derive(Clone, Copy)]
pub struct Choice {
    pub pick: Pick,
    /// It can be lawful only once some of the taker's relatives have gone.
    pub is_deferred: bool,
    loss: Loss,
}

pub struct Subset {
    pub picks: SmallVec<[Pick; 4]>,
    pub loss: Loss,
}

pub struct Outcome {
    pub cheapest: Option<Subset>,
    /// Some sets were left untried for costing too much.
    pub was_bounded: bool,
}

/// One run of the branch and bound.
struct Descent<'d> {
    need: Need,
    choices: &'d [Choice],
    /// By position: what the choices from there on hold of the needed room.
    held_from: Vec<Resources>,
    lacked: Resources,
    start: Mark,
    may_go_under: bool,
    has_refused_going_under: bool,
    bound: Option<Loss>,
    /// Steps that cost none of the taker's trials.
    free_steps: usize,
    outcome: Outcome,
}

struct Branch {
    choice: usize,
    before: Mark,
    so_far: SoFar,
}

/// What the picks on the way down come to.
#[derive(Clone)]
struct SoFar {
    tally: Tally,
    /// What the node or limit must still be freed of.
    shortfall: Resources,
}

impl Search<'_, '_> {
    /// Those of some victims that the taker may come to evict or move, in the order in which to try them.
    pub(super) fn choices(
        &mut self,
        ids: impl Iterator<Item = VictimId>,
        shortfall: &Resources,
        with_moves: bool,
    ) -> Result<Vec<Choice>> {
        let mut choices = Vec::new();
        let mut looks = 0;
        for id in ids {
            looks += 1;
            self.add_choices(id, with_moves, &mut choices);
        }
        self.looks += looks;
        self.round.budget.spend(STEPS_PER_JUDGEMENT * looks)?;
        self.put_in_order(&mut choices, shortfall);
        Ok(choices)
    }

    pub(super) fn add_choices(&self, id: VictimId, with_moves: bool, choices: &mut Vec<Choice>) {
        let victim = &self.victims.all[id];
        if !self.is_in_place(id) || self.protection(id).is_some() {
            return;
        }
        let mut add = |is_moved, is_deferred| {
            choices.push(Choice {
                pick: Pick { victim: id, is_moved },
                is_deferred,
                loss: self.loss_of(id),
            });
        };
        let judge = self.judge();
        match judge.for_evicting(victim, &Resources::default()) {
            Ok(_) => add(false, false),
            Err(Obstacle::NoGround) if judge.may_gain_a_ground(victim) => add(false, true),
            Err(_) => {}
        }
        if with_moves && victim.can_move {
            add(true, !judge.may_move());
        }
    }

    /// The cheapest first, except for size: the largest that the `shortfall` takes whole comes first,
    /// so that the first answer has few victims and little to spare.
    pub(super) fn put_in_order(&self, choices: &mut Vec<Choice>, shortfall: &Resources) {
        if choices.iter().all(|choice| choice.is_deferred) {
            choices.clear();
        }
        let needed = size_in_shares(self.round.rules, shortfall);
        choices.sort_unstable_by(|a, b| {
            let closest_first =
                || if a.is_deferred { b.loss.tier.cmp(&a.loss.tier) } else { Ordering::Equal };
            (a.is_deferred.cmp(&b.is_deferred))
                .then(a.pick.is_moved.cmp(&b.pick.is_moved))
                .then_with(closest_first)
                .then_with(|| a.loss.compare_for(needed, &b.loss))
        });
    }

    /// The cheapest that costs less than `bound`. The trial is left as it was.
    pub(super) fn cheapest(
        &mut self,
        need: Need,
        choices: &[Choice],
        lacked: Resources,
        bound: Option<Loss>,
    ) -> Result<Outcome> {
        let mut descent = Descent {
            need,
            choices,
            held_from: self.held_from(need, choices),
            lacked,
            start: self.mark(),
            may_go_under: false,
            has_refused_going_under: false,
            bound,
            free_steps: 0,
            outcome: Outcome { cheapest: None, was_bounded: false },
        };
        self.descend(&mut descent)?;
        let mut least_when_under = Loss::default();
        least_when_under.tier.goes_under = true;
        if descent.has_refused_going_under {
            if descent.bound.is_none_or(|bound| bound.tier >= least_when_under.tier) {
                descent.may_go_under = true;
                self.descend(&mut descent)?;
            } else {
                descent.outcome.was_bounded = true;
            }
        }
        Ok(descent.outcome)
    }

    fn held_from(&self, need: Need, choices: &[Choice]) -> Vec<Resources> {
        let mut held_from = vec![Resources::default(); choices.len() + 1];
        for (position, choice) in choices.iter().enumerate().rev() {
            held_from[position] = held_from[position + 1].clone();
            held_from[position].add(self.held_for(need, choice.pick.victim));
        }
        held_from
    }

    fn descend(&mut self, descent: &mut Descent) -> Result<()> {
        // Without any answer yet, it may go back over its choices twice for nothing.
        let count = descent.choices.len();
        descent.free_steps = if descent.bound.is_none() { 3 * count } else { count };
        let mut branches: Vec<Branch> = Vec::new();
        let mut so_far =
            SoFar { tally: Tally::default(), shortfall: self.shortfall_of(descent.need) };
        let mut next = 0;
        let mut has_passed_one = true;
        while descent.free_steps + self.trials_left > 0 {
            if next == count
                || (has_passed_one && !self.could_be_met(descent, next, &so_far.shortfall)?)
            {
                let Some(branch) = branches.pop() else { break };
                self.roll_back(branch.before);
                if descent.bound.is_some() {
                    descent.free_steps = 0;
                }
                so_far = branch.so_far;
                next = self.next_unlike(descent, branch.choice);
                has_passed_one = true;
                continue;
            }
            let before = self.mark();
            match self.step(descent, next, &so_far)? {
                Some(deeper) => {
                    branches.push(Branch { choice: next, before, so_far });
                    so_far = deeper;
                    next += 1;
                    has_passed_one = false;
                }
                None => {
                    self.roll_back(before);
                    next = self.next_unlike(descent, next);
                    has_passed_one = true;
                }
            }
        }
        self.roll_back(descent.start);
        Ok(())
    }

    fn pay(&mut self, descent: &mut Descent) {
        match descent.free_steps {
            0 => self.trials_left = self.trials_left.saturating_sub(1),
            _ => descent.free_steps -= 1,
        }
    }

    /// Adds one choice to those on the way down. On None the way ends here, and the caller rolls it back.
    fn step(
        &mut self,
        descent: &mut Descent,
        position: usize,
        so_far: &SoFar,
    ) -> Result<Option<SoFar>> {
        let Choice { pick, loss, .. } = descent.choices[position];
        if !self.is_in_place(pick.victim) || !self.helps(descent, pick.victim, &so_far.shortfall) {
            return Ok(None);
        }
        let victim = &self.victims.all[pick.victim];
        let mut tally = so_far.tally.clone();
        tally.add(self.round.rules, victim, loss);
        // A gang is met again on each of its nodes, so it is judged before all its members are removed.
        if victim.members.len() > 1 && !pick.is_moved {
            let judgement = self.judge().for_evicting(victim, &descent.lacked);
            match self.accept(descent, judgement.map(|it| it.goes_under)) {
                None => return Ok(None),
                Some(true) => tally.note_going_under(),
                Some(false) => {}
            }
        }
        if descent.bound.is_some_and(|bound| tally.loss() >= bound) {
            descent.outcome.was_bounded = true;
            return Ok(None);
        }
        self.pay(descent);
        let first_new = self.picks.len();
        if let Err(obstacle) = self.pick(pick)? {
            self.note(obstacle);
            return Ok(None);
        }
        if self.is_met(descent.need)? {
            self.record(descent)?;
            return Ok(None);
        }
        if self.judge_picks(descent, first_new, false)?.is_none() {
            return Ok(None);
        }
        let shortfall = match self.picks.len() - first_new {
            1 => so_far.shortfall.minus(self.held_for(descent.need, pick.victim)),
            _ => self.shortfall_of(descent.need),
        };
        Ok(Some(SoFar { tally, shortfall }))
    }

    /// Zero for a need that no amounts describe.
    fn shortfall_of(&self, need: Need) -> Resources {
        match need {
            Need::Node { id, node } => {
                self.shortfall(Account::Node(node), &self.round.rules.candidate(id).resources)
            }
            Need::Limit(Account::Masters(_)) | Need::WholeUnit => Resources::default(),
            Need::Limit(limit) => self.shortfall(limit, self.taker.unit.asked),
        }
    }

    /// What a victim holds where the need is.
    fn held_for(&self, need: Need, id: VictimId) -> &Resources {
        match need {
            Need::Node { node, .. } => self.victims.held_on(id, node),
            Need::Limit(_) | Need::WholeUnit => &self.victims.all[id].held,
        }
    }

    /// Whether the victim holds something that may still be lacking. A node's devices can be, though
    /// enough is free in all.
    fn helps(&self, descent: &Descent, id: VictimId, shortfall: &Resources) -> bool {
        let held = self.held_for(descent.need, id);
        let device =
            self.round.rules.snapshot.names.device.filter(|&it| descent.lacked.get(it) > 0);
        match descent.need {
            Need::Limit(Account::Masters(_)) | Need::WholeUnit => true,
            Need::Node { .. } | Need::Limit(_) => {
                shortfall.ids().chain(device).any(|it| held.get(it) > 0)
            }
        }
    }

    /// The next choice that is not just like this one, which has led wherever they would.
    fn next_unlike(&self, descent: &Descent, position: usize) -> usize {
        let own = descent.choices[position].pick;
        let is_alike = |other: &&Choice| {
            other.pick.is_moved == own.is_moved && self.are_alike(own, other.pick.victim)
        };
        position + 1 + descent.choices[position + 1..].iter().take_while(is_alike).count()
    }

    fn are_alike(&self, Pick { victim, is_moved }: Pick, other: VictimId) -> bool {
        let [a, b] = [victim, other].map(|id| &self.victims.all[id]);
        if a.leaf != b.leaf || a.urgency.priority != b.urgency.priority || a.held != b.held {
            return false;
        }
        let snapshot = self.round.rules.snapshot;
        let [own, others] = [a, b].map(|it| self.round.transaction.allocation(it.members[0].entry));
        let devices = own.node.and_then(|node| snapshot.nodes.resources[node].devices.as_ref());
        let amount = snapshot.names.device_amount(&a.held);
        let shares_a_device = devices.is_some_and(|devices| (1..devices.size).contains(&amount));
        let user = |application: usize| snapshot.applications[application].user;
        [a, b].iter().all(|it| it.members.len() == 1 && !it.has_master && it.budgets.is_empty())
            && own.node == others.node
            && (!shares_a_device || own.devices == others.devices)
            && user(a.application) == user(b.application)
            && (!is_moved
                || self.round.classes.of(own.request) == self.round.classes.of(others.request))
    }

    fn is_met(&mut self, need: Need) -> Result<bool> {
        let constraints = self.round.constraints;
        let ledger = self.round.transaction.ledger();
        Ok(match need {
            Need::Node { id, node } => constraints.has_room(
                &ledger.node(View::Later, node),
                &self.round.rules.candidate(id).resources,
            ),
            Need::Limit(limit) => constraints.admits(ledger, View::Later, limit, self.taker.unit),
            Need::WholeUnit => self.room_for_whole_unit()?.is_some(),
        })
    }

    /// Whether the need would be met if all the choices from a position on made way.
    fn could_be_met(
        &mut self,
        descent: &Descent,
        position: usize,
        shortfall: &Resources,
    ) -> Result<bool> {
        if !matches!(descent.need, Need::WholeUnit) {
            return Ok(descent.held_from[position].covers(shortfall));
        }
        let before = self.mark();
        for choice in &descent.choices[position..] {
            if self.is_in_place(choice.pick.victim) {
                self.remove(Pick { is_moved: false, ..choice.pick })?;
            }
        }
        let is_met = self.room_for_all(true)?.is_some();
        self.roll_back(before);
        Ok(is_met)
    }

    /// Keeps the picks of this descent as the cheapest, if they are that and lawful.
    fn record(&mut self, descent: &mut Descent) -> Result<()> {
        self.trim(descent)?;
        let first = descent.start.picks;
        let leaving = |search: &Self| -> SmallVec<[Pick; 4]> {
            search.picks[first..]
                .iter()
                .copied()
                .filter(|pick| !search.is_in_place(pick.victim))
                .collect()
        };
        let picks = leaving(self);
        if picks.iter().any(|pick| pick.is_moved) && !self.can_move_all(descent.need, &picks)? {
            self.note(Obstacle::NoRoomToMove);
            return Ok(());
        }
        let are_all = match descent.need {
            Need::Node { .. } => self.needs_one_node_only(),
            Need::Limit(_) => self.lacking_limits().is_empty(),
            Need::WholeUnit => true,
        };
        let Some(goes_under) = self.judge_picks(descent, first, are_all)? else {
            return Ok(());
        };
        let mut tally = Tally::default();
        for Pick { victim, .. } in leaving(self) {
            tally.add(self.round.rules, &self.victims.all[victim], self.loss_of(victim));
        }
        if goes_under {
            tally.note_going_under();
        }
        let loss = tally.loss();
        if descent.bound.is_none_or(|bound| loss < bound) {
            descent.bound = Some(loss);
            descent.outcome.cheapest = Some(Subset { picks, loss });
        }
        descent.outcome.was_bounded = true;
        Ok(())
    }

    /// Puts back the earlier picks that the last has made needless.
    fn trim(&mut self, descent: &Descent) -> Result<()> {
        let picks = descent.start.picks..self.picks.len().saturating_sub(1);
        let all = &self.victims.all;
        let masters = self.picks[descent.start.picks..].iter().map(|pick| &all[pick.victim]);
        let stopped: SmallVec<[_; 2]> =
            masters.filter(|it| it.has_master).map(|it| it.application).collect();
        let slack = self.slack(descent.need);
        let is_surely_needed =
            |held: &Resources| slack.iter().any(|&(id, slack)| held.get(id) > slack);
        for position in picks.rev() {
            let id = self.picks[position].victim;
            if stopped.contains(&all[id].application)
                || is_surely_needed(self.held_for(descent.need, id))
            {
                continue;
            }
            let before = self.round.transaction.checkpoint();
            self.put_back(id);
            if !self.is_met(descent.need)? {
                self.round.transaction.roll_back(before);
            }
        }
        Ok(())
    }

    /// What a node that meets the need has to spare of each resource that is asked for.
    fn slack(&self, need: Need) -> SmallVec<[(ResourceId, u64); 4]> {
        let Need::Node { id, node } = need else { return SmallVec::new() };
        let rules = self.round.rules;
        let room = self.round.transaction.ledger().node(View::Later, node);
        let asked = rules.checked(&rules.candidate(id).resources);
        asked.map(|(id, amount)| (id, room.free(id).saturating_sub(amount))).collect()
    }

    fn can_move_all(&mut self, need: Need, picks: &[Pick]) -> Result<bool> {
        match need {
            Need::Node { id, node } => self.place_and_rehome(id, node, None, picks),
            Need::Limit(_) => Ok(false),
            Need::WholeUnit => Ok(true),
        }
    }

    /// Judges the picks from `first_new` on, and those kept for earlier containers that are first to be safe.
    /// Returns whether a queue goes under its guarantee, or None if that or anything else forbids them.
    fn judge_picks(
        &mut self,
        descent: &mut Descent,
        first_new: usize,
        are_all: bool,
    ) -> Result<Option<bool>> {
        let all = &self.victims.all;
        let new = &self.picks[first_new..];
        let kept = new.iter().filter_map(|pick| self.smallest_picks.get(&all[pick.victim].leaf));
        let kept = kept.flatten().map(|&victim| Pick { victim, is_moved: false });

        let judge = if are_all { self.final_judge() } else { self.judge() };
        let mut verdict = Ok(false);
        let mut judged = 0;
        for pick in new.iter().copied().chain(kept) {
            let victim = &all[pick.victim];
            judged += 1;
            let judgement = match pick.is_moved {
                _ if self.is_in_place(pick.victim) => Ok(false),
                true => judge.may_move().then_some(false).ok_or(Obstacle::NoGround),
                false => judge.for_evicting(victim, &descent.lacked).map(|it| it.goes_under),
            };
            verdict = verdict.and_then(|so_far| Ok(so_far | judgement?));
            if verdict.is_err() {
                break;
            }
        }
        self.round.budget.spend(STEPS_PER_JUDGEMENT * judged)?;
        Ok(self.accept(descent, verdict))
    }

    /// Returns whether a queue goes under its guarantee, or notes what forbids the picks.
    fn accept(
        &mut self,
        descent: &mut Descent,
        goes_under: Result<bool, Obstacle>,
    ) -> Option<bool> {
        match goes_under {
            Ok(true) if !descent.may_go_under => descent.has_refused_going_under = true,
            Ok(goes_under) => return Some(goes_under),
            Err(obstacle) => self.note(obstacle),
        }
        None
    }
}
