//! Who goes first in each leaf. Like a YARN request, a candidate makes an *ask* for each locality
//! that it could get, and with a reservation a second set, which serves one container or gang. The
//! order within an application then never changes, and is sorted once.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::Rules;
use super::calculator::ShareKey;
use super::order::{ApplicationKey, CandidateKey, Precedence};
use crate::call::Call;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::snapshot::{ApplicationId, CandidateId, Locality, QueueId};
use crate::tournament::Tournament;

/// Within an application, a smaller one goes first.
pub type AskId = usize;

#[derive(Clone, Copy)]
pub struct Ask {
    pub candidate: CandidateId,
    pub locality: Locality,
    pub is_in_line: bool,
    pub precedence: Precedence,
    application: u32,
}

struct ApplicationAsks {
    /// Those in line, and some that have left it.
    line: BinaryHeap<Reverse<u32>>,
    /// That of the first in line.
    precedence: Option<Precedence>,
    share: ShareKey,
    /// Its slot in its leaf's tournament.
    slot: usize,
}

pub struct LeafOrder<'a> {
    rules: &'a Rules<'a>,
    pub asks: Vec<Ask>,
    applications: Vec<ApplicationAsks>,
    /// By queue: its applications that have an ask in line.
    leaves: Vec<Tournament>,
}

impl<'a> LeafOrder<'a> {
    /// Keeps each application's first `limit` asks. None is in line yet.
    pub fn new(
        (rules, ledger): (&'a Rules<'a>, &Ledger),
        candidates: impl ExactSizeIterator<Item = CandidateId>,
        localities: impl Fn(CandidateId) -> &'static [Locality],
        has_reservation: impl Fn(CandidateId) -> bool,
        limit: usize,
        call: &Call,
    ) -> Result<Self> {
        let snapshot = rules.snapshot;
        let (mut asks, mut applications) = (Vec::with_capacity(candidates.len()), Vec::new());
        let mut by_application = vec![SmallVec::<[u32; 12]>::new(); snapshot.applications.len()];
        candidates.for_each(|id| by_application[rules.candidate(id).application].push(id as u32));
        let (mut slots, mut keys, mut order) =
            (vec![0; snapshot.queues.len()], Vec::new(), Vec::new());
        for (application, ids) in by_application.into_iter().enumerate() {
            call.tick(application)?;
            keys.clear();
            keys.reserve(ids.len());
            for id in ids.into_iter().map(|id| id as CandidateId) {
                for &locality in localities(id) {
                    keys.push(rules.candidate_key(id, locality, false));
                    if has_reservation(id) {
                        keys.push(rules.candidate_key(id, locality, true));
                    }
                }
            }
            order.extend(0..keys.len());
            keep_first(&mut order, limit, |&a, &b| {
                rules.compare_candidates(&keys[a], &keys[b]).order
            });
            let line = BinaryHeap::with_capacity(order.len());
            for &CandidateKey { candidate, locality, precedence, .. } in
                order.drain(..).map(|index| &keys[index])
            {
                asks.push(Ask {
                    candidate,
                    locality,
                    is_in_line: false,
                    application: application as u32,
                    precedence,
                });
            }
            let leaf = snapshot.applications[application].queue;
            let share = rules.application_share(ledger, application);
            applications.push(ApplicationAsks { line, precedence: None, share, slot: slots[leaf] });
            slots[leaf] += 1;
        }
        Ok(Self {
            rules,
            asks,
            applications,
            leaves: slots.into_iter().map(Tournament::new).collect(),
        })
    }

    /// The first ask in line in a leaf.
    #[inline]
    pub fn first(&self, leaf: QueueId) -> Option<AskId> {
        let Reverse(ask) = self.applications[self.leaves[leaf].winner()?].line.peek()?;
        Some(*ask as AskId)
    }

    #[inline]
    pub fn set_in_line(&mut self, ask: AskId, is_in_line: bool) {
        let application = self.asks[ask].application as ApplicationId;
        let ApplicationAsks { line, precedence, .. } = &mut self.applications[application];
        self.asks[ask].is_in_line = is_in_line;
        if is_in_line {
            line.push(Reverse(ask as u32));
        }
        while line.peek().is_some_and(|first| !self.asks[first.0 as AskId].is_in_line) {
            line.pop();
        }
        let now = line.peek().map(|first| self.asks[first.0 as AskId].precedence);
        if std::mem::replace(precedence, now) != now {
            self.reorder(application);
        }
    }

    pub fn share(&self, application: ApplicationId) -> &ShareKey {
        &self.applications[application].share
    }

    pub fn update_share(&mut self, application: ApplicationId, ledger: &Ledger) {
        self.applications[application].share = self.rules.application_share(ledger, application);
        self.reorder(application);
    }

    fn reorder(&mut self, id: ApplicationId) {
        let key = |application: ApplicationId| {
            let ApplicationAsks { precedence, share, .. } = &self.applications[application];
            ApplicationKey { application, precedence: precedence.unwrap_or_default(), share }
        };
        let ApplicationAsks { precedence, slot, .. } = self.applications[id];
        let leaf = &mut self.leaves[self.rules.snapshot.applications[id].queue];
        leaf.set(slot, precedence.map(|_| id), |a, b| {
            self.rules.compare_applications(&key(a), &key(b)).order
        });
    }
}

/// Sorts the `limit` smallest items and drops the rest, which takes linear time for a small limit.
pub fn keep_first<T>(items: &mut Vec<T>, limit: usize, compare: impl Fn(&T, &T) -> Ordering) {
    if limit < items.len() {
        items.select_nth_unstable_by(limit, &compare);
        items.truncate(limit);
    }
    items.sort_unstable_by(compare);
}
