//! Whether a request stays within a queue's guarantee.

use std::cmp::Ordering;

use super::Rules;
use crate::resources::{ResourceId, Resources};
use crate::snapshot::QueueId;
use crate::state::Ledger;

/// used / guaranteed.
#[derive(Clone, Copy, PartialEq)]
pub struct Ratio {
    pub resource: ResourceId,
    pub used: u64,
    pub guaranteed: u64,
}

impl Ratio {
    pub fn compare(&self, other: &Self) -> Ordering {
        let cross = |a: &Self, b: &Self| u128::from(a.used) * u128::from(b.guaranteed);
        cross(self, other).cmp(&cross(other, self))
    }
}

impl Rules<'_> {
    /// The part of a queue's guarantee that counts under this calculator.
    pub fn guarantee(&self, queue: QueueId) -> impl Iterator<Item = (ResourceId, u64)> {
        let guaranteed = self.snapshot.queues[queue].guaranteed.iter();
        guaranteed.filter(|&(id, _)| self.calculator.honours_guarantee(id))
    }

    pub fn has_guarantee(&self, queue: QueueId) -> bool {
        self.has_guarantee[queue]
    }

    /// The first resource in which `asked`, on top of all that the queue holds, passes its own guarantee.
    pub fn first_past_guarantee(
        &self,
        ledger: &Ledger,
        queue: QueueId,
        asked: &Resources,
    ) -> Option<ResourceId> {
        let held = ledger.held_by_queue(queue);
        let is_passed =
            |&(id, guaranteed): &(_, u64)| asked.get(id) > guaranteed.saturating_sub(held.get(id));
        self.guarantee(queue).find(is_passed).map(|(id, _)| id)
    }

    /// If `asked` has a resource that the queue itself is guaranteed, and on top of what is `used`
    /// stays within the guarantee in each of those: the largest ratio among them.
    pub fn within_stated_guarantee(
        &self,
        queue: QueueId,
        used: impl Fn(ResourceId) -> u64,
        asked: &Resources,
    ) -> Option<Ratio> {
        let mut largest: Option<Ratio> = None;
        for (resource, guaranteed) in self.guarantee(queue).filter(|&(id, _)| asked.get(id) > 0) {
            let ratio = Ratio { resource, used: used(resource), guaranteed };
            if asked.get(resource) > guaranteed.saturating_sub(ratio.used) {
                return None;
            }
            if largest.is_none_or(|largest| largest.compare(&ratio).is_lt()) {
                largest = Some(ratio);
            }
        }
        largest
    }

    /// The same on all that the queue holds. One that states no guarantee passes on `of_child`.
    pub fn within_guarantee(
        &self,
        ledger: &Ledger,
        queue: QueueId,
        asked: &Resources,
        of_child: Option<Ratio>,
    ) -> Option<Ratio> {
        if !self.has_guarantee(queue) {
            return of_child;
        }
        self.within_stated_guarantee(queue, |id| ledger.held_by_queue(queue).get(id), asked)
    }

    /// A leaf and its ancestors, each with [`Self::within_guarantee`].
    pub fn within_guarantees(
        &self,
        ledger: &Ledger,
        leaf: QueueId,
        asked: &Resources,
    ) -> impl Iterator<Item = (QueueId, Option<Ratio>)> {
        self.snapshot.path(leaf).scan(None, move |within, queue| {
            *within = self.within_guarantee(ledger, queue, asked, *within);
            Some((queue, *within))
        })
    }
}
