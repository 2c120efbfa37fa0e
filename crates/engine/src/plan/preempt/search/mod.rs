//! Finds the victims for one unit. It only proposes them: the placer says whether the unit then fits.
//!
//! `one_by_one` serves a unit container by container, `whole_unit` tries all sets where there are few,
//! and both leave the choice within one node or limit to `subsets`.

mod diagnosis;
mod one_by_one;
mod prospects;
mod setbacks;
mod shared;
mod subsets;
mod trial;
mod whole_unit;

use foldhash::{HashMap, HashSet};
use schedpolicy_api::Ground;
use smallvec::SmallVec;

use super::grounds::Judge;
use super::obstacle::Obstacle;
use super::settings::Settings;
use super::taker::{Restriction, Taker};
use super::taking::{Promise, Taken, Taking, later, vacancy};
use super::victims::{Tier, VictimId, Victims};
use crate::error::Result;
use crate::placement::{Attempt, Site};
use crate::plan::round::Round;
use crate::snapshot::{NodeId, QueueId};
use crate::state::{Status, View};
use prospects::Scope;
use setbacks::Reach;
pub use shared::{Effort, Shared};
use trial::Pick;

pub struct Search<'a, 's> {
    round: &'s mut Round<'a>,
    settings: &'s Settings,
    victims: &'s Victims<'a>,
    shared: &'s mut Shared,
    taker: &'s Taker<'a>,
    may_use_reserved_room: bool,
    /// The running part of the taker's gang.
    own_gang: Option<VictimId>,
    /// Where it may find victims on a ground other than MOVE.
    scopes: SmallVec<[Scope; 2]>,
    reach: Reach,

    /// The trial so far: who has made way, and what has been placed.
    picks: Vec<Pick>,
    placed: Vec<Promise>,
    /// By leaf, and for each priority, the smallest that has made way. It is the first to become safe.
    smallest_picks: HashMap<QueueId, SmallVec<[VictimId; 2]>>,
    /// By shape, for the rest of the trial: nodes that cannot be cleared, and the best tier left.
    failed_nodes: HashSet<(usize, NodeId)>,
    best_tiers: HashMap<usize, Tier>,

    trials_left: usize,
    /// Nodes and victims looked at.
    looks: usize,
    /// The closest that a set of victims has come.
    closest_obstacle: Option<Obstacle>,
    /// What stopped the first container or limit that found no room, if one kind of obstacle did.
    diagnosis: Option<Obstacle>,
}

impl<'a, 's> Search<'a, 's> {
    pub fn new(
        round: &'s mut Round<'a>,
        settings: &'s Settings,
        victims: &'s Victims<'a>,
        shared: &'s mut Shared,
        taker: &'s Taker<'a>,
        may_use_reserved_room: bool,
    ) -> Self {
        let gang = round.rules.candidate(taker.id).gang();
        let has_borrowers = shared.has_borrowers(round, victims, taker.leaf);
        Self {
            own_gang: gang.and_then(|gang| victims.by_gang.get(&gang).copied()),
            scopes: Scope::all_for(
                taker,
                shared.first_level_with_a_ground(round, settings, taker).is_some(),
            ),
            reach: Reach::of(round, settings, taker, has_borrowers, may_use_reserved_room),
            trials_left: shared.effort.trials,
            round,
            settings,
            victims,
            shared,
            taker,
            may_use_reserved_room,
            picks: Vec::new(),
            placed: Vec::new(),
            smallest_picks: HashMap::default(),
            failed_nodes: HashSet::default(),
            best_tiers: HashMap::default(),
            looks: 0,
            closest_obstacle: None,
            diagnosis: None,
        }
    }

    /// On success the transaction has the promises and the evictions. Otherwise it must be rolled back.
    pub fn run(mut self) -> Result<Result<Taking, Obstacle>> {
        // 1. Room that is free or being vacated needs no victim.
        if self.place_in_vacancy()? {
            return Ok(Ok(self.promise()));
        }
        if self.taker.restriction == Restriction::NeverPreempts {
            return Ok(Err(Obstacle::NeverPreempts));
        }
        if let Some(obstacle) = self.known_obstacle()? {
            return Ok(Err(obstacle));
        }

        // 2. Evict, and only if that will not do, move.
        for scope in self.scopes.clone() {
            self.prepare(scope)?;
        }
        if !self.scopes.is_empty()
            && let Some(taking) = self.find_victims(false)?
        {
            return Ok(Ok(taking));
        }
        if self.taker.may_use(self.settings, Ground::Move) && self.taker.is_owed() {
            self.prepare(Scope::Unprotected)?;
            if let Some(taking) = self.find_victims(true)? {
                return Ok(Ok(taking));
            }
        }

        // 3. Say why not, and spare like takers the same search.
        let obstacle = self.obstacle()?;
        self.shared.setbacks.note_failure(self.round, self.reach, self.taker, obstacle, self.looks);
        Ok(Err(obstacle))
    }

    fn place_in_vacancy(&mut self) -> Result<bool> {
        let unit = self.taker.unit;
        let view = if self.may_use_reserved_room { View::Later } else { View::LaterUnreserved };
        if self.round.constraints.check_limits(self.round.transaction.ledger(), view, unit).is_err()
        {
            return Ok(false);
        }
        let site = later(self.round, unit.containers);
        let Some(room) = vacancy(self.round, unit.containers, site, self.may_use_reserved_room)?
        else {
            return Ok(false);
        };
        self.place(&room, None);
        Ok(true)
    }

