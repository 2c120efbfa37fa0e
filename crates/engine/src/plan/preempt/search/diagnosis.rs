//! The true cause of a failure. The victims that are closest to going are supposed gone until there
//! is room: what holds those that are needed is what stands in the way.

use schedpolicy_api::Ground;

use super::Search;
use super::prospects::Scope;
use super::trial::Pick;
use crate::error::Result;
use crate::placement::{Allocations, Among, Site};
use crate::plan::preempt::obstacle::Obstacle;
use crate::plan::preempt::taker::Restriction;
use crate::plan::preempt::victims::VictimId;
use crate::resources::Resources;
use crate::snapshot::{CandidateId, NodeId};
use crate::state::{Account, Allocation, Status, View};

/// With more victims than these, only the first container or limit that found no room is looked at.
const MOST_FOR_WHOLE_UNIT: usize = 1024;

/// What keeps one victim in place. Those that are closer to going compare as larger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    By(Obstacle),
    /// It could go, if only alone.
    Nothing,
}

impl Search<'_, '_> {
    /// For a taker that has found no room, once its trials have been rolled back.
    pub(super) fn obstacle(&mut self) -> Result<Obstacle> {
        let unit = self.taker.unit;
        if self.round.transaction.has_reservations()
            && self.round.place(unit, Site::any(View::Later))?.fits()
        {
            return Ok(Obstacle::Reserved);
        }
        let obstacle = if self.victims.all.len() <= MOST_FOR_WHOLE_UNIT {
            self.obstacle_to_whole_unit()?
        } else {
            self.obstacle_to_first_failure()?
        };
        let is_for_want_of_a_ground = matches!(obstacle, Obstacle::NoGround | Obstacle::Guaranteed);
        match self.taker.restriction {
            Restriction::OftenEvicted if is_for_want_of_a_ground => Ok(Obstacle::OftenEvicted),
            _ => Ok(obstacle),
        }
    }

    fn obstacle_to_whole_unit(&mut self) -> Result<Obstacle> {
        let before = self.mark();
        let obstacle = match self.remove_least_in_the_way()? {
            Some(in_the_way) => self.obstacle_among(&in_the_way),
            None => Some(Obstacle::NotPreemptible),
        };
        self.roll_back(before);
        // The rules allow those victims, so it was something else that the search met.
        let is_reserved = self.round.transaction.has_reservations();
        Ok(obstacle.unwrap_or(if is_reserved {
            Obstacle::PartlyReserved
        } else {
            Obstacle::GaveUp
        }))
    }

    /// Removes victims, the closest to going first, until the unit fits. Returns those that it then needs gone.
    fn remove_least_in_the_way(&mut self) -> Result<Option<Vec<VictimId>>> {
        let all: Vec<_> = (0..self.victims.all.len()).collect();
        let mut removed = Vec::new();
        for alike in self.by_hold(&all)?.chunk_by(|a, b| a.0 == b.0) {
            for &(_, victim) in alike {
                self.remove(Pick { victim, is_moved: false })?;
                removed.push(victim);
            }
            if let Some(room) = self.room_later()? {
                return self.put_back_unneeded(removed, &room).map(Some);
            }
        }
        Ok(None)
    }

    fn room_later(&mut self) -> Result<Option<Allocations>> {
        Ok(self.round.place(self.taker.unit, Site::any(View::Later).briefly())?.allocations())
    }

    /// Returns the others.
    fn put_back_unneeded(
        &mut self,
        removed: Vec<VictimId>,
        room: &[Allocation],
    ) -> Result<Vec<VictimId>> {
        let in_room = Site::any(View::Later).among(Among::OwnNodes(room));
        let mut needed = Vec::new();
        for victim in removed.into_iter().rev() {
            let before = self.mark();
            self.put_back(victim);
            if !self.round.place(self.taker.unit, in_room)?.fits() && self.room_later()?.is_none() {
                self.roll_back(before);
                needed.push(victim);
            }
        }
        Ok(needed)
    }

    /// What forbids these victims, which have been removed. Of several things, the hardest to lift.
    fn obstacle_among(&mut self, in_the_way: &[VictimId]) -> Option<Obstacle> {
        let victims = self.victims;
        let judge = self.final_judge();
        let mut obstacles = Vec::new();
        let mut without_a_ground = Vec::new();
        for &id in in_the_way {
            let victim = &victims.all[id];
            obstacles.extend(self.protection(id));
            if victim.has_master && !self.leaves_with_its_application(id) {
                obstacles.push(Obstacle::Master);
            }
            if let Err(obstacle) = judge.for_evicting(victim, &Resources::default()) {
                without_a_ground.push((victim, obstacle));
            }
        }
        for member in without_a_ground.iter().flat_map(|(victim, _)| &victim.members) {
            self.round.transaction.set_status(member.entry, Status::Moving);
        }
        let may_move = self.taker.may_use(self.settings, Ground::Move) && self.judge().may_move();
        for (victim, obstacle) in without_a_ground {
            let could_move = may_move && victim.can_move;
            obstacles.push(if could_move { Obstacle::NoRoomToMove } else { obstacle });
        }
        obstacles.into_iter().min()
    }

    fn leaves_with_its_application(&self, master: VictimId) -> bool {
        let application = self.victims.all[master].application;
        self.may_stop_application(master)
            && !self.victims.by_application[&application].iter().any(|&id| self.is_in_place(id))
    }

