//! Finds victims: enough for one container on one node, or enough under one limit.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use schedpolicy_api::Ground;

use super::Obstacle;
use super::exposure::Exposure;
use super::grounds::Grounds;
use super::holders::{HolderId, Holders, Loss};
use super::node_choice::Wanted;
use super::statement::{Mark, State, Statement};
use crate::error::Result;
use crate::ledger::{Account, Ledger};
use crate::plan::node_search::fraction;
use crate::plan::shapes::Shapes;
use crate::resources::Resources;

/// While nodes are compared, only so many earlier victims are judged again. All are at the end.
const MOST_VICTIMS_JUDGED_AGAIN: usize = 64;
const STEPS_PER_HOLDER: usize = 8;

/// What the attempt of one taker has met.
#[derive(Default)]
pub struct Notes {
    pub obstacle: Option<Obstacle>,
    /// Nodes and holders looked at.
    pub looks: usize,
    /// Nodes on which it could not evict enough.
    pub failed_nodes: Vec<usize>,
}

pub struct Search<'a, 's> {
    pub shapes: &'a Shapes<'a>,
    pub holders: &'a Holders<'a>,
    pub grounds: Grounds<'s>,
    pub exposure: &'s Exposure<'a>,
    pub statement: &'s mut Statement<'a>,
    /// Where the taker's attempt began.
    pub start: Mark,
    pub nodes_to_compare: usize,
    /// The running part of the taker's gang.
    pub own_gang: Option<HolderId>,
    /// Nodes on which takers like this one have failed.
    pub known_failures: Option<&'s FixedBitSet>,
    pub notes: &'s mut Notes,
}

