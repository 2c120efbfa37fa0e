//! What each leaf holds at each priority, so that a unit's standing can leave less urgent work out.

use foldhash::{HashMap, HashMapExt};

use super::claims::Change;
use crate::call::Call;
use crate::error::Result;
use crate::resources::{ResourceId, Resources};
use crate::snapshot::{CandidateId, QueueId, Snapshot};

const BYTES_PER_REQUEST: usize = 32;
const BYTES_PER_PRIORITY: usize = 160;

/// A Fenwick tree, since a leaf may have as many priorities as containers.
#[derive(Clone, Default)]
struct Leaf {
    /// Sorted.
    priorities: Vec<i32>,
    sums: Vec<Resources>,
}

/// How urgent a request is in its leaf. That is its own priority, or the largest in its gang.
#[derive(Clone, Copy, Default)]
pub struct Urgency {
    pub priority: i32,
    /// The number of smaller priorities in the leaf.
    level: u32,
}

#[derive(Default)]
pub struct Standings {
    leaves: Vec<Leaf>,
    /// By request.
    urgencies: Vec<Urgency>,
}

/// What a leaf's listed, granted and promised work below some priority holds.
#[derive(Clone, Copy)]
pub struct LessUrgent<'s>(&'s [Resources]);

impl LessUrgent<'_> {
    fn parts(&self) -> impl Iterator<Item = &Resources> {
        let ends =
            std::iter::successors(Some(self.0.len()), |&end| Some(end & end.wrapping_sub(1)));
        ends.take_while(|&end| end > 0).map(|end| &self.0[end - 1])
    }

    pub fn get(&self, resource: ResourceId) -> u64 {
        self.parts().fold(0, |sum, part| sum.saturating_add(part.get(resource)))
    }

    pub fn is_zero(&self) -> bool {
        self.parts().all(Resources::is_zero)
    }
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

        let mut urgencies = Vec::with_capacity(count);
        let mut leaves_of_requests = Vec::with_capacity(count);
        let mut leaves = vec![Leaf::default(); snapshot.queues.len()];
        for request in (0..count).map(|id| snapshot.request(id)) {
            let of_gang = request.gang().and_then(|gang| of_gangs.get(&gang).copied());
            let priority = of_gang.unwrap_or(request.priority);
            let leaf = snapshot.leaf_of(request);
            urgencies.push(Urgency { priority, level: 0 });
            leaves_of_requests.push(leaf);
            let known = &mut leaves[leaf].priorities;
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
        for (urgency, leaf) in urgencies.iter_mut().zip(leaves_of_requests) {
            let priorities = &leaves[leaf].priorities;
            urgency.level = priorities.partition_point(|&other| other < urgency.priority) as u32;
        }
        Ok(Self { leaves, urgencies })
    }

    pub(super) fn change(&mut self, change: Change, id: CandidateId, snapshot: &Snapshot) {
        let Some(urgency) = self.urgencies.get(id) else { return };
        let request = snapshot.request(id);
        let leaf = &mut self.leaves[snapshot.leaf_of(request)];
        let mut index = urgency.level as usize;
        while let Some(sum) = leaf.sums.get_mut(index) {
            change.apply(sum, &request.resources);
            index |= index + 1;
        }
    }

    pub fn urgency_of(&self, id: CandidateId) -> Urgency {
        self.urgencies[id]
    }

    pub fn less_urgent(&self, leaf: QueueId, than: Urgency) -> LessUrgent<'_> {
        LessUrgent(&self.leaves[leaf].sums[..than.level as usize])
    }
}
