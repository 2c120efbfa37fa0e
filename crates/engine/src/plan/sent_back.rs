//! The reservations of the previous answer. Whatever names no candidate or node is dropped here.

use std::collections::BTreeMap;

use foldhash::HashSet;
use schedpolicy_api as api;

use crate::devices::DeviceSet;
use crate::snapshot::{CandidateId, NodeId, Snapshot};

/// By candidate, each list sorted.
pub type Places = BTreeMap<CandidateId, Vec<(NodeId, DeviceSet)>>;

#[derive(Default)]
pub struct SentBack {
    pub promised: Places,
    pub reserved: Places,
    /// The candidates with a reservation that is not promised, and the rest of their gangs.
    pub seniors: HashSet<CandidateId>,
}

impl SentBack {
    /// The snapshot is numbered by name.
    pub fn read(request: &api::PlanRequest, snapshot: &Snapshot) -> Self {
        let (mut sent, candidates) = (Self::default(), &snapshot.candidates);
        for reservation in &request.reservations {
            let api::Reservation { candidate_id, node, devices, promised, .. } = reservation;
            let Ok(id) = candidates.binary_search_by_key(&candidate_id.as_str(), |c| c.id) else {
                continue;
            };
            let bit = |&number| DeviceSet::checked_shl(1, number).unwrap_or(0);
            let devices = devices.iter().map(bit).fold(0, |set, bit| set | bit);
            let place = snapshot.nodes.find_or_pool(node).map(|node| (node, devices));
            if *promised {
                sent.promised.entry(id).or_default().extend(place);
            } else if request.hold_the_line && (place.is_some() || node.is_empty()) {
                sent.reserved.entry(id).or_default().extend(place);
            }
        }
        let lists = sent.promised.values_mut().chain(sent.reserved.values_mut());
        lists.for_each(|places| places.sort_unstable());
        sent.seniors.extend(sent.reserved.keys());
        let gangs: HashSet<_> =
            sent.seniors.iter().filter_map(|&id| candidates[id].gang()).collect();
        if !gangs.is_empty() {
            let is_member = |&id: &usize| candidates[id].gang().is_some_and(|g| gangs.contains(&g));
            sent.seniors.extend((0..candidates.len()).filter(is_member));
        }
        sent
    }
}
