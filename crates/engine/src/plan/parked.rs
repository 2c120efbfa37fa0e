//! Asks that are out of line because a candidate that waits for locality holds them back.

use foldhash::{HashMap, HashSet};

use super::placer::{Blocker, Placer};
use super::watches::Watcher;
use crate::error::Result;
use crate::ledger::Account;
use crate::resources::Resources;
use crate::rules::leaf_order::AskId;
use crate::snapshot::{CandidateId, NodeId};

/// Entries in growing hash tables.
const BYTES_PER_BLOCKER: usize = 160;

#[derive(Default)]
pub struct Parked {
    /// By waiter.
    behind: HashMap<CandidateId, HashSet<AskId>>,
    /// Those held back on too many nodes to watch each, and the most that their waiters ask for.
    everywhere: HashMap<AskId, CandidateId>,
    largest_waiter: Resources,
}

impl Parked {
    pub fn add(
        &mut self,
        ask: AskId,
        id: CandidateId,
        blocker: Blocker,
        cluster: &Placer,
    ) -> Result<()> {
        if blocker.node.is_none() {
            self.everywhere.insert(ask, id);
            self.largest_waiter.merge(&cluster.rules.candidate(blocker.waiter).resources, u64::max);
        }
        let is_new = self.behind.entry(blocker.waiter).or_default().insert(ask);
        cluster.budget.call.reserve(usize::from(is_new) * BYTES_PER_BLOCKER)
    }

    pub fn remove(&mut self, ask: AskId) {
        self.everywhere.remove(&ask);
    }

    /// Adds to `stale` those that a grant or a reservation may free: it was their waiter's last, or it has left its
    /// node with room for them and none for their waiters.
    #[inline]
    pub fn release(
        &mut self,
        (candidate, node): (CandidateId, Option<NodeId>),
        cluster: &Placer,
        stale: &mut Vec<Watcher>,
    ) -> Result<()> {
        let ledger = &cluster.ledger;
        if cluster.remaining[candidate] == 0 && !self.behind.is_empty() {
            stale.extend(self.behind.remove(&candidate).into_iter().flatten().map(Watcher::Parked));
        }
        if let Some(node) = node
            && cluster.rules.lacking(ledger, Account::Node(node), &self.largest_waiter).is_some()
        {
            for (&ask, &id) in &self.everywhere {
                let has_room = cluster.shapes.refusal(ledger, id, node)?.is_none();
                if has_room && cluster.holding_back(id, node)?.is_none() {
                    stale.push(Watcher::Parked(ask));
                }
            }
        }
        Ok(())
    }
}
