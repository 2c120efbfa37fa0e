//! The order in which victims would go if any would do. It only says which nodes a search tries first.
//!
//! A queue is less far over with each victim that it loses. So each victim is ranked by how far over
//! its queue and its application will be when its turn comes, which interleaves them.

use std::cmp::Reverse;

use super::loss::{Excess, Loss, TieBreak};
use super::{VictimId, Victims};
use crate::rules::Rules;

/// By victim.
pub fn ranks(rules: &Rules, victims: &Victims, excess: &Excess) -> Vec<Loss> {
    let snapshot = rules.snapshot;
    let mut ranking = Ranking { victims, ranks: victims.all.iter().map(Loss::of).collect() };

    let mut by_application = vec![Vec::new(); snapshot.applications.len()];
    for (id, victim) in victims.all.iter().enumerate() {
        by_application[victim.application].push(id);
    }
    for (application, ids) in by_application.iter().enumerate() {
        let weight = snapshot.applications[application].weight;
        let start = excess.applications[application];
        ranking.take_turns(ids, start, weight, |tie, share| tie.application_share = share);
    }
    if !snapshot.has_queues() {
        return ranking.ranks;
    }

    let mut by_top_queue = vec![Vec::new(); snapshot.queues.len()];
    for (leaf, ids) in victims.in_leaves.iter().enumerate() {
        let weight = snapshot.queues[leaf].weight;
        let top = snapshot.path(leaf).last().unwrap_or(leaf);
        ranking.take_turns(ids, excess.queues[leaf], weight, |tie, excess| {
            tie.leaf_excess = excess;
            if top == leaf {
                tie.branch_excess = excess;
            }
        });
        if top != leaf {
            by_top_queue[top].extend(ids);
        }
    }
    for (top, ids) in by_top_queue.iter().enumerate() {
        let weight = snapshot.queues[top].weight;
        ranking
            .take_turns(ids, excess.queues[top], weight, |tie, excess| tie.branch_excess = excess);
    }
    ranking.ranks
}

struct Ranking<'r> {
    victims: &'r Victims<'r>,
    ranks: Vec<Loss>,
}

impl Ranking<'_> {
    /// Goes through some victims in their order so far, and `set`s what is left of an excess at each.
    fn take_turns(
        &mut self,
        ids: &[VictimId],
        mut excess: u64,
        weight: u32,
        set: impl Fn(&mut TieBreak, Reverse<u64>),
    ) {
        let mut in_order: Vec<_> = ids.iter().map(|&id| (self.ranks[id], id)).collect();
        in_order.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (_, id) in in_order {
            set(&mut self.ranks[id].tie, Reverse(excess));
            let share = self.victims.all[id].dominant_share;
            excess = excess.saturating_sub(share / u64::from(weight.max(1)));
        }
    }
}