impl<'a> Search<'a, '_> {
    /// Evicts until the account has room for `asked`, and gives back whoever is not needed. If that
    /// fails, nothing stays evicted.
    pub fn make_room(
        &mut self,
        account: Account,
        asked: &Resources,
        may_move: bool,
    ) -> Result<bool> {
        let (mark, exposed) = (self.statement.mark(), self.exposure.holders_in(account));
        if !may_move {
            if self.gather(account, asked, exposed.clone(), false)?
                && self.trim(account, asked, mark)
            {
                return Ok(true);
            } else if !self.statement.has_evicted_since(mark) {
                return Ok(false);
            }
            self.statement.roll_back(mark);
        }
        // Small victims can use up all that a guarantee or a budget allows, where one large one would do.
        let mut largest_first: Vec<_> = exposed.clone().collect();
        largest_first.sort_by_cached_key(|&id| {
            let holder = &self.holders.all[id];
            let checked = asked.iter().filter(|&(id, _)| self.shapes.rules.calculator.checks(id));
            let size: u64 = checked.map(|(id, amount)| fraction(holder.held.get(id), amount)).sum();
            (holder.loss.has_master, Reverse(size))
        });
        let has_room = self.gather(account, asked, largest_first.into_iter(), false)?
            || (may_move && self.gather(account, asked, exposed, true)?);
        if has_room && self.trim(account, asked, mark) {
            return Ok(true);
        }
        self.statement.roll_back(mark);
        Ok(false)
    }

    fn gather(
        &mut self,
        account: Account,
        asked: &Resources,
        holders: impl Iterator<Item = HolderId>,
        by_moving: bool,
    ) -> Result<bool> {
        let rules = self.shapes.rules;
        for id in holders {
            let (ledger, held) = (&self.statement.ledger, &self.holders.all[id].held);
            let room = |id| if held.get(id) > 0 { ledger.headroom(account, id) } else { u64::MAX };
            let helps = self.statement.states[id] == State::Exposed
                && rules.first_over(asked, room).is_some();
            self.look()?;
            if helps
                && self.evict(id, by_moving)?
                && has_room(self.shapes, self.statement, account, asked)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether the victims that are left all have a ground.
    fn trim(&mut self, account: Account, asked: &Resources, mark: Mark) -> bool {
        let shapes = self.shapes;
        if self.statement.victims_since(mark).nth(1).is_some() {
            self.statement
                .spare_where(mark, |statement, _| has_room(shapes, statement, account, asked));
        }
        self.all_have_grounds(MOST_VICTIMS_JUDGED_AGAIN)
    }

    pub fn all_have_grounds(&mut self, most: usize) -> bool {
        let ground = |ledger: &Ledger, id: HolderId| {
            self.grounds.for_evicting(ledger, &self.holders.all[id])
        };
        self.statement.judge_again(self.start, most, ground) || self.refuse(Obstacle::NoGround)
    }

    /// A master goes only with the rest of its application.
    fn evict(&mut self, id: HolderId, by_moving: bool) -> Result<bool> {
        let (holder, mark) = (&self.holders.all[id], self.statement.mark());
        if !holder.loss.has_master || by_moving {
            return Ok(self.evict_one(id, by_moving));
        }
        if self.exposure.staying_applications.contains(holder.application)
            || holder.application == self.grounds.taker.application
        {
            return Ok(self.refuse(Obstacle::Master));
        }
        for &other in &self.holders.by_application[&holder.application] {
            self.look()?;
            let state = self.statement.states[other];
            if state != State::Evicted && !(state == State::Exposed && self.evict_one(other, false))
            {
                self.statement.roll_back(mark);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn evict_one(&mut self, id: HolderId, by_moving: bool) -> bool {
        let (holder, mark) = (&self.holders.all[id], self.statement.mark());
        let (ledger, requests) =
            (&mut self.statement.ledger, holder.members().map(|member| member.allocation.request));
        let ground = if by_moving {
            self.grounds.for_moving(ledger, holder).then_some(Ground::Move)
        } else {
            requests.clone().for_each(|request| ledger.undo_in_limits(request));
            let ground = self.grounds.for_evicting(ledger, holder);
            requests.for_each(|request| ledger.apply_to_limits(request));
            ground
        };
        let Some(ground) = ground.filter(|_| self.own_gang != Some(id)) else {
            return self.refuse(Obstacle::NoGround);
        };
        if holder.is_young {
            return self.refuse(Obstacle::MinRuntime);
        }
        self.statement.evict(id, self.grounds.taker.id, ground);
        let Some(budget) = self.statement.overspent(id) else { return true };
        self.statement.roll_back(mark);
        self.refuse(Obstacle::Budget(budget))
    }

    /// Finds new room for the victims since the mark that are to be moved.
    pub fn rehome_moved(&mut self, mark: Mark) -> Result<bool> {
        let moved =
            self.statement.victims_since(mark).filter(|victim| victim.ground == Ground::Move);
        for id in moved.map(|victim| victim.holder).collect::<Vec<_>>() {
            for member in self.holders.all[id].members() {
                if !self.place(&Wanted::moved(id, member.allocation), false)? {
                    return Ok(self.refuse(Obstacle::NoRoomToMove));
                }
            }
        }
        Ok(true)
    }

    pub fn loss_since(&self, mark: Mark) -> Loss {
        let losses =
            self.statement.victims_since(mark).map(|victim| self.holders.all[victim.holder].loss);
        losses.fold(Loss::default(), Loss::and)
    }

    pub fn look(&mut self) -> Result<()> {
        self.notes.looks += 1;
        self.shapes.budget.spend(STEPS_PER_HOLDER)
    }

    /// Always false.
    pub fn refuse(&mut self, obstacle: Obstacle) -> bool {
        self.notes.obstacle = self.notes.obstacle.max(Some(obstacle));
        false
    }
}

fn has_room(shapes: &Shapes, statement: &Statement, account: Account, asked: &Resources) -> bool {
    match account {
        Account::Node(node) => {
            shapes.rules.node_lacks(statement.ledger.node(node), asked).is_none()
        }
        limit => shapes.rules.lacking(&statement.ledger, limit, asked).is_none(),
    }
}
