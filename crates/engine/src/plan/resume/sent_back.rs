//! The reservations of the previous answer. Whatever names no candidate or node is dropped here.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt, HashSet};
use schedpolicy_api as api;

use crate::devices::DeviceSet;
use crate::error::Result;
use crate::resources::Resources;
use crate::snapshot::time::{self, Nanos};
use crate::snapshot::{CandidateId, NodeId, Snapshot};
use crate::state::Allocation;

/// How a reservation has fared: see the message of this name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Progress {
    pub since: Nanos,
    pub gathered: u64,
    pub pauses: u32,
    pub paused_until: Option<Nanos>,
}

#[derive(Default)]
pub struct SentBack {
    pub holds_the_line: bool,
    pub now: Option<Nanos>,
    /// By candidate, each list sorted.
    pub promised: BTreeMap<CandidateId, Vec<Allocation>>,
    /// The new room of moved containers that are still terminating, each with its taker. Sorted.
    pub moves: Vec<(Allocation, Option<CandidateId>)>,
    /// Those that are not promised.
    pub reserved: Vec<Allocation>,
    /// By candidate: how many of its units go first for having had a reservation.
    pub seniority: HashMap<CandidateId, u32>,
    pub progress: HashMap<CandidateId, Progress>,
}

/// The room for a moved container that has left.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Vacancy<'r> {
    container: &'r str,
    application: &'r str,
    node: NodeId,
    devices: DeviceSet,
}

impl SentBack {
    /// The snapshot is numbered by name.
    pub fn read(request: &api::PlanRequest, snapshot: &Snapshot) -> Result<Self> {
        let now = request.cluster.as_ref().and_then(|cluster| cluster.now);
        let mut sent = Self {
            holds_the_line: request.hold_the_line,
            now: time::read("cluster.now", &now)?,
            ..Self::default()
        };
        let mut vacancies = Vec::new();
        for reservation in &request.reservations {
            let id = find_candidate(snapshot, &reservation.candidate_id);
            for sent_move in &reservation.moves {
                vacancies.extend(sent.read_move(snapshot, sent_move, id));
            }
            if let Some(id) = id {
                sent.read_one(snapshot, reservation, id);
            }
        }
        sent.hand_over(snapshot, vacancies);
        let place =
            |allocation: &Allocation| (allocation.request, allocation.node, allocation.devices);
        for allocations in sent.promised.values_mut() {
            allocations.sort_unstable_by_key(place);
        }
        sent.moves.sort_unstable_by_key(|(allocation, taker)| (place(allocation), *taker));
        sent.moves.dedup_by_key(|(allocation, _)| allocation.request);
        sent.share_seniority_in_gangs(snapshot);
        Ok(sent)
    }

    fn read_one(&mut self, snapshot: &Snapshot, reservation: &api::Reservation, id: CandidateId) {
        let node = snapshot.nodes.find_or_pool(&reservation.node);
        let allocation =
            Allocation { request: id, node, devices: device_set(&reservation.devices) };
        if reservation.promised {
            self.promised.entry(id).or_default().extend(node.map(|_| allocation));
        } else if self.holds_the_line && (node.is_some() || reservation.node.is_empty()) {
            self.reserved.push(allocation);
            *self.seniority.entry(id).or_default() += 1;
            if let Some(progress) = reservation.progress.as_ref().and_then(read_progress) {
                let oldest = self.progress.entry(id).or_insert(progress);
                *oldest = progress.min(*oldest);
            }
        }
    }

    /// Returns it if its container has left.
    fn read_move<'r>(
        &mut self,
        snapshot: &Snapshot,
        sent: &'r api::Move,
        taker: Option<CandidateId>,
    ) -> Option<(Vacancy<'r>, Resources)> {
        let node = snapshot.nodes.find(&sent.node)?;
        let devices = device_set(&sent.devices);
        let container = sent.container_id.as_str();
        let Ok(position) = snapshot.containers.binary_search_by_key(&container, |it| it.request.id)
        else {
            let resources = snapshot.names.read("", &sent.resources).ok()?;
            return Some((
                Vacancy { container, application: &sent.application, node, devices },
                resources,
            ));
        };
        if snapshot.containers[position].is_terminating {
            let request = snapshot.candidates.len() + position;
            self.moves.push((Allocation { request, node: Some(node), devices }, taker));
        }
        None
    }

    /// Promises each vacancy to the candidate that its container has become.
    fn hand_over(&mut self, snapshot: &Snapshot, mut vacancies: Vec<(Vacancy, Resources)>) {
        if vacancies.is_empty() {
            return;
        }
        vacancies.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.iter().cmp(b.1.iter())));
        let mut alike: HashMap<_, Vec<CandidateId>> = HashMap::new();
        for (vacancy, resources) in &vacancies {
            alike.entry((vacancy.application, resources)).or_default();
        }
        for (id, candidate) in snapshot.candidates.iter().enumerate().rev() {
            let key = (snapshot.application_of(candidate).id, &candidate.resources);
            if let Some(ids) = alike.get_mut(&key) {
                ids.push(id);
            }
        }
        // One that has been evicted before is likelier to be the container itself.
        for ids in alike.values_mut() {
            ids.sort_by_key(|&id| snapshot.candidates[id].times_evicted);
        }

        // Those that have kept their ids choose first.
        let namesake = |vacancy: &Vacancy, resources: &Resources| {
            find_candidate(snapshot, vacancy.container).filter(|&id| {
                let candidate = &snapshot.candidates[id];
                snapshot.application_of(candidate).id == vacancy.application
                    && candidate.resources == *resources
            })
        };
        let (named, others): (Vec<_>, Vec<_>) = vacancies
            .iter()
            .partition(|(vacancy, resources)| namesake(vacancy, resources).is_some());
        for (vacancy, resources) in named.into_iter().chain(others) {
            let is_open = |id: &CandidateId| {
                self.promised.get(id).map_or(0, Vec::len) < snapshot.candidates[*id].count as usize
            };
            let ids = alike.entry((vacancy.application, resources)).or_default();
            while ids.pop_if(|id| !is_open(id)).is_some() {}
            if let Some(id) = namesake(vacancy, resources).filter(is_open).or(ids.last().copied()) {
                let Vacancy { node, devices, .. } = *vacancy;
                let allocation = Allocation { request: id, node: Some(node), devices };
                self.promised.entry(id).or_default().push(allocation);
            }
        }
    }

    /// A gang is one unit, whichever of its members had the reservations.
    fn share_seniority_in_gangs(&mut self, snapshot: &Snapshot) {
        let candidates = &snapshot.candidates;
        let gangs: HashSet<_> =
            self.seniority.keys().filter_map(|&id| candidates[id].gang()).collect();
        if gangs.is_empty() {
            return;
        }
        for (id, candidate) in candidates.iter().enumerate() {
            if candidate.gang().is_some_and(|gang| gangs.contains(&gang)) {
                self.seniority.insert(id, 1);
            }
        }
    }
}

fn find_candidate(snapshot: &Snapshot, id: &str) -> Option<CandidateId> {
    snapshot.candidates.binary_search_by_key(&id, |candidate| candidate.id).ok()
}

fn device_set(numbers: &[u32]) -> DeviceSet {
    let bits = numbers.iter().map(|&number| DeviceSet::checked_shl(1, number).unwrap_or(0));
    bits.fold(0, |set, bit| set | bit)
}

fn read_progress(message: &api::Progress) -> Option<Progress> {
    Some(Progress {
        since: time::read("", &message.since).ok()??,
        gathered: message.gathered,
        pauses: message.pauses,
        paused_until: time::read("", &message.paused_until).ok()?,
    })
}