    fn known_obstacle(&mut self) -> Result<Option<Obstacle>> {
        let unit = self.taker.unit;
        if unit.containers.len() > 1 {
            let emptied = self.round.place(unit, Site::any(View::Emptied).without_delay())?;
            if matches!(emptied, Attempt::DoesNotFit) {
                return Ok(Some(Obstacle::NotPreemptible));
            }
        }
        Ok(self.shared.setbacks.failure(self.round, self.reach, self.taker))
    }

    /// If it finds none, the trial is as it was.
    fn find_victims(&mut self, with_moves: bool) -> Result<Option<Taking>> {
        let start = self.mark();
        // One container's best victims need not be the best for the whole, nor leave it any.
        let mut whole = None;
        if (with_moves || !self.needs_one_node_only())
            && let Some(choices) = self.few_choices(with_moves)?
        {
            whole = self.best_for_whole_unit(&choices)?;
        }
        let has_tried_all = self.trials_left > 0;
        self.start_afresh(start);
        if let Some(subset) = whole.take_if(|_| has_tried_all) {
            if let Some(taking) = self.serve_whole_unit(&subset)? {
                return Ok(Some(taking));
            }
            self.start_afresh(start);
        }

        if let Some(taking) = self.serve_one_by_one(with_moves)?
            && whole.as_ref().is_none_or(|whole| self.loss_of_taking(&taking) < whole.loss)
        {
            return Ok(Some(taking));
        }
        self.start_afresh(start);
        let taking = whole.map(|subset| self.serve_whole_unit(&subset)).transpose()?.flatten();
        if taking.is_none() {
            self.start_afresh(start);
        }
        Ok(taking)
    }

    fn needs_one_node_only(&self) -> bool {
        self.taker.unit.containers.len() == 1 && self.lacking_limits().is_empty()
    }

    fn prepare(&mut self, scope: Scope) -> Result<()> {
        self.shared.prospects.prepare(self.round, self.victims, &self.shared.excess, scope)
    }

    fn judge(&self) -> Judge<'_> {
        let Round { rules, transaction, .. } = &*self.round;
        Judge {
            rules,
            settings: self.settings,
            taker: self.taker,
            transaction,
            has_all_victims: false,
        }
    }

    fn final_judge(&self) -> Judge<'_> {
        Judge { has_all_victims: true, ..self.judge() }
    }

    fn note(&mut self, obstacle: Obstacle) {
        self.closest_obstacle = self.closest_obstacle.max(Some(obstacle));
    }

    /// Turns the trial into promises and evictions.
    fn promise(&mut self) -> Taking {
        let transaction = &mut self.round.transaction;
        let mut victims = Vec::with_capacity(self.picks.len());
        for &Pick { victim: id, is_moved } in &self.picks {
            let victim = &self.victims.all[id];
            for member in &victim.members {
                match member.status {
                    Status::Running => transaction.set_status(member.entry, Status::Evicted),
                    _ => transaction.set_status(member.entry, Status::Withdrawn),
                }
            }
            victims.push(Taken {
                id,
                members: victim.members.clone(),
                application: victim.application,
                has_master: victim.has_master,
                ground: if is_moved { Ground::Move } else { Ground::Unspecified },
                relies_on: None,
                is_spared: false,
            });
        }
        for promise in &self.placed {
            transaction.set_status(promise.entry, Status::Promised);
        }
        Taking {
            taker: self.taker.id,
            promises: SmallVec::from_slice(&self.placed),
            victims,
            may_use_reserved_room: self.may_use_reserved_room,
            goes_under: false,
        }
    }

    /// Ends a trial in which the whole unit has been placed. Returns None if a rule forbids it.
    fn conclude(&mut self, may_have_too_many: bool) -> Result<Option<Taking>> {
        let mut taking = self.promise();
        if may_have_too_many {
            let loss = |taken: &Taken| self.loss_of(taken.id);
            taking.victims.sort_by_cached_key(|taken| {
                (taken.has_master.then_some(taken.application), loss(taken))
            });
            taking.spare_unneeded(self.round)?;
        }

        if !taking.respects_reservations(self.round) {
            self.note(Obstacle::PartlyReserved);
            return Ok(None);
        }

        // Victims are judged with the taker not yet charged.
        let with_taker = self.round.transaction.checkpoint();
        for promise in taking.promises.iter().filter(|promise| promise.moved.is_none()) {
            self.round.transaction.set_status(promise.entry, Status::Withdrawn);
        }
        let verdict = self.give_grounds(&mut taking);
        self.round.transaction.roll_back(with_taker);
        match verdict {
            Ok(()) => Ok(Some(taking)),
            Err(obstacle) => {
                self.note(obstacle);
                Ok(None)
            }
        }
    }

    fn give_grounds(&self, taking: &mut Taking) -> Result<(), Obstacle> {
        let judge = self.final_judge();
        for taken in taking.victims.iter_mut().filter(|taken| !taken.is_spared) {
            let victim = &self.victims.all[taken.id];
            if taken.ground != Ground::Move {
                let judgement = judge.for_evicting(victim, self.taker.unit.asked)?;
                taken.ground = judgement.ground;
                taking.goes_under |= judgement.goes_under;
            } else if !judge.may_move() {
                return Err(Obstacle::NoGround);
            }
            if taken.ground != Ground::Priority {
                let level = self.taker.parting_from(self.round.rules, victim.leaf).shared_levels;
                taken.relies_on = self.taker.path.get(level).or(self.taker.path.last()).copied();
            }
        }
        Ok(())
    }
}
