//! Preemption: units that still lack room, the *takers*, take it from others, the *victims*.
//!
//! `turns` says who tries next, `grounds` who may go, `search` who does, and `sparing` gives back whoever
//! then turns out not to be needed. `docs/over-time.md` has the rules.

mod grounds;
mod obstacle;
mod pass;
mod search;
mod settings;
mod sparing;
mod taker;
mod taking;
mod turns;
mod victims;

use foldhash::{HashMap, HashSet};

use super::round::{Move, Round, Stopping};
use crate::error::Result;
use crate::snapshot::CandidateId;
use crate::state::EntryId;
pub use obstacle::Obstacle;
use pass::Pass;
pub use settings::Settings;
pub use taking::Eviction;
use taking::Taking;
use turns::Turns;

/// What preemption has decided, over all the passes of a round.
pub struct Preemption {
    settings: Settings,
    takings: Vec<Taking>,
    /// The promised room for which running containers go. It is neither withdrawn nor started early.
    bought_with_victims: HashSet<EntryId>,
    /// By the leader of each unit that found no room in the last pass.
    obstacles: HashMap<CandidateId, Obstacle>,
    steps_spent: usize,
    /// Apart from the search's, so that one which gave up still leaves no needless victim.
    steps_spent_on_sparing: usize,
    has_given_up: bool,
}

impl Preemption {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            takings: Vec::new(),
            bought_with_victims: HashSet::default(),
            obstacles: HashMap::default(),
            steps_spent: 0,
            steps_spent_on_sparing: 0,
            has_given_up: false,
        }
    }

    /// Gives every taker its turn. Returns whether any has been promised room.
    pub fn run(&mut self, round: &mut Round) -> Result<bool> {
        if self.has_given_up {
            return Ok(false);
        }
        self.obstacles.clear();
        let takings_before = self.takings.len();
        let mut spent = self.steps_spent;
        if round.budget.apart(&mut spent, || self.serve_takers(round))?.is_none() {
            round.transaction.abort();
            self.has_given_up = true;
        }
        self.steps_spent = spent;
        if self.takings.len() == takings_before {
            return Ok(false);
        }
        if self.takings.len() > 1 {
            self.spare_unneeded(round)?;
        }
        self.note_takings(round);
        Ok(true)
    }

    /// Spares the victims that have become needless since the last pass.
    pub fn reconsider(&mut self, round: &mut Round) -> Result<()> {
        self.spare_unneeded(round)?;
        self.note_takings(round);
        Ok(())
    }

    fn note_takings(&mut self, round: &mut Round) {
        round.stopping = Stopping::default();
        self.bought_with_victims.clear();
        for taking in &self.takings {
            taking.note_stopping(round);
            if taking.evictions().next().is_some() {
                self.bought_with_victims.extend(taking.promised_entries());
            }
        }
    }

    fn serve_takers(&mut self, round: &mut Round) -> Result<()> {
        let Some(mut turns) = Turns::new(round, &self.settings)? else { return Ok(()) };
        let mut pass =
            Pass::new(round, &self.settings, &self.bought_with_victims, turns.containers)?;
        while let Some(taker) = turns.next(round, &self.settings)? {
            match pass.serve(round, &taker)? {
                Ok(taking) => {
                    taking.note_stopping(round);
                    // It is committed, so it is recorded before anything can spend the budget.
                    let taking = self.takings.push_mut(taking);
                    turns.note_served(round, &taker, taking.applications())?;
                }
                Err(obstacle) => {
                    turns.note_refused(round, &taker)?;
                    self.obstacles.insert(round.units.leader(taker.id), obstacle);
                }
            }
        }
        Ok(())
    }

    /// A later taker's victim, or a promise that has started elsewhere, may have left room enough.
    fn spare_unneeded(&mut self, round: &mut Round) -> Result<()> {
        let relied_on = self.takings.iter().flat_map(Taking::queues_relied_on).collect();
        let mut takings = self.takings.iter_mut().rev();
        let budget = round.budget;
        let spare_all = || takings.try_for_each(|taking| taking.spare_running(round, &relied_on));
        budget.apart(&mut self.steps_spent_on_sparing, spare_all)?;
        round.transaction.commit()
    }

    pub fn has_victims_for(&self, promised: EntryId) -> bool {
        self.bought_with_victims.contains(&promised)
    }

    /// Why a unit that still waits could not preempt, if it tried.
    pub fn obstacle(&self, round: &Round, leader: CandidateId) -> Option<Obstacle> {
        if round.stopped_for(leader).is_some() {
            return Some(Obstacle::OwnEvicted);
        }
        self.obstacles.get(&leader).copied().or(self.has_given_up.then_some(Obstacle::GaveUp))
    }

    pub fn evictions(&self) -> Vec<Eviction> {
        self.takings.iter().flat_map(Taking::evictions).collect()
    }

    pub fn moves(&self) -> impl Iterator<Item = Move> {
        self.takings.iter().flat_map(Taking::moves)
    }
}
