//! BEHIND_PRIORITY: a candidate that waits for locality on a node keeps its application's candidates
//! of larger rank off that node (YARN-6443).

use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::{HashMap, HashMapExt};

use crate::call::Call;
use crate::error::Result;
use crate::rules::Rules;
use crate::snapshot::{ApplicationId, Candidate, CandidateId, Locality, NodeId};

/// Its entries in the sets and maps here, when each waiter is a group of its own.
const BYTES_PER_WAITER: usize = 800;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Waiter<'a> {
    rank: i32,
    name: &'a str,
    id: CandidateId,
}

impl<'a> Waiter<'a> {
    fn new(rules: &Rules<'a>, id: CandidateId) -> Self {
        let candidate = rules.candidate(id);
        Self { rank: candidate.rank, name: candidate.id, id }
    }
}

/// What a waiter makes of one node.
#[derive(PartialEq)]
pub enum Stance {
    /// It could start there, and waits for a better node.
    Waits,
    /// Its own locality decides, so the next of its group may still wait there.
    DoesNotWait,
    /// The node refuses its whole group.
    Refused,
}

/// Waiters that differ only in locality, so a node that refuses one for another reason refuses all.
struct Group<'a> {
    waiters: BTreeSet<Waiter<'a>>,
    /// Its first waiter at the start. No later first one comes before it.
    least: Waiter<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Proposal {
    application: ApplicationId,
    node: Option<NodeId>,
}

#[derive(Default)]
pub struct LocalityWaiters<'a> {
    groups: Vec<Group<'a>>,
    /// In the order of `least`.
    groups_at: HashMap<Proposal, Vec<usize>>,
    group_of: HashMap<CandidateId, usize>,
    /// By application: the smallest rank of its waiters.
    least_ranks: HashMap<ApplicationId, i32>,
}

impl<'a> LocalityWaiters<'a> {
    /// Takes those of `candidates` that can hold another back. Only ones of equal `kind` are grouped.
    pub fn new<Kind: Hash + Eq>(
        rules: &Rules<'a>,
        candidates: impl Iterator<Item = CandidateId>,
        kind: impl Fn(CandidateId) -> Kind,
        call: &Call,
    ) -> Result<Self> {
        let may_wait = |&id: &CandidateId| {
            let candidate = rules.candidate(id);
            candidate.waits_at(Locality::Elsewhere)
                && rules.snapshot.application_of(candidate).keeps_rank_order()
        };
        let mut waiters: Vec<_> =
            candidates.filter(may_wait).map(|id| Waiter::new(rules, id)).collect();
        call.reserve(waiters.len() * BYTES_PER_WAITER)?;
        waiters.sort_unstable();
        let mut all = Self::default();
        let mut known_groups = HashMap::new();
        for waiter in waiters {
            let candidate = rules.candidate(waiter.id);
            let proposal =
                Proposal { application: candidate.application, node: candidate.proposed_node() };
            let key = (proposal, kind(waiter.id));
            let group = *known_groups.entry(key).or_insert(all.groups.len());
            if group == all.groups.len() {
                all.groups_at.entry(proposal).or_default().push(group);
                all.groups.push(Group { waiters: BTreeSet::new(), least: waiter });
            }
            all.groups[group].waiters.insert(waiter);
            all.group_of.insert(waiter.id, group);
            all.least_ranks.entry(candidate.application).or_insert(candidate.rank);
        }
        Ok(all)
    }

    pub fn has_any_ahead(&self, of: &Candidate) -> bool {
        self.least_ranks.get(&of.application).is_some_and(|&least| least < of.rank)
    }

    /// A candidate that asks for nothing more holds nobody back.
    pub fn set_asking(&mut self, rules: &Rules<'a>, id: CandidateId, is_asking: bool) {
        let Some(&group) = self.group_of.get(&id) else { return };
        let waiters = &mut self.groups[group].waiters;
        if is_asking {
            waiters.insert(Waiter::new(rules, id));
        } else {
            waiters.remove(&Waiter::new(rules, id));
        }
    }

    fn groups_ahead(
        &self,
        of: &Candidate,
        node: Option<NodeId>,
    ) -> impl Iterator<Item = &Group<'a>> {
        let groups = self.groups_at.get(&Proposal { application: of.application, node });
        let groups = groups.into_iter().flatten().map(|&group| &self.groups[group]);
        groups.take_while(|group| group.least.rank < of.rank)
    }

    /// Of each group that proposes no node, the first waiter of smaller rank than the candidate.
    pub fn firsts_ahead(&self, of: &Candidate) -> impl Iterator<Item = CandidateId> {
        let firsts = self.groups_ahead(of, None).filter_map(|group| group.waiters.first());
        firsts.filter(|first| first.rank < of.rank).map(|first| first.id)
    }

    /// The first waiter that holds the candidate back on this node.
    pub fn holding_back(
        &self,
        candidate: &Candidate,
        node: NodeId,
        stance: impl Fn(CandidateId) -> Result<Stance>,
    ) -> Result<Option<CandidateId>> {
        let mut first: Option<Waiter> = None;
        for proposed in [None, Some(node)] {
            for group in self.groups_ahead(candidate, proposed) {
                if first.is_some_and(|first| first < group.least) {
                    break;
                }
                for &waiter in group.waiters.iter().take_while(|it| it.rank < candidate.rank) {
                    match stance(waiter.id)? {
                        Stance::DoesNotWait => continue,
                        Stance::Waits => first = Some(first.map_or(waiter, |it| it.min(waiter))),
                        Stance::Refused => {}
                    }
                    break;
                }
            }
        }
        Ok(first.map(|first| first.id))
    }
}
