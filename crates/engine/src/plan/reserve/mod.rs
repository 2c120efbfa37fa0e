//! `hold_the_line`: a unit that lacks only room keeps later candidates out of it.

mod pause;

use foldhash::{HashMap, HashSet};

use super::resume::{Progress, SentBack};
use super::round::Round;
use crate::constraints::Demand;
use crate::error::Result;
use crate::placement::{Allocations, FormerNodes, Site, gathered, parts_of};
use crate::resources::Resources;
use crate::snapshot::time::Nanos;
use crate::snapshot::{CandidateId, NodeId, QueueId};
use crate::state::{Account, Allocation, Status, View};

/// A reservation's notes in growing maps.
const BYTES_PER_UNIT: usize = 320;
const BYTES_PER_QUEUE: usize = 96;

/// Who has reserved in one pass. The room itself is in the transaction.
#[derive(Default)]
pub struct Reservations {
    is_open: bool,
    /// By candidate: how many more of its units go first for having had a reservation.
    units_reserved_before: HashMap<CandidateId, u32>,
    /// By candidate: its containers that have had their turn to reserve.
    settled: HashMap<CandidateId, u32>,
    /// By leaf.
    has_reserved: Vec<bool>,
    /// By queue: what has been reserved within a guarantee below it.
    reserved_within: Vec<Resources>,
    /// A node that could hold the last unit that was asked about.
    roomy_node: Option<NodeId>,
    steps_spent: usize,
    pub has_given_up: bool,
    now: Option<Nanos>,
    /// These three know a unit by its leader.
    progress_sent: HashMap<CandidateId, Progress>,
    pub progress: HashMap<CandidateId, Progress>,
    pub paused: HashSet<CandidateId>,
    /// The candidate at whose turn the first was made.
    pub first_holder: Option<CandidateId>,
}

impl Reservations {
    pub fn new(round: &mut Round, sent_back: &SentBack) -> Result<Self> {
        if !sent_back.holds_the_line {
            return Ok(Self::default());
        }
        let queues = round.rules.snapshot.queues.len();
        round.budget.call.reserve(queues * BYTES_PER_QUEUE)?;
        round.placer.former_nodes = FormerNodes::of(&sent_back.reserved);
        let mut progress_sent = HashMap::default();
        for (&id, &progress) in &sent_back.progress {
            let oldest = progress_sent.entry(round.units.leader(id)).or_insert(progress);
            *oldest = progress.min(*oldest);
        }
        Ok(Self {
            is_open: true,
            units_reserved_before: sent_back.units_reserved_before.clone(),
            has_reserved: vec![false; queues],
            reserved_within: vec![Resources::default(); queues],
            now: sent_back.now,
            progress_sent,
            ..Self::default()
        })
    }

    pub fn had_reservation(&self, id: CandidateId) -> bool {
        self.units_reserved_before.get(&id).is_some_and(|&units| units > 0)
    }

    /// One of the candidate's units has been granted, or has reserved.
    pub fn end_turn(&mut self, id: CandidateId) {
        if let Some(units) = self.units_reserved_before.get_mut(&id) {
            *units = units.saturating_sub(1);
        }
    }

    /// The candidate's containers that have had their turn to reserve.
    pub fn settled(&self, id: CandidateId) -> u32 {
        self.settled.get(&id).copied().unwrap_or(0)
    }

    /// Whether its leaf's earlier reservations leave the candidate a turn. Only those can change this,
    /// so an ancestor's guarantee, which other leaves use up too, is left for the turn itself.
    pub fn is_open_to(&self, round: &Round, id: CandidateId) -> bool {
        if !self.is_open {
            return false;
        }
        let leaf = round.rules.leaf_of(id);
        !self.has_reserved[leaf]
            || guarantor(round, leaf).is_some_and(|queue| queue != leaf)
            || self.is_within_guarantee(round, id)
    }

    fn is_within_guarantee(&self, round: &Round, id: CandidateId) -> bool {
        let Some(queue) = guarantor(round, round.rules.leaf_of(id)) else { return false };
        let held = round.transaction.ledger().held_by_queue(queue);
        let used = |id| held.get(id).saturating_add(self.reserved_within[queue].get(id));
        round.rules.within_stated_guarantee(queue, used, round.units.of(id).asked).is_some()
    }

