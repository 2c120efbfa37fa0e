//! A trial: victims make way and containers are placed, all of which can be rolled back.

use super::Search;
use crate::error::Result;
use crate::plan::preempt::obstacle::Obstacle;
use crate::plan::preempt::taking::{Promise, Taking};
use crate::plan::preempt::victims::{BudgetUse, Loss, Tally, VictimId};
use crate::resources::Resources;
use crate::state::{Account, Allocation, Checkpoint, Status, View};

const STEPS_PER_MEMBER: usize = 24;

/// A victim, and how it makes way.
#[derive(Clone, Copy, PartialEq)]
pub struct Pick {
    pub victim: VictimId,
    pub is_moved: bool,
}

#[derive(Clone, Copy)]
pub struct Mark {
    checkpoint: Checkpoint,
    pub picks: usize,
    placed: usize,
}

impl Search<'_, '_> {
    pub(super) fn mark(&self) -> Mark {
        let checkpoint = self.round.transaction.checkpoint();
        Mark { checkpoint, picks: self.picks.len(), placed: self.placed.len() }
    }

    pub(super) fn roll_back(&mut self, mark: Mark) {
        self.round.transaction.roll_back(mark.checkpoint);
        self.picks.truncate(mark.picks);
        self.placed.truncate(mark.placed);
    }

    /// Rolls back a whole trial, and forgets what was learnt in it.
    pub(super) fn start_afresh(&mut self, start: Mark) {
        self.roll_back(start);
        self.smallest_picks.clear();
        self.failed_nodes.clear();
        self.best_tiers.clear();
        self.trials_left = self.shared.effort.trials;
        self.shared.settle(self.round, self.victims);
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.picks.is_empty() && self.placed.is_empty()
    }

    pub(super) fn is_in_place(&self, id: VictimId) -> bool {
        self.victims.all[id].is_in_place(&self.round.transaction)
    }

    /// `moved` is the victim whose new room it is.
    pub(super) fn place(&mut self, room: &[Allocation], moved: Option<VictimId>) {
        for &allocation in room {
            let entry = self.round.transaction.add(allocation, Status::Trial);
            self.placed.push(Promise { entry, moved });
        }
    }

    /// What keeps a victim in its place, whatever the grounds.
    pub(super) fn protection(&self, id: VictimId) -> Option<Obstacle> {
        let as_own = (self.own_gang == Some(id)).then_some(Obstacle::NoGround);
        let as_promised = self.shared.staying_gangs.contains(&id).then_some(Obstacle::Promised);
        self.victims.all[id]
            .protection
            .or(as_own)
            .or(as_promised)
            .or_else(|| self.overspent_budget(id))
    }

    /// The first of a victim's disruption budgets that its going overspends, or would.
    fn overspent_budget(&self, id: VictimId) -> Option<Obstacle> {
        let is_overspent = |used: &&BudgetUse| {
            let still_to_spend = if self.is_in_place(id) { used.containers } else { 0 };
            self.round.transaction.evictions_left(used.budget) < still_to_spend
        };
        let overspent = self.victims.all[id].budgets.iter().find(is_overspent)?;
        Some(Obstacle::Budget(overspent.budget))
    }

    /// Whether a master could go, which it does only with the rest of its application.
    pub(super) fn may_stop_application(&self, master: VictimId) -> bool {
        let application = self.victims.all[master].application;
        application != self.taker.application
            && self.victims.by_application.contains_key(&application)
            && !self.shared.staying_applications.contains(&application)
    }

    /// Makes a victim leave, with all that must go with it. After an obstacle, roll back.
    pub(super) fn pick(&mut self, pick: Pick) -> Result<Result<(), Obstacle>> {
        let victims = self.victims;
        let victim = &victims.all[pick.victim];
        if !victim.has_master {
            return self.pick_alone(pick);
        }
        if !self.may_stop_application(pick.victim) {
            return Ok(Err(Obstacle::Master));
        }
        for &other in &victims.by_application[&victim.application] {
            let is_moved = |pick: &Pick| pick.is_moved && pick.victim == other;
            if self.is_in_place(other) {
                if let Err(obstacle) = self.pick_alone(Pick { victim: other, is_moved: false })? {
                    return Ok(Err(if other == pick.victim { obstacle } else { Obstacle::Master }));
                }
            } else if self.picks.iter().any(is_moved) {
                return Ok(Err(Obstacle::Master));
            }
        }
        Ok(Ok(()))
    }

