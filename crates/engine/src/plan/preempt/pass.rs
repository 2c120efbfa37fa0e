//! Serves one taker after another.

use foldhash::{HashMap, HashSet};

use super::obstacle::Obstacle;
use super::search::{Effort, Search, Shared};
use super::settings::Settings;
use super::taker::Taker;
use super::taking::Taking;
use super::victims::Victims;
use crate::error::Result;
use crate::plan::round::Round;
use crate::resources::Resources;
use crate::snapshot::CandidateId;
use crate::state::{EntryId, Status};

const BYTES_PER_CONTAINER: usize = 400;

pub struct Pass<'a, 's> {
    settings: &'s Settings,
    victims: Victims<'a>,
    shared: Shared,
    /// By candidate: the entries of its reservations.
    reserved: HashMap<CandidateId, Vec<EntryId>>,
    /// By leaf: their sum.
    reserved_in_leaves: Vec<Resources>,
}

impl<'a, 's> Pass<'a, 's> {
    /// `firm` are promises that cannot be withdrawn, and the takers ask for so many `containers`.
    pub fn new(
        round: &Round<'a>,
        settings: &'s Settings,
        firm: &HashSet<EntryId>,
        containers: usize,
    ) -> Result<Self> {
        let victims = Victims::new(round, settings, firm)?;
        let mut pass = Self {
            settings,
            shared: Shared::new(round, &victims, Effort::for_each_of(containers))?,
            victims,
            reserved: HashMap::default(),
            reserved_in_leaves: vec![Resources::default(); round.rules.snapshot.queues.len()],
        };
        for entry in round.transaction.entries_with(Status::Reserved) {
            let id = round.transaction.allocation(entry).request;
            pass.reserved.entry(id).or_default().push(entry);
            pass.reserved_in_leaves[round.rules.leaf_of(id)]
                .add(&round.rules.candidate(id).resources);
        }
        Ok(pass)
    }

    /// Promises room to one unit, or leaves everything as it was.
    pub fn serve(
        &mut self,
        round: &mut Round<'a>,
        taker: &Taker<'a>,
    ) -> Result<Result<Taking, Obstacle>> {
        if round.stopped_for(taker.id).is_some() {
            return Ok(Err(Obstacle::OwnEvicted));
        }
        let start = round.transaction.checkpoint();
        let own = self.own_reservations(taker);
        let mut reserved_by_others = self.reserved_in_leaves[taker.leaf].clone();
        for &entry in &own {
            round.transaction.set_status(entry, Status::Withdrawn);
            let id = round.transaction.allocation(entry).request;
            reserved_by_others.subtract(&round.rules.candidate(id).resources);
        }
        let ledger = round.transaction.ledger();
        let used = |queue, id| {
            ledger.held_by_queue(queue).get(id).saturating_add(reserved_by_others.get(id))
        };
        let may_use_reserved_room =
            taker.within_using(round.rules, used).any() || !round.transaction.has_reservations();

        let search = Search::new(
            round,
            self.settings,
            &self.victims,
            &mut self.shared,
            taker,
            may_use_reserved_room,
        );
        let outcome = search.run()?;
        match &outcome {
            Ok(taking) => {
                round.budget.call.reserve(
                    (taking.promises.len() + taking.victims.len()) * BYTES_PER_CONTAINER,
                )?;
                for &entry in &own {
                    self.reserved
                        .get_mut(&round.transaction.allocation(entry).request)
                        .and_then(Vec::pop);
                }
                self.reserved_in_leaves[taker.leaf] = reserved_by_others;
            }
            Err(_) => round.transaction.roll_back(start),
        }
        round.transaction.commit()?;
        self.shared.end_turn(round, &self.victims, taker, outcome.as_ref().ok());
        Ok(outcome)
    }

    /// One for each container of the unit that has one.
    fn own_reservations(&self, taker: &Taker) -> Vec<EntryId> {
        let mut own = Vec::new();
        for same in taker.unit.containers.chunk_by(|a, b| a == b) {
            let entries = self.reserved.get(&same[0]).into_iter().flatten();
            own.extend(entries.rev().take(same.len()));
        }
        own
    }
}
