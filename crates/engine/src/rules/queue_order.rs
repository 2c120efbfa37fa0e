//! Which leaf goes first. A leaf is represented by what its first candidate asks for, and a parent
//! by its first child's.

use super::Rules;
use super::guarantee::Ratio;
use super::order::{Decision, QueueKey};
use super::queue_shares::QueueShares;
use crate::call::SearchBudget;
use crate::error::Result;
use crate::resources::Resources;
use crate::snapshot::{Candidate, Queue, QueueId, ROOT};
use crate::state::Ledger;
use crate::tournament::Tournament;

/// What a queue is compared by, apart from its share.
struct Standing {
    priority: i32,
    /// The first leaf below it.
    first_leaf: Option<QueueId>,
    /// Set if that leaf's candidate is within the queue's guarantee.
    within: Option<Ratio>,
    has_reservation: bool,
}

pub struct QueueOrder<'a> {
    rules: &'a Rules<'a>,
    pub shares: QueueShares<'a>,
    /// By leaf: what its first candidate asks for, if it has one.
    pub asked: Vec<Option<Resources>>,
    /// By leaf: that candidate has one.
    pub has_reservation: Vec<bool>,
    /// By queue.
    standings: Vec<Standing>,
    /// By queue: its children that have a candidate.
    children: Vec<Tournament>,
}

impl<'a> QueueOrder<'a> {
    /// Changes to `shares`, `asked` or the ledger count once their leaves are updated.
    pub fn new(rules: &'a Rules<'a>, budget: &'a SearchBudget<'a>) -> Result<Self> {
        let queues = &rules.snapshot.queues;
        let standing = |&Queue { priority, .. }| Standing {
            priority,
            first_leaf: None,
            within: None,
            has_reservation: false,
        };
        Ok(Self {
            rules,
            shares: QueueShares::new(rules, budget)?,
            asked: vec![None; queues.len()],
            has_reservation: vec![false; queues.len()],
            standings: queues.iter().map(standing).collect(),
            children: queues.iter().map(|queue| Tournament::new(queue.children.len())).collect(),
        })
    }

    pub fn first_leaf(&self) -> Option<QueueId> {
        self.first_below(ROOT)
    }

    pub fn has_candidate(&self, queue: QueueId) -> bool {
        self.standings[queue].first_leaf.is_some()
    }

    fn first_below(&self, queue: QueueId) -> Option<QueueId> {
        match self.children[queue].winner() {
            Some(child) => self.standings[child].first_leaf,
            None => self.asked[queue].is_some().then_some(queue),
        }
    }

    /// Works out the shares of a leaf and its ancestors, and puts them in their places.
    pub fn update(&mut self, leaf: QueueId, ledger: &Ledger) -> Result<()> {
        for queue in self.rules.snapshot.path(leaf) {
            self.update_one(queue, ledger)?;
        }
        Ok(())
    }

    pub fn update_all(&mut self, ledger: &Ledger) -> Result<()> {
        for queue in (1..self.asked.len()).rev() {
            self.update_one(queue, ledger)?;
        }
        Ok(())
    }

    /// Its children must be up to date.
    pub fn update_one(&mut self, queue: QueueId, ledger: &Ledger) -> Result<()> {
        self.shares.refresh(queue, ledger)?;
        self.reorder(queue, ledger);
        Ok(())
    }

    /// Puts one queue in its place among its siblings, at the share that it had.
    pub fn reorder(&mut self, id: QueueId, ledger: &Ledger) {
        let leaf = self.first_below(id);
        let of_child = self.children[id].winner().and_then(|child| self.standings[child].within);
        let asked = leaf.and_then(|leaf| self.asked[leaf].as_ref());
        let standing = &mut self.standings[id];
        standing.first_leaf = leaf;
        standing.within =
            asked.and_then(|asked| self.rules.within_guarantee(ledger, id, asked, of_child));
        standing.has_reservation = leaf.is_some_and(|leaf| self.has_reservation[leaf]);

        let queues = &self.rules.snapshot.queues;
        let parent = queues[id].parent;
        let slot = id - queues[parent].children.start;
        let key = |queue: QueueId| {
            let Standing { priority, within, has_reservation, .. } = self.standings[queue];
            QueueKey { queue, priority, within, has_reservation, share: self.shares.of(queue) }
        };
        let compare = |a, b| self.rules.compare_queues(&key(a), &key(b)).order;
        let item = leaf.map(|_| id);
        self.children[parent].set(slot, item, compare);
    }

    /// Compares two candidates at the level where their queues part, and gives `b`'s key there.
    pub fn compare_where_they_part(
        &self,
        ledger: &Ledger,
        a: &Candidate,
        b: &Candidate,
    ) -> Option<(Decision, QueueKey<'_>)> {
        if self.rules.snapshot.leaf_of(a) == self.rules.snapshot.leaf_of(b) {
            return None;
        }
        let mut levels =
            self.keys_from_top(ledger, a).into_iter().zip(self.keys_from_top(ledger, b));
        let (a_key, b_key) = levels.find(|(a_key, b_key)| a_key.queue != b_key.queue)?;
        Some((self.rules.compare_queues(&a_key, &b_key), b_key))
    }

    /// A candidate's queues, each as that candidate would represent it.
    fn keys_from_top(&self, ledger: &Ledger, candidate: &Candidate) -> Vec<QueueKey<'_>> {
        let leaf = self.rules.snapshot.leaf_of(candidate);
        let mut keys = Vec::new();
        for (queue, within) in self.rules.within_guarantees(ledger, leaf, &candidate.resources) {
            let priority = self.standings[queue].priority;
            let share = self.shares.of(queue);
            keys.push(QueueKey { queue, priority, within, has_reservation: false, share });
        }
        keys.reverse();
        keys
    }
}