    pub(super) fn pick_alone(&mut self, pick: Pick) -> Result<Result<(), Obstacle>> {
        if let Some(obstacle) = self.protection(pick.victim) {
            return Ok(Err(obstacle));
        }
        self.remove(pick)?;
        self.picks.push(pick);
        Ok(Ok(()))
    }

    /// In the transaction alone.
    pub(super) fn remove(&mut self, Pick { victim, is_moved }: Pick) -> Result<()> {
        let members = &self.victims.all[victim].members;
        for member in members {
            let status = if is_moved { Status::Moving } else { Status::Withdrawn };
            self.round.transaction.set_status(member.entry, status);
        }
        self.looks += 1;
        self.round.budget.spend(STEPS_PER_MEMBER * members.len())
    }

    pub(super) fn put_back(&mut self, id: VictimId) {
        for member in &self.victims.all[id].members {
            self.round.transaction.set_status(member.entry, member.status);
        }
    }

    /// Makes the picks that a search has settled on.
    pub(super) fn keep(&mut self, picks: &[Pick]) -> Result<()> {
        for &pick in picks {
            self.remove(pick)?;
            self.picks.push(pick);
        }
        Ok(())
    }

    /// Takes note of the picks since a mark, which will stay for the rest of the trial.
    pub(super) fn note_kept(&mut self, mark: Mark) {
        let all = &self.victims.all;
        for &Pick { victim: id, is_moved } in &self.picks[mark.picks..] {
            let victim = &all[id];
            self.shared.excess.update(
                self.round.rules,
                self.round.transaction.ledger(),
                victim.application,
            );
            self.shared.changed_applications.push(victim.application);
            if is_moved {
                continue;
            }
            let smallest = self.smallest_picks.entry(victim.leaf).or_default();
            match smallest
                .iter_mut()
                .find(|other| all[**other].urgency.priority == victim.urgency.priority)
            {
                Some(other) if victim.is_smaller_than(&all[*other]) => *other = id,
                Some(_) => {}
                None => smallest.push(id),
            }
        }
    }

    pub(super) fn loss_of(&self, id: VictimId) -> Loss {
        let victim = &self.victims.all[id];
        self.shared.excess.loss_of(victim, self.taker.parting_from(self.round.rules, victim.leaf))
    }

    pub(super) fn loss_of_taking(&self, taking: &Taking) -> Loss {
        let mut tally = Tally::default();
        for taken in taking.leaving() {
            tally.add(self.round.rules, &self.victims.all[taken.id], self.loss_of(taken.id));
        }
        if taking.goes_under {
            tally.note_going_under();
        }
        tally.loss()
    }

    /// The limits that will have too little room for the taker.
    pub(super) fn lacking_limits(&self) -> Vec<Account> {
        let ledger = self.round.transaction.ledger();
        let unit = self.taker.unit;
        let constraints = self.round.constraints;
        let limits = constraints.limits_of(ledger, unit);
        limits.filter(|&limit| !constraints.admits(ledger, View::Later, limit, unit)).collect()
    }

    /// What the account must be freed of, in the resources that are checked.
    pub(super) fn shortfall(&self, account: Account, asked: &Resources) -> Resources {
        let shortfall = self.round.transaction.ledger().shortfall(View::Later, account, asked);
        self.round.rules.checked(&shortfall).collect()
    }

    /// The same, and the device resource if a node has enough of it only in all.
    pub(super) fn lacked(&self, account: Account, asked: &Resources) -> Resources {
        let mut lacked = self.shortfall(account, asked);
        let ledger = self.round.transaction.ledger();
        if let Some(device) = self.round.rules.snapshot.names.device
            && matches!(account, Account::Node(_))
            && asked.get(device) > ledger.headroom(View::Later, account, device)
        {
            lacked.set(device, asked.get(device));
        }
        lacked
    }
}
