//! The pass, from the replay's first turn to its last taker.

use foldhash::HashMap;
use schedpolicy_api::Ground;

use super::exposure::Exposure;
use super::grounds::Grounds;
use super::holders::{HolderId, Holders};
use super::node_choice::{Wanted, nodes_to_compare};
use super::replay::{Replay, Turn};
use super::search::{Notes, Search};
use super::skipped::{Class, Skipped};
use super::statement::{Mark, State, Statement};
use super::takers::Taker;
use super::{Obstacle, Settings};
use crate::Limit;
use crate::error::{Error, Result};
use crate::ledger::{Account, BYTES_PER_NODE};
use crate::plan::gang::Gangs;
use crate::plan::reservations::ReservedByAccount;
use crate::plan::round::Round;
use crate::plan::shapes::Shapes;
use crate::resources::Resources;
use crate::snapshot::CandidateId;

/// An application's accounts in two ledgers.
const BYTES_PER_APPLICATION: usize = 400;

pub struct Pass<'a> {
    shapes: &'a Shapes<'a>,
    gangs: &'a Gangs,
    holders: &'a Holders<'a>,
    settings: &'a Settings,
    reserved: ReservedByAccount<'a>,
    exposure: Exposure<'a>,
    statement: Statement<'a>,
    skipped: Skipped<'a>,
    nodes_to_compare: usize,
    notes: Notes,
}

impl<'a> Pass<'a> {
    pub fn new<'r: 'a>(
        round: &Round<'r>,
        holders: &'a Holders<'a>,
        settings: &'a Settings,
    ) -> Result<Self> {
        let (shapes, snapshot) = (round.cluster.shapes, round.cluster.rules.snapshot);
        let (nodes, applications) = (snapshot.nodes.resources.len(), snapshot.applications.len());
        shapes
            .budget
            .call
            .reserve(4 * nodes * BYTES_PER_NODE + applications * BYTES_PER_APPLICATION)?;
        let later = round.cluster.ledger.settled();
        Ok(Self {
            shapes,
            gangs: round.gangs,
            holders,
            settings,
            reserved: round.reservations.by_account(&later),
            exposure: Exposure::new(shapes, holders)?,
            statement: Statement::new(shapes, holders, later)?,
            skipped: Skipped::new(shapes, round.gangs),
            nodes_to_compare: nodes_to_compare(
                round.cluster.remaining.iter().map(|&count| count as usize).sum(),
            ),
            notes: Notes::default(),
        })
    }

