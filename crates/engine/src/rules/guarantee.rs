//! Whether a request stays within a queue's guarantee.

use std::cmp::Ordering;

use super::Rules;
use crate::ledger::Ledger;
use crate::resources::{ResourceId, Resources};
use crate::snapshot::QueueId;

/// used / guaranteed.
#[derive(Clone, Copy, PartialEq)]
pub struct Ratio {
    pub resource: ResourceId,
    pub used: u64,
    pub guaranteed: u64,
}

impl Ratio {
    #[inline]
    pub fn compare(&self, other: &Self) -> Ordering {
        let cross = |a: &Self, b: &Self| u128::from(a.used) * u128::from(b.guaranteed);
        cross(self, other).cmp(&cross(other, self))
    }
}

impl Rules<'_> {
    /// The part of a queue's guarantee that counts under this calculator.
    #[inline]
    pub fn guarantee(&self, queue: QueueId) -> impl Iterator<Item = (ResourceId, u64)> {
        let guaranteed = self.snapshot.queues[queue].guaranteed.iter();
        guaranteed.filter(|&(id, _)| self.calculator.honours_guarantee(id))
    }

    #[inline]
    pub fn has_guarantee(&self, queue: QueueId) -> bool {
        self.has_guarantee[queue]
    }

    /// If `asked` has a guaranteed resource and stays within the guarantee in each of those: the
    /// queue's largest ratio among them. A queue that states no guarantee passes on `of_child`.
    #[inline]
    pub fn within_guarantee(
        &self,
        ledger: &Ledger,
        queue: QueueId,
        asked: &Resources,
        of_child: Option<Ratio>,
    ) -> Option<Ratio> {
        if self.has_guarantee(queue) { self.within_own(ledger, queue, asked) } else { of_child }
    }

    fn within_own(&self, ledger: &Ledger, queue: QueueId, asked: &Resources) -> Option<Ratio> {
        let mut largest: Option<Ratio> = None;
        for (resource, guaranteed) in self.guarantee(queue).filter(|&(id, _)| asked.get(id) > 0) {
            let used = ledger.held_by_queue(queue).get(resource);
            if asked.get(resource) > guaranteed.saturating_sub(used) {
                return None;
            }
            let ratio = Ratio { resource, used, guaranteed };
            largest = largest.filter(|largest| largest.compare(&ratio).is_ge()).or(Some(ratio));
        }
        largest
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
