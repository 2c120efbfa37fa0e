//! The order in which victims would go if any would do. It only says which nodes a search tries first.
//!
//! A queue is less far over with each victim that it loses. So each victim is ranked by how far over
//! its queue and its application will be when its turn comes, which interleaves them.

use std::cmp::Reverse;

use super::loss::{Excess, Loss, TieBreak};
use super::{VictimId, Victims};
use crate::rules::Rules;
use crate::snapshot::ROOT;

#[derive(Clone, Copy)]
struct Ranked {
    rank: Loss,
    id: VictimId,
}

/// By victim.
pub fn ranks(rules: &Rules, victims: &Victims, excess: &Excess) -> Vec<Loss> {
    let snapshot = rules.snapshot;
    let mut by_application = vec![Vec::new(); snapshot.applications.len()];
    for (id, victim) in victims.all.iter().enumerate() {
        let ranked = Ranked { rank: Loss::of(victim), id };
        by_application[victim.application].push(ranked);
    }
    let mut applications_in = vec![Vec::new(); snapshot.queues.len()];
    for (id, application) in snapshot.applications.iter().enumerate() {
        applications_in[application.queue].push(id);
    }
    let mut leaves_below = vec![Vec::new(); snapshot.queues.len()];
    for leaf in (0..snapshot.queues.len()).filter(|&id| !victims.in_leaves[id].is_empty()) {
        leaves_below[snapshot.path(leaf).last().unwrap_or(leaf)].push(leaf);
    }

    let mut ranks = vec![Loss::default(); victims.all.len()];
    let mut in_branch = Vec::new();
    for (top, leaves) in leaves_below.into_iter().enumerate() {
        for leaf in leaves {
            let start_of_leaf = in_branch.len();
            for &id in &applications_in[leaf] {
                let mut own = std::mem::take(&mut by_application[id]);
                let weight = snapshot.applications[id].weight;
                take_turns(&mut own, excess.applications[id], weight, |tie| {
                    &mut tie.application_share
                });
                in_branch.append(&mut own);
            }
            if leaf != top {
                let weight = snapshot.queues[leaf].weight;
                let own = &mut in_branch[start_of_leaf..];
                take_turns(own, excess.queues[leaf], weight, |tie| &mut tie.leaf_excess);
            }
        }
        if top != ROOT {
            let weight = snapshot.queues[top].weight;
            take_turns(&mut in_branch, excess.queues[top], weight, |tie| &mut tie.branch_excess);
        }
        for Ranked { rank, id, .. } in in_branch.drain(..) {
            ranks[id] = rank;
        }
    }
    ranks
}

/// Sorts some victims by their ranks so far, and sets a `field` of each to what is then left of an excess.
fn take_turns(
    victims: &mut [Ranked],
    mut excess: u64,
    weight: u32,
    field: impl Fn(&mut TieBreak) -> &mut Reverse<u64>,
) {
    victims.sort_by_key(|victim| victim.rank);
    for victim in victims {
        *field(&mut victim.rank.tie) = Reverse(excess);
        excess = excess.saturating_sub(victim.rank.size / u64::from(weight.max(1)));
    }
}