    /// Whether the unit will fit once all the work that can end has ended.
    pub fn is_worth_waiting_for(&mut self, round: &mut Round, unit: Demand) -> Result<bool> {
        let site = Site::any(round.lasting).near(self.roomy_node).without_delay();
        let Some(allocations) = round.place(unit, site)?.allocations() else { return Ok(false) };
        self.roomy_node = allocations[0].node;
        Ok(true)
    }

    /// Gives one unit of the candidate its turn, and returns the room that it has reserved.
    pub fn reserve(&mut self, round: &mut Round, id: CandidateId) -> Result<Allocations> {
        round.budget.call.reserve(BYTES_PER_UNIT)?;
        let units = round.units;
        let unit = units.of(id);
        let leaf = round.rules.leaf_of(id);
        let is_within = self.is_within_guarantee(round, id);
        let mut room = None;
        if self.is_open && (is_within || !self.has_reserved[leaf]) {
            room = self.find_room(round, unit)?;
        }
        let Some(room) = room else {
            for &member in unit.containers {
                self.settled.insert(member, u32::MAX);
            }
            return Ok(Allocations::new());
        };

        // A paused reservation keeps its turn, or the next unit would idle the room in its place.
        self.has_reserved[leaf] = true;
        for &member in unit.containers {
            *self.settled.entry(member).or_default() += 1;
        }
        if is_within {
            for queue in round.rules.snapshot.path(leaf) {
                self.reserved_within[queue].add(unit.asked);
            }
        }
        let before = round.transaction.checkpoint();
        let mut gathered_in_all = 0;
        for &allocation in &room {
            gathered_in_all += gathered_for(round, allocation);
            round.transaction.add(allocation, Status::Reserved);
        }
        if self.is_paused(round, id, gathered_in_all, is_within) {
            round.transaction.roll_back(before);
            return Ok(Allocations::new());
        }
        self.first_holder.get_or_insert(id);
        round.transaction.commit()?;
        Ok(room)
    }

    /// Reserving has a search budget of its own, so that it never costs a grant.
    fn find_room(&mut self, round: &mut Round, unit: Demand) -> Result<Option<Allocations>> {
        let Round { constraints, budget, .. } = *round;
        let ledger = round.transaction.ledger();
        if constraints.check_limits(ledger, View::Now, unit).is_err() {
            let can_gather =
                constraints.check_limits(ledger, View::LastingUnreserved, unit).is_ok();
            let under_limits = |&request| Allocation { request, node: None, devices: 0 };
            return Ok(can_gather.then(|| unit.containers.iter().map(under_limits).collect()));
        }
        let search = || round.place(unit, Site::least_missing());
        let Some(attempt) = budget.apart(&mut self.steps_spent, search)? else {
            self.has_given_up = true;
            self.is_open = false;
            return Ok(None);
        };
        Ok(attempt.allocations())
    }

    /// A candidate's first unit decides for all.
    fn is_paused(
        &mut self,
        round: &Round,
        id: CandidateId,
        gathered: u64,
        is_within: bool,
    ) -> bool {
        let Some(now) = self.now else { return false };
        let leader = round.units.leader(id);
        let has_started_some = round.transaction.remaining(id) < round.rules.candidate(id).count;
        let before = self.progress_sent.get(&leader).copied().filter(|_| !has_started_some);
        let progress = (self.progress.entry(leader))
            .or_insert_with(|| pause::advance(before, now, gathered, is_within));
        if progress.paused_until.is_some() {
            self.paused.insert(leader);
        }
        progress.paused_until.is_some()
    }
}

/// The leaf, or else its nearest ancestor, that states a guarantee.
fn guarantor(round: &Round, leaf: QueueId) -> Option<QueueId> {
    round.rules.snapshot.path(leaf).find(|&queue| round.rules.has_guarantee(queue))
}

/// On its node, or else under its queues' maxima.
fn gathered_for(round: &Round, Allocation { request, node, .. }: Allocation) -> u64 {
    let ledger = round.transaction.ledger();
    if let Some(node) = node {
        return gathered(round.rules, ledger, request, node);
    }
    let candidate = round.rules.candidate(request);
    let maxima = || ledger.limits_of(candidate).filter(|limit| matches!(limit, Account::Queue(_)));
    let room = |id| maxima().map(|limit| ledger.headroom(View::Now, limit, id)).min().unwrap_or(0);
    parts_of(round.rules, &candidate.resources, room)
}
