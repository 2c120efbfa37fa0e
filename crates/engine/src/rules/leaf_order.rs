//! Who goes first in each leaf. Like a YARN request, a candidate makes an *ask* for each locality
//! that it could get, and with a reservation a second set, which serves one container or gang. The
//! order within an application then never changes, and is sorted once.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use super::Rules;
use super::calculator::ShareKey;
use super::order::{ApplicationKey, CandidateKey, Precedence};
use crate::call::Call;
use crate::error::Result;
use crate::snapshot::{ApplicationId, CandidateId, Locality, QueueId, Snapshot};
use crate::state::Ledger;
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

impl Ask {
    fn new(key: &CandidateKey, application: ApplicationId) -> Self {
        Self {
            candidate: key.id,
            locality: key.locality,
            is_in_line: true,
            precedence: key.precedence,
            application: application as u32,
        }
    }
}

struct ApplicationAsks {
    /// From the first in line, leaving aside `passed`, to the last of all.
    rest: Range<AskId>,
    /// Those that have entered the line after `rest` moved past them, and some that have left it again.
    passed: BinaryHeap<Reverse<u32>>,
    /// That of the first in line.
    precedence: Option<Precedence>,
    share: ShareKey,
    /// Its slot in its leaf's tournament.
    slot: usize,
}

impl ApplicationAsks {
    fn first(&self) -> Option<AskId> {
        self.passed.peek().map(|ask| ask.0 as AskId).or(self.rest.clone().next())
    }
}

pub struct LeafOrder<'a> {
    rules: &'a Rules<'a>,
    pub asks: Vec<Ask>,
    applications: Vec<ApplicationAsks>,
    /// By queue: its applications that have an ask in line.
    leaves: Vec<Tournament>,
}

impl<'a> LeafOrder<'a> {
    /// Keeps each application's first `limit` asks. Nobody is first until it is opened.
    pub fn new(
        rules: &'a Rules<'a>,
        ledger: &Ledger,
        candidates: impl ExactSizeIterator<Item = CandidateId>,
        localities: impl Fn(CandidateId) -> &'static [Locality],
        has_reservation: impl Fn(CandidateId) -> bool,
        limit: usize,
        call: &Call,
    ) -> Result<Self> {
        let snapshot = rules.snapshot;
        let mut asks = Vec::with_capacity(candidates.len());
        let mut applications = Vec::with_capacity(snapshot.applications.len());
        let mut applications_in_leaf = vec![0; snapshot.queues.len()];
        let mut keys = Vec::new();
        // Indexes into `keys`, which are too large to move about.
        let mut order = Vec::new();
        for (application, ids) in by_application(snapshot, candidates).into_iter().enumerate() {
            call.tick(application)?;
            keys.clear();
            keys.reserve(ids.iter().map(|&id| localities(id as CandidateId).len()).sum());
            for id in ids {
                let id = id as CandidateId;
                for &locality in localities(id) {
                    keys.push(rules.candidate_key(id, locality, false));
                    if has_reservation(id) {
                        keys.push(rules.candidate_key(id, locality, true));
                    }
                }
            }
            order.clear();
            order.extend(0..keys.len());
            keep_first(&mut order, limit, |&a, &b| {
                rules.compare_candidates(&keys[a], &keys[b]).order
            });
            let first_ask = asks.len();
            asks.extend(order.iter().map(|&index| Ask::new(&keys[index], application)));

            let leaf = snapshot.applications[application].queue;
            applications.push(ApplicationAsks {
                rest: first_ask..asks.len(),
                passed: BinaryHeap::new(),
                precedence: None,
                share: rules.application_share(ledger, application),
                slot: applications_in_leaf[leaf],
            });
            applications_in_leaf[leaf] += 1;
        }
        let leaves = applications_in_leaf.into_iter().map(Tournament::new).collect();
        Ok(Self { rules, asks, applications, leaves })
    }

    /// Puts the applications in order, once `is_in_line` is right for every ask.
    pub fn open(&mut self) {
        for application in 0..self.applications.len() {
            self.find_first(application);
        }
    }

    /// The first ask in line in a leaf.
    pub fn first(&self, leaf: QueueId) -> Option<AskId> {
        self.applications[self.leaves[leaf].winner()?].first()
    }

    pub fn set_in_line(&mut self, ask: AskId, is_in_line: bool) {
        let application = self.asks[ask].application as ApplicationId;
        self.asks[ask].is_in_line = is_in_line;
        if is_in_line && ask < self.applications[application].rest.start {
            self.applications[application].passed.push(Reverse(ask as u32));
        }
        self.find_first(application);
    }

    fn find_first(&mut self, application: ApplicationId) {
        let own = &mut self.applications[application];
        let asks = &self.asks;
        while own.passed.peek().is_some_and(|first| !asks[first.0 as AskId].is_in_line) {
            own.passed.pop();
        }
        own.rest.start = own.rest.clone().find(|&ask| asks[ask].is_in_line).unwrap_or(own.rest.end);
        let precedence = own.first().map(|first| asks[first].precedence);
        if own.precedence != precedence {
            own.precedence = precedence;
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
        let item = precedence.map(|_| id);
        leaf.set(slot, item, |a, b| self.rules.compare_applications(&key(a), &key(b)).order);
    }
}

/// By application: its candidates.
fn by_application(
    snapshot: &Snapshot,
    candidates: impl ExactSizeIterator<Item = CandidateId>,
) -> Vec<Vec<u32>> {
    // Room for the average spares most of the growing.
    let average = candidates.len().div_ceil(snapshot.applications.len());
    let mut groups: Vec<_> =
        snapshot.applications.iter().map(|_| Vec::with_capacity(average)).collect();
    for id in candidates {
        groups[snapshot.candidates[id].application].push(id as u32);
    }
    groups
}

/// Sorts the `limit` smallest items and drops the rest, which takes linear time for a small limit.
pub fn keep_first<T>(items: &mut Vec<T>, limit: usize, compare: impl Fn(&T, &T) -> Ordering) {
    if limit < items.len() {
        items.select_nth_unstable_by(limit, &compare);
        items.truncate(limit);
    }
    items.sort_unstable_by(compare);
}
