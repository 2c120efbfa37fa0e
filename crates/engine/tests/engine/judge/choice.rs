//! "Who goes".

use std::cmp::Reverse;
use std::collections::BTreeSet;

use num_rational::Ratio;
use schedpolicy_api::*;

use super::unit::members;
use super::{Amounts, Judge, Member, Scene, Share, Unit};

/// The criteria in their order. The smaller is the better set of victims.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    has_master: bool,
    pub goes_under_in_what_is_lacking: bool,
    queues_shared_with_the_taker: usize,
    smaller_priorities_in_its_leaf: usize,
    resources_lost: Ratio<i128>,
    worst_member: TieBreak,
}

/// Criteria 6 to 10, for one victim.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct TieBreak {
    over_where_paths_part: Reverse<Share>,
    over_in_the_leaf: Reverse<Share>,
    application_share: Reverse<Share>,
    is_tied_to_nodes: bool,
    times_evicted: u32,
    started: Reverse<i64>,
}

impl Harm {
    /// In no criterion before 9.
    pub fn differs_only_in_history(&self, other: &Self) -> bool {
        let TieBreak { times_evicted, started, .. } = self.worst_member;
        let worst_member = TieBreak { times_evicted, started, ..other.worst_member.clone() };
        *self == Self { worst_member, ..other.clone() }
    }
}

fn largest((has_no_weight, mut shares): Share) -> Reverse<Share> {
    shares.truncate(1);
    Reverse((has_no_weight, shares))
}

fn is_tied_to_nodes(request: &Candidate) -> bool {
    !request.node.is_empty()
        || !request.node_requirements.is_empty()
        || request.locality.as_ref().is_some_and(|locality| locality.strict)
}

/// What is only granted or promised is the newest of all.
fn started(unit: &Unit) -> i64 {
    let started = unit.listed().map(|c| c.started_at.map_or(i64::MIN, |at| at.seconds));
    started.min().unwrap_or(i64::MAX)
}

impl Judge {
    pub fn harm(&self, scene: &Scene, taker: &Unit, victims: &[&Unit]) -> Harm {
        let held = &scene.held;
        // A grant or a promise loses nothing.
        let running: Vec<_> =
            victims.iter().copied().filter(|victim| victim.listed().count() > 0).collect();
        let lost = members(victims).into_iter().filter(|member| member.work.listed.is_some());
        let lost = lost.map(|member| member.work.asks).sum();
        let over =
            |queue: Option<&usize>| largest(queue.map(|&q| self.over(held, q)).unwrap_or_default());
        let tie_break = |victim: &&Unit| TieBreak {
            over_where_paths_part: over(
                victim.path().get(taker.shared_depth(victim)).or(victim.path().last()),
            ),
            over_in_the_leaf: over(victim.path().last()),
            application_share: largest(self.application_share(held, victim)),
            is_tied_to_nodes: victim.requests().any(is_tied_to_nodes),
            times_evicted: victim.times_evicted(),
            started: Reverse(started(victim)),
        };
        Harm {
            has_master: running.iter().any(|victim| victim.has_master()),
            goes_under_in_what_is_lacking: self.must_go_under(scene, taker, victims),
            queues_shared_with_the_taker: running
                .iter()
                .map(|victim| taker.shared_depth(victim))
                .max()
                .unwrap_or(0),
            smaller_priorities_in_its_leaf: running
                .iter()
                .map(|victim| self.smaller_priorities(held, victim))
                .max()
                .unwrap_or(0),
            resources_lost: self.shares(lost, true).max().unwrap_or_default(),
            worst_member: victims.iter().map(tie_break).max().unwrap(),
        }
    }

    /// What the taker lacks depends on where it goes, so this holds only if it does everywhere.
    fn must_go_under(&self, scene: &Scene, taker: &Unit, victims: &[&Unit]) -> bool {
        let staying = scene.without(victims);
        let under = victims.iter().flat_map(|victim| self.taken_under(&staying, taker, victim));
        let under: Vec<_> = under.collect();
        !self.any_way(scene, taker, victims, false, &mut |placed: &[Member]| {
            let held = members(&scene.held);
            let lacking =
                self.lacking(&held, &Vec::from_iter(&self.on_free_devices(&held, placed)));
            !lacking.iter().any(|resource| under.contains(resource))
        })
    }

    fn over(&self, held: &[&Unit], queue: usize) -> Share {
        let holds = self.holds(held, queue);
        self.share(holds - holds.least(self.covered(queue)), self.queue(queue).weight)
    }

    fn application_share(&self, held: &[&Unit], victim: &Unit) -> Share {
        let id = &victim.first().application;
        let application = self.sent.applications.iter().find(|a| a.id == *id);
        let unlisted = application.map(|a| Amounts::of(&a.allocated)).unwrap_or_default();
        let own = held.iter().filter(|unit| unit.first().application == *id);
        self.share(unlisted + own.map(|unit| unit.asks()).sum(), application.and_then(|a| a.weight))
    }

    /// Among the running work of its leaf that could be evicted.
    fn smaller_priorities(&self, held: &[&Unit], victim: &Unit) -> usize {
        let could_go = |unit: &&&Unit| {
            unit.listed().count() > 0
                && unit.listed().all(|c| !c.non_preemptible && !self.is_young(c))
        };
        let in_leaf = held.iter().filter(|unit| unit.path() == victim.path());
        let priorities: BTreeSet<_> =
            in_leaf.filter(could_go).map(|unit| unit.priority()).collect();
        priorities.range(..victim.priority()).count()
    }

    /// A parent that states no guarantee has the sum of its children's.
    fn covered(&self, queue: usize) -> Amounts {
        if !self.guarantees[queue].is_empty() {
            return self.guarantees[queue];
        }
        let is_child = |&other: &usize| self.queue(other).parent == self.queue(queue).name;
        (0..self.guarantees.len()).filter(is_child).map(|child| self.covered(child)).sum()
    }
}
