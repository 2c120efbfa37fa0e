//! The order of candidates, as one chain of comparisons. Each returns the rule that decided it, so
//! that sorting and explaining cannot disagree.

use std::cmp::Ordering;

use schedpolicy_api::Rule;

use super::Rules;
use super::calculator::ShareKey;
use super::guarantee::Ratio;
use crate::snapshot::{ApplicationId, Candidate, CandidateId, Locality, Numbering, QueueId};

#[derive(Clone, Copy)]
pub struct Decision {
    pub order: Ordering,
    pub rule: Rule,
}

impl Decision {
    fn by(rule: Rule, order: Ordering) -> Self {
        Self { order, rule }
    }

    #[inline(always)]
    fn then(self, rule: Rule, order: impl FnOnce() -> Ordering) -> Self {
        if self.order.is_eq() { Self::by(rule, order()) } else { self }
    }

    #[inline(always)]
    fn or_else(self, next: impl FnOnce() -> Self) -> Self {
        if self.order.is_eq() { next() } else { self }
    }
}

/// A queue, as its first candidate represents it.
pub struct QueueKey<'k> {
    pub queue: QueueId,
    pub priority: i32,
    /// Set if that candidate is within the queue's guarantee.
    pub within: Option<Ratio>,
    pub has_reservation: bool,
    pub share: &'k ShareKey<u128>,
}

/// What puts a candidate ahead in its leaf, whatever its application's share.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Precedence {
    pub priority: i32,
    pub completes_gang: bool,
    /// The caller has sent its reservation back.
    pub has_reservation: bool,
}

impl Precedence {
    pub fn of(candidate: &Candidate, has_reservation: bool) -> Self {
        let Candidate { priority, completes_gang, .. } = *candidate;
        Self { priority, completes_gang, has_reservation }
    }

    /// 1. Larger priority;
    /// 2. it completes a gang;
    /// 3. it has a reservation.
    fn compare(self, other: Self) -> Decision {
        Decision::by(Rule::Priority, other.priority.cmp(&self.priority))
            .then(Rule::StartedGang, || other.completes_gang.cmp(&self.completes_gang))
            .then(RESERVATION, || other.has_reservation.cmp(&self.has_reservation))
    }
}

/// Only `Plan` has reservations, and only `Evaluate` names rules.
const RESERVATION: Rule = Rule::Unspecified;

/// An application, as its first candidate represents it.
pub struct ApplicationKey<'k> {
    pub application: ApplicationId,
    /// That candidate's.
    pub precedence: Precedence,
    pub share: &'k ShareKey,
}

/// A candidate at one locality.
pub struct CandidateKey<'a> {
    pub id: CandidateId,
    candidate: &'a Candidate<'a>,
    pub locality: Locality,
    pub precedence: Precedence,
    pub size: ShareKey,
}

impl<'a> Rules<'a> {
    /// Two queues of one parent:
    /// 1. within its guarantee;
    /// 2. larger priority;
    /// 3. a reservation;
    /// 4. if within, the lower ratio;
    /// 5. smaller share;
    /// 6. name.
    #[inline(always)]
    pub fn compare_queues(&self, a: &QueueKey, b: &QueueKey) -> Decision {
        Decision::by(Rule::QueueGuarantee, b.within.is_some().cmp(&a.within.is_some()))
            .then(Rule::QueuePriority, || b.priority.cmp(&a.priority))
            .then(RESERVATION, || b.has_reservation.cmp(&a.has_reservation))
            .then(Rule::QueueGuaranteeRatio, || {
                a.within.zip(b.within).map_or(Ordering::Equal, |(a, b)| a.compare(&b))
            })
            .then(Rule::QueueShare, || self.calculator.compare(a.share, b.share))
            .then(Rule::QueueName, || a.queue.cmp(&b.queue))
    }

    /// Two applications of one leaf:
    /// 1. precedence;
    /// 2. smaller share, unless the queue is FIFO;
    /// 3. submitted earlier;
    /// 4. id.
    #[inline(always)]
    pub fn compare_applications(&self, a: &ApplicationKey, b: &ApplicationKey) -> Decision {
        let application = |key: &ApplicationKey| &self.snapshot.applications[key.application];
        let by_share = || match self.snapshot.queues[application(a).queue].fifo {
            true => Ordering::Equal,
            false => self.calculator.compare(a.share, b.share),
        };
        a.precedence
            .compare(b.precedence)
            .then(Rule::ApplicationShare, by_share)
            .then(Rule::ApplicationSubmitted, || {
                application(a).submitted.cmp(&application(b).submitted)
            })
            .then(Rule::ApplicationId, || application(a).id.cmp(application(b).id))
    }

    /// Two candidates of one application:
    /// 1. precedence;
    /// 2. the master;
    /// 3. smaller rank, then better locality; with `prefer_locality`, the other way round;
    /// 4. submitted earlier;
    /// 5. smaller size;
    /// 6. id.
    #[inline(always)]
    pub fn compare_candidates(&self, a_key: &CandidateKey, b_key: &CandidateKey) -> Decision {
        let a = a_key.candidate;
        let b = b_key.candidate;
        let rank = || Decision::by(Rule::PriorityRank, a.rank.cmp(&b.rank));
        let locality = || Decision::by(Rule::Locality, a_key.locality.cmp(&b_key.locality));
        let rank_and_locality = || match a_key.locality != b_key.locality {
            true if self.snapshot.application_of(a).prefer_locality => locality(),
            _ => rank().or_else(locality),
        };
        a_key
            .precedence
            .compare(b_key.precedence)
            .then(Rule::ApplicationMaster, || b.master.cmp(&a.master))
            .or_else(rank_and_locality)
            .then(Rule::Submitted, || a.submitted.cmp(&b.submitted))
            .then(Rule::Size, || self.calculator.compare(&a_key.size, &b_key.size))
            .then(Rule::Id, || match self.snapshot.numbering {
                Numbering::ByName => a_key.id.cmp(&b_key.id),
                Numbering::AsSent => a.id.cmp(b.id),
            })
    }

    pub fn candidate_key(
        &self,
        id: CandidateId,
        locality: Locality,
        has_reservation: bool,
    ) -> CandidateKey<'a> {
        let candidate = self.candidate(id);
        let precedence = Precedence::of(candidate, has_reservation);
        CandidateKey { id, candidate, locality, precedence, size: self.size_of(candidate) }
    }

    pub fn size_of(&self, candidate: &Candidate) -> ShareKey {
        self.calculator.key(candidate.resources.iter(), 1)
    }
}
