//! Asks that are out of line because a candidate that waits for locality holds them back.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::watches::Watcher;
use crate::error::Result;
use crate::placement::{Among, Blocker, Site};
use crate::plan::round::Round;
use crate::resources::Resources;
use crate::rules::leaf_order::AskId;
use crate::snapshot::CandidateId;
use crate::state::{Account, Allocation, View};

/// Entries in growing hash tables.
const BYTES_PER_BLOCKER: usize = 160;

#[derive(Default)]
pub struct Parked {
    /// By waiter.
    behind: HashMap<CandidateId, HashSet<AskId>>,
    /// Those held back on too many nodes to watch each, and the most that their waiters ask for.
    everywhere: BTreeMap<AskId, CandidateId>,
    largest_waiter: Resources,
}

impl Parked {
    pub fn add(
        &mut self,
        round: &Round,
        ask: AskId,
        id: CandidateId,
        blocker: Blocker,
    ) -> Result<()> {
        if blocker.node.is_none() {
            self.everywhere.insert(ask, id);
            self.largest_waiter.merge(&round.rules.candidate(blocker.waiter).resources, u64::max);
        }
        let is_new = self.behind.entry(blocker.waiter).or_default().insert(ask);
        round.budget.call.reserve(usize::from(is_new) * BYTES_PER_BLOCKER)
    }

    pub fn remove(&mut self, ask: AskId) {
        self.everywhere.remove(&ask);
    }

    /// Adds to `stale` those that a grant or a reservation may free: it was their waiter's last, or it
    /// has left its node with room for them and none for their waiters.
    pub fn release(
        &mut self,
        round: &mut Round,
        taken: Allocation,
        stale: &mut Vec<Watcher>,
    ) -> Result<()> {
        if self.behind.is_empty() && self.everywhere.is_empty() {
            return Ok(());
        }
        if round.transaction.remaining(taken.request) == 0 {
            let freed = self.behind.remove(&taken.request).unwrap_or_default();
            stale.extend(freed.into_iter().map(Watcher::Parked));
        }
        let Some(node) = taken.node else { return Ok(()) };
        let ledger = round.transaction.ledger();
        let account = Account::Node(node);
        if round.constraints.lacking(ledger, View::Now, account, &self.largest_waiter).is_none() {
            return Ok(());
        }
        let units = round.units;
        let there = Site::any(View::Now).among(Among::Node(node));
        for (&ask, &id) in &self.everywhere {
            if round.place(units.one_container(id), there)?.fits() {
                stale.push(Watcher::Parked(ask));
            }
        }
        Ok(())
    }
}
