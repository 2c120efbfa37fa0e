//! The takers in `Plan`'s own order, those that are within a guarantee before the others.

use foldhash::{HashMap, HashSet};

use super::settings::Settings;
use super::taker::Taker;
use crate::error::Result;
use crate::placement::Site;
use crate::plan::round::Round;
use crate::rules::leaf_order::{AskId, LeafOrder};
use crate::rules::queue_order::QueueOrder;
use crate::snapshot::{ApplicationId, CandidateId, Locality, QueueId};
use crate::state::{Status, View};

/// A taker's asks and keys, its obstacle, and its promise.
const BYTES_PER_TAKER: usize = 500;

pub struct Turns<'a> {
    leaves: LeafOrder<'a>,
    queues: QueueOrder<'a>,
    /// The asks that wait until those within a guarantee have had their turns. None from then on.
    deferred: Option<Vec<AskId>>,
    /// The leaders of the units that have found no room.
    refused: HashSet<CandidateId>,
    /// How many containers the takers ask for.
    pub containers: usize,
}

impl<'a> Turns<'a> {
    /// None if nobody lacks room.
    pub fn new(round: &mut Round<'a>, settings: &Settings) -> Result<Option<Self>> {
        let Round { rules, budget, .. } = *round;
        let takers = takers(round)?;
        if takers.is_empty() {
            return Ok(None);
        }
        budget.call.reserve(takers.len() * BYTES_PER_TAKER)?;
        let transaction = &round.transaction;
        let reserved = transaction.entries_with(Status::Reserved);
        let reserved: HashSet<_> = reserved.map(|it| transaction.allocation(it).request).collect();
        let mut leaves = LeafOrder::new(
            rules,
            transaction.ledger(),
            takers.iter().copied(),
            |_| &[Locality::NoPreference],
            |id| reserved.contains(&id),
            usize::MAX,
            budget.call,
        )?;
        let mut deferred = Vec::new();
        let mut owed = HashMap::default();
        for (ask, entry) in leaves.asks.iter_mut().enumerate() {
            let is_owed = || Taker::new(round, settings, entry.candidate).is_owed();
            if !*owed.entry(round.units.leader(entry.candidate)).or_insert_with(is_owed) {
                entry.is_in_line = false;
                deferred.push(ask);
            }
        }
        leaves.open();
        let mut turns = Self {
            leaves,
            queues: QueueOrder::new(rules, budget)?,
            deferred: Some(deferred),
            refused: HashSet::default(),
            containers: takers.iter().map(|&id| transaction.remaining(id) as usize).sum(),
        };
        turns.review_all(round)?;
        Ok(Some(turns))
    }

    pub fn next(&mut self, round: &Round<'a>, settings: &Settings) -> Result<Option<Taker<'a>>> {
        loop {
            let first = self.queues.first_leaf().and_then(|leaf| self.leaves.first(leaf));
            let Some(ask) = first else {
                let Some(deferred) = self.deferred.take() else { return Ok(None) };
                for ask in deferred {
                    self.leaves.set_in_line(ask, true);
                }
                self.review_all(round)?;
                continue;
            };
            let taker = Taker::new(round, settings, self.leaves.asks[ask].candidate);
            let Some(deferred) = self.deferred.as_mut().filter(|_| !taker.is_owed()) else {
                return Ok(Some(taker));
            };
            deferred.push(ask);
            self.leaves.set_in_line(ask, false);
            self.review(round, taker.leaf)?;
        }
    }

    /// `losers` are the applications of its victims.
    pub fn note_served(
        &mut self,
        round: &Round,
        taker: &Taker,
        losers: impl Iterator<Item = ApplicationId>,
    ) -> Result<()> {
        for application in losers.chain([taker.application]) {
            self.leaves.update_share(application, round.transaction.ledger());
            self.review(round, round.rules.snapshot.applications[application].queue)?;
        }
        Ok(())
    }

    pub fn note_refused(&mut self, round: &Round, taker: &Taker) -> Result<()> {
        self.refused.insert(round.units.leader(taker.id));
        self.review(round, taker.leaf)
    }

    fn review_all(&mut self, round: &Round) -> Result<()> {
        for leaf in 0..round.rules.snapshot.queues.len() {
            self.represent(round, leaf);
        }
        self.queues.update_all(round.transaction.ledger())
    }

    fn review(&mut self, round: &Round, leaf: QueueId) -> Result<()> {
        let had_taker = self.queues.asked[leaf].is_some();
        self.represent(round, leaf);
        // A leaf with no taker is in nobody's way, but it counts in its parent's share.
        if had_taker || round.rules.snapshot.queues[leaf].depth > 1 {
            self.queues.update(leaf, round.transaction.ledger())?;
        }
        Ok(())
    }

    /// Finds the leaf's first ask that still wants a turn.
    fn represent(&mut self, round: &Round, leaf: QueueId) {
        let is_done = |id| {
            round.transaction.remaining(id) == 0 || self.refused.contains(&round.units.leader(id))
        };
        while let Some(ask) = self.leaves.first(leaf)
            && is_done(self.leaves.asks[ask].candidate)
        {
            self.leaves.set_in_line(ask, false);
        }
        let first = self.leaves.first(leaf).map(|ask| self.leaves.asks[ask]);
        self.queues.asked[leaf] = first.map(|ask| round.units.of(ask.candidate).asked.clone());
        self.queues.has_reservation[leaf] = first.is_some_and(|ask| ask.precedence.has_reservation);
        self.queues.shares.servable[leaf] = first.is_some();
    }
}

/// The waiting candidates, less those that could never start and those that only wait for locality.
fn takers(round: &mut Round) -> Result<Vec<CandidateId>> {
    let Round { rules, constraints, units, .. } = *round;
    let mut lacks_room = HashMap::default();
    let mut takers = Vec::new();
    for id in round.transaction.waiting() {
        let leader = units.leader(id);
        if let Some(&is_taker) = lacks_room.get(&leader) {
            takers.extend(bool::then_some(is_taker, id));
            continue;
        }
        let unit = units.of(id);
        let may_wait = |&id: &_| {
            rules.candidate(id).waits_at(Locality::Elsewhere) || round.placer.may_be_held_back(id)
        };
        let mut is_taker = unit.containers.iter().all(|&id| constraints.check_request(id).is_ok());
        if is_taker && unit.containers.iter().any(may_wait) {
            is_taker = !round.place(unit, Site::any(View::Now).without_delay())?.fits();
        }
        if rules.candidate(id).in_gang {
            lacks_room.insert(leader, is_taker);
        }
        takers.extend(is_taker.then_some(id));
    }
    Ok(takers)
}
