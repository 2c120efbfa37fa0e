//! The reservations of the previous answer. Whatever names no candidate or node is dropped here.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use schedpolicy_api as api;

use super::moves::{self, SentMove};
use crate::constraints::Constraints;
use crate::devices;
use crate::error::Result;
use crate::snapshot::time::{self, Nanos};
use crate::snapshot::{CandidateId, Snapshot};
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
    /// Those whose containers have not been asked for again.
    pub moves: Vec<SentMove>,
    /// Those that are not promised.
    pub reserved: Vec<Allocation>,
    /// By candidate: how many of its units go first for having had a reservation.
    pub units_reserved_before: HashMap<CandidateId, u32>,
    pub progress: HashMap<CandidateId, Progress>,
}

impl SentBack {
    /// The snapshot is numbered by name.
    pub fn read(request: &api::PlanRequest, constraints: &Constraints) -> Result<Self> {
        let snapshot = constraints.rules.snapshot;
        let now = request.cluster.as_ref().and_then(|cluster| cluster.now);
        let mut sent = Self {
            holds_the_line: request.hold_the_line,
            now: time::read("cluster.now", &now)?,
            ..Self::default()
        };
        for reservation in &request.reservations {
            if let Some(id) = snapshot.find_candidate(&reservation.candidate_id) {
                sent.read_one(snapshot, reservation, id);
            }
        }
        sent.moves = moves::read(&request.reservations, constraints, sent.now, &mut sent.promised);
        for allocations in sent.promised.values_mut() {
            allocations.sort_unstable_by_key(|allocation| (allocation.node, allocation.devices));
        }
        sent.count_gangs_as_one_unit(snapshot);
        Ok(sent)
    }

    fn read_one(&mut self, snapshot: &Snapshot, reservation: &api::Reservation, id: CandidateId) {
        let node = snapshot.nodes.find_or_pool(&reservation.node);
        let allocation =
            Allocation { request: id, node, devices: devices::from_numbers(&reservation.devices) };
        if reservation.promised {
            self.promised.entry(id).or_default().extend(node.map(|_| allocation));
        } else if self.holds_the_line && (node.is_some() || reservation.node.is_empty()) {
            self.reserved.push(allocation);
            *self.units_reserved_before.entry(id).or_default() += 1;
            if let Some(progress) = reservation.progress.as_ref().and_then(read_progress) {
                let oldest = self.progress.entry(id).or_insert(progress);
                *oldest = progress.min(*oldest);
            }
        }
    }

    /// A gang is one unit, whichever of its members had the reservations.
    fn count_gangs_as_one_unit(&mut self, snapshot: &Snapshot) {
        let candidates = &snapshot.candidates;
        let gangs: HashSet<_> =
            self.units_reserved_before.keys().filter_map(|&id| candidates[id].gang()).collect();
        if gangs.is_empty() {
            return;
        }
        for (id, candidate) in candidates.iter().enumerate() {
            if candidate.gang().is_some_and(|gang| gangs.contains(&gang)) {
                self.units_reserved_before.insert(id, 1);
            }
        }
    }
}

fn read_progress(message: &api::Progress) -> Option<Progress> {
    Some(Progress {
        since: time::read("", &message.since).ok()??,
        gathered: message.gathered,
        pauses: message.pauses,
        paused_until: time::read("", &message.paused_until).ok()?,
    })
}
