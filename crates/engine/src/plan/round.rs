//! One round, from the first grant to the last.

use smallvec::smallvec;

use super::gang::{Attempt, Gangs};
use super::placer::LocalityDelay::{Ignore, Obey};
use super::placer::{Blocker, Goal, Placer};
use super::ready_queue::ReadyQueue;
use crate::error::Result;
use crate::ledger::Grants;
use crate::rules::leaf_order::{Ask, LeafOrder};
use crate::snapshot::{CandidateId, NodeId};

/// A *unit* is what is granted at once: one container, or a whole gang.
pub struct Round<'a> {
    pub cluster: Placer<'a>,
    /// The cluster as it would be if nothing ran.
    pub emptied: Placer<'a>,
    pub gangs: &'a Gangs,
    pub hold_the_line: bool,
}

/// Whether an ask takes part in the order now.
pub enum Readiness {
    /// Its unit could be granted so.
    Grantable(Grants),
    /// It lacks only room, and the round would end at its turn.
    HoldsTheLine,
    /// That can change only when a blocker stops waiting, or when `room_it_waits_out` is taken.
    NotNow { blockers: Vec<Blocker>, room_it_waits_out: Grants },
    /// Room only shrinks in a round, so neither it nor its gang needs another look.
    Never,
}

impl<'a> Round<'a> {
    /// Returns the candidate for which the line is held, if the round ends so.
    pub fn run(&mut self, leaves: LeafOrder<'a>) -> Result<Option<CandidateId>> {
        let mut ready = ReadyQueue::new(self, leaves)?;
        loop {
            // 1. Take the first of those that can be granted now.
            let Some((ask, fallback)) = ready.first(self)? else { return Ok(None) };
            // 2. Stop here if room is to gather for it.
            if fallback.is_empty() {
                return Ok(Some(ask.candidate));
            }
            // 3. Choose its nodes, and charge them with its queues, user and application.
            let before = self.cluster.grants().len();
            let is_placed = match self.gangs.of(ask.candidate) {
                Some(gang) => gang.place(&mut self.cluster)?,
                None => self.cluster.place(ask.candidate, ask.locality)?,
            };
            if !is_placed {
                // The search for a gang's best nodes is bounded, and can miss what is known to fit.
                fallback.iter().for_each(|&grant| self.cluster.apply(grant));
            }
            self.cluster.commit()?;
            // 4. Reorder, and note whose room has just been taken.
            ready.charge(&self.cluster, before)?;
        }
    }

    /// `hint` is a node that may well take it.
    pub fn readiness(&mut self, ask: Ask, hint: Option<NodeId>) -> Result<Readiness> {
        let (id, mut blockers) = (ask.candidate, Vec::new());
        let gang = self.gangs.of(id);
        let node = self.cluster.find(id, ask.locality, Goal::Any(hint), Obey, &mut blockers)?;
        match (node, gang) {
            (Some(node), None) => {
                return Ok(Readiness::Grantable(smallvec![self.cluster.ledger.grant(id, node)]));
            }
            (Some(_), Some(gang)) => match gang.attempt(&mut self.cluster, Obey, &mut blockers)? {
                Attempt::Fits(grants) => return Ok(Readiness::Grantable(grants)),
                _ if blockers.is_empty() && !self.hold_the_line => return Ok(Readiness::Never),
                _ => {}
            },
            (None, _) => {}
        }
        let mut room_it_waits_out = Grants::new();
        if self.hold_the_line && self.cluster.rules.localities(id).last() == Some(&ask.locality) {
            if !self.cluster.is_within_limits(self.gangs.unit(&id)) {
                return Ok(Readiness::Never);
            }
            match self.gangs.attempt(&mut self.cluster, id, Ignore, None)? {
                Attempt::Fits(grants) => room_it_waits_out = grants,
                _ => {
                    return Ok(match self.gangs.attempt(&mut self.emptied, id, Ignore, None)? {
                        Attempt::Fits(_) => Readiness::HoldsTheLine,
                        _ => Readiness::Never,
                    });
                }
            }
        }
        Ok(Readiness::NotNow { blockers, room_it_waits_out })
    }
}
