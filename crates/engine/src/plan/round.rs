//! What all the actions of a round work on.

use foldhash::HashMap;

use crate::call::SearchBudget;
use crate::constraints::{Constraints, Demand};
use crate::error::Result;
use crate::placement::{Attempt, Classes, Placer, Site, Units};
use crate::rules::Rules;
use crate::snapshot::time::Nanos;
use crate::snapshot::{ApplicationId, CandidateId, GangId};
use crate::state::{Allocation, EntryId, Status, Transaction, View};

pub struct Round<'a> {
    pub rules: &'a Rules<'a>,
    pub constraints: &'a Constraints<'a>,
    pub classes: &'a Classes<'a>,
    pub units: &'a Units<'a>,
    pub budget: &'a SearchBudget<'a>,
    pub transaction: Transaction<'a>,
    pub placer: Placer<'a>,
    /// Those sent back whose containers have not been asked for again.
    pub moves: Vec<Move>,
    pub stopping: Stopping<'a>,
    /// [`View::Lasting`], or [`View::Emptied`] where that is the same.
    pub lasting: View,
    /// What granting has spent of its search budget, and whether that has run out.
    steps_spent: usize,
    pub has_given_up: bool,
}

/// The room that is promised to a running container which must leave its own.
#[derive(Clone, Copy)]
pub struct Move {
    pub new_room: EntryId,
    /// None once it is no longer a candidate.
    pub taker: Option<CandidateId>,
    /// Set once the container has left.
    pub kept_until: Option<Nanos>,
}

/// Gangs and masters that this round evicts, each with its taker. Nothing more of theirs may start.
#[derive(Default)]
pub struct Stopping<'a> {
    pub gangs: HashMap<GangId<'a>, CandidateId>,
    pub applications: HashMap<ApplicationId, CandidateId>,
}

impl<'a> Round<'a> {
    pub fn new(
        classes: &'a Classes<'a>,
        units: &'a Units<'a>,
        transaction: Transaction<'a>,
        placer: Placer<'a>,
    ) -> Self {
        let has_open_ended = classes.rules.snapshot.containers.iter().any(|it| it.is_open_ended);
        Self {
            rules: classes.rules,
            constraints: classes.constraints,
            classes,
            units,
            budget: classes.budget,
            transaction,
            placer,
            moves: Vec::new(),
            stopping: Stopping::default(),
            lasting: if has_open_ended { View::Lasting } else { View::Emptied },
            steps_spent: 0,
            has_given_up: false,
        }
    }

    pub fn place(&mut self, unit: Demand, site: Site) -> Result<Attempt> {
        self.placer.place(&mut self.transaction, unit, site)
    }

    pub fn place_on_nodes(&mut self, containers: &[CandidateId], site: Site) -> Result<Attempt> {
        self.placer.place_on_nodes(&mut self.transaction, containers, site)
    }

    pub fn add_all(&mut self, allocations: &[Allocation], status: Status) {
        for &allocation in allocations {
            self.transaction.add(allocation, status);
        }
    }

    /// Runs an action that grants. If the search budget runs out, what it has committed stands, and
    /// no later one runs.
    pub fn within_budget(&mut self, action: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.has_given_up {
            return Ok(());
        }
        let mut spent = self.steps_spent;
        if self.budget.apart(&mut spent, || action(self))?.is_none() {
            self.transaction.abort();
            self.has_given_up = true;
        }
        self.steps_spent = spent;
        Ok(())
    }

    /// Withdraws all that are not promised.
    pub fn lift_reservations(&mut self) -> Result<()> {
        if !self.transaction.has_reservations() {
            return Ok(());
        }
        for entry in self.transaction.entries_with(Status::Reserved).collect::<Vec<_>>() {
            self.transaction.set_status(entry, Status::Withdrawn);
        }
        self.transaction.commit()
    }

    /// The taker for which the candidate's running gang, or its master, is being evicted.
    pub fn stopped_for(&self, id: CandidateId) -> Option<CandidateId> {
        let Stopping { gangs, applications } = &self.stopping;
        if gangs.is_empty() && applications.is_empty() {
            return None;
        }
        let candidate = self.rules.candidate(id);
        let of_gang = candidate.gang().and_then(|gang| gangs.get(&gang));
        of_gang.or(applications.get(&candidate.application)).copied()
    }
}
