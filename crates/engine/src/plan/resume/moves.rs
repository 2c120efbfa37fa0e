//! The new room of moved containers. It is kept while they stop, and then goes to the candidates
//! that they have become.

use std::collections::BTreeMap;

use foldhash::HashMap;
use schedpolicy_api as api;

use crate::call::Call;
use crate::constraints::Constraints;
use crate::devices;
use crate::error::Result;
use crate::resources::Resources;
use crate::snapshot::time::{self, Nanos};
use crate::snapshot::{ApplicationId, Candidate, CandidateId, Snapshot};
use crate::state::Allocation;

/// Many owners ask again only once the container is gone, and not in the same round.
const KEPT_AFTER_LEAVING: Nanos = 60 * time::SECOND;
const BYTES_PER_MOVE: usize = 4096;
const MOST_HEIRS_TRIED: usize = 64;

type Promised = BTreeMap<CandidateId, Vec<Allocation>>;

pub struct SentMove {
    pub allocation: Allocation,
    pub taker: Option<CandidateId>,
    pub kept_until: Option<Nanos>,
}

/// What each moved container asks for, as far as its move tells. Sorted by id.
pub fn moved_requests(request: &api::PlanRequest, call: &Call) -> Result<Vec<api::Candidate>> {
    let moves = request.reservations.iter().flat_map(|reservation| &reservation.moves);
    call.reserve(moves.clone().count() * BYTES_PER_MOVE)?;
    let request_of = |sent: &api::Move| api::Candidate {
        id: sent.container_id.clone(),
        application: sent.application.clone(),
        resources: sent.resources.clone(),
        // Its node was chosen for it, so it tolerates whatever taints that has.
        tolerations: vec![api::Toleration::default()],
        ..Default::default()
    };
    let mut requests: Vec<_> = moves.map(request_of).collect();
    requests.sort_by(|a, b| a.id.cmp(&b.id));
    // Moves of one container that disagree say nothing.
    let by_id = requests.chunk_by(|a, b| a.id == b.id);
    let consistent = by_id.filter(|same| same.iter().all(|other| *other == same[0]));
    Ok(consistent.map(|same| same[0].clone()).collect())
}

/// Adds to `promised` the room of those that have been asked for again, and returns the others.
pub fn read(
    reservations: &[api::Reservation],
    constraints: &Constraints,
    now: Option<Nanos>,
    promised: &mut Promised,
) -> Vec<SentMove> {
    let snapshot = constraints.rules.snapshot;
    let mut moves = Vec::new();
    for reservation in reservations {
        let taker = snapshot.find_candidate(&reservation.candidate_id);
        moves.extend(reservation.moves.iter().filter_map(|sent| read_one(snapshot, sent, taker)));
    }
    moves.sort_unstable_by_key(|sent| {
        let Allocation { request, node, devices } = sent.allocation;
        (request, node, devices, sent.taker, sent.kept_until)
    });
    moves.dedup_by_key(|sent| sent.allocation.request);

    let mut unclaimed = hand_over(constraints, moves, promised);
    unclaimed.retain_mut(|sent| {
        if !snapshot.has_departed(sent.allocation.request) {
            sent.kept_until = None;
            return true;
        }
        let Some(now) = now else { return false };
        let latest = now + KEPT_AFTER_LEAVING;
        now < *sent.kept_until.insert(sent.kept_until.map_or(latest, |until| until.min(latest)))
    });
    unclaimed
}

fn read_one(snapshot: &Snapshot, sent: &api::Move, taker: Option<CandidateId>) -> Option<SentMove> {
    let id = sent.container_id.as_str();
    let request = match snapshot.find_container(id) {
        Some(container) => container.is_terminating.then_some(&container.request)?,
        None => &snapshot.departed[snapshot.departed.binary_search_by_key(&id, |it| it.id).ok()?],
    };
    let allocation = Allocation {
        request: request.number,
        node: Some(snapshot.nodes.find(&sent.node)?),
        devices: devices::from_numbers(&sent.devices),
    };
    Some(SentMove { allocation, taker, kept_until: time::read("", &sent.kept_until).ok()? })
}

/// What a container has in common with the candidate that it becomes.
#[derive(PartialEq, Eq, Hash)]
struct Kind<'c> {
    application: ApplicationId,
    resources: &'c Resources,
}

impl<'c> Kind<'c> {
    fn of(request: &'c Candidate) -> Self {
        Self { application: request.application, resources: &request.resources }
    }
}

/// Promises each move's room to a candidate like its container. Returns those that nobody takes.
fn hand_over(
    constraints: &Constraints,
    mut moves: Vec<SentMove>,
    promised: &mut Promised,
) -> Vec<SentMove> {
    if moves.is_empty() {
        return moves;
    }
    let snapshot = constraints.rules.snapshot;
    let moved = |sent: &SentMove| snapshot.request(sent.allocation.request);
    let mut alike: HashMap<_, Vec<CandidateId>> =
        moves.iter().map(|sent| (Kind::of(moved(sent)), Vec::new())).collect();
    for candidate in snapshot.candidates.iter().rev() {
        if let Some(ids) = alike.get_mut(&Kind::of(candidate)) {
            ids.push(candidate.number);
        }
    }
    // The last is chosen, and one that has been evicted before is likelier to be the container itself.
    for ids in alike.values_mut() {
        ids.sort_by_key(|&id| snapshot.candidates[id].times_evicted);
    }

    let namesake = |container: &Candidate| {
        let id = snapshot.find_candidate(container.id)?;
        (Kind::of(&snapshot.candidates[id]) == Kind::of(container)).then_some(id)
    };
    // Those that have kept their ids choose first.
    moves.sort_by_key(|sent| namesake(moved(sent)).is_none());
    let mut unclaimed = Vec::new();
    for sent in moves {
        let container = moved(&sent);
        let is_open = |id: &CandidateId| {
            promised.get(id).map_or(0, Vec::len) < snapshot.candidates[*id].count as usize
        };
        let may_use_the_room = |&id: &CandidateId| {
            let node = sent.allocation.node;
            let proposed = snapshot.candidates[id].proposed_node();
            (proposed.is_none() || proposed == node)
                && node.is_some_and(|node| constraints.check_filters(id, node).is_ok())
        };
        // While the container is still there, only its count tells its replacement from other work.
        let could_replace_it = |&id: &CandidateId| {
            let candidate = &snapshot.candidates[id];
            let is_evicted_once_more =
                candidate.times_evicted == container.times_evicted.saturating_add(1);
            snapshot.has_departed(container.number)
                || (is_evicted_once_more && candidate.gang() == container.gang())
        };
        let ids = alike.entry(Kind::of(container)).or_default();
        while ids.pop_if(|id| !is_open(id)).is_some() {}
        let others = ids.iter().rev().take(MOST_HEIRS_TRIED).copied().filter(could_replace_it);
        let mut heirs = namesake(container).into_iter().chain(others);
        match heirs.find(|id| is_open(id) && may_use_the_room(id)) {
            Some(id) => {
                promised.entry(id).or_default().push(Allocation { request: id, ..sent.allocation })
            }
            None => unclaimed.push(sent),
        }
    }
    unclaimed
}
