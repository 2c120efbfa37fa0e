//! Sorts the eligible candidates by taking the first again and again. Shares are worked out once,
//! and nothing is charged.

use crate::call::SearchBudget;
use crate::error::Result;
use crate::rules::Rules;
use crate::rules::leaf_order::{Ask, LeafOrder};
use crate::rules::queue_order::QueueOrder;
use crate::rules::queue_shares::QueueShares;
use crate::snapshot::CandidateId;
use crate::state::Ledger;

pub struct Sorted<'a> {
    pub queues: QueueOrder<'a>,
    pub leaves: LeafOrder<'a>,
    order: Vec<u32>,
}

pub fn sort<'a>(
    rules: &'a Rules<'a>,
    ledger: &Ledger,
    eligible: &[CandidateId],
    limit: usize,
    budget: &'a SearchBudget<'a>,
) -> Result<Sorted<'a>> {
    let snapshot = rules.snapshot;
    let locality = |id| rules.candidate(id).locality_as_proposed(&snapshot.nodes);
    let mut leaves = LeafOrder::new(
        rules,
        ledger,
        eligible.iter().copied(),
        locality,
        |_| false,
        limit,
        budget.call,
    )?;
    leaves.open();
    let asked = |leaves: &LeafOrder, leaf| {
        Some(rules.candidate(leaves.asks[leaves.first(leaf)?].candidate).resources.clone())
    };
    let mut queues = QueueOrder::new(rules, budget)?;
    queues.asked = (0..snapshot.queues.len()).map(|leaf| asked(&leaves, leaf)).collect();
    if queues.shares.is_hierarchical {
        mark_servable(rules, eligible, &mut queues.shares);
    }
    queues.update_all(ledger)?;

    let mut asks = Vec::with_capacity(limit.min(eligible.len()));
    while let Some(leaf) = queues.first_leaf().filter(|_| asks.len() < limit) {
        // Only through a guarantee can a leaf's place depend on who represents it.
        let may_move = snapshot.path(leaf).any(|queue| rules.has_guarantee(queue));
        let end = if may_move { asks.len() + 1 } else { limit };
        while let Some(ask) = leaves.first(leaf).filter(|_| asks.len() < end) {
            asks.push(ask as u32);
            leaves.set_in_line(ask, false);
        }
        queues.asked[leaf] = asked(&leaves, leaf);
        for queue in snapshot.path(leaf) {
            queues.reorder(queue, ledger);
        }
    }
    Ok(Sorted { queues, leaves, order: asks })
}

/// Tells the shares which leaves, and which resources, what the cluster has left could serve.
fn mark_servable(rules: &Rules, eligible: &[CandidateId], shares: &mut QueueShares) {
    let snapshot = rules.snapshot;
    let mut is_wanted = vec![false; snapshot.names.count()];
    for &id in eligible {
        let candidate = rules.candidate(id);
        if rules.first_over(&candidate.resources, |resource| snapshot.left.get(resource)).is_none()
        {
            shares.servable[snapshot.leaf_of(candidate)] = true;
            for resource in candidate.resources.ids() {
                is_wanted[resource as usize] = true;
            }
        }
    }
    shares.set_wanted(|resource| is_wanted[resource as usize]);
}

impl Sorted<'_> {
    pub fn asks(&self) -> impl ExactSizeIterator<Item = Ask> + Clone {
        self.order.iter().map(|&ask| self.leaves.asks[ask as usize])
    }
}
