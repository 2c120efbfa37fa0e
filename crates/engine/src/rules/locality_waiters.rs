//! BEHIND_PRIORITY: a candidate that waits for locality on a node keeps its application's candidates
//! of larger rank off that node (YARN-6443).

use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt};
use schedpolicy_api::Reason;

use super::Rules;
use crate::call::Call;
use crate::error::Result;
use crate::snapshot::{ApplicationId, Candidate, CandidateId, Locality, NodeId};

/// Its entries in the sets and maps here, when each waiter is a group of its own.
const BYTES_PER_WAITER: usize = 800;

/// Rank and id, by which waiters are ordered.
type Waiter<'a> = (i32, &'a str, CandidateId);

/// Waiters that differ only in locality, so a node that refuses one for another reason refuses all.
struct Group<'a> {
    waiters: BTreeSet<Waiter<'a>>,
    /// Its first waiter at the start. No later first one comes before it.
    least: Waiter<'a>,
}

#[derive(Default)]
pub struct LocalityWaiters<'a> {
    groups: Vec<Group<'a>>,
    /// By application and proposed node, in the order of `least`.
    groups_at: HashMap<(ApplicationId, Option<NodeId>), Vec<usize>>,
    group_of: HashMap<CandidateId, usize>,
    /// By application: the smallest rank of its waiters.
    least_ranks: HashMap<ApplicationId, i32>,
}

impl<'a> LocalityWaiters<'a> {
    /// Takes those of `candidates` that can hold another back. Only ones of equal `shape` are grouped.
    pub fn new(
        rules: &Rules<'a>,
        candidates: impl Iterator<Item = CandidateId>,
        shape: impl Fn(CandidateId) -> usize,
        call: &Call,
    ) -> Result<Self> {
        let may_wait = |&id: &CandidateId| {
            let candidate = rules.candidate(id);
            candidate.waits_at(Locality::Elsewhere)
                && rules.snapshot.application_of(candidate).keeps_rank_order()
        };
        let mut waiters: Vec<_> = candidates.filter(may_wait).map(|id| waiter(rules, id)).collect();
        call.reserve(waiters.len() * BYTES_PER_WAITER)?;
        waiters.sort_unstable();
        let (mut all, mut groups) = (Self::default(), HashMap::new());
        for waiter @ (_, _, id) in waiters {
            let candidate = rules.candidate(id);
            let at = (candidate.application, candidate.proposed_node());
            let kind = (at, shape(id), candidate.master, candidate.is_strict());
            let group = *groups.entry(kind).or_insert_with(|| {
                all.groups_at.entry(at).or_default().push(all.groups.len());
                all.groups.push(Group { waiters: BTreeSet::new(), least: waiter });
                all.groups.len() - 1
            });
            all.groups[group].waiters.insert(waiter);
            all.group_of.insert(id, group);
            all.least_ranks.entry(candidate.application).or_insert(candidate.rank);
        }
        Ok(all)
    }

    #[inline]
    pub fn has_any_ahead(&self, of: &Candidate) -> bool {
        self.least_ranks.get(&of.application).is_some_and(|&least| least < of.rank)
    }

    /// The candidate asks for nothing more.
    pub fn remove(&mut self, rules: &Rules<'a>, id: CandidateId) {
        if let Some(&group) = self.group_of.get(&id) {
            self.groups[group].waiters.remove(&waiter(rules, id));
        }
    }

    /// Undoes [`Self::remove`].
    pub fn restore(&mut self, rules: &Rules<'a>, id: CandidateId) {
        if let Some(&group) = self.group_of.get(&id) {
            self.groups[group].waiters.insert(waiter(rules, id));
        }
    }

    fn groups_ahead(
        &self,
        of: &Candidate,
        node: Option<NodeId>,
    ) -> impl Iterator<Item = &Group<'a>> {
        let groups = self.groups_at.get(&(of.application, node)).into_iter().flatten();
        groups.map(|&group| &self.groups[group]).take_while(|group| group.least.0 < of.rank)
    }

    /// Of each group that proposes no node, the first waiter of smaller rank than the candidate.
    pub fn firsts_ahead(&self, of: &Candidate) -> impl Iterator<Item = CandidateId> {
        let firsts = self.groups_ahead(of, None).filter_map(|group| group.waiters.first());
        firsts.filter(|first| first.0 < of.rank).map(|first| first.2)
    }

    /// The first waiter that holds the candidate back on this node. `check` judges a waiter there.
    #[inline]
    pub fn holding_back(
        &self,
        candidate: &Candidate,
        node: NodeId,
        check: impl Fn(CandidateId) -> Result<Option<Reason>>,
    ) -> Result<Option<CandidateId>> {
        let mut first: Option<Waiter> = None;
        for proposed in [None, Some(node)] {
            for group in self.groups_ahead(candidate, proposed) {
                if first.is_some_and(|first| first < group.least) {
                    break;
                }
                for &waiter in group.waiters.iter().take_while(|waiter| waiter.0 < candidate.rank) {
                    match check(waiter.2)? {
                        None | Some(Reason::LocalityRequired) => continue,
                        Some(Reason::WaitingForLocality) => {
                            first = first.into_iter().chain([waiter]).min()
                        }
                        Some(_) => {}
                    }
                    break;
                }
            }
        }
        Ok(first.map(|(_, _, id)| id))
    }
}

fn waiter<'a>(rules: &Rules<'a>, id: CandidateId) -> Waiter<'a> {
    (rules.candidate(id).rank, rules.candidate(id).id, id)
}
