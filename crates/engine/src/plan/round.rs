//! One round, from the first grant to the last.

use std::cell::LazyCell;

use smallvec::smallvec;

use super::gang::{Attempt, Gangs};
use super::placer::LocalityDelay::{Ignore, Obey};
use super::placer::{Blocker, Goal, Placer};
use super::ready_queue::ReadyQueue;
use super::reservations::Reservations;
use crate::error::Result;
use crate::ledger::{Account, Grants};
use crate::rules::leaf_order::{Ask, LeafOrder};
use crate::snapshot::NodeId;

/// A *unit* is what is granted at once: one container, or a whole gang.
pub struct Round<'a> {
    pub cluster: Placer<'a>,
    /// The cluster as it would be if nothing ran. A round that grants everything never needs it.
    pub emptied: LazyCell<Placer<'a>, &'a dyn Fn() -> Placer<'a>>,
    pub gangs: &'a Gangs,
    pub reservations: Reservations<'a>,
    /// Units that preemption has found room for, and that wait for it to be vacated.
    pub promises: Vec<Grants>,
}

/// Whether an ask takes part in the order now.
pub enum Readiness {
    /// Its unit could be granted so.
    Grantable(Grants),
    /// It lacks only room, and would reserve it at its turn.
    Reserves,
    /// That can change only when a blocker stops waiting, or when `room_it_waits_out` is taken.
    NotNow { blockers: Vec<Blocker>, room_it_waits_out: Grants },
    /// Room only shrinks in a round, so neither it nor its gang needs another look.
    Never,
}

impl<'a> Round<'a> {
    pub fn run(&mut self, leaves: LeafOrder<'a>) -> Result<()> {
        let mut ready = ReadyQueue::new(self, leaves)?;
        // 1. Take the first of those that can be granted now, or would reserve.
        while let Some((ask, fallback)) = ready.first(self)? {
            // 2. If it lacks room, keep later candidates out of the room that it waits for.
            if fallback.is_empty() {
                let room =
                    self.reservations.reserve(ask.candidate, self.gangs, &mut self.cluster)?;
                ready.reserve(self, ask.candidate, &room)?;
                continue;
            }
            // 3. Else choose its nodes, and charge them with its queues, user and application.
            let before = self.cluster.grants().len();
            self.gangs.place(&mut self.cluster, ask.candidate, ask.locality, fallback)?;
            self.cluster.commit()?;
            self.reservations.seniors.remove(&ask.candidate);
            // 4. Reorder, and note whose room has just been taken.
            ready.charge(self, before)?;
        }
        Ok(())
    }

    #[inline]
    pub fn is_met(&self, ask: Ask) -> bool {
        self.cluster.remaining[ask.candidate] == 0
            || (ask.precedence.has_reservation
                && !self.reservations.seniors.contains(&ask.candidate))
    }

    /// `hint` is a node that may well take it.
    pub fn readiness(&mut self, ask: Ask, hint: Option<NodeId>) -> Result<Readiness> {
        let (id, mut blockers) = (ask.candidate, Vec::new());
        let (rules, gang) = (self.cluster.rules, self.gangs.of(id));
        let may_reserve = self.reservations.is_open_to(rules.snapshot.leaf_of(rules.candidate(id)));
        let node = self.cluster.find(id, ask.locality, Goal::Any(hint), Obey, &mut blockers)?;
        match (node, gang) {
            (Some(node), None) => {
                return Ok(Readiness::Grantable(smallvec![self.cluster.ledger.grant(id, node)]));
            }
            (Some(_), Some(gang)) => match gang.attempt(&mut self.cluster, Obey, &mut blockers)? {
                Attempt::Fits(grants) => return Ok(Readiness::Grantable(grants)),
                _ if blockers.is_empty() && !may_reserve => return Ok(Readiness::Never),
                _ => {}
            },
            (None, _) => {}
        }
        let mut room_it_waits_out = Grants::new();
        if may_reserve && rules.localities(id).last() == Some(&ask.locality) {
            // Room gathers under a queue's maximum, but not under a master or user limit.
            let is_let_in =
                self.cluster.ledger.is_within_limits(self.gangs.unit(&id), |ledger, next| {
                    let mut own =
                        ledger.limits_of(next).filter(|limit| !matches!(limit, Account::Queue(_)));
                    own.all(|limit| rules.lacking(ledger, limit, &next.resources).is_none())
                });
            if !is_let_in {
                return Ok(Readiness::Never);
            }
            match self.gangs.attempt(&mut self.cluster, id, Ignore, None)? {
                Attempt::Fits(grants) => room_it_waits_out = grants,
                _ => {
                    return Ok(match self.gangs.attempt(&mut self.emptied, id, Ignore, None)? {
                        Attempt::Fits(_) => Readiness::Reserves,
                        _ => Readiness::Never,
                    });
                }
            }
        }
        Ok(Readiness::NotNow { blockers, room_it_waits_out })
    }
}
