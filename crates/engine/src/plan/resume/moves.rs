//! The new room of moved containers. It is kept while they stop, and then goes to the candidates
//! that they have become.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};
use schedpolicy_api as api;

use crate::call::Call;
use crate::devices;
use crate::error::Result;
use crate::snapshot::time::{self, Nanos};
use crate::snapshot::{Candidate, CandidateId, Snapshot};
use crate::state::Allocation;

/// Many owners ask again only once the container is gone, and not in the same round.
const KEPT_AFTER_LEAVING: Nanos = 60 * time::SECOND;
const BYTES_PER_MOVE: usize = 2048;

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
        ..Default::default()
    };
    let mut requests: Vec<_> = moves.map(request_of).collect();
    requests.sort_by(|a, b| a.id.cmp(&b.id));
    requests.dedup_by(|a, b| a.id == b.id);
    Ok(requests)
}

/// Adds to `promised` the room of those that have been asked for again, and returns the others.
pub fn read(
    reservations: &[api::Reservation],
    snapshot: &Snapshot,
    now: Option<Nanos>,
    promised: &mut Promised,
) -> Vec<SentMove> {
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

    let first_departed = snapshot.request_count() - snapshot.departed.len();
    let vacancies = moves.extract_if(.., |sent| sent.allocation.request >= first_departed);
    let unclaimed = hand_over(snapshot, vacancies.collect(), promised);
    if let Some(now) = now {
        for mut vacancy in unclaimed {
            let kept_until = *vacancy.kept_until.get_or_insert(now + KEPT_AFTER_LEAVING);
            moves.extend((now < kept_until).then_some(vacancy));
        }
    }
    moves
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

/// Promises each vacancy to a candidate like its container. Returns those that nobody takes.
fn hand_over(
    snapshot: &Snapshot,
    mut vacancies: Vec<SentMove>,
    promised: &mut Promised,
) -> Vec<SentMove> {
    if vacancies.is_empty() {
        return vacancies;
    }
    fn kind<'c>(request: &'c Candidate) -> impl Eq + std::hash::Hash + use<'c> {
        (request.application, &request.resources)
    }
    let mut alike: HashMap<_, Vec<CandidateId>> = HashMap::new();
    for departed in &snapshot.departed {
        alike.entry(kind(departed)).or_default();
    }
    for candidate in snapshot.candidates.iter().rev() {
        if let Some(ids) = alike.get_mut(&kind(candidate)) {
            ids.push(candidate.number);
        }
    }
    // The last is chosen, and one that has been evicted before is likelier to be the container itself.
    for ids in alike.values_mut() {
        ids.sort_by_key(|&id| snapshot.candidates[id].times_evicted);
    }

    let namesake = |departed: &Candidate| {
        let id = snapshot.find_candidate(departed.id)?;
        (kind(&snapshot.candidates[id]) == kind(departed)).then_some(id)
    };
    // Those that have kept their ids choose first.
    vacancies.sort_by_key(|it| namesake(snapshot.request(it.allocation.request)).is_none());
    vacancies.retain(|vacancy| {
        let departed = snapshot.request(vacancy.allocation.request);
        let is_open = |id: &CandidateId| {
            promised.get(id).map_or(0, Vec::len) < snapshot.candidates[*id].count as usize
        };
        let ids = alike.entry(kind(departed)).or_default();
        while ids.pop_if(|id| !is_open(id)).is_some() {}
        let heir = namesake(departed).filter(is_open).or(ids.last().copied());
        if let Some(id) = heir {
            promised.entry(id).or_default().push(Allocation { request: id, ..vacancy.allocation });
        }
        heir.is_none()
    });
    vacancies
}
