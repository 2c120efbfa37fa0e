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
use crate::ledger::Ledger;
use crate::snapshot::{ApplicationId, CandidateId, Locality, QueueId, Snapshot};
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
        (rules, ledger): (&'a Rules<'a>, &Ledger),
        candidates: impl ExactSizeIterator<Item = CandidateId>,
        localities: impl Fn(CandidateId) -> &'static [Locality],
        has_reservation: impl Fn(CandidateId) -> bool,
        limit: usize,
        call: &Call,
    ) -> Result<Self> {
        let snapshot = rules.snapshot;
        let (mut asks, mut applications) = (Vec::with_capacity(candidates.len()), Vec::new());
        let (ids, ends) = by_application(snapshot, candidates);
        let (mut slots, mut keys, mut order, mut start) =
            (vec![0; snapshot.queues.len()], Vec::new(), Vec::new(), 0);
        for (application, end) in ends.into_iter().enumerate() {
            call.tick(application)?;
            keys.clear();
            keys.reserve(end - start);
            for position in std::mem::replace(&mut start, end)..end {
                let id = ids[position] as CandidateId;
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
            let rest = asks.len()..asks.len() + order.len();
            for &CandidateKey { id: candidate, locality, precedence, .. } in
                order.drain(..).map(|index| &keys[index])
            {
                asks.push(Ask {
                    candidate,
                    locality,
                    is_in_line: true,
                    application: application as u32,
                    precedence,
                });
            }
            let leaf = snapshot.applications[application].queue;
            let share = rules.application_share(ledger, application);
            applications.push(ApplicationAsks {
                rest,
                passed: BinaryHeap::new(),
                precedence: None,
                share,
                slot: slots[leaf],
            });
            slots[leaf] += 1;
        }
        Ok(Self {
            rules,
            asks,
            applications,
            leaves: slots.into_iter().map(Tournament::new).collect(),
        })
    }

    /// Puts the applications in order, once `is_in_line` is right for every ask.
    pub fn open(&mut self) {
        (0..self.applications.len()).for_each(|application| self.find_first(application));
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
        let (own, asks) = (&mut self.applications[application], &self.asks);
        while own.passed.peek().is_some_and(|first| !asks[first.0 as AskId].is_in_line) {
            own.passed.pop();
        }
        own.rest.start = own.rest.clone().find(|&ask| asks[ask].is_in_line).unwrap_or(own.rest.end);
        let now = own.first().map(|first| asks[first].precedence);
        if std::mem::replace(&mut own.precedence, now) != now {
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

/// The candidates, sorted by application, and where those of each application end.
fn by_application(
    snapshot: &Snapshot,
    candidates: impl Iterator<Item = CandidateId>,
) -> (Vec<u32>, Vec<usize>) {
    let pairs: Vec<_> =
        candidates.map(|id| (snapshot.candidates[id].application as u32, id as u32)).collect();
    let (mut places, mut sum) = (vec![0; snapshot.applications.len()], 0);
    pairs.iter().for_each(|&(application, _)| places[application as usize] += 1);
    for place in &mut places {
        (*place, sum) = (sum, sum + *place);
    }
    let mut ids = vec![0; pairs.len()];
    for (application, id) in pairs {
        ids[places[application as usize]] = id;
        places[application as usize] += 1;
    }
    (ids, places)
}

/// Sorts the `limit` smallest items and drops the rest, which takes linear time for a small limit.
pub fn keep_first<T>(items: &mut Vec<T>, limit: usize, compare: impl Fn(&T, &T) -> Ordering) {
    if limit < items.len() {
        items.select_nth_unstable_by(limit, &compare);
        items.truncate(limit);
    }
    items.sort_unstable_by(compare);
}
