//! What each leaf holds at each priority, so that a unit's standing can leave less urgent work out.

use foldhash::{HashMap, HashMapExt};

use super::claims::Change;
use crate::call::Call;
use crate::error::Result;
use crate::resources::Resources;
use crate::snapshot::{CandidateId, QueueId, Snapshot};

const BYTES_PER_REQUEST: usize = 16;
const BYTES_PER_PRIORITY: usize = 160;

/// A Fenwick tree, since a leaf may have as many priorities as containers.
#[derive(Clone, Default)]
struct Leaf {
    /// Sorted.
    priorities: Vec<i32>,
    sums: Vec<Resources>,
}

pub struct Standings {
    leaves: Vec<Leaf>,
    /// By request: its own priority, or the largest in its gang.
    priorities: Vec<i32>,
}

impl Standings {
    /// Nothing is held yet.
    pub fn new(snapshot: &Snapshot, call: &Call) -> Result<Self> {
        let count = snapshot.request_count();
        call.reserve(count * BYTES_PER_REQUEST)?;
        let mut of_gangs = HashMap::new();
        let staying = snapshot.containers.iter().filter(|container| !container.is_terminating);
        for member in snapshot.candidates.iter().chain(staying.map(|container| &container.request))
        {
            if let Some(gang) = member.gang() {
                let largest = of_gangs.entry(gang).or_insert(member.priority);
                *largest = member.priority.max(*largest);
            }
        }

        let mut priorities = Vec::with_capacity(count);
        let mut leaves = vec![Leaf::default(); snapshot.queues.len()];
        for request in (0..count).map(|id| snapshot.request(id)) {
            let of_gang = request.gang().and_then(|gang| of_gangs.get(&gang).copied());
            let priority = of_gang.unwrap_or(request.priority);
            priorities.push(priority);
            let known = &mut leaves[snapshot.leaf_of(request)].priorities;
            if !known.iter().rev().take(8).any(|&recent| recent == priority) {
                known.push(priority);
            }
        }
        for leaf in &mut leaves {
            leaf.priorities.sort_unstable();
            leaf.priorities.dedup();
            call.reserve(leaf.priorities.len() * BYTES_PER_PRIORITY)?;
            leaf.sums.resize(leaf.priorities.len(), Resources::default());
        }
        Ok(Self { leaves, priorities })
    }

    pub(super) fn change(&mut self, change: Change, id: CandidateId, snapshot: &Snapshot) {
        let request = snapshot.request(id);
        let leaf = &mut self.leaves[snapshot.leaf_of(request)];
        let mut index = leaf.priorities.partition_point(|&other| other < self.priorities[id]);
        while let Some(sum) = leaf.sums.get_mut(index) {
            change.apply(sum, &request.resources);
            index |= index + 1;
        }
    }

    pub fn priority_of(&self, id: CandidateId) -> i32 {
        self.priorities[id]
    }

    /// What the leaf's listed, granted and promised work of a smaller priority holds.
    pub fn less_urgent(&self, leaf: QueueId, priority: i32) -> Resources {
        let leaf = &self.leaves[leaf];
        let mut held = Resources::default();
        let mut end = leaf.priorities.partition_point(|&other| other < priority);
        while end > 0 {
            held.add(&leaf.sums[end - 1]);
            end &= end - 1;
        }
        held
    }
}
