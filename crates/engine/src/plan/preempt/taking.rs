//! What one unit has been promised, and who goes for it.

use foldhash::HashSet;
use schedpolicy_api::Ground;
use smallvec::SmallVec;

use super::victims::{Member, VictimId};
use crate::error::Result;
use crate::placement::{Allocations, Site};
use crate::plan::round::{Move, Round};
use crate::snapshot::{ApplicationId, CandidateId, QueueId};
use crate::state::{Account, EntryId, Status, View};

pub struct Eviction {
    /// Its position in the snapshot.
    pub container: usize,
    pub taker: CandidateId,
    pub ground: Ground,
}

pub struct Taken {
    /// Among the victims of the pass in which it was taken.
    pub id: VictimId,
    pub members: SmallVec<[Member; 1]>,
    pub application: ApplicationId,
    pub has_master: bool,
    pub ground: Ground,
    /// The taker's queue on whose usage a ground other than PRIORITY rests.
    pub relies_on: Option<QueueId>,
    pub is_spared: bool,
}

impl Taken {
    pub fn running(&self) -> impl Iterator<Item = EntryId> {
        let running = self.members.iter().filter(|member| member.status == Status::Running);
        running.map(|member| member.entry)
    }
}

#[derive(Clone, Copy)]
pub struct Promise {
    pub entry: EntryId,
    /// The victim whose new room it is, if it is not the taker's own.
    pub moved: Option<VictimId>,
}

pub struct Taking {
    pub taker: CandidateId,
    pub promises: SmallVec<[Promise; 1]>,
    /// Those that cost more come later, and masters after the rest of their applications.
    pub victims: Vec<Taken>,
    pub may_use_reserved_room: bool,
    /// It takes a queue under its guarantee in something that it asks for.
    pub goes_under: bool,
}

impl Taking {
    pub fn leaving(&self) -> impl Iterator<Item = &Taken> {
        self.victims.iter().filter(|victim| !victim.is_spared)
    }

    pub fn live_promises(&self) -> impl Iterator<Item = &Promise> {
        let moved = self.leaving().filter(|victim| victim.ground == Ground::Move);
        let moved: HashSet<_> = moved.map(|victim| victim.id).collect();
        self.promises
            .iter()
            .filter(move |promise| promise.moved.is_none_or(|id| moved.contains(&id)))
    }

    pub fn has_moves(&self) -> bool {
        self.promises.iter().any(|promise| promise.moved.is_some())
    }

    pub fn promised_entries(&self) -> impl Iterator<Item = EntryId> {
        self.live_promises().map(|promise| promise.entry)
    }

    pub fn evictions(&self) -> impl Iterator<Item = Eviction> {
        self.leaving().flat_map(move |victim| {
            let ground = victim.ground;
            victim.running().map(move |container| Eviction { container, taker: self.taker, ground })
        })
    }

    /// Also those of victims that had not started, which are ordinary promises.
    pub fn moves(&self) -> impl Iterator<Item = Move> {
        let for_victims = self.live_promises().filter(|promise| promise.moved.is_some());
        let taker = Some(self.taker);
        for_victims.map(move |promise| Move { new_room: promise.entry, taker, kept_until: None })
    }

    pub fn applications(&self) -> impl Iterator<Item = ApplicationId> {
        self.leaving().map(|victim| victim.application)
    }

    pub fn queues_relied_on(&self) -> impl Iterator<Item = (QueueId, Ground)> {
        self.leaving().filter_map(|victim| Some((victim.relies_on?, victim.ground)))
    }

    pub fn note_stopping(&self, round: &mut Round) {
        let containers = &round.rules.snapshot.containers;
        for victim in self.leaving() {
            let Some(entry) = victim.running().next() else { continue };
            if let Some(gang) = containers[entry].request.gang() {
                round.stopping.gangs.insert(gang, self.taker);
            }
            if victim.has_master {
                round.stopping.applications.insert(victim.application, self.taker);
            }
        }
    }

    /// Whether it takes reserved room only on nodes and under limits where it evicts, or may take any.
    pub fn respects_reservations(&self, round: &Round) -> bool {
        if self.may_use_reserved_room || !round.transaction.has_reservations() {
            return true;
        }
        let members = self.leaving().flat_map(|victim| &victim.members);
        let evicts_in: HashSet<_> = members.flat_map(|it| accounts_of(round, it.entry)).collect();
        self.promised_entries().flat_map(|entry| accounts_of(round, entry)).all(|account| {
            // A leaf's first master is past its limit with or without reservations.
            evicts_in.contains(&account)
                || !is_overpromised(round, View::LaterUnreserved, account)
                || is_overpromised(round, View::Later, account)
        })
    }
}

fn accounts_of<'a>(round: &Round<'a>, entry: EntryId) -> impl Iterator<Item = Account> + 'a {
    round.transaction.accounts_of(round.transaction.allocation(entry))
}

pub fn is_overpromised(round: &Round, view: View, account: Account) -> bool {
    let is_checked = |resource| round.rules.calculator.checks(resource);
    round.transaction.ledger().is_overpromised(view, account, is_checked)
}

/// Room on nodes that is free or being vacated. What is reserved is the last resort.
pub fn vacancy(
    round: &mut Round,
    containers: &[CandidateId],
    site: Site,
    may_use_reserved_room: bool,
) -> Result<Option<Allocations>> {
    let anywhere = round.place_on_nodes(containers, site)?.allocations();
    if anywhere.is_none() || !round.transaction.has_reservations() {
        return Ok(anywhere);
    }
    let beside = round.place_on_nodes(containers, site.in_view(View::LaterUnreserved))?;
    Ok(beside.allocations().or(anywhere.filter(|_| may_use_reserved_room)))
}

/// Where containers go once the victims have left. One that has been running waits for no better
/// locality.
pub fn later(round: &Round, containers: &[CandidateId]) -> Site<'static> {
    let is_moved = |&id: &CandidateId| id >= round.rules.snapshot.candidates.len();
    let site = Site::best(View::Later);
    if containers.iter().all(is_moved) { site.without_delay() } else { site }
}