    /// Also returns, by its first container, why each taker that found no room did not.
    pub fn run(
        mut self,
        takers: &'a [Taker<'a>],
    ) -> Result<(Statement<'a>, HashMap<CandidateId, Obstacle>)> {
        let mut replay =
            Replay::new(self.shapes.rules, self.holders.fixed.clone(), &self.holders.all, takers);
        let mut units_left: Vec<_> = takers.iter().map(|taker| taker.units).collect();
        let (mut takers_left, mut obstacles) = (takers.len(), HashMap::default());
        for turn in 0.. {
            self.shapes.budget.call.tick(turn)?;
            let position = match replay.next().filter(|_| takers_left > 0) {
                None => break,
                // 1. A holder that is reached is safe.
                Some(Turn::Holder(id)) => {
                    if self.statement.states[id] == State::Exposed {
                        self.make_safe(id, &mut replay);
                    }
                    continue;
                }
                Some(Turn::Taker(position)) => position,
            };
            // 2. A taker gets room, or else is skipped with the rest of its containers.
            let taker = &takers[position];
            if let Err(obstacle) = self.serve(taker)? {
                obstacles.insert(self.gangs.unit(&taker.id)[0], obstacle);
                takers_left -= 1;
                continue;
            }
            replay.charge(taker.asked);
            if let Some(id) =
                self.own_gang(taker).filter(|&id| self.statement.states[id] == State::Exposed)
            {
                self.make_safe(id, &mut replay);
            }
            units_left[position] -= 1;
            match units_left[position] {
                0 => takers_left -= 1,
                _ => replay.repeat(position),
            }
        }
        // 3. A later taker's victim may have left room enough for an earlier taker too.
        self.statement.spare_all_unneeded(Mark::default());
        Ok((self.statement, obstacles))
    }

    fn make_safe(&mut self, id: HolderId, replay: &mut Replay) {
        self.statement.states[id] = State::Safe;
        self.exposure.make_safe(id);
        replay.charge(&self.holders.all[id].held);
    }

    fn own_gang(&self, taker: &Taker) -> Option<HolderId> {
        self.holders.by_gang.get(&self.shapes.rules.candidate(taker.id).gang()?).copied()
    }

    /// Finds room for one unit, or leaves everything as it was.
    fn serve(&mut self, taker: &'a Taker<'a>) -> Result<Result<(), Obstacle>> {
        let master = self.holders.by_application.get(&taker.application).and_then(|ids| ids.last());
        let is_gone =
            |id: HolderId| matches!(self.statement.states[id], State::Evicted | State::Moved);
        if self.own_gang(taker).into_iter().chain(master.copied()).any(is_gone) {
            return Ok(Err(Obstacle::OwnEvicted));
        }
        let (start, class) =
            (self.statement.mark(), self.skipped.class_of(taker, &self.statement.ledger));
        if let Some(obstacle) = self.skipped.obstacle(class, taker) {
            return Ok(Err(obstacle));
        }
        self.notes = Notes::default();
        let has_room = match self.attempt(taker, class, start) {
            Err(Error::OverLimit { limit: Limit::SearchSteps, .. }) => {
                self.search(taker, start, None).refuse(Obstacle::GaveUp)
            }
            other => other?,
        };
        for placement in self.statement.placements_since(start) {
            self.exposure.nodes.note_change(placement.allocation.node);
        }
        if !has_room {
            self.statement.roll_back(start);
            let obstacle = self.notes.obstacle.unwrap_or(Obstacle::Ahead);
            self.skipped.add(class, taker, obstacle, self.notes.looks);
            return Ok(Err(obstacle));
        }
        self.exposure.staying_applications.insert(taker.application);
        for victim in self.statement.victims_since(start) {
            self.exposure.remove(victim.holder);
        }
        Ok(Ok(()))
    }

    fn search<'s>(
        &'s mut self,
        taker: &'s Taker<'a>,
        start: Mark,
        like: Option<(Class, CandidateId)>,
    ) -> Search<'a, 's> {
        let class = like.map(|(class, id)| (class, taker.priority, self.shapes.of(id)));
        Search {
            own_gang: self.own_gang(taker),
            shapes: self.shapes,
            holders: self.holders,
            grounds: Grounds { rules: self.shapes.rules, settings: self.settings, taker },
            exposure: &self.exposure,
            statement: &mut self.statement,
            start,
            nodes_to_compare: self.nodes_to_compare,
            known_failures: class.and_then(|class| self.skipped.nodes.get(&class)),
            notes: &mut self.notes,
        }
    }

    fn attempt(&mut self, taker: &Taker<'a>, class: Class, start: Mark) -> Result<bool> {
        let (rules, unit) = (self.shapes.rules, self.gangs.unit(&taker.id));
        self.shapes.budget.spend(16 * unit.len())?;
        // A reservation yields to a taker that evicts, or that is within its guarantee.
        let grounds = Grounds { rules, settings: self.settings, taker };
        let must_evict = !self.reserved.is_empty()
            && !grounds.is_owed_on(Ground::Guarantee, &self.statement.ledger);
        if must_evict && self.place_beside_reservations(taker, start)? {
            self.statement.charge_limits(unit);
            return Ok(true);
        }
        // Limits come first, because their victims free room on nodes too.
        if !(self.make_room_under_limits(taker, start)?
            && self.place_all(taker, class, start)?
            && self.search(taker, start, None).rehome_moved(start)?)
        {
            return Ok(false);
        }
        self.statement.charge_limits(unit);
        self.statement.spare_all_unneeded(start);
        unit.iter().for_each(|&id| self.statement.ledger.undo_in_limits(rules.candidate(id)));
        let mut search = self.search(taker, start, None);
        if must_evict && search.statement.victims_since(start).next().is_none() {
            return Ok(search.refuse(Obstacle::Reserved));
        }
        let is_sound = search.all_have_grounds(usize::MAX)
            && rules.is_within_limits(&mut search.statement.ledger, unit);
        if is_sound {
            self.statement.charge_limits(unit);
        }
        Ok(is_sound)
    }

    /// With no victim. If it fails, nothing stays placed.
    fn place_beside_reservations(&mut self, taker: &Taker<'a>, start: Mark) -> Result<bool> {
        let (shapes, unit) = (self.shapes, self.gangs.unit(&taker.id));
        let reserved = std::mem::take(&mut self.reserved);
        let mut place = || {
            let mut search = self.search(taker, start, None);
            let ledger = &mut search.statement.ledger;
            let own =
                if taker.has_reservation { taker.asked.clone() } else { Resources::default() };
            if !ledger.is_within_limits(unit, |ledger, next| {
                shapes.rules.check_limits(ledger, next).is_ok()
                    && reserved.holder_in_the_way(shapes.rules, ledger, next, &own).is_none()
            }) {
                return Ok(false);
            }
            for (position, &id) in unit.iter().enumerate() {
                if !search
                    .place_in_vacancy(&Wanted::taker(shapes, id, position == 0), Some(&reserved))?
                {
                    search.statement.roll_back(start);
                    return Ok(false);
                }
            }
            Ok(true)
        };
        let is_placed = place();
        self.reserved = reserved;
        is_placed
    }

    fn make_room_under_limits(&mut self, taker: &Taker<'a>, start: Mark) -> Result<bool> {
        let (rules, mut limits) = (self.shapes.rules, Vec::<(Account, Resources)>::new());
        for request in self.gangs.unit(&taker.id).iter().map(|&id| rules.candidate(id)) {
            for limit in self.holders.fixed.limits_of(request) {
                match limits.iter_mut().find(|(known, _)| *known == limit) {
                    Some((_, sum)) => sum.add(&request.resources),
                    None => limits.push((limit, request.resources.clone())),
                }
            }
        }
        let mut search = self.search(taker, start, None);
        for (limit, asked) in limits {
            let ledger = &search.statement.ledger;
            if rules.lacking(ledger, limit, &asked).is_none() {
                continue;
            } else if search.exposure.groups_for(search.grounds, ledger) == 0 {
                return Ok(search.refuse(Obstacle::NoGround));
            } else if !search.make_room(limit, &asked, false)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn place_all(&mut self, taker: &Taker<'a>, class: Class, start: Mark) -> Result<bool> {
        let (shapes, unit) = (self.shapes, self.gangs.unit(&taker.id));
        let like = |id| (class, taker.priority, shapes.of(id));
        for (position, &id) in unit.iter().enumerate() {
            self.exposure.refresh(&self.statement);
            let (wanted, mark) = (Wanted::taker(shapes, id, position == 0), self.statement.mark());
            let mut search = self.search(taker, start, Some((class, id)));
            let is_placed = search.place(&wanted, true)?;
            if !is_placed && search.notes.obstacle <= Some(Obstacle::NoGround) {
                search.notes.obstacle = match search.could_ever_preempt(&wanted)? {
                    true => search.notes.obstacle,
                    false => Some(Obstacle::NotPreemptible),
                };
            }
            self.skipped.add_nodes(like(id), std::mem::take(&mut self.notes.failed_nodes))?;
            if !is_placed {
                // These nodes may have failed only for what the gang's other members took.
                unit[..position].iter().for_each(|&id| drop(self.skipped.nodes.remove(&like(id))));
                return Ok(false);
            }
            self.notes.obstacle = None;
            for placement in self.statement.placements_since(mark) {
                self.exposure.nodes.note_change(placement.allocation.node);
            }
        }
        Ok(true)
    }
}
