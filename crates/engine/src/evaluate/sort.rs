//! Sorts the eligible candidates by taking the first again and again. Shares are worked out once,
//! and nothing is charged.

use crate::call::SearchBudget;
use crate::error::Result;
use crate::rules::Rules;
use crate::rules::leaf_order::{Ask, LeafOrder};
use crate::rules::queue_order::QueueOrder;
use crate::snapshot::CandidateId;
use crate::state::Ledger;

pub struct Sorted<'a> {
    pub queues: QueueOrder<'a>,
    pub leaves: LeafOrder<'a>,
    order: Vec<u32>,
}

pub fn sort<'a>(
    (rules, ledger): (&'a Rules<'a>, &Ledger),
    eligible: &[CandidateId],
    limit: usize,
    budget: &'a SearchBudget<'a>,
) -> Result<Sorted<'a>> {
    let snapshot = rules.snapshot;
    let locality = |id| rules.candidate(id).locality_as_proposed(&snapshot.nodes);
    let mut leaves = LeafOrder::new(
        (rules, ledger),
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
    let mut is_wanted = vec![false; snapshot.names.count()];
    for &id in if queues.shares.is_hierarchical { eligible } else { &[] } {
        let candidate = rules.candidate(id);
        if rules.first_over(&candidate.resources, |id| snapshot.left.get(id)).is_none() {
            queues.shares.servable[snapshot.leaf_of(candidate)] = true;
            candidate.resources.ids().for_each(|id| is_wanted[id as usize] = true);
        }
    }
    queues.shares.set_wanted(|id| is_wanted[id as usize]);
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
        snapshot.path(leaf).for_each(|queue| queues.reorder(queue, ledger));
    }
    Ok(Sorted { queues, leaves, order: asks })
}

impl Sorted<'_> {
    pub fn asks(&self) -> impl ExactSizeIterator<Item = Ask> + Clone {
        self.order.iter().map(|&ask| self.leaves.asks[ask as usize])
    }
}