    /// What stopped the first container or limit that found no room.
    fn obstacle_to_first_failure(&mut self) -> Result<Obstacle> {
        if self.scopes.is_empty() {
            self.diagnose_without_a_ground()?;
        }
        Ok(match (self.diagnosis, self.closest_obstacle) {
            (Some(Obstacle::NoGround | Obstacle::Guaranteed), Some(Obstacle::NoRoomToMove)) => {
                Obstacle::NoRoomToMove
            }
            (Some(obstacle), _) | (None, Some(obstacle)) => obstacle,
            (None, None) => Obstacle::GaveUp,
        })
    }

    fn diagnose_without_a_ground(&mut self) -> Result<()> {
        if let Some(&limit) = self.lacking_limits().first() {
            return self.diagnose_limit(limit);
        }
        let start = self.mark();
        let containers = self.taker.unit.containers;
        let mut placed = 0;
        if containers.len() > 1 {
            placed = self
                .round
                .placer
                .fill(&mut self.round.transaction, containers, Site::any(View::Later))?
                .len();
        }
        self.diagnose_nodes(containers[placed.min(containers.len() - 1)])?;
        self.roll_back(start);
        Ok(())
    }

    fn hold_on(&self, id: VictimId) -> Hold {
        let victim = &self.victims.all[id];
        let unlawful = self.judge().for_evicting(victim, &Resources::default()).err();
        let stays_for_its_application = victim.has_master && !self.may_stop_application(id);
        let obstacles =
            [self.protection(id), unlawful, stays_for_its_application.then_some(Obstacle::Master)];
        obstacles.into_iter().flatten().min().map_or(Hold::Nothing, Hold::By)
    }

    /// Those that are in place, the closest to going first.
    fn by_hold(&mut self, ids: &[VictimId]) -> Result<Vec<(Hold, VictimId)>> {
        let in_place = ids.iter().copied().filter(|&id| self.is_in_place(id));
        let mut holds: Vec<_> = in_place.map(|id| (self.hold_on(id), id)).collect();
        holds.sort_unstable_by(|a, b| b.cmp(a));
        self.looks += ids.len();
        self.round.budget.spend(8 * ids.len())?;
        Ok(holds)
    }

    fn conclude_diagnosis(&mut self, hold: Hold) {
        self.diagnosis = match hold {
            Hold::By(obstacle) => Some(obstacle),
            Hold::Nothing => None,
        };
    }

    /// For a container that no node takes.
    pub(super) fn diagnose_nodes(&mut self, id: CandidateId) -> Result<()> {
        self.prepare(Scope::Preemptible)?;
        let request = self.round.rules.candidate(id);
        let nodes = &self.round.rules.snapshot.nodes;
        let mut cursor = self.shared.prospects.cursor(self.round, Scope::Preemptible, id, None);
        let mut closest = Hold::By(Obstacle::NotPreemptible);
        let mut nodes_left = self.shared.effort.nodes;
        let has_no_ground = self.scopes.is_empty();
        while nodes_left > 0
            && closest != Hold::Nothing
            && !(has_no_ground && closest >= Hold::By(Obstacle::NoGround))
        {
            let is_open_to_it = |node| !request.waits_at(request.locality(node, nodes));
            let next = self.shared.prospects.next(
                self.round,
                &mut cursor,
                &request.resources,
                is_open_to_it,
            )?;
            let Some(node) = next else { break };
            let hold = self.hold_on_node(node, &request.resources)?;
            nodes_left -= usize::from(hold > Hold::By(Obstacle::NotPreemptible));
            closest = closest.max(hold);
        }
        self.conclude_diagnosis(closest);
        Ok(())
    }

    fn hold_on_node(&mut self, node: NodeId, asked: &Resources) -> Result<Hold> {
        let victims = self.victims;
        let holds = self.by_hold(&victims.on_nodes[node])?;
        let transaction = &self.round.transaction;
        let mut room = transaction.ledger().node(View::Later, node).into_owned();
        if self.round.constraints.has_room(&room, asked) {
            return Ok(Hold::By(Obstacle::Reserved));
        }
        for (hold, id) in holds {
            let allocations =
                victims.all[id].members.iter().map(|it| transaction.allocation(it.entry));
            for allocation in allocations.filter(|allocation| allocation.node == Some(node)) {
                let held = &self.round.rules.candidate(allocation.request).resources;
                room.subtract(held, allocation.devices, &self.round.rules.snapshot.names);
            }
            if self.round.constraints.has_room(&room, asked) {
                return Ok(hold);
            }
        }
        Ok(Hold::By(Obstacle::NotPreemptible))
    }

    pub(super) fn diagnose_limit(&mut self, limit: Account) -> Result<()> {
        self.list_under(limit);
        let ids = self.shared.under_limits[&limit].clone();
        let before = self.mark();
        let mut needed = Hold::By(Obstacle::NotPreemptible);
        for (hold, victim) in self.by_hold(&ids)? {
            self.remove(Pick { victim, is_moved: false })?;
            if self.round.constraints.admits(
                self.round.transaction.ledger(),
                View::Later,
                limit,
                self.taker.unit,
            ) {
                needed = hold;
                break;
            }
        }
        self.roll_back(before);
        self.conclude_diagnosis(needed);
        Ok(())
    }
}
