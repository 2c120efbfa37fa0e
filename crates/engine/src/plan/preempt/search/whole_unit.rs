//! Where few victims could go, all their sets are tried for the unit as a whole.

use std::collections::BTreeSet;

use super::Search;
use super::prospects::Scope;
use super::subsets::{Choice, Need, Subset};
use crate::error::Result;
use crate::placement::Allocations;
use crate::plan::preempt::taking::{Taking, later, vacancy};
use crate::plan::preempt::victims::VictimId;
use crate::resources::Resources;
use crate::snapshot::CandidateId;
use crate::state::{Account, Status};

const MOST_CHOICES: usize = 32;
/// Each set costs a placement of all of them.
const MOST_CONTAINERS: usize = 64;

impl Search<'_, '_> {
    /// All that could help the taker, unless they are too many.
    pub(super) fn few_choices(&mut self, with_moves: bool) -> Result<Option<Vec<Choice>>> {
        if self.taker.unit.containers.len() > MOST_CONTAINERS || !self.shared.effort.is_ample() {
            return Ok(None);
        }
        let mut seen = BTreeSet::new();
        let mut choices = Vec::new();
        let mut add = |search: &Self, ids: &[VictimId]| {
            for &id in ids {
                if choices.len() <= MOST_CHOICES && seen.insert(id) {
                    search.add_choices(id, with_moves, &mut choices);
                }
            }
            choices.len() <= MOST_CHOICES
        };
        for limit in self.lacking_limits() {
            self.list_under(limit);
            if !add(self, &self.shared.under_limits[&limit]) {
                return Ok(None);
            }
        }
        if with_moves {
            // A victim that moves may need room on any node.
            if !self.victims.on_nodes.iter().all(|ids| add(self, ids)) {
                return Ok(None);
            }
        } else {
            // A gang may need one node's borrowers and another's less urgent work.
            if self
                .scopes
                .iter()
                .any(|scope| matches!(scope, Scope::LessUrgent { and_borrowers: true, .. }))
            {
                self.prepare(Scope::Borrowers)?;
            }
            let scopes = self.scopes.iter().copied().chain([Scope::Borrowers]);
            let scopes: Vec<_> = scopes
                .filter(|&scope| self.scopes.contains(&scope) || self.taker.is_owed())
                .collect();
            for role in self.round.classes.roles(self.taker.unit.containers) {
                let asked = &self.round.rules.candidate(role[0]).resources;
                for &scope in &scopes {
                    let prospects = &self.shared.prospects;
                    let mut cursor = prospects.cursor(self.round, scope, role[0], None);
                    while let Some(node) =
                        prospects.next(self.round, &mut cursor, asked, |_| true)?
                    {
                        if !add(self, &self.victims.on_nodes[node]) {
                            return Ok(None);
                        }
                    }
                }
            }
        }
        self.looks += seen.len();
        self.round.budget.spend(8 * seen.len())?;
        self.put_in_order(&mut choices, self.taker.unit.asked);
        Ok(Some(choices))
    }

    pub(super) fn best_for_whole_unit(&mut self, choices: &[Choice]) -> Result<Option<Subset>> {
        let unit = self.taker.unit;
        let members =
            choices.iter().flat_map(|choice| &self.victims.all[choice.pick.victim].members);
        let nodes = members.filter_map(|member| member.node);
        let mut lacked = Resources::default();
        for account in nodes.map(Account::Node).chain(self.lacking_limits()) {
            lacked.merge(&self.lacked(account, unit.asked), u64::max);
        }
        Ok(self.cheapest(Need::WholeUnit, choices, lacked, None)?.cheapest)
    }

    pub(super) fn serve_whole_unit(&mut self, subset: &Subset) -> Result<Option<Taking>> {
        let before = self.mark();
        self.keep(&subset.picks)?;
        let Some(room) = self.room_for_whole_unit()? else { return Ok(None) };
        let (own, of_victims) = room.split_at(self.taker.unit.containers.len());
        self.place(own, None);
        for ((victim, _), &allocation) in self.moving().into_iter().zip(of_victims) {
            self.place(&[allocation], Some(victim));
        }
        self.note_kept(before);
        self.conclude(true)
    }

    /// The containers of the victims that move.
    fn moving(&self) -> Vec<(VictimId, CandidateId)> {
        let mut moving = Vec::new();
        for pick in self.picks.iter().filter(|pick| pick.is_moved && !self.is_in_place(pick.victim))
        {
            let entries = self.victims.all[pick.victim].members.iter().map(|member| member.entry);
            moving.extend(
                entries
                    .map(|entry| (pick.victim, self.round.transaction.allocation(entry).request)),
            );
        }
        moving
    }

    /// For the taker's containers and then for those of the victims that move.
    pub(super) fn room_for_whole_unit(&mut self) -> Result<Option<Allocations>> {
        let before = self.mark();
        if !self.may_use_reserved_room {
            self.lift_reservations_where_it_evicts();
        }
        let room = self.room_for_all(self.may_use_reserved_room);
        self.roll_back(before);
        room
    }

    pub(super) fn room_for_all(
        &mut self,
        may_use_reserved_room: bool,
    ) -> Result<Option<Allocations>> {
        if !self.lacking_limits().is_empty() {
            return Ok(None);
        }
        let mut containers = self.taker.unit.containers.to_vec();
        containers.extend(self.moving().into_iter().map(|(_, id)| id));
        let site = later(self.round, &containers).briefly();
        vacancy(self.round, &containers, site, may_use_reserved_room)
    }

    fn lift_reservations_where_it_evicts(&mut self) {
        let transaction = &mut self.round.transaction;
        for victim in self.picks.iter().map(|pick| &self.victims.all[pick.victim]) {
            if victim.is_in_place(transaction) {
                continue;
            }
            let nodes = victim.members.iter().filter_map(|member| member.node);
            for &entry in nodes.filter_map(|it| self.shared.reservations_on.get(&it)).flatten() {
                if transaction.status(entry) == Status::Reserved {
                    transaction.set_status(entry, Status::Withdrawn);
                }
            }
        }
    }
}
